"""A search as text. Whatever a thought says stays text."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from dspy_thoughts.search.record import SearchRecord, Thought
from dspy_thoughts.search.views.terminal import as_text
from dspy_thoughts.search.views.wording import (
    FURTHEST,
    PATH,
    UNSUPPORTED,
    conclusion,
    confidence_text,
    is_doubtful,
    place_text,
    score_text,
    shortened,
    sources_by_value,
    statuses,
    value_text,
)

# Beyond this many thoughts, a tree shows the path and the earliest of the others.
MAX_SHOWN = 200
MAX_FIELDS, MAX_VALUES = 20, 5
# In characters: of an input, an output or a thought on the path, and of any other thought.
PARAGRAPH, LINE = 1000, 80
STYLES = {PATH: "bold green", FURTHEST: "bold", "kept": ""}


def as_report(search: SearchRecord) -> Text:
    """Return what was asked, what was answered and why, and then the thoughts."""
    lines = [_fields(search.inputs, "\n"), _fields(search.outputs, "\n"), conclusion(search)]
    lines += [f"  {vote.votes:.3g} for {_fields(vote.outputs, '; ', LINE)}" for vote in search.votes]
    lines += _doubtful_fields(search)
    head = "\n".join([*filter(None, lines), f"({search.summary()})", ""])
    return Text("\n").join([Text(as_text(head)), *_tree(search)])


def _fields(values: dict[str, Any], between: str, most: int = PARAGRAPH) -> str:
    return between.join(f"{name}: {value_text(value, most)}" for name, value in values.items())


def _doubtful_fields(search: SearchRecord) -> Iterator[str]:
    """Yield the most doubtful fields, each with who said what."""
    doubtful = [(path, field) for path, field in search.fields.items() if is_doubtful(field)]
    doubtful.sort(key=lambda pair: (not pair[1].unsupported, pair[1].confidence or 0))
    if doubtful:
        yield f"In doubt: {len(doubtful):,} of {len(search.fields):,} fields."
    for path, field in doubtful[:MAX_FIELDS]:
        facts = [
            confidence_text(field),
            UNSUPPORTED if field.unsupported else None,
            *map(place_text, field.sources[:1]),
        ]
        yield "  " + _one_line(f"{path}: {value_text(field.value, LINE)} ({'; '.join(filter(None, facts))})")
        for value, sources in list(sources_by_value(field.votes, LINE).items())[:MAX_VALUES]:
            yield "    " + _one_line(f"{shortened(', '.join(sources), LINE)} said {value}")
    if len(doubtful) > MAX_FIELDS:
        yield f"  and {len(doubtful) - MAX_FIELDS:,} more"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _tree(search: SearchRecord) -> Iterator[Text]:
    """The path and an only child go straight down, and others branch off. An aggregate follows its last parent."""
    path, status = set(search.path), statuses(search)
    shown = [thought for thought in search.graph.thoughts if thought.id in path or thought.id < MAX_SHOWN]
    children = defaultdict(list)
    for thought in shown:
        children[thought.parents[-1] if thought.parents else None].append(thought)
    pending = [(root, "", "") for root in reversed(children[None])]
    while pending:
        thought, lead, indent = pending.pop()
        line = _line(thought, status[thought.id], PARAGRAPH if thought.id in path else LINE)
        label = f"{'* ' * (status[thought.id] == PATH)}{thought.id}. {line}"
        yield Text.assemble(lead, (label, STYLES.get(status[thought.id], "dim")))
        own = children[thought.id]
        straight = own if len(own) == 1 else [child for child in own if child.id in path][-1:]
        pending += [(child, indent, indent) for child in straight]
        for n, child in enumerate(child for child in reversed(own) if child not in straight):
            fork, rest = ("├── ", "│   ") if n or straight else ("└── ", "    ")
            pending.append((child, indent + fork, indent + rest))
    if hidden := len(search.graph) - len(shown):
        yield Text(f"and {hidden:,} more", "dim")


def as_mermaid(search: SearchRecord) -> str:
    lines = ["flowchart LR"]
    for thought, status in zip(search.graph.thoughts, statuses(search), strict=True):
        # Mermaid reads markup and Markdown in a label, and has numbered entities for any character.
        label = re.sub(r"[^\w .,+=()/?!'-]|_", lambda found: f"#{ord(found[0])};", _line(thought, status, LINE))
        kind = {PATH: ":::path", "kept": ""}.get(status, ":::dropped")
        lines.append(f'    t{thought.id}["{label}"]{kind}')
        lines += [f"    t{parent} {'==>' if status == PATH else '-->'} t{thought.id}" for parent in thought.parents]
    styles = ["classDef path fill:#d1f0dc,stroke:#16794a", "classDef dropped fill:#f1f1f1,color:#666"]
    return "\n".join([*lines, *(f"    {style}" for style in styles)]) + "\n"


def _line(thought: Thought, status: str, most: int) -> str:
    facts = [score_text(thought)]
    if thought.operation in ("split", "aggregate", "refine"):
        facts.insert(0, thought.operation)
    if len(thought.parents) > 1:
        facts.append(f"from {', '.join(map(str, thought.parents))}")
    if status == "duplicate":
        facts.append(f"duplicate of {thought.same_as}" + (f": {thought.state_text}" if thought.state_text else ""))
    elif status not in (PATH, "kept"):
        facts.append(status + (f": {thought.reason}" if thought.reason else ""))
    notes = "; ".join(shortened(fact, LINE) for fact in facts if fact)
    text = shortened(_one_line(thought.text), most) or thought.operation
    text += "" if thought.observation is None else " -> " + shortened(_one_line(thought.observation), most)
    return as_text(text + (f" ({_one_line(notes)})" if notes else ""))
