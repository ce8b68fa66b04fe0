import logging

import dspy
import pytest

from dspy_thoughts import Budget, Task, ThoughtTuner, TreeOfThoughts
from dspy_thoughts.data.splits import Splits
from dspy_thoughts.optimize.identity import identify
from fakes.players import adds_up, sums
from fakes.scripted import build

pytestmark = pytest.mark.usefixtures("workdir")

ROWS = sums(24)


@pytest.fixture
def tune(tmp_path):
    def run(student, rows=ROWS, stop_at=None, **options):
        stages = []

        def progress(status):
            stages.append(stage := status.stage)
            if stop_at and stage.startswith(stop_at):
                raise KeyboardInterrupt

        defaults = {"trials": 4, "candidates": 1, "demos": 2, "rollouts": 2, "baselines": False}
        tuner = ThoughtTuner(storage=f"sqlite:///{tmp_path}/studies.db", progress=progress, **defaults | options)
        return tuner.compile(student, trainset=rows), stages

    return run


def student(**settings):
    return build(TreeOfThoughts, "question -> answer: int", adds_up(0.4, 0.05), branching=2, **settings)


def test_an_interrupted_tuning_goes_on_remembers_its_spending_and_is_not_run_a_third_time(tune, caplog):
    tree, cap = student(), Budget(calls=2500)
    for stage in ("Trying generator", "Trial 3"):
        with pytest.raises(KeyboardInterrupt):
            tune(tree, stop_at=stage, budget=cap)
    tuned, stages = tune(tree, budget=cap)
    assert stages[0] == "Trial 3 of 4" and "Going on with the study" in caplog.text
    assert len(tuned.report.trials) == 4 and tuned.report.sent_calls == len(tree.lm.engine.calls)

    again, stages = tune(tree, budget=cap)
    assert not stages and again.dump_state() == tuned.dump_state() and str(again.report) == str(tuned.report)

    longer, stages = tune(tree, trials=5)
    assert stages[0] == "Trial 5 of 5" and "used 2 times" in str(longer.report)


def test_other_data_or_another_model_task_or_metric_is_noticed_and_not_mixed_in(tune, caplog):
    tree = student()
    with pytest.raises(KeyboardInterrupt):
        tune(tree, stop_at="Labelling", study="mine")
    changed_answer = [ROWS[0] | {"answer": 0}, *ROWS[1:]]
    other_task = TreeOfThoughts("question -> answer: float", lm=tree.lm)
    for what, program, rows, options in [
        ("data set", tree, changed_answer, {}),
        ("model", student(), ROWS, {}),
        ("task", other_task, ROWS, {}),
        ("program", tree.replace(beam_width=3), ROWS, {}),
        ("metric", tree, ROWS, {"metric": lambda example, pred: 1}),
    ]:
        with pytest.raises(ValueError, match=f"mine was begun with another .*{what}"):
            tune(program, rows, study="mine", **options)
    with caplog.at_level(logging.WARNING), pytest.raises(KeyboardInterrupt):
        tune(tree, changed_answer, stop_at="Labelling")
    assert "The unfinished study mine has another data set" in caplog.text


def test_a_higher_cap_compiles_what_a_lower_one_cut_short_and_concurrency_may_change(tune):
    tree = student()
    assert not tune(tree, budget=Budget(calls=10))[0].generator.demos
    tuned, _ = tune(tree.replace(concurrency=2), trials=2)
    assert tuned.generator.demos and tuned.report.sent_calls == len(tree.lm.engine.calls) and not tuned.report.notes


class Pipeline(dspy.Module):
    def __init__(self, tries):
        self.solver, self.tries = TreeOfThoughts("question -> answer"), tries


@pytest.mark.parametrize(("tries", "tolerance", "changed"), [(1, 1, []), (2, 1, ["program"]), (1, 2, ["metric"])])
def test_a_pipelines_attribute_and_a_constant_deep_in_a_metric_are_part_of_a_study(tries, tolerance, changed):
    def digests(tries, tolerance):
        metric = eval("lambda a, b: all(abs(x - y) < TOLERANCE for x, y in zip(a, b))", {"TOLERANCE": tolerance})
        return identify(Pipeline(tries), Splits([], [], []), [], metric, [])["digests"]

    assert [name for name, digest in digests(tries, tolerance).items() if digest != digests(1, 1)[name]] == changed


def test_a_line_added_above_a_task_leaves_the_study_the_same():
    def digests(line):
        task = type("Sums", (Task,), {"signature": "question -> answer", "__firstlineno__": line})  # as in Python 3.13
        return identify(TreeOfThoughts(task()), Splits([], [], []), [], None, {})["digests"]

    assert digests(3) == digests(4)
