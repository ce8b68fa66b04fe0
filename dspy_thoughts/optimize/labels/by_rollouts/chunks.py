"""Label the chunks, values and merges of a split input by its gold record."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property, partial
from typing import Any

import dspy

from dspy_thoughts.data.states import Grade, LabelledState
from dspy_thoughts.documents.annotations import Outputs, is_a, is_choice, is_collection, is_single_value, typed_leaves
from dspy_thoughts.documents.cutter import Chunk
from dspy_thoughts.documents.document import Document
from dspy_thoughts.documents.learning import Gold, as_written, label_chunk
from dspy_thoughts.documents.validation import validate
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.graph_of_thoughts import GraphOfThoughts
from dspy_thoughts.modules.runs.values import nested, value_at
from dspy_thoughts.optimize.labels.labels import Labels, grade_answer, is_win
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.parsing.fields import allows_none
from dspy_thoughts.records.fields import ROOT, RecordType, filled
from dspy_thoughts.records.values import normalize, similarity
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.wording import HOLDS_NOTHING
from dspy_thoughts.signatures.chunks import output_types
from dspy_thoughts.signatures.graph import show

# In characters. A demo is paid for at every call, so it shows a short piece of a chunk.
DEMO_SIZE = 1200
# A shorter value, or a lone answer that more pieces hold, may stand in a piece by chance.
MIN_QUOTE, MAX_QUOTING_PIECES = 3, 3


class ChunkLabeller:
    def __init__(self, program: GraphOfThoughts, case: Case, quoted: Set[str] = frozenset()) -> None:
        """`quoted` are the outputs that other problems show to be quotations, even if this one's cannot be found."""
        self._program, self._case, self._graph = program, case, case.graph
        self._known_as_quoted = quoted
        self._field = str(program.settings.split)
        self._outputs = output_types(program.signature)
        self._inputs = self._graph[0].inputs
        self._document = Document(self._inputs[self._field] or "")
        answers = [thought for thought in self._graph.thoughts if thought.problem and thought.operation == "generate"]
        self._answers = [answer for answer in answers if answer.reason != HOLDS_NOTHING]
        self._golds = [] if case.target.path else gold_records(program, dict(case.example.items()))

    def label(self, role: str) -> Labels:
        if role == "aggregator":
            return Labels(list(self._merges()))
        if role == "evaluator":
            is_by_field = self._program.merge_mode == "fields" and not is_single_value(self._outputs)
            return self._values() if is_by_field else self._whole_answers()
        if by_gold := next(filter(None, map(self._gold_pieces, self._golds)), []):
            return Labels(by_gold)
        if self._case.visit.search.budget.calls != 0:
            return Labels(list(self._own_answers()))
        # Only now are the generator's replies worth paying for.
        reader = self._case.target.holding(self._program.for_labelling(role, by_oracle=False))
        cases = reader.cases(self._case.scorer, [self._case.example])
        return Labels([state for case in cases for state in ChunkLabeller(self._program, case)._own_answers()])

    def _values(self) -> Labels:
        """A value wins if the gold record has it in that field. Its rivals are the field's other values."""
        gold = self._golds[0] if self._golds else {}
        right, states = _counted(gold), []
        for thought in self._graph.thoughts:
            for key, value in (
                thought.outputs.items() if thought.problem is None and "evaluator" in thought.asked else ()
            ):
                if key.partition(".")[0] in gold:
                    is_equal = all(own in right for own in _counted(nested(key.split("."), value)))
                    won = is_equal or self._would_do(gold, key, value)
                    states.append(self._state("evaluator", thought.asked["evaluator"], key, label=won, thought=thought))
        wins = sum(state.wins for state in states)
        return Labels(states, wins, len(states) - wins)

    def _would_do(self, gold: Gold, key: str, value: Any) -> bool:
        """Return whether the metric takes the value for the gold one that is most like it, as with a comma more."""
        name, wanted = key.partition(".")[0], [own for path, own in filled(gold) if path.key == key]
        if not (isinstance(value, str) and wanted):
            return False
        nearest = max(wanted, key=partial(similarity, value))
        given, blank = (_replaced(gold[name], nearest, own) for own in (value, ""))
        return self._scores_alike(gold, name, gold[name], given, blank)

    def _scores_alike(self, gold: Gold, name: str, right: Any, other: Any, wrong: Any) -> bool:
        """Return whether the metric scores `other` as high as `right` in this output, and `wrong` lower."""

        def score(value: Any) -> float:
            valid, faults = validate(self._outputs, gold | {name: value})
            return 0.0 if faults else self._case.score(valid)

        return self._case.scores_for_free and score(other) >= score(right) > score(wrong)

    def _whole_answers(self) -> Labels:
        """A chunk's answer wins if it would do as the final answer."""
        scores = self._case.scores([answer.outputs for answer in self._answers])
        wins = [is_win(score, max(scores)) for score in scores]
        states = [
            self._state("evaluator", answer.asked["evaluator"], label=won, score=score, thought=answer)
            for answer, score, won in zip(self._answers, scores, wins, strict=True)
            if "evaluator" in answer.asked
        ]
        return Labels(states if len(set(wins)) > 1 else [], sum(wins), len(wins) - sum(wins))

    @cached_property
    def _pieces(self) -> list[Chunk]:
        chunks = self._document.cut(self._program.settings.chunk_size)
        return [piece for chunk in chunks for piece in self._document.cut(DEMO_SIZE, chunk)]

    def _gold_pieces(self, gold: Gold) -> list[LabelledState]:
        """Return each piece that holds gold values, and for a record as many that hold none."""
        unquoted = _unquoted(self._outputs, [(self._document, gold)])
        if gold.keys() - (unquoted - self._known_as_quoted) != self._outputs.keys():
            return []
        labels = [(piece, label_chunk(self._document, piece, self._outputs, gold)) for piece in self._pieces]
        full = [(piece, label) for piece, label in labels if filled(label)]
        if is_single_value(self._outputs):
            full = full[:1] if len(full) <= MAX_QUOTING_PIECES else []
            return [self._demo("generator", self._inputs_for(piece), label) for piece, label in full]
        full = [(piece, self._easiest_to_copy(piece, label, gold)) for piece, label in full]
        # A gold value that code cannot find may stand, in other words, in any of these.
        empty = [(piece, label) for piece, label in labels if not (unquoted or filled(label))]
        empty = empty[:: max(1, len(empty) // max(1, len(full)))][: max(1, len(full))]
        return [
            # Demos are drawn evenly from each depth, and validation states from each group.
            self._state("generator", self._inputs_for(piece), depth, depth=depth, outputs=label, grade=grade)
            for depth, pieces in ((2, full), (1, empty))
            for piece, label in pieces
            for grade in [partial(self._grade_piece, piece, label)]
        ]

    def _easiest_to_copy(self, piece: Chunk, label: Gold, gold: Gold) -> Gold:
        """Return the label with each output as the piece writes it, where the metric scores that as high.

        A small model copies a name well, and garbles it when it has to change its case.
        """
        return label | {
            name: value
            for name, value in as_written(self._document, piece, label).items()
            if value != label[name] and self._scores_alike(gold, name, label[name], value, type(value)())
        }

    def _quoted(self, gold: Gold) -> Gold:
        """Return the gold outputs in which most values of each field are quotations, so that pieces can be labelled."""
        unquoted = _unquoted(self._outputs, [(self._document, gold)]) - self._known_as_quoted
        return {name: value for name, value in gold.items() if name not in unquoted}

    def _grade_piece(self, piece: Chunk, label: Gold, reply: Values) -> Grade:
        """Grade a partial record by its F1 score."""
        if not label.keys() <= reply.keys():
            return Grade(0.0, "The reply could not be read.")
        wanted, given = _counted(label), _counted(self._document.read(piece, self._outputs, reply).values)
        score = 2 * (wanted & given).total() / (wanted.total() + given.total()) if wanted or given else 1.0
        return Grade(score, "That is right." if score == 1 else f"This part holds:\n{show(label)}")

    def _own_answers(self) -> Iterator[LabelledState]:
        """Yield the chunk's answer that scores best by itself, or else the shortest chunk's if the whole scores."""
        may_stand_alone = is_single_value(self._outputs) or self._program.merge_mode == "rank"
        scores = self._case.scores([answer.outputs for answer in self._answers]) if may_stand_alone else []
        whole = self._case.score(self._case.given_answer())
        if any(scores) and max(scores) >= whole and self._program.merge_mode != "merge":
            best = self._answers[scores.index(max(scores))]
            yield self._demo("generator", best.inputs, best.outputs)
        elif whole and self._answers:
            answer = min(self._answers, key=lambda answer: len(str(answer.inputs)))
            yield self._state("generator", answer.inputs, outputs=self._corrected(answer), score=whole)

    def _corrected(self, answer: Thought) -> Values:
        """Return a chunk's answer with the gold values in the outputs that are quotations."""
        quoted = self._quoted(self._golds[0]) if self._golds and not is_single_value(self._outputs) else {}
        document = Document(answer.inputs[self._field])
        return answer.outputs | label_chunk(
            document, Chunk(document.value, 0, len(document.value)), self._outputs, quoted
        )

    def _merges(self) -> Iterator[LabelledState]:
        """Yield each last merge, with the gold answer as far as its parts support it, or else with its own."""
        merges = [thought for thought in self._graph.thoughts if "aggregator" in thought.asked]
        earlier = {parent for merge in merges for parent in merge.parents}
        last = [merge for merge in merges if merge.id not in earlier]
        # Where there were rounds, a merge that failed may have had only some of the parts.
        for merge in (merge for merge in last if merge.outputs or last == merges):
            inputs = merge.asked["aggregator"]
            if self._program.merge_mode == "fields" and not is_single_value(self._outputs):
                yield from self._field_merge(inputs)
            elif (target := self._supported_gold(merge) or merge.outputs) and self._case.score(target):
                yield self._demo("aggregator", inputs, target)
                return

    def _field_merge(self, inputs: Values) -> Iterator[LabelledState]:
        """The metric cannot grade one field of a record, so these demos are tried on whole problems."""
        part = inputs["parts"][0]
        keys = [*self._outputs] if len(self._outputs) == 1 else []
        while isinstance(part, dict) and len(part) == 1:
            [(key, part)] = part.items()
            keys.append(key)
        value = value_at(keys, self._golds[0]) if keys and self._golds and not isinstance(part, dict) else None
        if value is not None and not self._program.settings.reasoning:
            yield self._state("aggregator", inputs, outputs=dict.fromkeys(self._outputs) | nested(keys, value))

    def _supported_gold(self, merge: Thought) -> Values:
        """A quotation has to be among the parts. Any other gold answer is made from them."""
        if self._program.settings.reasoning:
            return {}
        offered = Document("\n".join(show(self._graph[parent].outputs) for parent in merge.parents))
        whole = Chunk(offered.value, 0, len(offered.value))
        for gold in self._golds:
            held = label_chunk(offered, whole, self._outputs, gold)
            if all(is_a(kind, list) for kind in self._outputs.values()):
                return held
            if held == gold or not self._quoted(gold) or self._program.merge_mode == "merge":
                return gold
        return {}

    def _inputs_for(self, piece: Chunk) -> Values:
        return self._inputs | {self._field: piece.value}

    def _demo(self, role: str, inputs: Values, outputs: Values) -> LabelledState:
        score = self._case.score(outputs)
        grade = partial(grade_answer, self._case, score, outputs)
        return self._state(role, inputs, outputs=outputs, score=score, grade=grade)

    def _state(self, role: str, inputs: Values, group: object = None, **facts: Any) -> LabelledState:
        return self._case.state(role, inputs, group, **{"depth": 2} | facts)


def quoted_outputs(program: SearchModule, examples: Sequence[dspy.Example]) -> set[str]:
    """Return the outputs of a record whose gold values mostly stand in the examples' documents."""
    outputs = output_types(program.signature)
    golds = [] if is_single_value(outputs) else gold_documents(program, examples)
    given = {name for _, gold in golds for name, value in gold.items() if filled({name: value})}
    return given - _unquoted(outputs, golds)


def gold_documents(program: SearchModule, examples: Sequence[dspy.Example]) -> list[tuple[Document, Gold]]:
    """Return the split input and the gold record of each example that has one."""
    return [
        (Document(example.get(program.settings.split) or ""), gold)
        for example in examples
        for gold in gold_records(program, dict(example.items()))[:1]
    ]


def _unquoted(outputs: Outputs, golds: Iterable[tuple[Document, Gold]]) -> set[str]:
    """Return the outputs that have a field of whose gold values fewer than half are found."""
    found = defaultdict(list)
    for document, gold in golds:
        for kind, path, value in typed_leaves(outputs, gold, ROOT):
            is_distinctive = not is_choice(kind) and (len(str(value)) >= MIN_QUOTE or "[" in path.name)
            found[path.key].append(is_distinctive and bool(document.find_all(value)))
    return {key.partition(".")[0] for key, own in found.items() if 2 * sum(own) < len(own)}


def gold_answers(program: SearchModule, row: Values) -> list[Values]:
    """Return the row's right outputs, if it has all. A list for a lone output that is one value gives several."""
    fields = program.signature.output_fields
    if any(name not in row or (row[name] is None and not allows_none(fields[name].annotation)) for name in fields):
        return []
    gold = {name: row[name] for name in fields}
    several = [name for name in gold if type(gold[name]) is list and not is_collection(fields[name].annotation)]
    if len(several) == 1:
        return [gold | {several[0]: value} for value in gold[several[0]]]
    return [] if several else [gold]


def gold_records(program: SearchModule, row: Values) -> list[Gold]:
    """Return the row's right outputs in plain form, or else the outputs that it has values for."""
    known = {name: row[name] for name in program.signature.output_fields if row.get(name) is not None}
    read = RecordType(output_types(program.signature)).read
    return [read(gold) for gold in gold_answers(program, row) or [known] if gold]


def _counted(record: Any) -> Counter[tuple[str, str]]:
    """Count a plain record's single values, by field. Items may be in any order."""
    return Counter((path.key, normalize(value)) for path, value in filled(record))


def _replaced(value: Any, old: Any, new: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(own, old, new) for key, own in value.items()}
    if isinstance(value, list):
        return [_replaced(own, old, new) for own in value]
    return new if value == old else value
