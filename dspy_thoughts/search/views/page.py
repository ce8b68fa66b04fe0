"""A search as one HTML file that needs no network."""

from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, Template
from markupsafe import Markup

from dspy_thoughts.records.fields import leaves, to_plain
from dspy_thoughts.search.record import FieldResult, SearchRecord
from dspy_thoughts.search.views.wording import (
    UNSUPPORTED,
    confidence_text,
    is_doubtful,
    place_text,
    score_text,
    sources_by_value,
    statuses,
    value_text,
)

ASSETS = files(__package__) / "assets"
# Of an input or an output.
MAX_CHARACTERS = 20_000
# Of a field's value, which is repeated for each vote.
MAX_FIELD_CHARACTERS = 2000
SCRIPTS = ("elements.js", "document.js", "viewer.js")


def as_page(search: SearchRecord) -> str:
    thoughts = [
        thought.model_dump(exclude={"inputs", "outputs", "action"}) | {"status": status, "score": score_text(thought)}
        for thought, status in zip(search.graph.thoughts, statuses(search), strict=True)
    ]
    # A tree's last step is not yet the answer, which the answerer or the task writes from it.
    is_apart = bool(search.outputs and search.path) and search.graph[search.path[-1]].outputs != search.outputs
    steps = [thoughts[id] for id in search.path if thoughts[id]["parents"]]
    fields = [_field(path, field) for path, field in search.fields.items()]
    data = {"thoughts": thoughts, "path": search.path, "fields": fields, "texts": _texts(search)}
    return _template().render(data, search=search, steps=steps, is_apart=is_apart, data=data)


def _field(path: str, field: FieldResult) -> dict[str, Any]:
    return {
        "path": path,
        "value": value_text(field.value, MAX_FIELD_CHARACTERS),
        "confidence": field.confidence,
        "confidence_text": confidence_text(field),
        "is_doubtful": is_doubtful(field),
        "fault": UNSUPPORTED if field.unsupported else None,
        "votes": list(sources_by_value(field, MAX_FIELD_CHARACTERS).items()),
        "sources": [span.model_dump() | {"place": place_text(span)} for span in field.sources],
    }


def _texts(search: SearchRecord) -> list[dict[str, Any]]:
    """Return the whole of each input that a span refers to: one text, or one for each item of a list."""
    spans = [thought.span for thought in search.graph.thoughts if thought.span]
    spans += [span for field in search.fields.values() for span in field.sources]
    texts: list[dict[str, Any]] = []
    for name in dict.fromkeys(span.field for span in spans if span.field in search.inputs):
        if isinstance(value := search.inputs[name], str):
            texts.append({"field": name, "text": value})
        else:
            items = value.tolist() if hasattr(value, "tolist") else value
            texts += [{"field": name, "item": index, "text": _item_text(item)} for index, item in enumerate(items)]
    return texts


def _item_text(item: Any) -> str:
    """Return an item's values, one on each line, which is the text that its spans count in."""
    values = (value for _, value in leaves(to_plain(item)))
    return "\n".join(str(value) for value in values if not isinstance(value, dict | list | None))


def as_frame(search: SearchRecord) -> str:
    """Render a frame for a notebook, whose own page the viewer must neither restyle nor reach."""
    frame = (
        '<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:1px solid #ccc" srcdoc="{}"></iframe>'
    )
    return Markup(frame).format(as_page(search))


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["text"] = partial(value_text, most=MAX_CHARACTERS)
    inline = {"script": Markup("\n".join(map(_asset, SCRIPTS))), "style": Markup(_asset("viewer.css"))}
    return environment.from_string(_asset("viewer.html"), inline)


def _asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")
