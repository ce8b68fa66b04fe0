"""A search as one HTML file that needs no network."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from jinja2 import Environment, Template
from markupsafe import Markup

if TYPE_CHECKING:
    from dspy_thoughts.search.record import Search

ASSETS = files(__package__) / "assets"


def as_page(search: "Search") -> str:
    thoughts = [thought.model_dump(exclude={"inputs", "outputs"}) for thought in search.graph.thoughts]
    return _template().render(summary=search.summary(), data={"thoughts": thoughts, "path": search.path})


def as_frame(search: "Search") -> str:
    """For a notebook, whose own page the viewer must neither restyle nor reach."""
    frame = (
        '<iframe sandbox="allow-scripts" style="width:100%;height:520px;border:1px solid #ccc" srcdoc="{}"></iframe>'
    )
    return Markup(frame).format(as_page(search))


@cache
def _template() -> Template:
    inline = {"library": "cytoscape.min.js", "script": "viewer.js", "style": "viewer.css"}
    own = {name: Markup((ASSETS / file).read_text("utf-8")) for name, file in inline.items()}
    return Environment(autoescape=True).from_string((ASSETS / "viewer.html").read_text("utf-8"), own)
