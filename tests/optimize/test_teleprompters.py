"""Each stock teleprompter on one role, with scripted models for the role and for the prompt writer."""

import json
import re

import dspy
import pytest

from dspy_thoughts import CompactAdapter, GraphOfThoughts, ThoughtTuner, TreeOfThoughts, invent_examples
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.labels import Policy
from dspy_thoughts.optimize.prompts.teleprompters import run_stock
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import ADVICE, adds_up, heeds, plays_24, sorts, sums, writes_prompts
from fakes.scripted import build, scripted

LISTS = invent_examples(Sorting(), 12)


def compiled(choice, search, role, problems=LISTS, **options):
    labeller = Labeller(Scorer(search.task.metric), Policy(2, None), use_oracle=True)
    states = labeller.label(SearchPath(search, ""), role, problems).states[:16]
    return run_stock(
        choice, search, getattr(search, role), states[::2], states[1::2], **{"demos": 3, "faults": []} | options
    )


@pytest.mark.parametrize("name", ["labeled", "bootstrap", "random-search"])
def test_these_give_the_role_right_demos_and_leave_its_instructions(name):
    graph = build(GraphOfThoughts, Sorting(), sorts(0.6, 0))
    role = compiled(name, graph, "generator", teacher=None)
    assert role.demos and all(demo.sorted_numbers == sorted(demo.numbers) for demo in role.demos)
    assert role.signature.instructions == graph.generator.signature.instructions


@pytest.mark.parametrize("name", ["copro", "mipro", "simba", "gepa"])
def test_these_give_the_role_the_teachers_instructions(name):
    graph = build(GraphOfThoughts, Sorting(), heeds(sorts(0.7), sorts(0)))
    role = compiled(name, graph, "generator", teacher=scripted(writes_prompts(sorts(0))))
    assert ADVICE in role.signature.instructions and ADVICE not in graph.generator.signature.instructions


def test_an_evaluator_is_bootstrapped_only_on_verdicts_that_were_right():
    tree = build(TreeOfThoughts, Game24(), plays_24(0.5), use_moves=True)
    stock = dspy.BootstrapFewShot(max_bootstrapped_demos=8, max_labeled_demos=0)
    role = compiled(stock, tree, "evaluator", invent_examples(Game24(), 1), teacher=None)
    truth = scripted(plays_24(0))
    with dspy.context(lm=truth, adapter=CompactAdapter()):
        assert 0 < len(role.demos) < 8
        assert all(tree.evaluator(candidate=demo.candidate).promising == demo.promising for demo in role.demos)


@pytest.mark.parametrize(
    ("search", "role", "problems", "words"),
    [
        (
            lambda: build(TreeOfThoughts, Game24(), plays_24(0.9)),
            "generator",
            invent_examples(Game24(), 6),
            "not among",
        ),
        (lambda: build(GraphOfThoughts, Keeps(), sorts(0.9), use_merge=False), "aggregator", LISTS, "merge dropped"),
    ],
)
def test_gepa_is_told_why_a_step_was_illegal_and_what_a_merge_dropped(search, role, problems, words):
    teacher = scripted(writes_prompts(sorts(0)))
    compiled("gepa", search(), role, problems, teacher=teacher)
    assert any(words in call.text for call in teacher.engine.calls)


class Keeps(Sorting):
    def dropped(self, parts, outputs):
        return super(Sorting, self).dropped(parts, outputs)


def test_a_teacher_bootstraps_for_a_role_that_has_its_own_model():
    graph, teacher = build(GraphOfThoughts, Sorting(), sorts(1)), scripted(sorts(0))
    graph.generator.set_lm(own := scripted(sorts(1)))
    stock = dspy.BootstrapFewShot(max_bootstrapped_demos=2, max_labeled_demos=0)
    assert len(compiled(stock, graph, "generator", teacher=teacher).demos) == 2
    assert not own.engine.calls and not graph.lm.engine.calls and not stock.teacher_settings


def test_a_prompt_writer_that_cannot_be_understood_changes_nothing():
    graph = build(GraphOfThoughts, Sorting(), sorts(0.5))
    role = compiled("copro", graph, "generator", teacher=scripted(lambda call: " "), faults=(faults := []))
    assert "COPRO could not read" in faults[0]
    assert role.signature.instructions == graph.generator.signature.instructions


def test_the_report_shows_the_new_instructions_and_demos_and_each_role_keeps_its_model(workdir):
    student = build(TreeOfThoughts, "question -> answer: int", adds_up(0.4), branching=2)
    student.generator.set_lm(own := scripted(heeds(adds_up(0.7), adds_up(0))))
    tuner = ThoughtTuner(
        trials=2,
        teleprompter={"generator": ["labeled", "gepa"]},
        teacher=scripted(writes_prompts(adds_up(0.2))),
        space={"evaluator.prompt": ["untuned"], "answerer.prompt": ["untuned"]},
        demos=2,
        baselines=False,
    )
    tuned = tuner.compile(student, trainset=sums(30))
    role = tuned.report.roles["generator"]
    assert (role.prompt, role.demos) == ("labeled+gepa", (0, 2))
    assert re.search(rf"instructions were:.*They are now:.*{ADVICE}", tuned.report.details(), re.DOTALL)
    assert tuned.generator.lm is own and tuned.evaluator.lm is None
    assert json.loads(tuned.report.model_dump_json())["roles"]["generator"]["instructions"][1] == role.instructions[1]
