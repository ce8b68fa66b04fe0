"""What `mlflow models serve` calls for a registered program. This module's name is stored with each.

The environment gives what a file may not, as the command line's options do: THOUGHTS_TASK for --task, and likewise
THOUGHTS_METHOD, THOUGHTS_MODULE, THOUGHTS_TOOLS, THOUGHTS_MODEL and THOUGHTS_API_BASE.
"""

import os
import uuid
from typing import Any

import dspy
from pydantic_core import to_jsonable_python

from dspy_thoughts.cli import resolve
from dspy_thoughts.data.examples import InputReader
from dspy_thoughts.eval.running import run_many
from dspy_thoughts.lm import cache
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.tracking.store import bad_request


class _Served:
    def __init__(self, program: SearchModule) -> None:
        self._program, self._cache_scope = program, uuid.uuid4().hex
        self._reader = InputReader(program.task, {})

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        rows = to_jsonable_python(model_input.to_dict("records"), fallback=lambda array: array.tolist())
        examples = [self._example(number, row) for number, row in enumerate(rows, 1)]
        with cache.scope(self._cache_scope):
            preds = [run.pred for run in run_many(self._program, examples)]
        facts = {"status", "status_reason", "stop_reason", "calls", "tokens", "cost"}
        names = ["reasoning", *self._program.signature.output_fields]
        replies = [
            {**{name: p[name] for name in names}, "search": p.search.model_dump(include=facts)} for p in preds if p
        ]
        return to_jsonable_python(replies)

    def _example(self, number: int, row: dict[str, Any]) -> dspy.Example:
        """A row that is left out would shift every answer after it, so a bad one refuses the request."""
        try:
            inputs = self._reader.read(row)
        except ValueError as error:
            raise bad_request(f"Row {number}: {error}") from None
        return dspy.Example(**inputs).with_inputs(*inputs)


def _load_pyfunc(path: str) -> _Served:
    task, method, module, tools, model, api_base = (
        os.environ.get(f"THOUGHTS_{name}") for name in ("TASK", "METHOD", "MODULE", "TOOLS", "MODEL", "API_BASE")
    )
    program = resolve.program_for(path, method, None, task, api_base, module, tools.split(",") if tools else None)
    resolve.connect(program, model, None, api_base, None)
    return _Served(program)
