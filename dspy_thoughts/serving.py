"""What `mlflow models serve` calls for a registered program. This module's name is stored with each.

The environment gives what a file may not: THOUGHTS_TASK, THOUGHTS_METHOD, THOUGHTS_MODEL and THOUGHTS_API_BASE, as the
command line's --task, --method, --model and --api-base do.
"""

import os
from typing import Any

from pydantic_core import to_jsonable_python

from dspy_thoughts.cli import resolve
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.running import run_many
from dspy_thoughts.modules.base import SearchModule


class _Served:
    def __init__(self, program: SearchModule) -> None:
        self._program = program

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        rows = to_jsonable_python(model_input.to_dict("records"), fallback=lambda array: array.tolist())
        preds = [run.pred for run in run_many(self._program, examples_for(self._program, rows, "the request"))]
        cost = {"stop_reason", "calls", "tokens", "cost"}
        return to_jsonable_python([{**p.toDict(), "search": p.search.model_dump(include=cost)} for p in preds if p])


def _load_pyfunc(path: str) -> _Served:
    task, method, model, api_base = (
        os.environ.get(f"THOUGHTS_{name}") for name in ("TASK", "METHOD", "MODEL", "API_BASE")
    )
    program = resolve.program_for(path, method, None, task, api_base)
    resolve.connect(program, model, None, api_base, None)
    return _Served(program)
