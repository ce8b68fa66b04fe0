"""A search as one HTML file that needs no network."""

from functools import cache, partial
from importlib.resources import files

from jinja2 import Environment, Template
from markupsafe import Markup

from dspy_thoughts.search.record import SearchRecord
from dspy_thoughts.search.views.wording import score_text, statuses, value_text

ASSETS = files(__package__) / "assets"
# Of an input or an output.
MAX_CHARACTERS = 20_000


def as_page(search: SearchRecord) -> str:
    thoughts = [
        thought.model_dump(exclude={"inputs", "outputs", "action"}) | {"status": status, "score": score_text(thought)}
        for thought, status in zip(search.graph.thoughts, statuses(search), strict=True)
    ]
    # A tree's last step is not yet the answer, which the answerer or the task writes from it.
    is_apart = bool(search.outputs and search.path) and search.graph[search.path[-1]].outputs != search.outputs
    steps = [thoughts[id] for id in search.path if thoughts[id]["parents"]]
    return _template().render(search=search, steps=steps, is_apart=is_apart, thoughts=thoughts)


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
    inline = {"script": "viewer.js", "style": "viewer.css"}
    own = {name: Markup((ASSETS / file).read_text("utf-8")) for name, file in inline.items()}
    return environment.from_string((ASSETS / "viewer.html").read_text("utf-8"), own)
