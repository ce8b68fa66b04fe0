"""Rank candidates against each other by votes."""

from collections.abc import Callable, Sequence
from random import Random

import dspy

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.runtime.asks import NOT_SENT, Ask
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.readability import record_verdict
from dspy_thoughts.search.choice import Choice
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values


def vote(
    client: ModelClient,
    evaluator: dspy.Module,
    rivals: Sequence[Thought],
    size: int,
    inputs: Callable[[list[Thought]], Values],
    choice: Choice | None = None,
) -> None:
    """Score each rival by how far it gets in `value_samples` knock-outs, with at most `size` on a ballot.

    Where all fit one ballot, that is its share of the votes. A majority of them come first, and may settle the choice.
    """
    samples = client.settings.value_samples
    first = samples // 2 + 1 if choice else samples
    if not (shares := _knock_outs(client, evaluator, rivals, size, inputs, range(first))):
        return
    bounds = [(share * first / samples, (share * first + samples - first) / samples) for share in shares]
    undecided = choice and first < samples and any(choice.undecided(bounds))
    if undecided and (rest := _knock_outs(client, evaluator, rivals, size, inputs, range(first, samples))):
        shares = [(a * first + b * (samples - first)) / samples for a, b in zip(shares, rest, strict=True)]
    for rival, share in zip(rivals, shares, strict=True):
        rival.score, rival.unjudged = round(share, 12), None if any(shares) else rival.unjudged


def _knock_outs(
    client: ModelClient,
    evaluator: dspy.Module,
    rivals: Sequence[Thought],
    size: int,
    inputs: Callable[[list[Thought]], Values],
    samples: range,
) -> list[float]:
    """Return each rival's share of the rounds that it could win, or none if the budget allowed no vote."""
    fields = {sample: _order(rivals, sample) for sample in samples}
    wins = dict.fromkeys(rivals, 0)
    rounds = 0
    while any(len(field) > 1 for field in fields.values()):
        rounds += 1
        ballots = [(sample, ballot) for sample, field in fields.items() for ballot in _deal(field, size)]
        contested = [(sample, ballot) for sample, ballot in ballots if len(ballot) > 1]
        replies = client.ask([Ask("evaluator", evaluator, inputs(ballot), sample) for sample, ballot in contested])
        winners = [(sample, ballot[0]) for sample, ballot in ballots if len(ballot) == 1]
        for (sample, ballot), reply in zip(contested, replies, strict=True):
            reply.charge(ballot[0])
            best = 0 if reply.fault else reply.outputs.get("best", 0)
            is_readable = best in range(1, len(ballot) + 1)
            record_verdict(reply, is_readable)
            if is_readable:
                winners.append((sample, ballot[best - 1]))
            elif not reply.fault:
                client.count_bad("out_of_range", reply)
        if rounds == 1 and not samples.start and not winners:
            for rival in rivals:
                rival.unjudged = next((scrubbed(reply.text) for reply in replies if reply.fault != NOT_SENT), None)
        if all(reply.fault == NOT_SENT for reply in replies) and rounds == 1:
            return []
        fields = {sample: [winner for own, winner in winners if own == sample] for sample in samples}
        for _, winner in winners:
            wins[winner] += 1
    return [won / (rounds * len(samples)) if rounds else 1.0 for won in wins.values()]


def _order(rivals: Sequence[Thought], sample: int) -> list[Thought]:
    """Models favour some positions, so a shuffle is rotated until each rival has stood in each, and then redone."""
    cycle, turn = divmod(sample, max(1, len(rivals)))
    shuffled = Random(repr((cycle, [rival.text for rival in rivals]))).sample(list(rivals), len(rivals))
    return shuffled[turn:] + shuffled[:turn]


def _deal(field: list[Thought], size: int) -> list[list[Thought]]:
    """Deal the rivals into as few ballots as hold them, of nearly equal length."""
    count = -(-len(field) // size)
    return [field[start::count] for start in range(count)]
