"""Have a tuning's programs remember their MLflow runs, for the registry."""

import dspy

from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.saving.identity import identity_of
from dspy_thoughts.modules.tuning import Origin


def link_tuned(tuned: dspy.Module, run_id: str | None) -> None:
    if isinstance(tuned, SearchModule):
        tuned.tuning.origin = None  # Its student may have been picked from an earlier tuning.
        if tuned.tuning.test:
            tuned.tuning.test.run_id = run_id


def with_origin(program: dspy.Module, run_id: str | None, name: str) -> dspy.Module:
    """Return a copy of a search that knows which trial, baseline or ablation it is."""
    if not (run_id and isinstance(program, SearchModule)):
        return program
    search = program.deepcopy()
    search.tuning.origin = Origin(run_id=run_id, name=name, program=str(identity_of(search)))
    return search
