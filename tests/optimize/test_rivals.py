"""A user's own programs, tested beside the search."""

import dspy
import pytest
from dspy.lm15 import AuthError
from dspy.utils.exceptions import LMError

import dspy_thoughts as dt
from fakes.players import adds_up, numbers, sums
from fakes.scripted import build, scripted

pytestmark = pytest.mark.usefixtures("workdir")

SUM = "question -> answer: int"
ROWS = sums(26)
DATA = {"trainset": ROWS[:2], "valset": ROWS[2:6], "testset": ROWS[6:]}
QUICK = {"trials": 2, "candidates": 0, "baselines": False, "ablations": False, "space": {"samples": [1]}, "orders": 1}


def student(error=0.5):
    return build(dt.SelfConsistency, SUM, adds_up(error), samples=1)


def tune(search, rivals, **options):
    return dt.ThoughtTuner(rivals=rivals, **QUICK | options).compile(search, **DATA).report


def words(report):
    return " ".join(str(report).split())


def on_own_model(signature=SUM, field="answer"):
    """A predictor whose model always adds up, and speaks only DSPy's chat format."""
    rival = dspy.Predict(signature)
    rival.lm = scripted(lambda call: f"[[ ## {field} ## ]]\n{sum(numbers(call.text))}")
    return rival


class Code(dspy.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, question):
        return self.function(question)


def test_a_rival_that_wins_is_recommended_and_is_paired_and_costed():
    ours, search = on_own_model("text -> total: int", "total"), student()
    dt.set_price(ours.lm.model, prompt=1, reply=1)
    dt.set_price(search.lm.model, prompt=1, reply=1)
    report = tune(search, {"ours": ours})
    found, tuned = report.test["ours"], report.test["tuned"]
    assert [result.problem_id for result in found.results] == [result.problem_id for result in tuned.results]
    assert (found.score.mean, found.calls) == (1, 1) and found.cost == pytest.approx(found.tokens / 1e6)
    assert report.sent_calls == len(ours.lm.engine.calls) + len(search.lm.engine.calls)
    assert report.recommended == report.rival() == "ours" and report.finding("ours") == -1
    assert "Keep ours" in words(report) and "is clearly worse" in words(report) and report.program("ours") is ours
    estimate = dt.ThoughtTuner(rivals={"ours": ours}, **QUICK).estimate(search, **DATA)
    assert estimate.stages["rival: ours"].calls == len(ours.lm.engine.calls)


def test_a_rival_with_no_model_has_the_students_and_a_saved_one_keeps_its_own(tmp_path):
    search = student(0)
    search.replace(samples=3, lead=None).save(tmp_path / "old.json")
    rivals = {"plain": dspy.ChainOfThought(SUM), "old": dt.load(tmp_path / "old.json"), "wrong": Code(lambda _: -1)}
    report = tune(search, rivals)
    assert report.test["plain"].calls_by_model == {search.lm.model: 1} and report.test["plain"].score.mean == 1
    assert report.test["old"].calls_by_model == {search.lm.model: 3} and report.test["wrong"].score.mean == 0
    with dspy.context(lm=(configured := on_own_model().lm)):
        report = tune(search, {"plain": dspy.Predict(SUM), "old": rivals["old"]})
    assert report.test["plain"].calls_by_model == {configured.model: 1}
    assert report.test["old"].calls_by_model == {search.lm.model: 3}


def test_exceptions_score_zero_and_are_shown_and_no_win_is_claimed():
    known = {row["question"] for row in ROWS[:8]}
    report = tune(student(0), {"ours": Code(lambda text: {"answer": sum(numbers(text)) // (text in known)})})
    assert report.test["ours"].score.mean == 0.1 and report.recommended == "tuned"
    assert "ours raised on 18 of 20 problems, which scored 0: ZeroDivisionError" in words(report)
    assert "No win is claimed over ours" in words(report) and "Next: fix ours" in words(report)


def test_an_outage_of_a_rivals_model_stops_the_tuning_before_it_spends():
    def refuse(call):
        raise AuthError("bad key")

    search, ours = student(), dspy.Predict(SUM)
    ours.lm = scripted(refuse)
    with pytest.raises(LMError, match="bad key"):
        tune(search, {"ours": ours})
    assert not search.lm.engine.calls


def test_an_output_that_a_rival_lacks_counts_against_it():
    search = build(dt.SelfConsistency, f"{SUM}, unit", lambda _: "Reasoning: Add.\nAnswer: 1\nUnit: kg", samples=1)
    data = {name: [row | {"unit": "kg"} for row in rows] for name, rows in DATA.items()}
    report = dt.ThoughtTuner(rivals={"ours": on_own_model()}, **QUICK).compile(search, **data).report
    assert report.test["ours"].score.mean == pytest.approx(2 / 3) and report.by_field["ours"] == {
        "answer": 1,
        "unit": 0,
    }
    assert "never gave a value for: unit" in words(report)


@pytest.mark.parametrize(
    ("rivals", "message"),
    [
        ({"Tuned": dspy.Predict(SUM)}, "has a row named 'Tuned'"),
        ({"trial 1": dspy.Predict(SUM)}, "has a row named"),
        ({" ": dspy.Predict(SUM)}, "needs a letter"),
        ([dspy.Predict(SUM)], "rivals"),
        ({"ours": "old.json"}, "dspy_thoughts.load"),
        ({"ours": dspy.Predict}, "must be an instance"),
        ({"ours": dspy.Predict("question, context -> answer")}, "takes question, context"),
        ({"ours": dspy.Predict("question -> total, unit")}, "returns total, unit and not answer"),
        ({"ours": Code(lambda _: dspy.Prediction(a=1, b=2))}, "returns a, b and not answer"),
        ({"ours": Code(lambda _: 1 / 0)}, "raised on all 3 problems.*ZeroDivisionError"),
    ],
)
def test_a_bad_rival_is_refused_before_any_call(rivals, message):
    search = student()
    with pytest.raises((ValueError, TypeError), match=message):
        tune(search, rivals)
    assert not search.lm.engine.calls


def test_a_rival_is_within_the_cap_and_has_the_same_problems():
    search, ours = student(), on_own_model()
    report = tune(search, {"ours": ours}, budget=dt.Budget(calls=36))
    assert len(search.lm.engine.calls) + len(ours.lm.engine.calls) <= 36
    assert 0 < report.test["ours"].score.n == report.test["tuned"].score.n < 20 and "Next: raise" in words(report)
    dt.set_price(search.lm.model, prompt=1, reply=1)
    with pytest.raises(ValueError, match=ours.lm.model):
        tune(search, {"ours": ours}, budget=dt.Budget(dollars=1))


def test_a_finished_study_pays_only_for_a_new_or_changed_rival(tmp_path):
    search, first, second = student(), on_own_model(), on_own_model()
    storage = f"sqlite:///{tmp_path}/study.db"
    before = tune(search, {"first": first}, storage=storage)
    paid = len(search.lm.engine.calls), len(first.lm.engine.calls)
    report = tune(search, {"renamed": first, "second": second}, storage=storage)
    assert (len(search.lm.engine.calls), len(first.lm.engine.calls)) == paid
    assert list(report.rivals) == ["renamed", "second"] and "first" not in report.test
    assert report.sent_calls == before.sent_calls + len(second.lm.engine.calls) == before.sent_calls + 23
    second.signature = second.signature.with_instructions("Add.")
    tune(search, {"second": second}, storage=storage)
    assert len(second.lm.engine.calls) == 46
    alone = tune(search, {}, storage=storage)
    assert list(alone.test) == ["untuned", "tuned"] and alone.recommended == "tuned"
