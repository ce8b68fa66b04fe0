"""Keep a value from passing for the start or end of a field. DSPy's adapters put its text in the prompt as it is."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dspy


def without_tags(adapter: Any, signature: Any, values: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(adapter, dspy.ChatAdapter):
        return values
    if isinstance(adapter, dspy.XMLAdapter):
        mend = partial(re.compile(rf"<(?=\s*/?\s*(?:{'|'.join(signature.fields)})\b[^<>]*>)").sub, "&lt;")
    else:
        mend = partial(re.compile(r"\[\[(?= ## \w+ ## \]\])").sub, "[ [")
    return {name: _each_text(value, mend) for name, value in values.items()}


def _each_text(value: Any, mend: Callable[[str], str]) -> Any:
    if type(value) is str:
        return mend(value)
    if type(value) in (list, tuple, set):
        return type(value)(_each_text(item, mend) for item in value)
    return {key: _each_text(item, mend) for key, item in value.items()} if type(value) is dict else value
