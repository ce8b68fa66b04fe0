"""`run_batch`: answer a file that has no gold values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path

import dspy
from pydantic import BaseModel

from dspy_thoughts.batch.journal import Account, Journal
from dspy_thoughts.batch.migrations import upgrade_progress
from dspy_thoughts.batch.output import Output, RowsDigest
from dspy_thoughts.batch.review import ReviewRule
from dspy_thoughts.batch.rows import RowRunner
from dspy_thoughts.batch.table import ResultTable, has_quotes
from dspy_thoughts.batch.writers import SHEETS, WRITERS, check_fits
from dspy_thoughts.data.examples import Entry, InputReader
from dspy_thoughts.data.folders import Files
from dspy_thoughts.eval.progress import Listener, Reporter
from dspy_thoughts.eval.review import is_tested_by_field, review_threshold
from dspy_thoughts.eval.running import client_for, do_all
from dspy_thoughts.lm import cache
from dspy_thoughts.lm.models import price_of, unpriced
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in
from dspy_thoughts.modules.saving.files import check_writable
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.optimize.forecast import Forecast, forecast_batch
from dspy_thoughts.runtime.asks import content_key
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.runtime.ledger import CapReached
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values

ROWS_AT_ONCE = 512
SAMPLED_ROWS = 200
NOT_RUN = "This row has not been run. Run the same command again."
NO_THRESHOLD = "at no confidence do the held-out problems show so low an error"


class BatchSummary(BaseModel):
    rows: int
    answered: int
    """Rows with a whole answer."""
    partial: int
    """Rows with a partial answer. Each has its reason."""
    failed: int
    """Rows that could not be read, or that got no answer. Each has its reason."""
    left: int
    """Rows that the cap left for the next run."""
    to_review: int | None
    """Rows with a mark. None if the output has no `review` column."""
    cells_to_review: int | None
    max_error: float | None
    threshold: float | None
    """With `max_error`, the lowest confidence that needs no review. None if there is no such confidence."""
    sent_calls: int
    sent_tokens: int
    sent_dollars: float | None
    earlier_output: Path | None
    """Where the output of another program or input was moved, so that it is not lost."""

    def __str__(self) -> str:
        lines = [f"Answered {self.answered:,} of {self.rows:,} rows."]
        if self.partial:
            lines.append(f"{self.partial:,} have only a partial answer, and say why under `error`.")
        if self.failed:
            lines.append(f"{self.failed:,} have no answer, and say why under `error`.")
        if self.left:
            lines.append(f"The cap left {self.left:,}. The same command goes on.")
        if self.to_review is not None:
            lines.append(f"{self.to_review:,} are marked for review, in {self.cells_to_review:,} cells: {self._why()}.")
        if self.earlier_output:
            lines.append(f"The earlier output is now {self.earlier_output}.")
        dollars = f", ${self.sent_dollars:.2f}" if self.sent_dollars else ""
        return " ".join([*lines, f"Sent {self.sent_calls:,} calls ({self.sent_tokens:,} tokens{dollars})."])

    def _why(self) -> str:
        if self.max_error is None:
            return "not whole, or not found in the input"
        return NO_THRESHOLD if self.threshold is None else f"not whole, or of confidence under {self.threshold:.2f}"


def run_batch(
    program: SearchModule,
    data: str | Path,
    out: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    files: Files | None = None,
    budget: Budget | None = None,
    max_error: float | None = None,
    progress: Listener | None = None,
) -> BatchSummary:
    """Write every row of `data` to `out`, in order, with the program's outputs and their status, confidence and cost.

    Finished rows are kept in a `.progress` file beside `out`, so the same call goes on after a kill or a cap.

    Args:
        data: A data file, or a folder of documents.
        out: A `.jsonl`, `.csv`, `.xlsx` or `.parquet` file.
        columns: By input, the column that holds it, where that has another name.
        files: The inputs whose cells name documents to read, beside `data`; or, by input, the documents' folder.
        budget: A cap on all that this run really sends.
        max_error: Mark answers for review, so that the others' error rate is at most this. A program that was tested
            field by field marks fields, and any other marks rows.

    Example:
        print(run_batch(load("tuned.json"), "tickets.csv", "answers.csv", budget=Budget(dollars=5)))
    """
    batch, out, budget = Batch(program, data, columns, files), Path(out), budget or Budget()
    check_writable(out, inputs=[str(data)])
    if out.suffix not in WRITERS:
        raise ValueError(f"{out} must end in one of {', '.join(WRITERS)}.")
    check_fits(out, (entry.row for entry in batch.entries()))
    models = [lm for lm in models_in(program).values() if lm]
    if budget.dollars is not None and (lm := next((lm for lm in models if price_of(lm) is None), None)):
        raise unpriced(lm)
    rule = None if max_error is None else ReviewRule(review_threshold(program, max_error), is_tested_by_field(program))
    with closing(Journal(out.with_suffix(".progress"))) as journal:
        upgrade_progress(journal, program, batch.entries(), batch.key, out)
        output = Output(out, journal, batch.identity)
        output.current()
        account, counts = batch.answer(journal, budget, Reporter(progress)), Counter[str]()
        is_sheet = out.suffix in SHEETS
        table = ResultTable(program, rule, is_sheet, has_pages=is_sheet and batch.has_pages(journal))
        write = partial(batch.write, journal, out.suffix, table, counts)
        earlier_output = output.replace(write, batch.entries())
    sent = account.ledger.sent
    return BatchSummary(
        rows=counts["rows"],
        answered=counts["whole"],
        partial=counts["partial"],
        failed=counts["missing"],
        left=counts["left"],
        to_review=table.counts["rows"] if table.has_review else None,
        cells_to_review=table.counts["cells"] if table.has_review else None,
        max_error=max_error,
        threshold=rule.threshold if rule else None,
        sent_calls=sent.calls,
        sent_tokens=sent.tokens,
        sent_dollars=sent.dollars if account.ledger.priced else None,
        earlier_output=earlier_output,
    )


class Batch:
    """A program and a file, which is read through once here so that a fault in it costs no call."""

    def __init__(
        self, program: SearchModule, data: str | Path, columns: Mapping[str, str] | None, files: Files | None = None
    ) -> None:
        if not isinstance(program, SearchModule):
            raise ValueError("A batch takes a search, and not a pipeline around one.")
        self._program, self._data, self.identity = program, data, str(identity_of(program))
        self._reader = InputReader(program.task, {name: str(column) for name, column in (columns or {}).items()}, files)
        self._columns: dict[str, None] = {}
        self.size = self._readable = 0
        first_error = None
        for row, _, error in self.entries():
            self._columns.update(dict.fromkeys(row))
            self.size, self._readable = self.size + 1, self._readable + (error is None)
            first_error = first_error or (error and f"{row.place}: {error}")
        if not self._readable:
            raise ValueError(f"{data}, {first_error}" if first_error else f"{data} holds no rows.")

    def forecast(self, budget: Budget) -> Forecast:
        sample = [entry.inputs for entry in islice((own for own in self.entries() if not own.error), SAMPLED_ROWS)]
        return forecast_batch(self._program, sample, self._readable, budget)

    def entries(self) -> Iterator[Entry]:
        return self._reader.entries(self._data)

    def key(self, inputs: Values) -> str:
        """Equal inputs are answered once, and a row is answered again if it or the program has changed."""
        return content_key([self.identity, inputs]).hex()

    def answer(self, journal: Journal, budget: Budget, reporter: Reporter) -> Account:
        account, entries, has_ended = Account(journal, budget), self.entries(), False
        reporter.spent = lambda: account.ledger.sent
        client, runner = ModelClient(self._program.settings, account.ledger), RowRunner(self._program, journal)
        try:
            with client.open(), cache.scope(journal.cache_scope), dspy.context(disable_history=True):
                for start in range(0, self.size, ROWS_AT_ONCE):
                    group = list(islice(entries, ROWS_AT_ONCE))
                    distinct = {self.key(entry.inputs): entry for entry in group if not entry.error}
                    jobs = [
                        partial(runner.run, key, entry) for key, entry in distinct.items() if runner.is_pending(key)
                    ]
                    count = partial(_report, reporter, runner, start + len(group) - len(jobs), self.size)
                    do_all(client_for(self._program), jobs, in_turn=bool(self._program.budget.seconds), count=count)
                    if runner.failure:
                        raise runner.failure
            has_ended = True
        except CapReached:
            has_ended = True
        finally:
            account.settle(has_ended)
        return account

    def has_pages(self, journal: Journal) -> bool:
        entries = self.entries() if has_quotes(self._program) else ()
        fields = (field for entry in entries for field in self._result(journal, entry).get("fields", ()))
        return any("page" in source for field in fields for source in field["sources"])

    def write(self, journal: Journal, suffix: str, table: ResultTable, counts: Counter[str], path: Path) -> RowsDigest:
        """Write every row with its result, and count in `counts` how many there are of each kind."""
        names, written = table.names(self._columns), RowsDigest()

        def rows() -> Iterator[Values]:
            nonlocal written
            written = RowsDigest()
            counts.clear()  # A writer may read the rows more than once.
            table.counts.clear()
            for entry in self.entries():
                written.add(entry)
                result = self._result(journal, entry)
                counts.update(["rows", "left" if result["error"] == NOT_RUN else result["status"]])
                yield entry.row | dict(zip(names, table.row(result, entry.inputs), strict=True))

        WRITERS[suffix](path, [*self._columns, *names], rows)
        return written

    def _result(self, journal: Journal, entry: Entry) -> Values:
        result = None if entry.error else journal.get(self.key(entry.inputs))
        return result or {"status": "missing", "error": entry.error or NOT_RUN}


def _report(reporter: Reporter, runner: RowRunner, before: int, total: int, done: int) -> None:
    if not runner.failure:
        reporter("Answering", before + done, total)
