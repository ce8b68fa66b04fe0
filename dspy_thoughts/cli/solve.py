"""`thoughts solve`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dspy_thoughts
from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def solve(
    target: o.Target,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Values in the signature's order, or NAME=VALUE.")],
    tree: Annotated[bool, Option("--tree", help="Print every thought, and not just the winning path.")] = False,
    html: Annotated[Path | None, Option(help="Write a page that draws the search.")] = None,
    trace: Annotated[bool, Option("--trace", help="Log the search as an MLflow trace.")] = False,
    own_task: o.OwnTask = None,
    method: o.Method = None,
    module: o.Module = None,
    tools: o.Tools = None,
    run_code: o.RunCode = False,
    model: o.Model = None,
    models: o.Models = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> None:
    """Answer one problem, and show the reasoning."""
    with working():
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.cli.problems import inputs_from
        from dspy_thoughts.modules.saving.files import check_writable

        check_writable(html, inputs=resolve.files_in(target, own_task, method, module, *(tools or [])))
        program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
        values = inputs_from(program, inputs)
        resolve.connect(program, model, role_models, api_base, prices)
        with dspy_thoughts.trace_searches() if trace else nullcontext():
            pred = _solve_to_html(program, values, html) if html else program(**values)
    outputs, search = {name: pred[name] for name in program.signature.output_fields}, pred.search
    if as_json:
        return show_json({**search.model_dump(), "outputs": outputs, "reasoning": pred.reasoning})
    if tree:
        return show(search)
    return show(
        *([pred.reasoning, ""] if pred.reasoning else []),
        *(f"{name}: {value}" for name, value in outputs.items()),
        *([] if search.stop_reason in ("solved", "completed") and search.status == "whole" else [search.conclusion]),
        f"({search.summary()})",
    )


def _solve_to_html(program: Any, inputs: dict[str, Any], path: Path) -> Any:
    """Run the search and write its page. If it raises, the page shows how far it got."""
    from dspy_thoughts.lm.secrets import scrubbed
    from dspy_thoughts.modules.saving.files import write_whole

    thoughts: list[Any] = []

    def keep(thought: Any) -> None:
        if thought.id == len(thoughts):  # Skip a nested search's thoughts, whose ids restart.
            thoughts.append(thought)

    try:
        with dspy_thoughts.watch(keep):
            pred = program(**inputs)
    except Exception as error:
        why = f"the search failed with {type(error).__name__}: {scrubbed(str(error))}"
        write_whole(path, dspy_thoughts.Search.unfinished(inputs, thoughts, why).to_html().encode())
        raise
    write_whole(path, pred.search.to_html().encode())
    return pred
