"""Read lists and fenced code as models write them."""

import re
from typing import Any

BULLET = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")


class Fenced:
    """Marks a text field, through `Annotated`, that holds code. A Markdown fence around that is taken off."""


def lines_in(text: str) -> list[str]:
    """Return a list's items, without their bullets or a first line that only announces them."""
    lines = [line for line in text.splitlines() if line.strip()]
    announces = lines[1:] and (lines[0].rstrip("* ").endswith(":") or all(map(BULLET.match, lines[1:])))
    return [BULLET.sub("", line).strip() for line in lines[bool(announces and not BULLET.match(lines[0])) :]]


def is_fenced(field: Any) -> bool:
    return any(isinstance(mark, Fenced) for mark in field.metadata)


def fenced_blocks(text: str) -> list[str]:
    """Return what stands in each Markdown fence. The last may be left open."""
    blocks = re.sub(r"```[\w+-]*[ \t]*\r?\n", "```", text).split("```")[1::2]
    return [block.strip("\r\n") for block in blocks if block.strip()]


def without_fences(signature: Any, outputs: dict[str, Any]) -> dict[str, Any]:
    """Return the outputs, with the first block of each `Fenced` field in the place of its whole text."""
    texts = {name: outputs.get(name) for name, field in signature.output_fields.items() if is_fenced(field)}
    return outputs | {name: blocks[0] for name, text in texts.items() if text and (blocks := fenced_blocks(text))}
