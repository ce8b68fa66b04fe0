"""For records: each single model on the test problems, and the score of each field."""

from collections.abc import Mapping, Sequence

import dspy

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.optimize.baselines import BEST_AT_PRICE, BEST_MODEL
from dspy_thoughts.optimize.study.merge_plans import MODELS
from dspy_thoughts.optimize.study.space import Space
from dspy_thoughts.optimize.study.trials import cost_ratio, expense
from dspy_thoughts.records.f1 import counts_by_key
from dspy_thoughts.signatures.records import record_type_of


def single_model(space: Space, name: str) -> dspy.Module:
    """Return the search with its best prompt, asking one model once."""
    return space.program(space.nearest() | {MODELS: [name]})


def best_models(validated: Mapping[str, Evaluation], tuned: Evaluation | None) -> dict[str, str]:
    """Return the names of the best single model in validation, and of the best that costs no more than the search."""
    ranked = sorted(validated, key=lambda name: (-validated[name].score.mean, expense(validated[name])))
    affordable = [name for name in ranked if tuned and cost_ratio(validated[name], tuned) <= 1]
    return {title: names[0] for title, names in ((BEST_AT_PRICE, affordable), (BEST_MODEL, ranked)) if names}


def scores_by_field(
    program: dspy.Module, examples: Sequence[dspy.Example], methods: Mapping[str, Evaluation]
) -> dict[str, dict[str, float]]:
    if not isinstance(program, SearchModule) or not (record_type := record_type_of(program.signature)):
        return {}
    golds = [record_type.read(dict(example.items())) for example in examples]
    scores = {}
    for name, evaluation in methods.items():
        pairs = zip(golds, (result.outputs for result in evaluation.results), strict=False)
        scores[name] = {key: counts.f1 for key, counts in counts_by_key(pairs).items()}
    return scores if any(len(own) > 1 for own in scores.values()) else {}
