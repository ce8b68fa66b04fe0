"""Label the chunks, rankings and merges of a split input by the final answer alone. No label costs a further call."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.field_split import ListSplit, collects, holds_nothing, item_key
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.optimize.labels.labels import Labels, grade_answer, is_win
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.search.chunks import cut
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.graph import is_collection, show

# In characters. A demo is paid for at every call, so it shows only the piece of a chunk that holds the gold answer.
DEMO_SIZE = 1200
# A shorter gold answer, or one that more chunks hold, may stand in a chunk by chance.
MIN_QUOTE, MAX_QUOTING_CHUNKS = 3, 3


class ChunkLabeller:
    def __init__(self, program: GraphOfThoughts, case: Case) -> None:
        self._program, self._case = program, case
        self._graph = graph = case.graph
        self._field: Any = program.settings.split
        split_again = {thought.parents[0] for thought in graph.thoughts if thought.span}
        self._chunks = [thought for thought in graph.thoughts if thought.span and thought.id not in split_again]
        answers = [thought for thought in graph.thoughts if thought.problem and thought.operation == "generate"]
        self._answers = [answer for answer in answers if not holds_nothing(answer.outputs)]
        self._golds = [] if case.target.path else gold_answers(program, dict(case.example.items()))

    def label(self, role: str) -> Labels:
        if role == "aggregator":
            return Labels(list(self._merges()))
        if role == "evaluator":
            return self._rankings()
        if isinstance(self._program.rules, ListSplit):
            return Labels(list(self._listed_items()) or list(self._useful_parts()))
        if collects(self._program.signature, self._program.settings):
            return Labels(list(self._useful_parts()))
        return Labels(list(self._quoted_gold()) or list(self._best_answer()))

    def _rankings(self) -> Labels:
        """A chunk's answer wins if it would do as the final answer."""
        scores = self._case.scores([answer.outputs for answer in self._answers])
        wins = [is_win(score, max(scores)) for score in scores]
        states = [
            self._state("evaluator", answer.asked["evaluator"], label=won, score=score, thought=answer)
            for answer, score, won in zip(self._answers, scores, wins, strict=True)
            if "evaluator" in answer.asked
        ]
        return Labels(states if len(set(wins)) > 1 else [], sum(wins), len(wins) - sum(wins))

    def _quoted_gold(self) -> Iterator[LabelledState]:
        """Yield the gold answer, from a chunk that holds it word for word."""
        for gold in self._golds:
            quotes = [str(value) for value in gold.values()]
            holders = [chunk for chunk in self._chunks if _holds(chunk.inputs[self._field], quotes)]
            if min(map(len, quotes)) >= MIN_QUOTE and 0 < len(holders) <= MAX_QUOTING_CHUNKS:
                pieces = [piece for piece in self._pieces(holders[0]) if _holds(piece[self._field], quotes)]
                yield self._demo("generator", pieces[0] if pieces else holders[0].inputs, gold)
                return

    def _best_answer(self) -> Iterator[LabelledState]:
        scores = self._case.scores([answer.outputs for answer in self._answers])
        if any(scores):
            best = self._answers[scores.index(max(scores))]
            yield self._demo("generator", best.inputs, best.outputs)

    def _listed_items(self) -> Iterator[LabelledState]:
        """The gold items that each piece holds word for word, if most of them are quotations. One piece has none."""
        for gold in self._golds:
            pieces = [piece for chunk in self._chunks for piece in self._pieces(chunk)]
            targets = [_items_in(piece[self._field], gold) for piece in pieces]
            found = {key for target in targets for key in _item_keys(target)}
            if not found or 2 * len(found) < len(_item_keys(gold)):
                return
            full = [n for n, target in enumerate(targets) if not holds_nothing(target)]
            empty = [n for n, target in enumerate(targets) if holds_nothing(target)]
            for n in full[:2] + empty[:1]:
                grade = partial(_grade_items, targets[n])
                yield self._state("generator", pieces[n], outputs=targets[n], grade=grade)

    def _useful_parts(self) -> Iterator[LabelledState]:
        """Yield the model's own answers to chunks, as good as the whole that they made."""
        if score := self._case.score(self._case.given_answer()):
            for answer in sorted(self._answers, key=lambda answer: len(str(answer.inputs)))[:1]:
                yield self._state("generator", answer.inputs, outputs=answer.outputs, score=score)

    def _merges(self) -> Iterator[LabelledState]:
        """The last merge, with the gold answer as far as its parts support it, or else with its own if that scores."""
        for merge in self._graph.thoughts:
            parts = [self._graph[parent] for parent in merge.parents]
            is_last = merge.problem == 0 or (merge.status == "bad_reply" and not self._is_in_rounds)
            if not ("aggregator" in merge.asked and is_last):
                continue
            target = self._supported_gold(parts) or merge.outputs
            if target and self._case.score(target):
                yield self._demo("aggregator", merge.asked["aggregator"], target)
                return

    @property
    def _is_in_rounds(self) -> bool:
        merges = [thought for thought in self._graph.thoughts if thought.operation == "aggregate"]
        return any(merge.outputs and merge.problem is None for merge in merges)

    def _supported_gold(self, parts: Sequence[Thought]) -> Values:
        if not self._golds or self._program.settings.reasoning:
            return {}
        offered = [show(part.outputs) for part in parts]
        if isinstance(self._program.rules, ListSplit):
            return _items_in(offered, self._golds[0])
        if collects(self._program.signature, self._program.settings):
            return self._golds[0]
        return next((gold for gold in self._golds if _holds(offered, list(map(str, gold.values())))), {})

    def _pieces(self, chunk: Thought) -> list[Values]:
        return [chunk.inputs | {self._field: piece.value} for piece in cut(chunk.inputs[self._field], DEMO_SIZE)]

    def _demo(self, role: str, inputs: Values, outputs: Values) -> LabelledState:
        score = self._case.score(outputs)
        grade = partial(grade_answer, self._case, score, outputs)
        return self._state(role, inputs, outputs=outputs, score=score, grade=grade)

    def _state(self, role: str, inputs: Values, **facts: Any) -> LabelledState:
        return self._case.state(role, inputs, depth=2, **facts)


