"""What every module and strategy must do. A new one joins by a line in `PROGRAMS`."""

import asyncio
import runpy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dspy
import pytest
from dspy.lm15 import AuthError
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts import (
    AdaptiveGraphOfThoughts,
    BestOfN,
    ChainOfThought,
    Direct,
    GraphOfThoughts,
    IterativeRefinement,
    SelfConsistency,
    ThoughtTuner,
    TreeOfThoughts,
    invent_examples,
    load,
)
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import adds_up, plays_24, reasons, sorts, sums
from fakes.scripted import CutOff, Unsure, build, scripted
from fakes.scripted_xml import speaking_xml

SUM = "question -> answer: int"
PUZZLES, LISTS = invent_examples(Game24(), 16), invent_examples(Sorting(), 16)
SUMS = [dspy.Example(question=f"{n} + 7", answer=n + 7).with_inputs("question") for n in range(16)]
game = partial(build, TreeOfThoughts, Game24(), plays_24(0.3), branching=3)
beam = partial(game, beam_width=2)
EXAMPLES = Path(__file__).parents[2] / "examples"
runpy.run_path(EXAMPLES / "limited_discrepancy.py")


class Tournament(GraphOfThoughts):
    def plan(self, run):
        best = []
        for _ in range(2):
            best = run.aggregate(best + run.refine(run.generate([run.root], 2)), by="vote")
        return best


def wavers(call):
    reply = reasons(call)
    return Unsure(reply) if isinstance(reply, str) and call.rng.random() < 0.6 else reply


adaptive = partial(build, AdaptiveGraphOfThoughts, SUM, wavers, threshold=0.3, max_width=2, max_layers=2)

PROGRAMS = {
    "beam": (beam, PUZZLES),
    "beam by votes": (partial(beam, evaluation="vote", value_samples=2, ballot_size=3), PUZZLES),
    "beam by verdicts": (partial(beam, generation="sample", scoring="verdict", value_samples=2), PUZZLES),
    "dfs": (partial(game, strategy="dfs", sure=0.8, threshold=0.1), PUZZLES),
    "dfs by votes": (
        partial(build, TreeOfThoughts, SUM, reasons, strategy="dfs", evaluation="vote", max_depth=2),
        SUMS,
    ),
    "widening": (partial(game, strategy="widening", beam_width=4), PUZZLES),
    "best first": (partial(game, strategy="best_first"), PUZZLES),
    "mcts": (partial(game, strategy="mcts", reflect=True), PUZZLES),
    "mcts by rollouts": (
        partial(build, TreeOfThoughts, SUM, reasons, strategy="mcts", simulation="rollout", iterations=4, branching=2),
        SUMS,
    ),
    "a user's strategy": (partial(game, strategy="limited_discrepancy"), PUZZLES),
    "chains": (partial(build, TreeOfThoughts, SUM, reasons), SUMS),
    "chains with forks and an evaluator": (
        partial(build, TreeOfThoughts, SUM, adds_up(0.4), branching=2, use_evaluator=True),
        [dspy.Example(row).with_inputs("question") for row in sums(16, terms=4)],
    ),
    "tree on a signature": (partial(build, TreeOfThoughts, SUM, reasons, max_depth=3), SUMS),
    "graph, merged by code": (partial(build, GraphOfThoughts, Sorting(), sorts(0.4), samples=2, rounds=1), LISTS),
    "graph, all by model": (
        partial(build, GraphOfThoughts, Sorting(), sorts(0.4), samples=2, rounds=1, use_merge=False, use_score=False),
        LISTS,
    ),
    "graph on a signature": (partial(build, GraphOfThoughts, SUM, reasons, rounds=2), SUMS),
    "a user's plan": (partial(build, Tournament, SUM, reasons), SUMS),
    "adaptive": (adaptive, SUMS),
    "adaptive by entropy": (partial(adaptive, difficulty="entropy"), SUMS),
    "best of n": (partial(build, BestOfN, SUM, reasons), SUMS),
    "iterative refinement": (partial(build, IterativeRefinement, SUM, reasons), SUMS),
    "direct": (partial(build, Direct, SUM, reasons), SUMS),
    "chain of thought": (partial(build, ChainOfThought, SUM, reasons), SUMS),
    "self-consistency": (partial(build, SelfConsistency, SUM, reasons), SUMS),
    "self-consistency with a lead": (partial(build, SelfConsistency, SUM, reasons, lead=2), SUMS),
}


def in_xml(make, **options):
    """With the adapter that hosted models get."""
    program = make(**options).replace(adapter="xml")
    program.lm = speaking_xml(program.lm)
    return program


def for_each(programs):
    return pytest.mark.parametrize(("make", "examples"), programs.values(), ids=programs)


