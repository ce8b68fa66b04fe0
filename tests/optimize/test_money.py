import dspy
import pytest
from dspy.lm15 import Message, Request

from dspy_thoughts import Budget, ThoughtTuner, TreeOfThoughts, exact_match, set_price
from dspy_thoughts.eval.intervals import is_clear
from fakes.players import adds_up, sums, writes_prompts
from fakes.scripted import build, scripted

pytestmark = pytest.mark.usefixtures("workdir")

ROWS = sums(30)
TESTED = 4


def student():
    return build(TreeOfThoughts, "question -> answer: int", adds_up(0.4, 0.05), branching=2, beam_width=1)


def test_one_cap_covers_teleprompters_teacher_and_judge_and_the_whole_test_is_paid_for():
    tree, teacher, judge = student(), scripted(writes_prompts(adds_up(0.1))), scripted(lambda call: "fine")

    def judged(example, pred):
        dspy.Predict("answer, asked -> remark")(answer=str(pred.answer), asked=example.question)
        return exact_match(example, pred)

    tuner = ThoughtTuner(judged, budget=Budget(calls=900), teleprompter="gepa", teacher=teacher, judge=judge)
    report = tuner.compile(tree, trainset=ROWS).report
    calls = [len(lm.engine.calls) for lm in (tree.lm, teacher, judge)]
    assert all(calls) and 500 < sum(calls) == report.sent_calls <= 900
    assert {found.score.n for found in report.test.values()} == {report.problems["test"]}
    assert "The cap cut short" in str(report)


@pytest.mark.parametrize("cap", [0, 3, 40, 250])
def test_any_cap_holds_and_gives_a_program_that_answers(cap):
    tuned = ThoughtTuner(budget=Budget(calls=cap)).compile(tree := student(), trainset=ROWS)
    assert len(tree.lm.engine.calls) <= cap
    assert "The cap paid for" in tuned.report.details() or tuned.report.test["tuned"].score.n == TESTED
    assert isinstance(tuned(question="1 + 2 + 3").answer, int)


def test_a_cap_in_dollars_holds_at_a_price_that_the_user_gives():
    tree = student()
    set_price(tree.lm.model, prompt=1, reply=1)
    tuned = ThoughtTuner(budget=Budget(dollars=0.12), trials=40, candidates=2).compile(tree, trainset=ROWS)
    assert 0.06 < tree.lm.engine.tokens / 1e6 == pytest.approx(tuned.report.sent_dollars)
    assert tuned.report.sent_dollars <= 0.12 and tuned.generator.demos
    assert "The cap ended the study" in tuned.report.details() and tuned.report.test["tuned"].score.n == TESTED
    # No search was cut short by the tuning's cap and then scored.
    results = [result for trial in tuned.report.trials for result in trial.evaluation.results]
    assert {result.stop_reason for result in results} == {"completed"}


@pytest.mark.parametrize(("orders", "is_tried"), [(3, False), (None, True)])
def test_a_small_cap_leaves_the_compiled_prompts_a_trial_or_the_report_says_so(orders, is_tried):
    tree = build(TreeOfThoughts, "question -> answer: int", adds_up(0.5, 0), samples=4)
    tuner = ThoughtTuner(budget=Budget(tokens=9_000), baselines=False, orders=orders)
    report = tuner.compile(tree, trainset=ROWS[:18], valset=ROWS[18:28], testset=ROWS[28:30]).report
    assert (len(report.trials) > 1) == is_tried == ("No compiled prompt had" not in " ".join(report.notes))


def test_a_teacher_with_no_price_is_refused_under_a_cap_in_dollars():
    tree, teacher = student(), scripted(adds_up())
    set_price(tree.lm.model, prompt=1, reply=1)
    with pytest.raises(ValueError, match=f"{teacher.model} has no known price"):
        ThoughtTuner(budget=Budget(dollars=1), teacher=teacher).compile(tree, trainset=ROWS)


@pytest.mark.parametrize(("wins", "ties", "clear"), [(2, 0, False), (4, 6, False), (6, 4, True), (0, 9, False)])
def test_a_gain_is_clear_only_where_enough_problems_differ(wins, ties, clear):
    assert is_clear([1] * wins + [0] * ties, [0] * (wins + ties)) == clear


def test_the_cap_holds_for_a_search_under_the_users_own_adapter_and_for_a_direct_call():
    class Pipeline(dspy.Module):
        def __init__(self):
            self.solver = student()

        def forward(self, question):
            self.solver.lm(Request(self.solver.lm.model, (Message.user(question),), "Add."))
            with dspy.context(adapter=dspy.ChatAdapter()):
                return self.solver(question=question)

    pipeline = Pipeline()
    report = ThoughtTuner(budget=Budget(calls=60), baselines=False).compile(pipeline, trainset=ROWS).report
    assert 0 < len(pipeline.solver.lm.engine.calls) == report.sent_calls <= 60
