"""`Search`: the record of a search, with its views."""

from typing import Any, Self

from pydantic import computed_field
from pydantic_core import to_json

from dspy_thoughts.search.record import SearchRecord, Thought, ThoughtGraph
from dspy_thoughts.search.views import page, text, wording


class Search(SearchRecord):
    """What `pred.search` holds. It prints as its result and a tree, and shows itself in a notebook."""

    @classmethod
    def unfinished(cls, inputs: dict[str, Any], thoughts: list[Thought], why: str) -> Self:
        """Make the record of a search that raised, from the thoughts that a watcher was handed."""
        graph = ThoughtGraph(thoughts=thoughts or [Thought(id=0, operation="start")])
        furthest = max(graph.thoughts, key=lambda thought: (thought.status == "open", thought.depth))
        calls, tokens = (sum(getattr(thought, name) for thought in thoughts) for name in ("calls", "tokens"))
        spent: dict[str, Any] = {"calls": calls, "tokens": tokens, "sent_calls": calls, "sent_tokens": tokens}
        spent |= {"cost": None, "retries": 0, "cached_tokens": 0, "seconds": 0}
        spent |= {"calls_by_role": {}, "calls_by_model": {}, "bad_replies": {}, "by_code": []}
        path = [thought.id for thought in graph.lineage(furthest)]
        return cls(inputs=inputs, graph=graph, path=path, stop_reason="no_answer", answered=False, note=why, **spent)

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def conclusion(self) -> str:
        """Why this is the answer, or why there is none, in sentences."""
        return wording.conclusion(self)

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def status_reason(self) -> str | None:
        """Why the answer is partial or missing. None if it is whole."""
        return wording.status_reason(self)

    def to_json(self) -> str:
        """Serialize every field and every thought."""
        return to_json(self, indent=2, fallback=str).decode()

    def to_mermaid(self) -> str:
        """Draw a flowchart, with the winning path in bold."""
        return text.as_mermaid(self)

    def to_html(self) -> str:
        """Render one page with the result and the graph, which needs no network."""
        return page.as_page(self)

    def _repr_html_(self) -> str:
        return page.as_frame(self.to_html())

    def __rich__(self) -> Any:
        return text.as_report(self)

    def __str__(self) -> str:
        return text.as_report(self).plain
