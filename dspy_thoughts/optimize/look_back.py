"""Run the test problems that went wrong again, from the replies that are kept, to find why."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import dspy

from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.eval.running import client_for, do_all, is_timed, run_many, run_one
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.labels.collect import has_oracle
from dspy_thoughts.optimize.records.gold import labelling_metric
from dspy_thoughts.optimize.report.failures import Failure
from dspy_thoughts.optimize.report.losses import Loss, describe_loss, find_loss
from dspy_thoughts.optimize.report.wrong_fields import wrong_fields
from dspy_thoughts.optimize.search_path import Case, SearchPath
from dspy_thoughts.records.fields import to_plain
from dspy_thoughts.records.labels import TOLERANCE
from dspy_thoughts.records.values import same_value
from dspy_thoughts.search.diagnosis import WrongField
from dspy_thoughts.search.views.page import as_page
from dspy_thoughts.search.views.wording import shortened
from dspy_thoughts.tracking.traces import trace_searches

MAX_PAGES, MAX_PAGE_CHARACTERS = 100, 15_000_000
# Where scoring a search's other answers takes calls, it is done for this many failures. With partial credit nearly
# every problem is one.
MAX_PAID, MAX_PAID_WITH_PARTIAL_CREDIT = 100, 10
MAX_LISTED_CHARACTERS = 300


def look_back(context: TuningContext, tuned: dspy.Module, tested: Evaluation) -> tuple[list[Failure], list[Loss]]:
    """Return the failures, worst first, and where the answers were lost if each is simply right or wrong."""
    problems = sorted(zip(context.plan.data.test, tested.results, strict=False), key=lambda pair: pair[1].score)
    full_marks = max(1, *tested.scores)
    failed = [(example, result) for example, result in problems if result.score < full_marks - TOLERANCE]
    examiner = _Examiner(context, tuned, tested, failed)
    with context.budget.share("Looking back"):
        # Asked first, so that a store which has gone down costs the traces and not the result.
        if context.plan.traces and context.run_logger.run.params():
            with trace_searches(context.run_logger.experiment, run_id=context.run_logger.run.id):
                run_many(tuned, [example for example, _ in problems[: context.plan.traces]])
        examiner.examine_all()
    _store_pages(context, examiner.failures)
    losses = [loss for own in examiner.losses for loss in own]
    return examiner.failures, losses if examiner.is_right_or_wrong else []


def restore_pages(context: TuningContext, failures: Sequence[Failure]) -> None:
    """Give the failures their pages, which are stored apart from the report so that its JSON stays small."""
    for pages in context.store.all(_pages_key(context), dict[str, str]):
        for failure in failures:
            failure.page = pages.get(failure.problem_id)


def _store_pages(context: TuningContext, failures: Sequence[Failure]) -> None:
    pages = {failure.problem_id: failure.page for failure in failures if failure.page}
    sizes_before = accumulate(map(len, pages.values()), initial=0)
    kept = {id: pages[id] for id, size in zip(pages, sizes_before, strict=False) if size < MAX_PAGE_CHARACTERS}
    context.store.once(_pages_key(context), dict[str, str], lambda: kept)


def _pages_key(context: TuningContext) -> str:
    return f"pages/{context.key(context.choice.point)}"


class _Examiner:
    """Fills in each failure's cause. Those that a cap leaves out keep their input, gold and answer."""

    def __init__(
        self, context: TuningContext, tuned: dspy.Module, tested: Evaluation, failed: list[tuple[dspy.Example, Result]]
    ) -> None:
        self._scorer, self._tuned, self._failed = context.scorer, tuned, failed
        self.failures = [_unexplained(*pair) for pair in failed]
        self.losses: list[list[Loss]] = [[] for _ in failed]
        self.is_right_or_wrong = set(tested.scores) <= {0, max(1, *tested.scores)}
        self._field_metric, is_free = None, False
        if isinstance(tuned, SearchModule):
            self._field_metric = labelling_metric(tuned, self._scorer, tested)
            is_free = not (tested.judge_calls or self._scorer.asks_a_judge(tuned) or tuned.labelling == "steps")
        paid = MAX_PAID if self.is_right_or_wrong else MAX_PAID_WITH_PARTIAL_CREDIT
        self._max_scored = len(failed) if is_free else paid

    def examine_all(self) -> None:
        # A user's oracle or metric may not be safe in threads.
        in_turn = has_oracle(self._tuned) or bool(self._field_metric) or is_timed(self._tuned)
        jobs = [partial(self._examine, rank) for rank in range(len(self._failed))]
        do_all(client_for(self._tuned), jobs, in_turn=in_turn)

    def _examine(self, rank: int) -> None:
        (example, result), failure = self._failed[rank], self.failures[rank]
        if result.stop_reason == "max_seconds":  # A replay waits for no reply, so it would go further.
            failure.cause = "Cut by the budget: the search ran out of time."
            return
        run = run_one(self._tuned, result.inputs)
        if not all(
            run.pred is not None and _is_equal(run.pred.get(name), value) for name, value in result.outputs.items()
        ):
            failure.cause = "Not known: the program gave another answer when it was run again."
            return
        cases = [
            Case(SearchPath(self._tuned, path), self._scorer, example, visit)
            for path, search in searches_in(self._tuned).items()
            for visit in run.visits
            if visit.search is search
        ]
        case, cause = self._blame(cases, rank) if cases else (None, "Not known: the program ran no tuned search.")
        failure.cause = _evident_cause(result) or cause
        if feedback := self._scorer.feedback(self._tuned, example, run.pred, ""):
            failure.notes.append(f"The metric says: {feedback}")
        if case and rank < MAX_PAGES:
            failure.page = as_page(case.visit.pred.search, failure)

    def _blame(self, cases: list[Case], rank: int) -> tuple[Case, str]:
        """Return the search that went wrong, and how. A record's wrong fields say more than its whole candidates."""
        failure = self.failures[rank]
        last = next((case for case in reversed(cases) if _gave(case, failure)), None)
        failure.fields = wrong_fields(last, self._field_metric) if last else []
        if rank < self._max_scored and (self.is_right_or_wrong or not failure.fields):
            self.losses[rank] = list(map(find_loss, cases))
        if last and failure.fields:
            return last, _fields_cause(failure.fields)
        if not self.losses[rank]:
            return cases[-1], f"Not known: other answers are scored for the worst {self._max_scored} failures only."
        found = list(zip(cases, self.losses[rank], strict=True))
        case, loss = next((pair for pair in found if pair[1].cause != "never proposed"), found[-1])
        return case, describe_loss(loss, case)