def gold_answers(program: SearchModule, row: Values) -> list[Values]:
    """Return the row's right outputs. A list of values for a lone output that is no list gives several."""
    fields = program.signature.output_fields
    gold: Values = {name: row.get(name) for name in fields}
    if any(value is None for value in gold.values()):
        return []
    several = [name for name in gold if type(gold[name]) is list and not is_collection(fields[name].annotation)]
    if len(several) == 1:
        return [gold | {several[0]: value} for value in gold[several[0]]]
    return [] if several else [gold]


def _holds(value: Any, quotes: Sequence[str]) -> bool:
    text = item_key(value if isinstance(value, str) else " ".join(map(str, value)))
    return all(re.search(rf"(?<!\w){re.escape(str(item_key(quote)))}(?!\w)", str(text)) for quote in quotes)


def _items_in(value: Any, gold: Values) -> Values:
    return {name: [item for item in items if _holds(value, [str(item)])] for name, items in gold.items()}


def _item_keys(outputs: Values) -> set[Any]:
    return {(name, item_key(item)) for name, items in outputs.items() for item in items or ()}


def _grade_items(target: Values, reply: Values) -> Grade:
    """Grade a list by its F1 score."""
    if not target.keys() <= reply.keys():
        return Grade(0.0, "The reply could not be read.")
    wanted, given = _item_keys(target), _item_keys({name: reply[name] for name in target})
    score = 2 * len(wanted & given) / (len(wanted) + len(given)) if wanted or given else 1.0
    return Grade(score, "That is right." if score == 1 else f"This part holds:\n{show(target)}")
