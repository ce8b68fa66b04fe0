"""A search as text. Whatever a thought says stays text."""

import re
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

if TYPE_CHECKING:
    from dspy_thoughts.search.record import Search, Thought

# Beyond this many thoughts, a tree shows the winning path and the earliest of the others.
MOST_SHOWN = 200
LINE = 80


def as_text(text: str) -> str:
    """Spell out control codes, so that a model's words cannot drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", lambda code: repr(code[0])[1:-1], text)


def plain_text(renderable: Any) -> str:
    console = Console(width=120, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(renderable)
    return captured.get()


def as_tree(search: "Search") -> Tree:
    """A merge stands under its last parent, and names the others."""
    path, top = set(search.path), Tree(Text(search.summary()))
    branches: dict[int, Tree] = {}
    for thought in search.graph.thoughts:
        if thought.id in path or thought.id < MOST_SHOWN:
            style = "bold green" if thought.id in path else "" if thought.status == "open" else "dim"
            label = f"{'* ' if thought.id in path else ''}{thought.id}. {_line(thought)}"
            branches[thought.id] = (branches[thought.parents[-1]] if thought.parents else top).add(Text(label, style))
    if hidden := len(search.graph) - len(branches):
        top.add(Text(f"and {hidden:,} more", "dim"))
    return top


def as_mermaid(search: "Search") -> str:
    lines, path = ["flowchart LR"], set(search.path)
    for thought in search.graph.thoughts:
        # Mermaid reads markup and Markdown in a label, and has numbered entities for any character.
        label = re.sub(r"[^\w .,+=()/?!'-]|_", lambda found: f"#{ord(found[0])};", _line(thought))
        kind = ":::path" if thought.id in path else "" if thought.status == "open" else ":::dropped"
        lines.append(f'    t{thought.id}["{label}"]{kind}')
        lines += [f"    t{parent} {'==>' if thought.id in path else '-->'} t{thought.id}" for parent in thought.parents]
    styles = ["classDef path fill:#d1f0dc,stroke:#16794a", "classDef dropped fill:#f1f1f1,color:#666"]
    return "\n".join([*lines, *(f"    {style}" for style in styles)]) + "\n"


def _line(thought: "Thought") -> str:
    text = " ".join(thought.text.split())
    facts = [] if thought.score is None else [f"{thought.score:.2f}"]
    facts += [f"from {', '.join(map(str, thought.parents))}"] * (len(thought.parents) > 1)
    if thought.status != "open":
        why = thought.reason if thought.same_as is None else f"same as {thought.same_as}"
        facts.append(thought.status.replace("_", " ") + (f": {' '.join(why.split())[:LINE]}" if why else ""))
    shown = text if len(text) <= LINE else text[: LINE - 3] + "..."
    return as_text((shown or thought.operation) + (f" ({'; '.join(facts)})" if facts else ""))
