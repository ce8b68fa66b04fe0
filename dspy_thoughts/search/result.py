"""`Search`: the record of a search, with its views."""

from typing import Any

from pydantic import computed_field
from pydantic_core import to_json

from dspy_thoughts.search.record import SearchRecord
from dspy_thoughts.search.views import page, text, wording


class Search(SearchRecord):
    """What `pred.search` holds. It prints as its result and a tree, and shows itself in a notebook."""

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def conclusion(self) -> str:
        """Why this is the answer, or why there is none, in sentences."""
        return wording.conclusion(self)

    def to_json(self) -> str:
        """Every field, and every thought."""
        return to_json(self, indent=2, fallback=str).decode()

    def to_mermaid(self) -> str:
        """A flowchart, with the winning path in bold."""
        return text.as_mermaid(self)

    def to_html(self) -> str:
        """One page with the result and the graph, which needs no network."""
        return page.as_page(self)

    def _repr_html_(self) -> str:
        return page.as_frame(self)

    def __rich__(self) -> Any:
        return text.as_report(self)

    def __str__(self) -> str:
        return text.as_report(self).plain
