"""The stages of a tuning whose student samples records."""

from functools import partial

from dspy_thoughts.data.examples import problem_id
from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.optimize.baselines import Baselines
from dspy_thoughts.optimize.context import TuningContext
from dspy_thoughts.optimize.records.recording import record
from dspy_thoughts.optimize.records.tuning import RecordTuning, tune_records
from dspy_thoughts.optimize.study.merge_plans import DISPUTES, LEARNT, MODELS
from dspy_thoughts.optimize.study.trials import Trial
from dspy_thoughts.records.replay import FOLDS

# Of what the cap leaves, the share for asking every source about the labelled problems.
RECORDING_SHARE = 0.7


def learn_to_merge(context: TuningContext) -> None:
    """Record every source, and fit the plans. With several models, all the labelled problems then validate."""
    plan, space = context.plan, context.space
    if not plan.merges_records:
        return
    search = space.program(space.nearest())
    demos = {id for candidate in space.candidates_at(space.nearest()) for id in candidate.problems or ()}
    labelled = [*plan.data.val, *(example for example in plan.data.train if problem_id(example) not in demos)]

    def work() -> RecordTuning:
        recorded = []
        with context.budget.share("Asking every model", RECORDING_SHARE, keep=context.reserve.amount()):
            recorded = record(search, labelled, context.budget, context.scorer.progress)
        found = RecordTuning()
        with context.budget.share("Choosing the models"):
            found = tune_records(search, recorded, context.scorer, plan.goal)
        found.note = _shortfall(found.problems, len(labelled))
        return found

    found = context.records = context.checkpoint(f"records/{space.edition}", RecordTuning, work)
    space.weights |= {trial.weights.sources: trial.weights for trial in found.trials}
    if found.single_models:
        context.val = labelled[: found.problems]
        context.baselines = Baselines(validated=found.single_models)


def _shortfall(used: int, labelled: int) -> str | None:
    if labelled < FOLDS:
        return (
            f"No merge was learnt: that takes {FOLDS} labelled problems that are not demos, and there are {labelled}."
        )
    if used < labelled:
        return f"The cap paid for learning the merge on {used or 'none'} of the {labelled} labelled problems."
    return None


def add_merge_trials(context: TuningContext) -> None:
    """Add the plans to the study's trials and, in a graph, the best plan with a prompt deciding its disputes."""
    if context.records.problems >= len(context.val):
        key = f"merges/{context.key(None)}"
        context.trials = context.trials + context.store.once(key, list[Trial], partial(_merge_trials, context))


def _merge_trials(context: TuningContext) -> list[Trial]:
    base, found = context.space.nearest(), []
    for own in context.records.trials:
        found.append((base | own.point, Evaluation.of(own.evaluation.results[: len(context.val)])))
    best = max(found, key=lambda pair: pair[1].score.mean)[0]
    if len(best[MODELS]) > 1 and "aggregator" in context.plan.student.roles() and context.plan.recipe.candidates:
        prompted = best | {DISPUTES: "prompt", LEARNT: None}
        with context.budget.share("Trying the prompted aggregator", keep=context.reserve.amount()):
            program = context.space.program(prompted)
            found.append((prompted, context.scorer.evaluate(program, context.val, "Trying the prompted aggregator")))
    first = max((trial.number for trial in context.trials), default=0) + 1
    trials = [Trial(number=n, point=point, pruned=False, evaluation=own) for n, (point, own) in enumerate(found, first)]
    for trial in trials:
        context.run_logger.trial(trial, context.program(trial.point, trial))
    return trials
