import dspy
import pytest
from dspy.lm15 import InvalidRequestError

from dspy_thoughts import TreeOfThoughts
from dspy_thoughts.tasks import Game24
from fakes.scripted import build


def scores(script, **settings):
    tot = build(TreeOfThoughts, Game24(), script, use_moves=True, max_depth=1, **settings)
    tot.evaluator.demos = [
        dspy.Example(candidate="4 6", promising="Yes"),
        dspy.Example(candidate="1 1", promising="No"),
    ]
    search = tot(numbers="1 1 1").search
    return tot.lm.engine, [thought.score for thought in search.graph.thoughts if thought.score is not None], search


def test_log_probabilities_give_the_value_in_one_call():
    engine, values, _ = scores(lambda call: 0.37, value_samples=5)
    assert values == pytest.approx([0.37] * 3)
    assert len(engine.calls) == 3


def test_without_them_verdicts_are_averaged_and_the_demos_follow(caplog):
    engine, values, _ = scores(lambda call: 0.5 if call.config.seed else 1, logprobs=False, value_samples=2)
    assert values == [0.75] * 3
    assert engine.calls[-1].demos == [("4 6", "sure"), ("1 1", "impossible")]
    assert caplog.text.count("gives no log-probabilities") == 1


def test_a_provider_that_refuses_log_probabilities_is_asked_only_once():
    def script(call):
        if call.config.logprobs is not None:
            raise InvalidRequestError("logprobs are not supported")
        return 1

    engine, values, _ = scores(script)
    assert values == [1] * 3
    assert sum(call.config.logprobs is not None for call in engine.calls) == 1


@pytest.mark.parametrize(("reply", "value", "bad"), [("7", 0.7, 0), ("7/10", 0.7, 0), ("11", 0, 3), ("nan", 0, 3)])
def test_a_rating_is_scaled_and_one_out_of_range_is_a_bad_reply(reply, value, bad):
    _, values, search = scores(lambda call: reply, scoring="rating")
    assert values == [value] * 3
    assert sum(search.bad_replies.values()) == bad
