"""`evaluate` scores the model as it is now, says what lowered the score, and takes any DSPy module."""

import itertools

import dspy
import pytest

import dspy_thoughts as dt
from fakes.scripted import build, scripted
from fakes.server import Server

SUM = "question -> answer: int"
ROWS = [{"question": f"{n} - {n - 3}", "answer": 3} for n in range(3, 7)]


def test_a_self_hosted_model_that_got_worse_is_asked_again():
    replies = ["3"]
    with Server(lambda call: replies[-1]) as server:
        program = dt.Direct(SUM, lm=server.lm(cache=True), adapter="compact")
        assert dt.evaluate(program, ROWS).score.mean == 1
        replies.append("4")
        worse = dt.evaluate(program, ROWS)
    assert (worse.score.mean, worse.cached_replies) == (0, 0)


def test_an_evaluation_says_how_many_replies_were_cached():
    program = dt.Direct(SUM, lm=scripted(lambda call: "3", cache=True), adapter="compact")
    assert dt.evaluate(program, ROWS[:3]).cached_replies == 0
    assert "3 of 4 replies came from the cache" in str(dt.evaluate(program, ROWS))


def test_an_evaluation_counts_its_partial_answers():
    def script(call):
        return "?" if "lost" in call.text else "10"

    graph = build(dt.GraphOfThoughts, "invoices: list[str] -> total: int", script, split="invoices")
    rows = [{"invoices": invoices, "total": 10} for invoices in (["a"], ["a", "lost"], ["lost"])]
    evaluation = dt.evaluate(graph, rows)
    assert [result.status for result in evaluation.results] == ["whole", "partial", "missing"]
    assert "1 of 3 problems had only a partial answer" in str(evaluation)


@pytest.mark.parametrize("wrapper", [dspy.BestOfN, dspy.Refine])
def test_dspys_own_modules_get_a_score(wrapper):
    def script(call):
        if "<advice>" in call.system:
            return '<discussion>Wrong.</discussion>\n<advice>{"self": "Say 3."}</advice>'
        return f"<answer>{next(answers)}</answer>"

    def reward(inputs, pred):
        return float(pred.answer == 3)

    answers = itertools.chain([2], itertools.repeat(3))
    with dspy.context(lm=scripted(script)):
        evaluation = dt.evaluate(wrapper(dspy.Predict(SUM), N=2, reward_fn=reward, threshold=1), ROWS)
    assert evaluation.score.mean == 1 and evaluation.calls > 1