def _unexplained(example: dspy.Example, result: Result) -> Failure:
    notes = [
        result.status_reason if result.answered else None,
        result.near_miss and f"It may be right, in a form that the default metric does not know: {result.near_miss}",
    ]
    return Failure(
        problem_id=result.problem_id,
        inputs=result.inputs,
        gold=dict(example.labels().items()),
        answer=result.outputs if result.answered else {},
        score=result.score,
        cause=_evident_cause(result) or "Not known: the tuning's cap left no room to look.",
        notes=list(filter(None, notes)),
    )


def _evident_cause(result: Result) -> str | None:
    if not result.answered:
        return result.status_reason or "There is no answer: a reply could not be read."
    return result.metric_error and f"The metric raised {result.metric_error}"


def _gave(case: Case, failure: Failure) -> bool:
    """Return whether this search's outputs are the program's. In a pipeline they may only have the same names."""
    outputs = case.visit.pred.search.outputs
    names = outputs.keys() - {"reasoning"}
    return not case.target.path or all(_is_equal(outputs[name], failure.answer.get(name)) for name in names)


def _is_equal(a: object, b: object) -> bool:
    return same_value(to_plain(a), to_plain(b))


def _fields_cause(fields: Sequence[WrongField]) -> str:
    sentences = []
    for cause in dict.fromkeys(field.cause for field in fields):
        paths = ", ".join(dict.fromkeys(field.path for field in fields if field.cause == cause))
        sentences.append(f"{cause.capitalize()}: {shortened(paths, MAX_LISTED_CHARACTERS)}.")
    return " ".join(sentences)
