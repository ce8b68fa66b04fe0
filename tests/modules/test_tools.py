import asyncio
import threading

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.search import strategies
from fakes.players import calculates, sums
from fakes.scripted import build

SUM = "question -> answer: int"
BUILT_IN = set(strategies.BUILT_IN)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def observation(tool, step, **settings):
    def script(call):
        return "Answer: done" if "Observation:" in call.text or call.role == "answerer" else step

    tree = build(dt.TreeOfThoughts, "question -> answer", script, tools=[dt.read_only(tool)], samples=1, **settings)
    return tree(question="?").search.graph[1].observation


@pytest.mark.parametrize(
    "settings", [*({"strategy": s} for s in sorted(BUILT_IN)), {"strategy": "mcts", "reflect": True}]
)
def test_every_strategy_works_on_actions(settings):
    pred = build(dt.TreeOfThoughts, SUM, calculates(), tools=[dt.read_only(add)], **settings)(question="1 + 2 + 3")
    acted = [pred.search.graph[id] for id in pred.search.path if pred.search.graph[id].action]
    assert pred.answer == 6
    assert [(one.action.arguments, one.observation) for one in acted] == [
        ({"a": 1, "b": 2}, "3"),
        ({"a": 3, "b": 3}, "6"),
    ]


def test_the_evaluator_and_the_views_show_observations():
    tree = build(dt.TreeOfThoughts, SUM, calculates(0.5), tools=[dt.read_only(add)], strategy="beam", branching=9)
    search = tree(question="1000 + 234 + 3").search
    judged = [call.text.partition("Candidate:")[2] for call in tree.lm.engine.calls if call.role == "evaluator"]
    assert any("Observation: 1234" in text for text in judged) and "1234" in str(search)


@pytest.mark.parametrize("is_async", [False, True])
def test_distinct_calls_run_at_once_and_equal_ones_once(is_async):
    made, meeting = [], threading.Barrier(2, timeout=10)

    def look_up(key: str):
        made.append(key)
        return f"met {meeting.wait()}"

    async def look_up_later(key: str):
        return await asyncio.to_thread(look_up, key)

    def script(call):
        return {"evaluator": 0.5, "answerer": "done"}.get(call.role) or f'look_up(key="{call.rng.choice("ab")}")'

    tools = [dt.read_only(dspy.Tool(look_up_later if is_async else look_up, name="look_up"))]
    tree = build(
        dt.TreeOfThoughts, "question -> answer", script, tools=tools, strategy="beam", branching=12, max_depth=1
    )
    with pytest.warns(UserWarning, match="max_depth=1"):
        tree(question="?")
    assert sorted(made) == ["a", "b"] and not meeting.broken


@pytest.mark.parametrize(
    "step",
    [
        'echo(text="a b")',
        "Action: echo('a b')",
        'I call echo(text: "a b") now',
        "echo(text: a b)",
        'echo("a b")\nObservation: x',
    ],
)
def test_a_call_is_read_as_models_write_it(step):
    assert observation(dspy.Tool(lambda text: text, name="echo"), step) == "a b"


@pytest.mark.parametrize(("end", "seen"), [('Action: echo("this")', "this"), ("Answer: done", None)])
def test_a_call_that_a_thought_only_speaks_of_is_not_made(end, seen):
    assert observation(dspy.Tool(lambda text: text, name="echo"), f'Thought: Not echo("that").\n{end}') == seen


def test_an_error_a_long_result_and_a_timeout_become_short_observations():
    async def fetch(kind: str):
        await asyncio.sleep(60 * (kind == "slow"))
        return "x" * 10_000 if kind == "long" else {}[kind]

    assert observation(fetch, 'fetch("odd")') == "Error: KeyError: 'odd'"
    assert len(observation(fetch, 'fetch("long")', observation_characters=50)) <= 60
    assert observation(fetch, 'fetch("slow")', tool_seconds=0.05) == "Error: no result came in 0.05 seconds"
    assert observation(fetch, "fetch(kind=3)").startswith("Error:")


def test_a_tool_ends_at_the_runs_deadline():
    async def add(a: int, b: int):
        await asyncio.sleep(600)

    tree = build(
        dt.TreeOfThoughts, SUM, calculates(), tools=[dt.read_only(add)], strategy="beam", budget=dt.Budget(seconds=0.5)
    )
    assert tree(question="1 + 2").search.stop_reason == "max_seconds"


