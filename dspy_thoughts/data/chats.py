"""Rows in OpenAI's chat format."""

from collections.abc import Mapping
from typing import Any

from dspy_thoughts.signatures.derive import Signature


def is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(turn, dict) and "role" in turn for turn in cell)


def _turns(row: Mapping[str, Any]) -> list[Any]:
    return row["messages"] if is_chat(row.get("messages")) else []


def without_chat(row: Mapping[str, Any], signature: Signature) -> Mapping[str, Any]:
    """Turn OpenAI's chat rows into a question and its answer, so that the reply never lands in the input."""
    needed = [name for name, field in signature.input_fields.items() if field.is_required() and name != "system"]
    turns = _turns(row)
    if not turns or len(needed) != 1 or (needed[0] in row and needed[0] != "messages"):
        return row
    fields = {name: value for name, value in row.items() if name != "messages"}
    if turns[-1]["role"] == "assistant":
        fields.setdefault(next(iter(signature.output_fields)), _text_of(turns[-1]))
        turns = turns[:-1]
    if signature.input_fields[needed[0]].annotation is not str and needed[0] == "messages":
        return fields | {"messages": turns}
    system = [_text_of(turn) for turn in turns if turn["role"] in ("system", "developer")]
    said = [turn for turn in turns if turn["role"] not in ("system", "developer")]
    texts = [f"{turn['role']}: {_text_of(turn)}" if len(said) > 1 else _text_of(turn) for turn in said]
    return fields | {"system": "\n\n".join(system), needed[0]: "\n\n".join(texts)}


def columns_but_chat(row: Mapping[str, Any], columns: Mapping[str, str] | None) -> Mapping[str, str]:
    """A field that is mapped to `messages` gets its part of them unasked."""
    return {name: own for name, own in (columns or {}).items() if not (own == "messages" and _turns(row))}


def _text_of(turn: Mapping[str, Any]) -> Any:
    content = turn.get("content") or ""
    return "\n".join(str(part.get("text", "")) for part in content) if isinstance(content, list) else content
