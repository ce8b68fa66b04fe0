"""Text for a terminal. `thoughts --help` imports this, so it imports nothing of the search."""

import re
from typing import Any

from rich.console import Console


def as_text(text: str) -> str:
    """Spell out control codes, so that a model's words cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda code: repr(code[0])[1:-1], text)


def plain_text(renderable: Any) -> str:
    console = Console(width=120, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(renderable)
    return captured.get()
