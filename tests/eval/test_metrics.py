"""Metrics as they are written for DSPy's own optimizers."""

import dspy
import numpy as np
import pytest
from dspy.lm15 import AuthError

from dspy_thoughts import CompactAdapter, Direct, GraphOfThoughts, ThoughtTuner, TreeOfThoughts, evaluate
from dspy_thoughts.tasks import Sorting
from fakes.players import adds_up, numbers, sorts, sums, writes_prompts
from fakes.scripted import build, scripted

SUM = "question -> answer: int"
ROWS = sums(30)


def adder(unreadable=()):
    return build(Direct, SUM, lambda call: "?" if numbers(call.text)[0] in unreadable else str(sum(numbers(call.text))))


class AsModule(dspy.Module):
    def forward(self, example, pred, trace):
        return dspy.Prediction(score=pred.answer == example.answer)


@pytest.mark.parametrize(
    "metric",
    [
        lambda e, p: p.answer == e.answer,
        lambda e, p, trace: np.float32(p.answer == e.answer),
        lambda e, p, trace=None: np.bool_(p.answer == e.answer) and trace is None,
        lambda gold, pred, trace, pred_name, pred_trace: dspy.Prediction(
            score=pred.answer == gold.answer, feedback="."
        ),
        lambda e, p, *, trace: {"score": p.answer == e.answer},
        lambda *given, **_: given[1].answer == given[0].answer,
        AsModule(),
        lambda e, p, trace, /: p.answer == e.answer or None,
        lambda *given: (lambda e, p, trace, pred_name, pred_trace: p.answer == e.answer)(*given),
        lambda e, p: p.answer == e.answer or float("nan"),
    ],
)
def test_any_form_of_metric_scores(metric):
    assert evaluate(adder(), [*ROWS[:2], ROWS[2] | {"answer": 0}], metric).scores == [1, 1, 0]


def test_a_metric_that_raises_scores_that_problem_0_and_is_shown_once(caplog):
    found = evaluate(adder(), ROWS, lambda e, p: 1 / (numbers(e.question)[0] % 10 > 0))
    assert (found.score.mean, found.metric_errors, caplog.text.count("ZeroDivisionError")) == (0.9, 3, 1)
    assert "test_metrics.py, line" in found.results[0].metric_error
    assert str(found).splitlines()[1:] == ["3 of 30 problems made the metric raise, and scored 0."]


def test_answers_that_are_none_never_stop_the_work():
    found = evaluate(adder(range(10, 37)), ROWS, lambda e, p, trace=None: abs(p.answer - e.answer) < 1)
    assert found.scores == [0] * 27 + [1] * 3 and "27 of 30 problems had no answer." in str(found)
    assert str(found).startswith("score 0.10 [0.03, 0.26] on 30 problems") and len(repr(found)) < 500


@pytest.mark.parametrize("tuning", [False, True])
def test_a_metric_that_raises_on_most_of_the_first_few_stops_the_work_with_the_cause(tuning, workdir):
    program, metric = adder(), lambda e, p: e["gold"]
    with pytest.raises(KeyError, match="The metric raised on 5 of the first 5: KeyError: 'gold'"):
        ThoughtTuner(metric).compile(program, trainset=ROWS) if tuning else evaluate(program, ROWS, metric)
    assert len(program.lm.engine.calls) <= 8


def test_a_judges_outage_is_not_the_metrics_fault():
    def refuse(call):
        raise AuthError("bad key")

    with pytest.raises(dspy.LMError, match="bad key"):
        evaluate(adder(), ROWS, lambda e, p: dspy.Predict("a -> b")(a="?").b == "", judge=scripted(refuse))


@pytest.mark.parametrize("score", [-1, float("inf")])
def test_a_score_below_that_of_no_answer_is_refused(score):
    with pytest.raises(ValueError, match="A score is 0 or more"):
        evaluate(adder(), ROWS[:1], lambda e, p: score)


def test_a_tuning_goes_on_past_a_metrics_errors_and_takes_any_scale(workdir):
    def percent(example, pred):
        return 100 * (pred.answer == example.answer) / (numbers(example.question)[0] % 7 > 0)

    tree = build(TreeOfThoughts, SUM, adds_up(0.4, 0.0))
    report = ThoughtTuner(percent, trials=3, baselines=False, ablations=False).compile(tree, trainset=sums(40)).report
    score = report.test["tuned"].score
    assert 50 < score.low < score.mean < score.high and report.gain().high > 1
    assert any("The metric raised on" in note and "ZeroDivisionError" in note for note in report.notes)


@pytest.mark.parametrize("by_role", [False, True])
@pytest.mark.parametrize("method", ["chains", "rivals", "oracle"])
def test_a_metrics_feedback_reaches_gepa(method, by_role, workdir):
    def metric(gold, pred, trace, pred_name, pred_trace):
        score = float(all(pred[name] == gold[name] for name in gold.labels()))
        if by_role:
            return dspy.Prediction(score=score, feedback=f"Mind the {pred_name}.") if pred_name else score
        return dspy.Prediction(score=score, feedback={None: "Mind the generator."}[pred_name])

    script = writes_prompts(sorts(0.5) if method == "oracle" else adds_up(0.3))
    if method == "oracle":
        student, rows = build(GraphOfThoughts, Sorting(), script), [{"numbers": [n, 3, 1, 2]} for n in range(30)]
        rows = [row | {"sorted_numbers": sorted(row["numbers"])} for row in rows]
    else:
        student, rows = build(TreeOfThoughts if method == "chains" else GraphOfThoughts, SUM, script), ROWS
    tuner = ThoughtTuner(
        metric, trials=2, teleprompter={"generator": "gepa"}, candidates=1, baselines=False, ablations=False
    )
    with dspy.context(adapter=CompactAdapter()):
        tuner.compile(student, trainset=rows)
    assert any("Mind the generator." in call.text for call in student.lm.engine.calls)
