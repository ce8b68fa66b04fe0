"""Read the user's labels: rows that `thoughts label` wrote and a person corrected, or step-labelled traces."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dspy
from pydantic import ValidationError

from dspy_thoughts.data.cells import FieldType
from dspy_thoughts.data.examples import digest, to_examples
from dspy_thoughts.data.files import read_rows
from dspy_thoughts.data.states import FORMAT, OWN_SOURCES, LabelledState
from dspy_thoughts.data.step_labels import as_traces
from dspy_thoughts.data.tables import is_empty, plain_name
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import searches_in, within
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.search.limits import check_input
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import first_fault
from dspy_thoughts.search.tasks import IllegalThought, Values
from dspy_thoughts.signatures.scales import FIELD, read_value
from dspy_thoughts.signatures.tree import generator_inputs, sample_signature, value_inputs

# What traces call the problem, where a signature's lone input has another name.
PROBLEM_COLUMNS = ("input", "question", "problem")
# The first wrong step, as BIG-Bench Mistake and ProcessBench name it.
MISTAKE_COLUMNS = ("mistake_index", "label")
# The right answer. Beside one of these, a column named `answer` is the trace's own, which may be wrong.
GOLD_COLUMNS = ("target", "gold", "gold_answer", "ground_truth")
_STEPS, _INDEX, _OBJECT = FieldType(list[str]), FieldType(int), FieldType(dict[str, Any])
_LABEL = FieldType(float)


def read_states(source: Any, program: dspy.Module) -> list[LabelledState]:
    """Read labelled states from a path, dicts or a `Dataset`. For one state, a person's label wins, or the later."""
    name, rows = (str(source), read_rows(source)) if isinstance(source, str | Path) else ("states", source)
    searches = searches_in(program)
    roles = {within(path, role): (s, role) for path, s in searches.items() for role in s.roles()}
    states: dict[tuple[str, str], LabelledState] = {}
    for number, row in enumerate(rows, 1):
        place = getattr(row, "place", f"row {number}")
        row = {plain_name(column): cell for column, cell in dict(row).items()}
        try:
            check_input("row", row)
            found: list[LabelledState] = []
            for own in [row] if "role" in row else as_traces(row):
                found += _trace(own, searches) if "steps" in own and "role" not in own else [_state(own, roles)]
        except ValueError as error:
            cause = first_fault(error) if isinstance(error, ValidationError) else error
            raise ValueError(f"{name}, {place}: {cause}") from None
        for state in found:
            earlier = states.get((state.problem_id, state.key))
            if not earlier or earlier.source in OWN_SOURCES or state.source not in OWN_SOURCES:
                states[state.problem_id, state.key] = state
    if not states:
        raise ValueError(f"{name} holds no states.")
    return list(states.values())


def problems_in_traces(path: str | Path, search: SearchModule) -> list[dspy.Example]:
    """Return the problems of a file of traces with their right answers, or none if its rows lack either."""
    outputs, rows = list(search.signature.output_fields), []
    as_read = [{plain_name(column): cell for column, cell in row.items()} for row in read_rows(path)]
    for row in (trace for own in as_read for trace in as_traces(own)):
        gold = {name: row.get(plain_name(name)) for name in outputs}
        if len(outputs) == 1:
            gold = {outputs[0]: next((row[column] for column in GOLD_COLUMNS if column in row), gold[outputs[0]])}
        if "steps" not in row or any(map(is_empty, gold.values())):
            return []
        rows.append(_problem(row, search) | gold)
    return to_examples(rows, search.task, str(path)) if rows else []


