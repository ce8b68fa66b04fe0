import dspy
import pytest

from dspy_thoughts import exact_match
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluator import report_by_depth, rival_ranking
from dspy_thoughts.eval.intervals import mean_score, paired_gain
from dspy_thoughts.optimize.prompts.calibrate import calibrate


def valued(group, *pairs, depth=1, weight=1):
    row = {"problem_id": "p", "role": "evaluator", "inputs": {}, "outputs": {}, "depth": depth, "group": group}
    return [(LabelledState(**row, label=label, weight=1 if label else weight), value) for label, value in pairs]


def test_intervals_match_textbook_values():
    assert str(mean_score([1] * 45 + [0] * 55)) == "0.45 [0.36, 0.55]"
    assert str(mean_score([0] * 20)) == "0.00 [0.00, 0.16]"
    assert f"{paired_gain([0.5, 0.7, 0.9], [0.4, 0.5, 0.6]):+.3f}" == "+0.200 [-0.048, +0.448]"
    assert str(mean_score([0.5])) == "0.50"


def test_ranking_rivals_is_not_auroc():
    easy, hard = valued("easy", (1, 0.8), (1, 0.7), (0, 0.9)), valued("hard", (1, 0.1), (0, 0.2), (0, 0.3))
    [report] = report_by_depth(easy + hard, width=1, threshold=None)
    assert rival_ranking(easy + hard) == 0
    assert report.auroc == pytest.approx(4 / 9)


def test_a_winner_is_wrongly_pruned_only_for_a_loser_or_by_the_threshold():
    beam = valued("a", (1, 0.9), (1, 0.8), (0, 0.5), (1, 0.2), (0, 0.1))
    lost = [report_by_depth(beam, *cut)[0].wrongly_pruned for cut in ((1, None), (3, None), (None, 0.85))]
    assert lost == pytest.approx([0, 1 / 3, 2 / 3])


def test_calibration_recovers_the_natural_win_rate_from_thinned_states():
    states = valued("a", *[(1, 0.9)] * 30, *[(0, 0.9)] * 3, *[(1, 0.5)] * 10, *[(0, 0.5)] * 9, weight=10)
    assert report_by_depth(states, None, None)[0].calibration_error == pytest.approx(0.4)
    fitted = calibrate(states, "f")
    assert [fitted.probability(value, 1) for value in (0.9, 0.5)] == pytest.approx([0.5, 0.1], abs=0.02)
    assert calibrate(states[:31], "f") is None


def test_calibration_never_reverses_a_ranking():
    fitted = calibrate(valued("a", *[(1, 0.1)] * 5, *[(0, 0.9)] * 5), "f")
    assert fitted.probability(0.9, 1) > fitted.probability(0.1, 1)


@pytest.mark.parametrize(
    ("gold", "answer", "score"), [("Paris", "paris.", 1), ("7", 7.0, 1), (7, 8, 0), ("None", None, 0)]
)
def test_exact_match_forgives_form_only(gold, answer, score):
    assert exact_match(dspy.Example(q="?", a=gold).with_inputs("q"), dspy.Prediction(a=answer)) == score
