"""Sample labelled states: balanced sets for demos, and subsamples for evaluation."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from random import Random

from dspy_thoughts.data.states import LabelledState, group_by

# The maximum kept from each beam. Positives are rare, and a ranking cannot be measured without them.
WINNERS, LOSERS = 3, 6


def balanced(states: Sequence[LabelledState], count: int, rng: Random) -> list[LabelledState]:
    """Draw a sample stratified by label, then by depth, then by problem."""
    distinct = list({state.key: state for state in states}.values())
    shuffled = rng.sample(distinct, len(distinct))
    return _round_robin(
        _round_robin(
            _round_robin(group_by(level, lambda state: state.problem_id).values())
            for level in group_by(side, lambda state: state.depth).values()
        )
        for side in group_by(shuffled, lambda state: state.wins).values()
    )[:count]


def training_states(states: Sequence[LabelledState], count: int) -> list[LabelledState]:
    """Keep all value labels and the good replies. Of scored replies, keep the better half, or at least `count`."""
    good = [state for state in states if state.is_value or state.wins]
    scores = sorted((state.score for state in good if state.score is not None and not state.is_value), reverse=True)
    bar = scores[: max(count, len(scores) // 2)][-1] if scores else 0
    return [state for state in good if state.score is None or state.is_value or state.score >= bar]


def thinned(states: Sequence[LabelledState], limit: int, rng: Random) -> list[list[LabelledState]]:
    """Subsample about `limit` states, grouped by beam. Each is weighted by its inverse sampling rate."""
    groups = list(group_by(states, lambda state: state.group).values())
    beams: list[list[LabelledState]] = []
    for group in rng.sample(groups, len(groups)):
        if sum(map(len, beams)) >= limit:
            break
        beam = []
        for wins, side in group_by(group, lambda state: state.wins).items():
            kept = rng.sample(side, min(len(side), WINNERS if wins else LOSERS))
            beam += [state.model_copy(update={"weight": len(side) / len(kept)}) for state in kept]
        beams.append(rng.sample(beam, len(beam)))
    return beams


def has_both_labels(states: Iterable[LabelledState]) -> bool:
    return len({state.wins for state in states}) == 2


def hold_out(train: list[LabelledState], val: list[LabelledState]) -> tuple[list[LabelledState], list[LabelledState]]:
    """Move a third of the training problems to the validation set."""
    moved = set(list(group_by(train, lambda state: state.problem_id))[1::3])
    return [s for s in train if s.problem_id not in moved], [*val, *(s for s in train if s.problem_id in moved)]


def _round_robin(lists: Iterable[list[LabelledState]]) -> list[LabelledState]:
    return [state for state in chain.from_iterable(zip_longest(*lists)) if state is not None]
