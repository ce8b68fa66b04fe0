"""Answer a question about a SQLite database with a query."""

import re
import sqlite3
import time
from collections.abc import Hashable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any, ClassVar

import dspy

from dspy_thoughts.parsing.blocks import Fenced
from dspy_thoughts.search.tasks import GraphTask, Values

SECONDS, MAX_ROWS, MAX_BYTES = 5.0, 10_000, 10_000_000
SHOWN_ROWS, SHOWN_CHARACTERS = 10, 200
READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
INSTRUCTION = """Write one SQLite query that answers the question, with every condition in it, and no extra column.
Keep your reasoning to one sentence, which names the tables to join. The tables are:"""


class WriteQuery(dspy.Signature):
    question: str = dspy.InputField()
    sql: Annotated[str, Fenced()] = dspy.OutputField(desc="one SELECT statement")


class Sql(GraphTask):
    # A docstring here would go into the prompt. A subclass's does, after the database's schema.

    settings: ClassVar[Mapping[str, Any]] = {"strategy": "chains", "samples": 6, "rounds": 1}
    _may_block = True

    def __init__(self, database: str | Path) -> None:
        """`database` is a SQLite file, which is only ever read."""
        self.database = str(Path(database).resolve())
        try:
            self.signature = self._signature()
        except sqlite3.Error as error:
            raise ValueError(f"Cannot read the database {database}: {error}.") from None

    def connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{Path(self.database).as_uri()}?mode=ro", uri=True, timeout=SECONDS)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """Return the query's result. Raises `sqlite3.Error` if it fails, would write, or passes a limit."""
        with closing(self.connect()) as connection:
            deadline, rows, size = time.monotonic() + SECONDS, [], 0
            connection.text_factory = lambda text: text.decode(errors="replace")
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BYTES)
            connection.set_authorizer(
                lambda action, *_: sqlite3.SQLITE_OK if action in READING else sqlite3.SQLITE_DENY
            )
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
            if not (cursor := connection.execute(query)).description:
                raise sqlite3.Error("it is no SELECT statement")
            for row in cursor:
                rows.append(tuple(map(_rounded, row)))
                if len(rows) > MAX_ROWS or (size := size + len(str(row))) > MAX_BYTES:
                    raise sqlite3.Error(f"its result is over {MAX_ROWS:,} rows or {MAX_BYTES:,} characters")
            return rows

    def check(self, inputs: Values, outputs: Values) -> str | None:
        try:
            self.rows(outputs["sql"])
        except sqlite3.Error as error:
            return f"The query failed: {f'it took over {SECONDS:g} seconds' if str(error) == 'interrupted' else error}."
        return None

    def observation(self, inputs: Values, outputs: Values) -> str | None:
        """Return the number of rows that the query gives, and the first few."""
        if (rows := self._rows_or_none(outputs["sql"])) is None:
            return None
        lines = [f"{len(rows):,} {'row' if len(rows) == 1 else 'rows'}", *map(str, rows[:SHOWN_ROWS])]
        return "\n".join(line[:SHOWN_CHARACTERS] for line in lines)

    def answer_key(self, inputs: Values, outputs: Values) -> Hashable | None:
        """Return the query's rows, sorted unless it has an ORDER BY. An empty result, often wrong, gets no vote."""
        rows = self._rows_or_none(outputs["sql"])
        if not rows or all(value is None for row in rows for value in row):
            return None
        return tuple(rows if _is_ordered(outputs["sql"]) else sorted(rows, key=repr))

    def metric(self, example: Any, pred: Any) -> float:
        """Return whether it gives the same rows as the gold query, in the same order if that has an ORDER BY."""
        gold, rows = self._rows_or_none(example.sql), self._rows_or_none(pred.sql)
        if gold is None:
            why = self.check({}, {"sql": example.sql})
            raise ValueError(f"A gold query does not run. {why} Name its database, as in sql:FILE.")
        if rows is None or _is_ordered(example.sql):
            return float(rows == gold)
        return float(sorted(rows, key=repr) == sorted(gold, key=repr))

    def _rows_or_none(self, query: str | None) -> list[tuple[Any, ...]] | None:
        try:
            return self.rows(query or "")
        except sqlite3.Error:
            return None

    def _signature(self) -> Any:
        with closing(self.connect()) as connection:
            query = "SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'"
            if not (tables := [" ".join(sql.split()) for (sql,) in connection.execute(query)]):
                raise sqlite3.Error("it has no table")
        return WriteQuery.with_instructions("\n".join([INSTRUCTION, *tables]))


def _rounded(value: Any) -> Any:
    """Keep 12 significant digits, since later digits depend on the order of summation."""
    if not isinstance(value, float):
        return value
    value = float(f"{value:.12g}")
    return int(value) if value.is_integer() else value


def _is_ordered(query: str) -> bool:
    """Return whether the query itself has an ORDER BY, and not just a subquery, a window or a text in it."""
    depth = 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|--.*|/\*[\s\S]*?\*/|[()]|\border\s+by\b""", query.lower()):
        depth += (token == "(") - (token == ")")
        if not depth and token.startswith("order"):
            return True
    return False
