"""A search as one HTML file that needs no network."""

from functools import cache, partial
from importlib.resources import files
from typing import Any

from jinja2 import Environment, Template
from markupsafe import Markup

from dspy_thoughts.search.chunks import span_text
from dspy_thoughts.search.diagnosis import Diagnosis, WrongField
from dspy_thoughts.search.record import FieldResult, SearchRecord, Span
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


def as_page(search: SearchRecord, diagnosis: Diagnosis | None = None) -> str:
    thoughts = [
        thought.model_dump(exclude={"inputs", "outputs", "action"}) | {"status": status, "score": score_text(thought)}
        for thought, status in zip(search.graph.thoughts, statuses(search), strict=True)
    ]
    # A tree's last step is not yet the answer, which the answerer or the task writes from it.
    is_apart = bool(search.outputs and search.path) and search.graph[search.path[-1]].outputs != search.outputs
    steps = [thoughts[id] for id in search.path if thoughts[id]["parents"]]
    fields = [_field(path, field) for path, field in search.fields.items()]
    wrong = diagnosis.fields if diagnosis else []
    spans = [thought.span for thought in search.graph.thoughts]
    spans += [span for field in search.fields.values() for span in field.sources]
    spans += [span for field in wrong for span in (field.gold_span, field.answer_span)]
    parts = {"thoughts": thoughts, "fields": fields, "wrong": list(map(_wrong_field, wrong))}
    data = parts | {"path": search.path, "texts": _texts(search, list(filter(None, spans)))}
    return _template().render(data, search=search, diagnosis=diagnosis, steps=steps, is_apart=is_apart, data=data)


def _field(path: str, field: FieldResult) -> dict[str, Any]:
    return {
        "path": path,
        "value": value_text(field.value, MAX_FIELD_CHARACTERS),
        "confidence": field.confidence,
        "confidence_text": confidence_text(field),
        "is_doubtful": is_doubtful(field),
        "fault": UNSUPPORTED if field.unsupported else None,
        "votes": list(sources_by_value(field.votes, MAX_FIELD_CHARACTERS).items()),
        "sources": [span.model_dump() | {"place": place_text(span)} for span in field.sources],
    }


def _wrong_field(field: WrongField) -> dict[str, Any]:
    spans = {"gold": field.gold_span, "answer": field.answer_span}
    return {
        "path": field.path,
        "value": value_text(field.answer, MAX_FIELD_CHARACTERS),
        "gold": value_text(field.gold, MAX_FIELD_CHARACTERS),
        "cause": field.cause,
        "votes": list(sources_by_value(field.votes, MAX_FIELD_CHARACTERS).items()),
        "sources": [own.model_dump() | {"place": f"{name}: {place_text(own)}"} for name, own in spans.items() if own],
    }


def _texts(search: SearchRecord, spans: list[Span]) -> list[dict[str, Any]]:
    """Return the whole of each input that a span refers to: one text, or one for each item of a list."""
    texts: list[dict[str, Any]] = []
    for name in dict.fromkeys(span.field for span in spans if span.field in search.inputs):
        if isinstance(value := search.inputs[name], str):
            texts.append({"field": name, "text": value})
        else:
            items = value.tolist() if hasattr(value, "tolist") else value
            texts += [{"field": name, "item": index, "text": span_text(item)} for index, item in enumerate(items)]
    return texts


def as_frame(page: str) -> str:
    """Render a frame for a notebook, whose own page the viewer must neither restyle nor reach."""
    frame = (
        '<iframe sandbox="allow-scripts" style="width:100%;height:720px;border:1px solid #ccc" srcdoc="{}"></iframe>'
    )
    return Markup(frame).format(page)


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["text"] = partial(value_text, most=MAX_CHARACTERS)
    inline = {"script": Markup("\n".join(map(_asset, SCRIPTS))), "style": Markup(_asset("viewer.css"))}
    return environment.from_string(_asset("viewer.html"), inline)


def _asset(name: str) -> str:
    return (ASSETS / name).read_text("utf-8")
