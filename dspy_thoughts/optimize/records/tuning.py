"""Fit the weights for merging records, and score each plan on problems that its weights were not fitted on."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any

import dspy
from pydantic import BaseModel

from dspy_thoughts.eval.evaluation import Evaluation, Result, Scorer
from dspy_thoughts.eval.metrics import matches_gold
from dspy_thoughts.eval.running import Run
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.records.gold import as_prediction, gold_of, judged_fields, labelling_metric, record_metric
from dspy_thoughts.optimize.records.plan_study import best_plans
from dspy_thoughts.optimize.records.recording import Recorded
from dspy_thoughts.optimize.study.merge_plans import LEARNT, MAX_DOUBT, MODELS
from dspy_thoughts.optimize.study.study import Goal
from dspy_thoughts.records.fields import Record, RecordType
from dspy_thoughts.records.labels import Problem
from dspy_thoughts.records.merge import Candidate, Check, Merge
from dspy_thoughts.records.replay import FOLDS, Plan, Replay
from dspy_thoughts.records.weights import Weights
from dspy_thoughts.roles.fields import FieldAggregator, Rivals
from dspy_thoughts.runtime.user_code import with_blocking_methods
from dspy_thoughts.search.budget import Spend
from dspy_thoughts.search.tasks import defines
from dspy_thoughts.signatures.records import record_type_of

# The study of plans has this many trials for each of the tuner's, since they call no model.
FREE_TRIALS = 3


class MergeTrial(BaseModel):
    point: dict[str, Any]
    weights: Weights
    evaluation: Evaluation
    fields: list[list[tuple[float, bool]]]
    """For each problem, each field's confidence and whether it was right."""


class RecordTuning(BaseModel):
    problems: int = 0
    """How many labelled problems the cap allowed, the validation ones first."""
    trials: list[MergeTrial] = []
    note: str | None = None
    """Why it had fewer problems than it could use."""
    single_models: dict[str, Evaluation] = {}


def tune_records(search: SearchModule, recorded: Sequence[Recorded], scorer: Scorer, goal: Goal) -> RecordTuning:
    if len(recorded) < FOLDS or not (record_type := record_type_of(search.signature)):
        return RecordTuning()
    replayer = _Replayer(search, record_type, recorded, scorer)
    scorer.progress("Choosing the models", 0, 1)
    plans, trials = best_plans(replayer.replay, FREE_TRIALS * goal.trials, goal.seed), []
    for done, plan in enumerate(plans):
        scorer.progress("Cross-validating the merges", done, len(plans))
        trials.append(replayer.trial(plan))
    alone = replayer.single_models if len(replayer.single_models) > 1 else {}
    return RecordTuning(problems=len(recorded), trials=trials, single_models=alone)


class _Replayer:
    def __init__(
        self, search: SearchModule, record_type: RecordType, recorded: Sequence[Recorded], scorer: Scorer
    ) -> None:
        self._search, self._type, self._recorded, self._scorer = search, record_type, recorded, scorer
        sources = dict.fromkeys(candidate.source for candidate in recorded[0].candidates)
        self.single_models = {source: self._alone(source) for source in sources}
        most_judged = max(self.single_models.values(), key=lambda evaluation: evaluation.judge_calls)
        metric = labelling_metric(search, scorer, most_judged)
        problems = []
        for example, candidates, _ in recorded:
            gold = gold_of(example, record_type, [own.record for own in candidates if own.record])
            problems.append(Problem(candidates, gold, record_metric(metric, example) if metric else None))
        self.replay = Replay(problems, record_type, matches_gold)

    def trial(self, plan: Plan) -> MergeTrial:
        """Merge as the search would, with weights that were fitted without each problem's fold."""
        by_fold = [self.replay.weights(plan.sources, fold) for fold in range(FOLDS)]
        results = []
        asked = self.replay.run(plan).asked
        for recorded, fold, count in zip(self._recorded, self.replay.folds, asked, strict=True):
            places = _places(recorded.candidates, plan.sources[:count])
            rivals = Rivals(self._type, [recorded.candidates[n] for n in places], self._check(recorded.example))
            merged = FieldAggregator(weights=by_fold[fold]).merge_fields(rivals)
            results.append(self._result(recorded, places, merged and merged.record, merged))
        evaluation = Evaluation.of(results)
        fields = judged_fields(self._search, self._scorer, [own.example for own in self._recorded], evaluation)
        point = {MODELS: list(plan.sources), MAX_DOUBT: plan.max_doubt, LEARNT: "learnt"}
        weights = self.replay.weights(plan.sources)
        return MergeTrial(point=point, weights=weights, evaluation=evaluation, fields=fields)

    def _alone(self, source: str) -> Evaluation:
        results = []
        for recorded in self._recorded:
            [place] = _places(recorded.candidates, [source])
            results.append(self._result(recorded, [place], recorded.candidates[place].record))
        return Evaluation.of(results)

    def _result(
        self, recorded: Recorded, places: list[int], record: Record | None, merged: Merge | None = None
    ) -> Result:
        spend = reduce(Spend.plus, (recorded.spends[n] for n in places))
        is_priced = all(recorded.candidates[n].cost == recorded.spends[n].dollars for n in places)
        confidences = {path: round(field.confidence, 4) for path, field in merged.fields.items()} if merged else {}
        facts = {
            "calls": spend.calls,
            "tokens": spend.tokens,
            "cost": spend.dollars if is_priced else None,
            "calls_by_role": {"generator": len(places)},
            "calls_by_model": Counter(recorded.candidates[n].source for n in places),
            "confidence": merged and math.prod(field.confidence for field in merged.fields.values()),
            "field_confidences": confidences,
        }
        run = Run(record and as_prediction(record), [], facts)
        return self._scorer.score(self._search, recorded.example, run)

    def _check(self, example: dspy.Example) -> Check | None:
        task: Any = with_blocking_methods(self._search.task)
        inputs = dict(example.inputs().items())
        return (lambda record: not task.check(inputs, dict(record))) if defines(task, "check") else None


def _places(candidates: Sequence[Candidate], sources: Sequence[str]) -> list[int]:
    """Return where each source's next unused sample stands among the candidates."""
    places: list[int] = []
    for source in sources:
        places.append(next(n for n, own in enumerate(candidates) if own.source == source and n not in places))
    return places
