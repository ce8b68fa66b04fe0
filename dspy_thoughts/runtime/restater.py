"""The call that asks a model for the bare value of an answer that code cannot read. It sees no gold answer."""

from collections.abc import Sequence
from functools import cache

import dspy

from dspy_thoughts.lm.local import is_local
from dspy_thoughts.parsing.blocks import lines_in
from dspy_thoughts.parsing.markup import strip_markup
from dspy_thoughts.parsing.restatement import Unread, could_state
from dspy_thoughts.runtime.asks import Ask, Reply
from dspy_thoughts.search.tasks import Values

RESTATER = "restater"
NUMBER = "a number in digits"
# The restater sees the end of each input, which is where a question or its options usually stand.
INPUT_CHARACTERS = 600
LOCAL_TOKENS_PER_VALUE = 16


class RestateNumber(dspy.Signature):
    """Restate the final answer of the reply. Do not solve the question or correct the reply."""

    question: str = dspy.InputField()
    reply: str = dspy.InputField()
    restated: str = dspy.OutputField(desc="the number in digits, or none if the answer is a name, a range or a denial")


class RestateAsWanted(dspy.Signature):
    """Restate the final answer of the reply in the form wanted. Do not solve the question or correct the reply."""

    question: str = dspy.InputField()
    reply: str = dspy.InputField()
    wanted: str = dspy.InputField()
    restated: str = dspy.OutputField(desc="the bare value, or n/a if the answer is not one such value")


NUMBER_DEMOS = [
    ("Which flight was late?", "Flight 370", "none"),
    ("What is the profit or loss?", "a loss of $75", "-75"),
    ("Who scored most?", "Ida, with 31 goals", "none"),
    ("How many fewer jars do the 6 crates hold?", "The 6 crates hold 1,250 fewer jars.", "1250"),
]
CHOICE_DEMOS = [
    ("Which is a metal?", "It cannot be (C).", "one of: A | B | C", "n/a"),
    ("Is it red or green?", "red or green", "one of: red | green", "n/a"),
    ("Is the shop open?", "It is not open today.", "one of: open | closed", "closed"),
    ("Which is a fruit?", "So I pick (C) the plum.", "one of: A | B | C", "C"),
]
LIST_DEMOS = [("List the fees.", "1. fee: forty\n2. fee: it varies", f"1. {NUMBER}\n2. {NUMBER}", "1. 40\n2. n/a")]


def restater_ask(inputs: Values, unread: Sequence[Unread], lm: dspy.BaseLM) -> Ask:
    """Return the one call that restates these values of one reply."""
    texts = [value.text if value.field == "answer" else f"{value.field}: {value.text}" for value in unread]
    wanted = [f"one of: {' | '.join(value.choices)}" if value.choices else NUMBER for value in unread]
    asked = {"question": _question(inputs), "reply": _numbered(texts)}
    if wanted == [NUMBER]:
        predictor = _predictor(RestateNumber, *NUMBER_DEMOS)
    else:
        predictor = _predictor(RestateAsWanted, *(LIST_DEMOS if len(unread) > 1 else CHOICE_DEMOS))
        asked["wanted"] = _numbered(wanted)
    # A small model may ramble on. A hosted one may need room to reason.
    config = {"max_tokens": LOCAL_TOKENS_PER_VALUE * len(unread)} if is_local(lm) else {}
    return Ask(RESTATER, predictor, asked, config=config, lm=lm)


def restated_in(reply: Reply, unread: Sequence[Unread]) -> list[str | None]:
    """Return each bare value, or None where the reply has none, or has a number that the text did not state."""
    lines = lines_in("" if reply.fault else str(reply.outputs.get("restated") or ""))
    values = list(map(strip_markup, lines if unread[1:] else lines[:1]))
    if len(values) != len(unread):
        return [None] * len(unread)
    return [value if _is_faithful(own, value) else None for own, value in zip(unread, values, strict=True)]


def with_restatements(calls: int, signature: type[dspy.Signature]) -> int:
    """Return the most calls, given those of the roles. Typed outputs and rival texts may each be restated once."""
    kinds = [field.annotation for field in signature.output_fields.values()]
    has_typed, has_rival_texts = any(kind is not str for kind in kinds), str in kinds and calls > 1
    return calls * (1 + has_typed + has_rival_texts)


def _is_faithful(unread: Unread, restated: str) -> bool:
    """A "none" only declines, and must not pass for the None of an optional field."""
    if unread.choices:
        return restated.lower() not in {"none", "null"} - set(map(str.lower, unread.choices))
    return any(map(str.isdecimal, restated)) and could_state(unread.text, restated)


@cache
def _predictor(signature: type[dspy.Signature], *demos: tuple[str, ...]) -> dspy.Predict:
    predictor = dspy.Predict(signature)
    predictor.demos = [dict(zip(signature.fields, demo, strict=True)) for demo in demos]
    return predictor


def _question(inputs: Values) -> str:
    """Return the end of each input that is text or a list of texts. Attachments are not sent again."""
    texts = ["\n".join(map(str, value)) if _is_text_list(value) else value for value in inputs.values()]
    return "\n".join(text[-INPUT_CHARACTERS:] for text in texts if isinstance(text, str))


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | int | float) for item in value)


def _numbered(texts: Sequence[str]) -> str:
    if len(texts) == 1:
        return texts[0]
    return "\n".join(f"{number}. {' '.join(text.split())}" for number, text in enumerate(texts, 1))
