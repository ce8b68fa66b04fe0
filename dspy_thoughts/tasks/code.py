"""Write a Python function from its docstring, as in HumanEval (Chen et al., 2021)."""

import ast
import doctest
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, ClassVar

import dspy

from dspy_thoughts.parsing.blocks import Fenced
from dspy_thoughts.parsing.python import parse_python
from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.tasks.sandbox import run_in_child_process

Sandbox = Callable[[str], str]

# Runs each test after the code, and prints a line of JSON on each: null, or what went wrong.
HARNESS = """
import json, math, os, sys
code, tests = json.loads({given!r})
report, sys.stdout, names = sys.stdout, open(os.devnull, "w"), {{"__name__": "attempt"}}
def same(a, b):
    if isinstance(a, (list, tuple)) and type(a) is type(b):
        return len(a) == len(b) and all(map(same, a, b))
    return math.isclose(a, b) if {{type(a), type(b)}} in ({{float}}, {{float, int}}) else a == b
def fault(test, expected):
    global names
    try:
        if len(names) == 1:
            exec(code, loaded := dict(names))
            names = loaded
        if expected is None:
            return exec(test, names)
        found = eval(test, names)
        return None if same(found, eval(expected)) else f"{{test}} gave {{found!r:.200}}, and should give {{expected}}."
    except BaseException as error:
        return f"{{test:.200}} raised {{type(error).__name__}}: {{error!s:.200}}"
for test in tests:
    print("\\nresult", json.dumps(fault(*test)), file=report, flush=True)
"""
MAX_COMPLAINTS = 3


class WriteFunction(dspy.Signature):
    stub: str = dspy.InputField(desc="a function's first line and docstring")
    code: Annotated[str, Fenced()] = dspy.OutputField(desc="the whole function and its imports, with no docstring")


class Code(GraphTask):
    """Write the Python function that the docstring describes. Keep your reasoning to three sentences."""

    signature = WriteFunction
    settings: ClassVar[Mapping[str, Any]] = {"strategy": "chains", "samples": 4, "rounds": 0}
    _may_block = True

    def __init__(self, *, run_code: bool = False, sandbox: Sandbox | None = None) -> None:
        """`run_code=True` runs what the model writes, with your rights. A `sandbox` maps source to its output."""
        if not (run_code or sandbox):
            raise ValueError(
                "The code task runs code that a model wrote, with your rights. Allow that with --run-code, or in "
                "Python with Code(run_code=True), which `load` takes as its task."
            )
        self.sandbox = sandbox or run_in_child_process

    def check(self, inputs: Values, outputs: Values) -> str | None:
        failures = list(dict.fromkeys(filter(None, self._run_examples(inputs, outputs))))
        return "\n".join(failures[:MAX_COMPLAINTS]) or None

    def score(self, inputs: Values, outputs: Values) -> float:
        """Return the share of the docstring's examples that pass. With none, the code only has to load."""
        faults = self._run_examples(inputs, outputs)
        return faults.count(None) / len(faults)

    def metric(self, example: Any, pred: Any) -> float:
        """Return whether the hidden tests pass."""
        if not pred.code:
            return 0.0
        [failure] = _run_tests(self.sandbox, _with_stub(example.stub, pred.code), ((example.test, None),))
        return float(failure is None)

    def read(self, row: Values) -> Values:
        return {"stub": row["prompt"].strip(), "test": f"{row['test']}\ncheck({row['entry_point']})"}

    def _run_examples(self, inputs: Values, outputs: Values) -> tuple[str | None, ...]:
        tests = tuple(examples_in(inputs["stub"])) or (("'The code'", None),)
        return _run_tests(self.sandbox, _with_stub(inputs["stub"], outputs["code"]), tests)


def examples_in(stub: str) -> Iterator[tuple[str, str | None]]:
    """Yield each call in the last function's docstring that has a literal result, as a doctest or as in `f(1) == 2`."""
    defined = re.findall(r"^def (\w+)", stub, re.MULTILINE)
    named_in_prose = re.findall(r"\b([A-Za-z_]\w*)\(", stub)
    name = re.escape([*defined[-1:], *named_in_prose, "?"][0])
    pairs = re.findall(rf"(\b{name}\(.*\))\s*#?\s*(?:==>|==|=>|->|➞|=|should return|returns)\s*(.+)", stub)
    with suppress(ValueError):
        lines = re.sub(r"""\s*("{3}|'{3})\s*\Z""", "", stub)
        pairs += [(found.source.strip(), found.want) for found in doctest.DocTestParser().get_examples(lines)]
    for call, result in dict.fromkeys(pairs):
        with suppress(SyntaxError, ValueError):
            nodes = list(ast.walk(parse_python(call, mode="eval")))
            called = [node.func for node in nodes if isinstance(node, ast.Call)]
            if all(node in called for node in nodes if isinstance(node, ast.Name)):  # `f(abc)` means `f("abc")`.
                yield call, repr(ast.literal_eval(result.strip().removesuffix(".")))


def _with_stub(stub: str, code: str) -> str:
    """Prepend the stub to the code, for its imports and helpers, unless the stub is prose."""
    whole = f"{stub}\n{code}"
    if not re.search(r"^(?:def|class|import|from) ", stub, re.MULTILINE):
        return code
    # A stub may end at a function's first line, which does not parse without a body.
    for program in whole, f"{stub}\n    pass\n{code}":
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            parse_python(program)
            return program
    return code


@lru_cache(maxsize=1024)
def _run_tests(sandbox: Sandbox, code: str, tests: tuple[tuple[str, str | None], ...]) -> tuple[str | None, ...]:
    printed = sandbox(HARNESS.format(given=json.dumps([code, tests])))
    found = [json.loads(text) for text in re.findall(r'^result (null|"(?:[^"\\]|\\.)*")$', printed, re.MULTILINE)]
    unfinished = [f"{test:.200} did not finish: it ran out of time, or ended the process." for test, _ in tests]
    return tuple((found + unfinished[len(found) :])[: len(tests)])
