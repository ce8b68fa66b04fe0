"""Judge records, and their fields, by an example's gold values."""

from collections.abc import Callable, Sequence
from typing import Any

import dspy
from dspy.utils.exceptions import LMError

from dspy_thoughts.eval.evaluation import Evaluation, Scorer
from dspy_thoughts.eval.metrics import Metric, acceptable, is_default, matches_gold, score_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.records.fields import Record, RecordType
from dspy_thoughts.records.labels import correct_fields
from dspy_thoughts.records.partial_gold import gold_names, value_at
from dspy_thoughts.signatures.records import record_type_of


def gold_of(example: dspy.Example, record_type: RecordType, records: Sequence[Record]) -> Record:
    """Return the example's gold values. Where any of several will do, it is the one that most of the records have."""
    names = gold_names(example.keys(), record_type.annotations)
    return {name: _nearest(example[name], [value_at(record, name) for record in records]) for name in names}


def _nearest(gold: Any, values: Sequence[Any]) -> Any:
    matching = [own for value in values for own in acceptable(gold, value) if own is not gold]
    return max(matching, key=lambda own: sum(matches_gold(own, value) for value in values), default=gold)


def as_prediction(record: Record) -> dspy.Prediction:
    return dspy.Prediction(**{"reasoning": "", **record})


def labelling_metric(search: SearchModule, scorer: Scorer, evaluation: Evaluation) -> Metric | None:
    """Return the user's metric, unless it asked a model in this evaluation: that is too costly for every value."""
    asks_a_judge = scorer.asks_a_judge(search) or evaluation.judge_calls
    return None if is_default(scorer.metric) or asks_a_judge else scorer.metric


def record_metric(metric: Metric, example: dspy.Example) -> Callable[[Record], float]:
    """Return the metric as a function of a record."""

    def score(record: Record) -> float:
        try:
            return score_of(metric, example, as_prediction(record))
        except LMError:
            raise
        except Exception:  # Scoring the trials counts these.
            return 0.0

    return score


def judged_fields(
    search: SearchModule, scorer: Scorer, examples: Sequence[dspy.Example], evaluation: Evaluation
) -> list[list[tuple[float, bool]]]:
    """Return, for each problem that was answered field by field, each field's confidence and whether it was right."""
    if not (record_type := record_type_of(search.signature)):
        return []
    judged, metric = [], labelling_metric(search, scorer, evaluation)
    for example, result in zip(examples, evaluation.results, strict=False):
        if confidences := result.field_confidences:
            record = record_type.read(result.outputs)
            gold, score = gold_of(example, record_type, [record]), record_metric(metric, example) if metric else None
            right = correct_fields(record, confidences, gold, record_type, score, matches_gold)
            judged.append([(confidences[path], share > 0.5) for path, share in right.items()])
    return list(filter(None, judged))
