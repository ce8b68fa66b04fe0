"""Runs programs for the tuner, and never the same program on the same problem twice."""

from collections.abc import Sequence

import dspy

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.eval.evaluation import Evaluation, Progress, predict_all, score_all
from dspy_thoughts.eval.metrics import Metric
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.saving import program_json


class Runner:
    def __init__(self, metric: Metric, progress: Progress, judge: dspy.BaseLM | None = None) -> None:
        self.metric, self.progress, self.judge = metric, progress, judge
        self._known: dict[bytes, dict[str, dspy.Prediction]] = {}

    def predict(self, program: SearchModule, examples: Sequence[dspy.Example], stage: str) -> list[dspy.Prediction]:
        known = self._known.setdefault(program_json(program), {})
        new = [example for example in examples if problem_id(example) not in known]
        preds = predict_all(program, new, lambda done: self.progress(stage, done, len(new))) if new else []
        known |= dict(zip(map(problem_id, new), preds, strict=True))
        return [known[problem_id(example)] for example in examples]

    def evaluate(self, program: SearchModule, examples: Sequence[dspy.Example], stage: str) -> Evaluation:
        return score_all(program, self.metric, self.judge, examples, self.predict(program, examples, stage))
