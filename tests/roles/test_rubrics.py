"""A rubric reaches the prompt of the search that it was given to."""

import dspy
import pytest

import dspy_thoughts as dt
from fakes.scripted import build


def search_for(signature="question -> answer: int"):
    def script(call):
        if call.role == "evaluator":
            return "Reasoning: Fine.\nRating: 7" if "Reasoning:" in call.system else 0.7
        return f"Reasoning: Add.\nAnswer: {call.config.seed}"

    return build(dt.BestOfN, signature, script, samples=2)


def judging(search):
    search(question="1 + 2")
    return [call for call in search.lm.engine.calls if call.role == "evaluator"][-1]


def test_a_rubric_that_is_assigned_is_used_and_a_bad_setting_is_refused():
    search = search_for()
    search.evaluator.rubric = "Is it short?"
    assert "Is it short?" in judging(search).system
    with pytest.raises(ValueError, match="scale"):
        search.evaluator.scale = "stars"


def test_a_rubric_reaches_a_module_of_the_users_own():
    search = search_for()
    module = dspy.ChainOfThought(search.evaluator.signature)
    search.evaluator = dt.PromptEvaluator(module, rubric="Is it short?", scale="rating")
    assert "Is it short?" in judging(search).system
    search = search.replace(**{"evaluator.rubric": "Is it polite?"})
    assert isinstance(search.evaluator, dspy.ChainOfThought) and "Is it polite?" in judging(search).system


def test_one_evaluator_serves_two_searches():
    first, second = search_for(), search_for("ticket -> answer: int")
    first.evaluator = second.evaluator = dt.PromptEvaluator(rubric="Is it short?")
    assert "1 + 2" in judging(first).text and "ticket" in second.evaluator.signature.fields
