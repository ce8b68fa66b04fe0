"""Programs that hold searches: tuned by ThoughtTuner, and by stock teleprompters from outside."""

import dspy
import pytest

from dspy_thoughts import CompactAdapter, GraphOfThoughts, ThoughtTuner, TreeOfThoughts, evaluate
from fakes.players import ADVICE, adds_up, heeds, numbers, sums, writes_prompts
from fakes.scripted import scripted

SUM = "question -> answer: int"
# The final answer is the sum and 100, times two, in words, so no example has a search's own answer.
ROWS = [{"question": row["question"], "verdict": f"It is {2 * (row['answer'] + 100)}"} for row in sums(30)]
EXAMPLES = [dspy.Example(**row).with_inputs("question") for row in ROWS]


class Doubler(dspy.Module):
    def __init__(self, frozen=False):
        self.first = TreeOfThoughts(SUM, branching=2, beam_width=1)
        second = GraphOfThoughts(SUM, samples=2, keep=1, rounds=0)
        self.later = [second.frozen() if frozen else second]
        self.phrase = dspy.Predict(dspy.Signature("total -> verdict", "Double it."))

    def forward(self, question):
        total = self.later[0](question=f"{self.first(question=question).answer} + 100").answer
        return self.phrase(total=str(total + 0))


def model(error, with_demos=None, slips_in_phrasing=False):
    adder = adds_up(error, with_demos)

    def phrases(wrong):
        return lambda call: f"It is {2 * numbers(call.text)[0] + wrong}"

    def script(call):
        return heeds(phrases(slips_in_phrasing), phrases(0))(call) if "the verdict" in call.system else adder(call)

    return scripted(script)


def is_right(example, pred, *_):
    return float(example.verdict == pred.verdict)


@pytest.fixture(autouse=True)
def _compact():
    with dspy.context(adapter=CompactAdapter()):
        yield


def test_each_search_is_tuned_on_the_final_metric_and_the_student_is_unchanged(workdir, tmp_path):
    student = Doubler()
    before = student.dump_state()
    with dspy.context(lm=model(0.4, 0)):
        space = {"later[0].samples": [2], "max_tokens": [50]}
        tuner = ThoughtTuner(trials=2, candidates=1, demos=2, space=space, ablations=False)
        tuned = tuner.compile(student, trainset=ROWS)
        assert student.dump_state() == before and not hasattr(student, "report")
        assert tuned.first.generator.demos and tuned.later[0].generator.demos and not tuned.phrase.demos
        assert all(demo.answer == sum(numbers(demo.question)) for demo in tuned.later[0].generator.demos)
        assert tuned.report.test["tuned"].score.mean == 1 > tuned.report.test["untuned"].score.mean
        assert tuned.report.test["chain of thought"].calls == 3
        assert tuned.first.settings.max_tokens == tuned.later[0].settings.max_tokens == 50
        tuned.save(tmp_path / "pipeline.json")
        (loaded := Doubler()).load(tmp_path / "pipeline.json")
        assert evaluate(loaded, ROWS).score.mean == 1


def test_a_frozen_search_is_passed_over_but_saved(tmp_path):
    student = Doubler(frozen=True)
    student.later[0].search.generator.demos = [dspy.Example(question="1 + 1", reasoning="1 + 1 = 2", answer=2)]
    assert not [name for name, _ in student.reset_copy().named_predictors() if "later" in name]
    student.reset_copy().save(tmp_path / "pipeline.json")
    (loaded := Doubler(frozen=True)).load(tmp_path / "pipeline.json")
    assert len(loaded.later[0].search.generator.demos) == 1


def test_a_search_with_no_answer_scores_nothing_and_a_bug_stops_the_run():
    with dspy.context(lm=scripted(lambda call: " ")):
        assert evaluate(Doubler(), ROWS[:2]).scores == [0, 0]
    with dspy.context(lm=model(0)), pytest.raises(AttributeError):
        evaluate(Doubler(), ROWS[:2], lambda example, pred: pred.missing)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("name", ["MIPROv2", "GEPA"])
def test_an_outer_teleprompter_improves_a_pipeline(name, frozen):
    lm, writer = model(0, slips_in_phrasing=True), scripted(writes_prompts(None))
    student = Doubler(frozen)
    student.first = student.first.frozen() if frozen else student.first
    sets = {"trainset": EXAMPLES[:3], "valset": EXAMPLES[3:5]}
    with dspy.context(lm=lm):
        if name == "GEPA":
            stock = dspy.GEPA(is_right, max_metric_calls=16, reflection_lm=writer, component_selector="all")
            compiled = stock.compile(student, **sets)
        else:
            stock = dspy.MIPROv2(is_right, prompt_model=writer, auto=None, num_candidates=3)
            compiled = stock.compile(student, **sets, num_trials=4, minibatch=False)
        assert ADVICE in compiled.phrase.signature.instructions
        assert evaluate(compiled, EXAMPLES[5:8]).score.mean == 1
    if frozen:
        assert compiled.first.dump_state() == student.first.dump_state()
