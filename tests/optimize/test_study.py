import pytest

from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.optimize.study import Trial, best_trial


def trial(number, scores, tokens):
    results = [
        Result(problem_id="", inputs={}, outputs={}, score=score, measures={}, tokens=tokens) for score in scores
    ]
    return Trial(number=number, settings={}, prompts={}, pruned=False, evaluation=Evaluation.of(results), program=None)


@pytest.mark.parametrize(
    ("dear", "winner"),
    [([0.5, 0.5, 0.5, 0.5], 0), ([0.7, 0.4, 0.6, 0.4], 0), ([0.6, 0.5, 0.6, 0.6], 1), ([1, 0.5, 0.5, 0.5], 1)],
    ids=["equal", "ahead by noise", "steadily ahead", "ahead once and never behind"],
)
def test_a_dearer_trial_wins_only_by_a_lead_of_a_standard_error(dear, winner):
    assert best_trial([trial(0, [0.5] * 4, 100), trial(1, dear, 300)]).number == winner
