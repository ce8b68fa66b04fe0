"""Validate the `rivals` option, and add the program of a warm start's run to it."""

import re
from collections.abc import Mapping
from dataclasses import replace

import dspy

from dspy_thoughts.eval.metrics import is_solved
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in, within
from dspy_thoughts.optimize.baselines import EMPTY_ANSWER, NAMES, NO_CASCADE
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.report.ablations import NO_EVALUATOR, SETTINGS
from dspy_thoughts.optimize.rivals import Rival
from dspy_thoughts.optimize.teaching import TEACHER
from dspy_thoughts.optimize.warm_start import EarlierRun
from dspy_thoughts.tracking.runs import slug

EARLIER_RUN = "earlier run"
RESERVED = (*NAMES, "tuned", "untuned", TEACHER, EARLIER_RUN, EMPTY_ANSWER, NO_CASCADE, NO_EVALUATOR, SETTINGS)


def with_rivals(plan: Plan, programs: Mapping[str, dspy.Module], warm_start: EarlierRun | None) -> Plan:
    """Return the plan with its rivals. No model is called."""
    _check_names(plan, programs)
    examples = [*plan.data.val, *plan.data.test]
    rivals = {name: Rival(name, program, plan.student, examples) for name, program in programs.items()}
    for name, program in programs.items():
        if plan.labeller.scorer.metric is is_solved and not isinstance(program, SearchModule):
            raise ValueError(f"These problems have no right answers to score the rival {name!r} by. Give a metric.")
    if not warm_start:
        return replace(plan, rivals=rivals)
    try:
        earlier = Rival(EARLIER_RUN, warm_start.program_like(plan.student), plan.student, examples)
        known = {lm.model for lm in plan.models()}
        # The user did not ask for this rival, so it must not send their data to a model that they have dropped.
        if others := [lm.model for lm in earlier.models() if lm.model not in known and not is_local(lm)]:
            raise ValueError(f"it asks {others[0]}, which this tuning does not")
    except ValueError as error:
        note = f"The earlier run's program was not tested: {str(error).rstrip('.')}. To test it, give it as a rival."
        return replace(plan, rivals=rivals, rivals_note=note)
    return replace(plan, rivals=rivals | {EARLIER_RUN: earlier})


def _check_names(plan: Plan, programs: Mapping[str, dspy.Module]) -> None:
    """Names are compared as MLflow's runs spell them, since `pick` finds a program by its run's name."""
    roles = [within(path, role) for path, search in searches_in(plan.student).items() for role in search.roles()]
    models = [lm.model for lm in plan.student.models] if isinstance(plan.student, SearchModule) else []
    taken = set(map(slug, [*RESERVED, *roles, *models]))
    for name in programs:
        if not (own := slug(name)):
            raise ValueError(f"A rival's name needs a letter or a digit, and {name!r} has none.")
        if own in taken or re.fullmatch(r"trial-\d+|ablation-.*", own):
            raise ValueError(f"The report has a row named {name!r} already. Give the rival another name.")
        taken.add(own)
