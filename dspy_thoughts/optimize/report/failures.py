"""The test problems that a tuned program got wrong, as text, pages and tables."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from pydantic import Field

from dspy_thoughts.search.diagnosis import Diagnosis, WrongField
from dspy_thoughts.search.views.page import as_frame
from dspy_thoughts.search.views.terminal import as_text
from dspy_thoughts.search.views.wording import place_text, shortened, sources_by_value, value_text

# Characters of one value: in a terminal, and in a table's cell.
MAX_PRINTED, MAX_CELL = 200, 2000


class Failure(Diagnosis):
    """A test problem that scored under full marks. Print it, or show it in a notebook.

    Example:
        print(tuned.report.failures[0])
    """

    problem_id: str
    inputs: dict[str, Any] = Field(repr=False)
    answer: dict[str, Any]
    page: str | None = Field(default=None, exclude=True, repr=False)

    def to_html(self) -> str:
        """Return the search's page, with the gold answer and the cause on it. Only the worst failures have one."""
        return self.page or f'<!doctype html><meta charset="utf-8"><pre>{escape(str(self))}</pre>'

    def _repr_html_(self) -> str:
        return as_frame(self.to_html())

    def __str__(self) -> str:
        parts = {"input": self.inputs, "gold": self.gold, "answer": self.answer}
        lines = [f"Problem {self.problem_id} scored {self.score:.2f}. {self.cause}"]
        lines += [f"{name + ':':8}{_values_text(values, MAX_PRINTED)}" for name, values in parts.items() if values]
        lines += [*map(_field_text, self.fields), *self.notes]
        return "\n".join(as_text(line.replace("\n", " ")) for line in lines)


def page_files(failures: Sequence[Failure]) -> dict[str, bytes]:
    return {_page_name(failure): failure.page.encode() for failure in failures if failure.page}


def problem_rows(failures: Sequence[Failure]) -> Iterator[dict[str, Any]]:
    for failure in failures:
        yield {
            "input": _values_text(failure.inputs, MAX_CELL),
            "gold": _values_text(failure.gold, MAX_CELL),
            "answer": _values_text(failure.answer, MAX_CELL),
            "cause": failure.cause,
            "details": "\n".join([*map(_field_text, failure.fields), *failure.notes]),
            "score": failure.score,
            **_links(failure),
        }


def field_rows(failures: Sequence[Failure]) -> Iterator[dict[str, Any]]:
    for failure in failures:
        for field in failure.fields:
            yield {
                "field": field.path,
                "gold": value_text(field.gold, MAX_CELL),
                "answer": value_text(field.answer, MAX_CELL),
                "cause": field.cause,
                "candidates": _votes_text(field),
                "gold_in_input": place_text(field.gold_span) if field.gold_span else "",
                **_links(failure),
            }


def _links(failure: Failure) -> dict[str, str]:
    return {"page": _page_name(failure) if failure.page else "", "problem_id": failure.problem_id}


def _page_name(failure: Failure) -> str:
    return f"failures/{failure.problem_id}.html"


def _values_text(values: Mapping[str, Any], most: int) -> str:
    texts = {name: value_text(value, most) for name, value in values.items()}
    return "; ".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())


def _field_text(field: WrongField) -> str:
    gold, answer = (value_text(value, MAX_PRINTED) for value in (field.gold, field.answer))
    place = f" ({place_text(field.gold_span)})" if field.gold_span else ""
    who = f" ({shortened(', '.join(field.had_it), MAX_PRINTED)})" if field.had_it else ""
    return f"{field.path}: gold {gold}{place}, answer {answer}; {field.cause}{who}"


def _votes_text(field: WrongField) -> str:
    groups = sources_by_value(field.votes, MAX_PRINTED).items()
    return shortened("; ".join(f"{value} ({', '.join(sources)})" for value, sources in groups), MAX_CELL)
