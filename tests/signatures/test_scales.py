import math
from math import log

import pytest
from dspy.lm15 import TokenLogprob, TopLogprob

from dspy_thoughts.signatures.scales import yes_probability


def token(text, **top):
    return TokenLogprob(text, log(top.get(text, 1)), top=tuple(TopLogprob(word, log(p)) for word, p in top.items()))


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ([token("Yes", Yes=0.6, No=0.2, Maybe=0.2)], 0.75),
        ([token("No", **{"No": 0.5, " yes": 0.25, "Yes": 0.25})], 0.5),
        ([token("<promising"), token(">No", **{">No": 0.9, ">Yes": 0.1}), token("</")], 0.1),
        ([token("There's"), token(" no", **{" no": 1}), token("doubt:"), token("Yes", Yes=0.8, No=0.2)], 0.8),
        ([token("Yes", Yes=0.7, No=0.3), token(","), token(" no", **{" no": 1}), token("doubt")], 0.7),
        ([token("Yes", Yes=0.9, Sure=0.09)], 0.9 / 0.91),
        ([token("Perhaps")], None),
    ],
    ids=["plain", "spellings", "in XML", "after reasoning", "before comment", "one unlisted", "neither"],
)
def test_the_value_is_read_where_the_verdict_stands(tokens, expected):
    assert yes_probability(tokens) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("words", "is_yes"),
    [
        (["<prom", "ising", ">", "Yes", "</promising>", " There is", " no", " slip"], True),
        (["<prom", "ising", ">No", "</promising>", " but", " yes"], False),
        (["No", " slip.", "\n[[ ## promising ## ]]\n", "Yes", "\n", "no"], True),
        (['{"promising": "', "No", '", "sure": "', "yes", '"}'], False),
        (["**", "Yes", "**", ", it has", " no", " slip"], True),
        (["It has", " no", " slip, so", " Yes"], True),
    ],
)
def test_the_verdicts_own_token_is_read(words, is_yes):
    tokens = [TokenLogprob(word, math.log(0.9)) for word in words]
    assert yes_probability(tokens) == pytest.approx(0.9 if is_yes else 0.1)
