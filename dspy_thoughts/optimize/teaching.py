"""A tuned search as the teacher: its confident answers stand in for gold values, in training alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Self

import dspy
import numpy as np
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.data.splits import Splits, split
from dspy_thoughts.eval.progress import Progress
from dspy_thoughts.eval.running import Run, run_many
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.budget.tuning_budget import TuningBudget
from dspy_thoughts.optimize.labels.collect import LARGE_BATCH
from dspy_thoughts.records.partial_gold import gold_names
from dspy_thoughts.search.tasks import Values

TEACHER = "teacher"
# An answer is kept at this confidence or, if fewer than half reach it, at the median.
CONFIDENT = 0.8


class Lessons(BaseModel):
    answers: dict[str, Values] = {}
    """The confident ones, by problem."""
    cost: list[float] = [0, 0, 0, 0]
    """The mean calls, tokens, dollars and seconds of an answer."""


@dataclass(frozen=True)
class Teacher:
    search: SearchModule
    problems: list[dspy.Example]
    """The training problems that have no gold values."""
    outputs: dict[str, Any]
    """The student's, with their types."""

    @classmethod
    def of(cls, search: dspy.Module, student: dspy.Module, unlabelled: list[dspy.Example], data: Splits) -> Self:
        if not (isinstance(search, SearchModule) and isinstance(student, SearchModule)):
            raise ValueError("A program as the teacher has to be a search, and so has its student, such as Direct.")
        own, wanted = search.signature, student.signature
        if own.input_fields.keys() != wanted.input_fields.keys() or wanted.output_fields.keys() - own.output_fields:
            raise ValueError(f"The teacher's signature is {own.signature}, and the student's is {wanted.signature}.")
        labelled = set(map(problem_id, data.train))
        # Splitting them with the others drops the twins of validation and test problems.
        problems = [own for own in split(unlabelled, data.val, data.test).train if problem_id(own) not in labelled]
        if not problems:
            raise ValueError(
                "The teacher has nothing to label. Add training rows that have only the inputs: a blank cell may be "
                "read as the gold value None. On the command line, give them as --unlabelled."
            )
        search = search.deepcopy()
        saved, configured = search.tuning.model, dspy.settings.lm
        if saved and not (search.lm or search.models):  # The configured model may be the student's.
            search.lm = saved.restore(configured) if configured and configured.model == saved.model else saved.connect()
        return cls(search, problems, {name: field.annotation for name, field in wanted.output_fields.items()})

    def answer(self, budget: TuningBudget, progress: Progress) -> Lessons:
        """Answer the problems, as far as the cap goes, and keep the whole answers that are confident."""
        runs: list[Run] = []
        step = 2 if budget.is_capped else LARGE_BATCH
        with budget.share("Asking the teacher"):
            for start in range(0, len(self.problems), step):
                progress("Asking the teacher", start, len(self.problems))
                runs += run_many(self.search, self.problems[start : start + step])
        if not runs:
            return Lessons()
        preds = {problem_id(example): run.pred for example, run in zip(self.problems, runs, strict=False)}
        whole = {id: pred for id, pred in preds.items() if pred and pred.search.status == "whole"}
        confidences = {id: pred.search.confidence or 0 for id, pred in whole.items()}
        bar = min(CONFIDENT, median(confidences.values())) if whole else CONFIDENT
        answers = {id: {name: whole[id][name] for name in self.outputs} for id in whole if confidences[id] >= bar}
        cost = np.mean([[run.facts["calls"], run.facts["tokens"], run.facts["cost"] or 0, 0] for run in runs], axis=0)
        return Lessons(answers=to_jsonable_python(answers), cost=cost.tolist())

    def examples(self, lessons: Lessons) -> list[dspy.Example]:
        """Return the problems that it answered, with its answers as their gold values."""
        types = {name: TypeAdapter(kind) for name, kind in self.outputs.items()}
        found = []
        for example in self.problems:
            if answer := lessons.answers.get(problem_id(example)):
                typed = {name: types[name].validate_python(value) for name, value in answer.items()}
                found.append(example.copy(**typed).with_inputs(*example.inputs()))
        return found


def by_gold(student: dspy.Module, examples: Sequence[dspy.Example]) -> tuple[list[dspy.Example], list[dspy.Example]]:
    """Return the examples that have gold values, and those that have none."""
    if not isinstance(student, SearchModule):
        return list(examples), []
    sides: dict[bool, list[dspy.Example]] = {True: [], False: []}
    for example in examples:
        sides[bool(gold_names(example.keys(), student.signature.output_fields))].append(example)
    return sides[True], sides[False]