IN_XML = {f"{name}, in XML": (partial(in_xml, make), examples) for name, (make, examples) in PROGRAMS.items()}
# Between them, these call every kind of role.
EACH_ROLE = ["beam by votes", "mcts", "chains with forks and an evaluator", "graph, all by model", "adaptive"]
each_program = for_each(PROGRAMS | {f"{name}, in XML": IN_XML[f"{name}, in XML"] for name in EACH_ROLE})
each_program_and_adapter = for_each(PROGRAMS | IN_XML)
caps = st.fixed_dictionaries({}, optional={"calls": st.integers(0, 30), "tokens": st.integers(0, 4000)})
index = st.integers(0, 15)


def outcome(pred):
    return {**pred.toDict(), "search": pred.search.model_dump(exclude={"seconds", "calls_by_model"})}


@each_program
@settings(max_examples=12)
@given(caps, index)
def test_budgets_hold_counts_are_true_and_the_graph_is_acyclic(make, examples, caps, n):
    program = make().replace(**caps)
    search, engine = program(**examples[n].inputs()).search, program.lm.engine
    assert search.calls == len(engine.calls) <= caps.get("calls", 500)
    assert search.calls <= program.worst_case_calls(**examples[n].inputs())
    assert search.tokens == engine.tokens <= caps.get("tokens", engine.tokens)
    assert sum(thought.calls for thought in search.graph.thoughts) == search.calls == sum(search.calls_by_role.values())
    assert [thought.id for thought in search.graph.thoughts] == list(range(len(search.graph)))
    assert all(parent < child for parent, child in search.graph.edges)
    assert all(set(search.graph[id].parents) <= set(search.path) for id in search.path)


@each_program
@settings(max_examples=6)
@given(caps, index)
def test_concurrency_changes_no_result(make, examples, caps, n):
    one, many = (make(delay=0.002 * (width > 1)).replace(concurrency=width, **caps) for width in (1, 16))
    assert outcome(one(**examples[n].inputs())) == outcome(many(**examples[n].inputs()))
    assert one.lm.engine.peak <= 1


@each_program_and_adapter
def test_a_sound_models_replies_are_all_read(make, examples):
    search = make()(**examples[0].inputs()).search
    assert search.calls and not search.bad_replies


@each_program_and_adapter
@pytest.mark.parametrize("bad", ["", "?!", CutOff("1, 2"), "nan"], ids=["empty", "noise", "cut off", "nan"])
@pytest.mark.parametrize("rate", [0.3, 1])
def test_a_bad_reply_costs_a_thought_and_not_the_run(make, examples, bad, rate):
    program = make()
    good = program.lm.engine.script
    program.lm.engine.script = lambda call: bad if call.rng.random() < rate else good(call)
    for example in examples[: 1 if rate == 1 else 2]:
        search = program(**example.inputs()).search
        if rate == 1:
            assert search.bad_replies or any(thought.status == "illegal" for thought in search.graph.thoughts)
            assert search.stop_reason == "no_answer"
        assert all(thought.score is None or 0 <= thought.score <= 1 for thought in search.graph.thoughts)


@each_program
def test_a_bad_key_stops_the_run_with_its_cause(make, examples):
    def refuse(call):
        raise AuthError("bad key")

    program = make()
    program.lm = scripted(refuse)
    with pytest.raises(dspy.LMAuthError, match="bad key"):
        program(**examples[0].inputs())


@each_program
def test_with_no_budget_at_all_the_outputs_are_none(make, examples):
    program = make().replace(calls=0)
    pred = program(**examples[0].inputs())
    assert pred.search.stop_reason == "max_calls"
    assert [pred[name] for name in program.signature.output_fields] == [None]


@each_program
def test_one_instance_serves_threads_and_coroutines(make, examples):
    program = make()
    inputs = [example.inputs() for example in examples[:4]]
    alone = [outcome(program(**given)) for given in inputs]

    async def gather():
        return await asyncio.gather(*(program.acall(**given) for given in inputs))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda given: outcome(program(**given)), inputs)) == alone
    assert list(map(outcome, asyncio.run(gather()))) == alone


@each_program
def test_tuned_saved_and_loaded_it_searches_the_same(make, examples, tmp_path, workdir):
    student = make().replace(calls=90)
    tuned = ThoughtTuner(trials=3, candidates=1, demos=2, rollouts=2, baselines=False, ablations=False).compile(
        student, trainset=examples[:4], valset=examples[6:8], testset=examples[8:10]
    )
    tuned.save(tmp_path / "program.json")
    loaded = load(tmp_path / "program.json", lm=student.lm, into=Tournament if type(tuned) is Tournament else None)
    assert (type(loaded), loaded.settings, loaded.budget) == (type(tuned), tuned.settings, student.budget)
    assert outcome(loaded(**examples[-1].inputs())) == outcome(tuned(**examples[-1].inputs()))
    assert len(tuned.report.trials) == 3