def _state(row: Values, roles: dict[str, tuple[SearchModule, str]]) -> LabelledState:
    row = {column: cell for column, cell in row.items() if cell not in (None, "")}
    if _INDEX.read(row.pop("format", FORMAT), "format") > FORMAT:
        raise ValueError(f"it has a format newer than {FORMAT}. Upgrade dspy-thoughts.")
    if "role" not in row or "inputs" not in row:
        raise ValueError("it needs role, inputs and label, or else steps and mistake_index.")
    row["role"] = {plain_name(name): name for name in roles}.get(plain_name(str(row["role"])), row["role"])
    if row["role"] not in roles:
        raise ValueError(f"there is no role {row['role']!r}. Choose from: {', '.join(roles)}.")
    search, role = roles[row["role"]]
    signature, inputs = search.roles()[role], _OBJECT.read(row["inputs"], "inputs")
    if search.labelling == "chains" and role == "generator" and "state" in inputs:
        signature = sample_signature(search.signature, search.rules, reflect=False)
    inputs = _typed(inputs, signature.input_fields, role)
    outputs = _OBJECT.read(row.get("outputs", {}), "outputs")
    if FIELD["logprob"] in signature.output_fields:
        label, outputs = row.get("label", read_value({k: v for k, v in outputs.items() if v is not None})), {}
    else:
        label, outputs = row.get("label", 1), _typed(outputs, signature.output_fields, role, optional="reasoning")
    if label is None:
        raise ValueError("it has no label. Give it one from 0 to 1.")
    problem = {name: inputs.get(name) for name in search.signature.input_fields}
    id = str(row.get("problem_id") or digest(inputs if None in problem.values() else problem))
    read = {"problem_id": id, "inputs": inputs, "outputs": outputs, "label": _LABEL.read(label, "label")}
    own = {column: cell for column, cell in row.items() if column not in ("weight", "grade", "thought")}
    return LabelledState.model_validate(own | read | {"group": str(row.get("group") or f"{id}/{row.get('depth', 0)}")})


def _typed(values: Values, fields: dict[str, Any], role: str, optional: str = "") -> Values:
    if missing := [name for name in fields if values.get(name) is None and name != optional]:
        raise ValueError(f"the {role}'s fields are {', '.join(fields)}, and {missing[0]!r} is missing.")
    given = {name: values[name] for name in fields if values.get(name) is not None}
    return {name: FieldType(fields[name].annotation).read(value, name) for name, value in given.items()}


def _trace(row: Values, searches: dict[str, SearchModule]) -> Iterator[LabelledState]:
    """Steps before the first wrong one are good, and it is bad. Nobody judged those after it."""
    trees = {path: search for path, search in searches.items() if isinstance(search, TreeOfThoughts)}
    if len(trees) != 1 or next(iter(trees.values())).role("evaluator").compares:
        raise ValueError("traces label the steps of one tree search with evaluation=value.")
    [(path, tree)] = trees.items()
    if not (column := next((name for name in MISTAKE_COLUMNS if name in row), None)) or isinstance(row[column], bool):
        raise ValueError("it has no mistake_index: the first wrong step, counted from 0, or -1 if there is none.")
    steps = _STEPS.read(row["steps"], "steps")
    index = -1 if is_empty(row[column]) else _INDEX.read(row[column], column)
    wrong = None if index == -1 else index
    if wrong is not None and not 0 <= wrong < len(steps):
        raise ValueError(f"{column} counts from 0, and is {wrong} with {len(steps)} steps.")
    task, problem, graph = tree.rules, _problem(row, tree), ThoughtGraph()
    parent, id = graph.add("start", [], state=task.start(**problem)), digest(problem)
    for index, step in enumerate(steps if wrong is None else steps[: wrong + 1]):
        try:
            child = graph.add("generate", [parent], text=step, state=task.step(parent.state, step))
        except IllegalThought:
            return  # Code rejects it, so no evaluator is asked.
        common: Values = {"problem_id": id, "source": "trace", "label": float(index != wrong)}
        inputs = value_inputs(task, problem, parent, child)
        yield LabelledState(
            role=within(path, "evaluator"), inputs=inputs, depth=child.depth, group=f"{id}/{child.depth}", **common
        )
        if wrong is None and tree.settings.generation == "sample":
            inputs, role = generator_inputs(task, problem, parent.state, tree.settings), within(path, "generator")
            yield LabelledState(role=role, inputs=inputs, outputs={"step": step}, depth=index, group=id, **common)
        parent = child


def _problem(row: Values, tree: SearchModule) -> Values:
    fields = tree.signature.input_fields
    values = {name: row.get(plain_name(name)) for name in fields}
    if list(values.values()) == [None]:
        values = dict.fromkeys(fields, next((row[column] for column in PROBLEM_COLUMNS if column in row), None))
    return _typed(values, fields, "problem")
