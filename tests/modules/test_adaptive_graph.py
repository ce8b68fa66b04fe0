import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_thoughts import AdaptiveGraphOfThoughts, Budget
from dspy_thoughts.signatures.adaptive import read_subquestion
from fakes.players import reasons
from fakes.scripted import Unsure, build

SUM = "question -> answer: int"
WHOLE = "the whole problem"


def thinker(plans, hard=(WHOLE,), finding=lambda call: "known", **settings):
    """`plans` has each goal's layers in order. After the last, the planner finishes."""
    layers = {goal: iter(texts) for goal, texts in plans.items()}

    def script(call):
        goal = call.field("Goal")
        if call.role == "evaluator":
            return 0.2 if goal in hard else 0.9
        if call.role == "planner":
            return next(layers.get(goal, iter([])), "none")
        if call.role == "answerer":
            unsure = WHOLE in hard and call.field("Findings") == "none"
            return Unsure("Reasoning: A guess.\nAnswer: 1") if unsure else "Reasoning: So.\nAnswer: 7"
        return Unsure("perhaps") if goal in hard and call.field("Findings") == "none" else finding(call)

    return build(AdaptiveGraphOfThoughts, SUM, script, **settings)


def questions(pred, status="open"):
    return [t for t in pred.search.graph.thoughts if t.operation == "split" and t.status == status]


def seen_by(agot, goal):
    return [c.field("Findings") for c in agot.lm.engine.calls if c.role == "generator" and c.field("Goal") == goal][-1]


def test_an_easy_question_goes_down_one_chain_of_thought():
    pred = thinker({}, hard=())(question="Q?")
    assert (pred.answer, pred.reasoning, pred.search.calls_by_role) == (7, "So.", {"answerer": 1, "evaluator": 1})


def test_the_threshold_decides_what_is_hard():
    assert "planner" not in thinker({WHOLE: ["A?"]}, threshold=0.85)(question="Q?").search.calls_by_role


def test_a_hard_question_becomes_layers_with_the_dependencies_that_the_model_chose():
    agot = thinker({WHOLE: ["A?\nB?", "C? [uses 2]"]}, max_layers=9)
    pred = agot(question="Q?")
    assert (pred.answer, pred.reasoning) == (7, "A? known\nB? known\nC? known\nSo.")
    assert seen_by(agot, "C?") == "1. B? known"
    assert [pred.search.graph[id].text for id in questions(pred)[2].parents[1:]] == ["B? known"]
    assert pred.search.calls_by_role["planner"] == 3  # It finished early.


def test_a_layer_runs_concurrently():
    three = threading.Barrier(3, timeout=20)
    agot = thinker({WHOLE: ["A?\nB?\nC?"]}, finding=lambda call: str(three.wait()))
    assert len(questions(agot(question="Q?"))) == 3


def test_a_complex_subquestion_becomes_a_nested_graph():
    agot = thinker({WHOLE: ["A?\nB?"], "B?": ["B1?\nB2?"], "B1?": ["Too deep?"]}, hard=(WHOLE, "B?", "B1?"))
    assert [thought.text for thought in questions(agot(question="Q?"))] == ["A?", "B?", "B1?", "B2?"]
    assert seen_by(agot, "B?") == "1. B1? perhaps\n2. B2? known"
    assert agot.lm.engine.calls[-1].field("Findings") == "1. A? known\n2. B? known"


def test_width_layers_and_nesting_are_capped_whatever_the_model_returns():
    def insatiable(call):
        if call.role == "planner":
            return "\n".join(f"Part {call.rng.random()} {n}?" for n in range(50))
        return 0.0 if call.role == "evaluator" else "Reasoning: So.\nAnswer: 7"

    agot = build(AdaptiveGraphOfThoughts, SUM, insatiable, max_width=2, max_layers=2, max_nesting=2, budget=Budget())
    pred = agot(question="Q?")
    assert len(questions(pred)) == 4 + 4**2 + 4**3
    assert pred.search.calls <= agot.worst_case_calls()


def test_repeats_are_dropped_and_an_unknown_reference_costs_only_its_edge():
    agot = thinker({WHOLE: ["A?\na\nQ?", "A ?\nB? [uses 1, 9, 0, -1]"]})
    pred = agot(question="Q?")
    assert [t.text for t in questions(pred)] == ["A?", "B?"]
    assert len(questions(pred, "merged")) == 3
    assert seen_by(agot, "B?") == "1. A? known"


def test_a_node_whose_answer_was_a_bad_reply_is_asked_again():
    pred = thinker({WHOLE: ["A?"]}, finding=lambda call: "known" if call.config.seed else "")(question="Q?")
    assert (pred.reasoning, pred.search.bad_replies) == ("A? known\nSo.", {"empty": 1})


@pytest.mark.parametrize("difficulty", ["reflection", "entropy"])
@given(st.integers(1, 40), st.integers(0, 50))
def test_under_any_cap_on_calls_every_node_gets_an_answer(difficulty, calls, n):
    def script(call):
        reply = reasons(call)
        return Unsure(reply) if isinstance(reply, str) and call.rng.random() < 0.7 else reply

    agot = build(AdaptiveGraphOfThoughts, SUM, script, threshold=0.2, difficulty=difficulty)
    pred = agot.replace(calls=calls)(question=f"{n} + 1")
    answered = {thought.problem for thought in pred.search.graph.thoughts if thought.status == "open"}
    assert {thought.id for thought in questions(pred) + questions(pred, "pruned")} | {0} <= answered
    assert pred.answer is not None


def test_by_entropy_a_sure_draft_is_the_answer_and_an_unsure_one_is_broken_down():
    assert thinker({}, hard=(), difficulty="entropy")(question="Q?").search.calls_by_role == {"answerer": 1}
    pred = thinker({WHOLE: ["A?"]}, difficulty="entropy")(question="Q?")
    assert (pred.answer, pred.search.calls_by_role) == (7, {"answerer": 2, "generator": 1, "planner": 2})
    assert pred.search.graph[0].score == pytest.approx(1 / 4)


def test_with_no_log_probabilities_reflection_stands_in_for_entropy():
    pred = thinker({WHOLE: ["A?"]}, difficulty="entropy", logprobs=False)(question="Q?")
    assert (pred.answer, [thought.text for thought in questions(pred)]) == (7, ["A?"])


@given(st.text("abé 1(),"), st.lists(st.integers(0, 99)))
def test_a_planners_line_reads_back(text, uses):
    question = f"What is {text}?"
    assert read_subquestion(f"{question} [uses {', '.join(map(str, uses))}]") == (question, uses)