@pytest.mark.parametrize("strategy", ["chains", "beam"])
def test_a_deferred_tool_runs_only_on_the_winning_path_and_never_in_a_tuning(strategy, workdir):
    paid = []

    def pay(amount: int):
        paid.append(amount)

    def script(call):
        if call.role == "evaluator":
            return 0.1 if "999" in call.text else 0.9
        if "<tool_calls>" in call.system:
            calls = '{"tool_calls": [{"name": "pay", "args": {"amount": 1}}]}'
            return f"<next_thought>Pay.</next_thought>\n<tool_calls>{calls}</tool_calls>"
        if "'Action:'" in call.system and "Observation:" not in call.text:
            return f"pay(amount={10 if call.config.seed else 999})"
        return "Reasoning: Paid.\nAnswer: done" if "Reasoning:" in call.system else "Answer: done"

    tree = build(
        dt.TreeOfThoughts, "question -> answer", script, tools=[dt.deferred(pay)], strategy=strategy, max_depth=2
    )
    dt.ThoughtTuner(trials=2, candidates=0).compile(tree, trainset=[row | {"answer": "done"} for row in sums(30)])
    assert not paid
    search = tree(question="?").search
    assert sum(bool(thought.action) for thought in search.graph.thoughts) > 1
    assert paid == [search.graph[search.path[1]].action.arguments["amount"]]


@pytest.mark.parametrize("strategy", ["chains", "beam"])
def test_a_tree_with_tools_is_tuned_beside_react_and_saved_and_loaded(strategy, workdir, tmp_path):
    student = build(dt.TreeOfThoughts, SUM, calculates(0.6, 0), tools=[dt.read_only(add)], strategy=strategy)
    tuned = dt.ThoughtTuner(trials=2, candidates=1, demos=2, rollouts=3, ablations=False).compile(
        student, trainset=sums(24)
    )
    test = tuned.report.test
    assert [name for name in test if name != "vote at equal cost"] == ["ReAct", "tuned ReAct", "untuned", "tuned"]
    assert test["ReAct"].score.mean < test["tuned ReAct"].score.mean == 1
    compiled = tuned.report.program(tuned.report.trials[1])
    assert compiled.generator.demos
    compiled.save(file := tmp_path / "agent.json")
    assert dt.load(file, tools=[dt.read_only(add)], lm=student.lm)(question="1 + 2 + 3").answer == 6
    tuned.report.program("tuned ReAct").save(react := tmp_path / "react.json")
    loaded = dt.load(react, tools=[dt.read_only(add)], lm=student.lm)
    assert loaded(question="1 + 2 + 3").answer == 6 and loaded.generator.max_iters == 8
    with pytest.raises(ValueError, match=r"its tools are add\(a, b\)"):
        dt.load(file)


def test_a_tasks_async_steps_run_at_once():
    class Meet(dt.TreeTask):
        signature, waiting = "question -> answer", 0

        def start(self, question):
            return ""

        async def step(self, state, thought):
            self.waiting += 1
            async with asyncio.timeout(10):
                while self.waiting < 3:
                    await asyncio.sleep(0.01)
            return thought

        def solved(self, state):
            return bool(state)

        done = solved

        def answer(self, state):
            return "met"

    tree = build(dt.TreeOfThoughts, Meet(), lambda call: str(call.rng.random()), branching=3)
    assert tree(question="?").answer == "met"


@pytest.mark.parametrize("method", [dt.TreeOfThoughts, dt.GraphOfThoughts])
def test_a_tasks_check_and_score_may_be_async(method):
    class Seven(dt.GraphTask):
        signature = SUM

        async def check(self, inputs, outputs):
            return None if outputs["answer"] == 7 else "Not seven."

        async def score(self, inputs, outputs):
            return float(outputs["answer"] == 7)

    def script(call):
        return "Reasoning: Hm.\n" * ("Reasoning:" in call.system) + f"Answer: {7 if 'Not seven.' in call.text else 1}"

    pred = build(method, Seven(), script, rounds=1)(question="?")
    assert (pred.answer, pred.search.stop_reason) == (7, "solved")
