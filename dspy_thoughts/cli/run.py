"""`thoughts run`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def run(
    target: o.Target,
    data: Annotated[
        str, Option(help="The file of rows, or the folder of documents, to answer. It needs no gold values.")
    ],
    out: Annotated[Path, Option(help="A .jsonl, .csv, .xlsx or .parquet file, for the rows and their answers.")],
    columns: o.Columns = None,
    files: o.Files = None,
    caps: o.Caps = None,
    max_error: Annotated[
        float | None, Option(help="Mark fields or rows for review, so that the others' error rate is at most this.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the cost, and call no model.")] = False,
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
    """Answer every row of a file. After a kill or a cap, the same command goes on."""
    with working() as progress:
        from dspy_thoughts.batch.run import Batch, run_batch
        from dspy_thoughts.cli import resolve

        program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
        budget, mapped = resolve.budget_from(caps), resolve.columns_from(columns)
        folders = resolve.folders_from(files, data)
        resolve.connect(program, model, role_models, api_base, prices)
        if dry_run:
            forecast = Batch(program, data, mapped, folders).forecast(budget)
        else:
            summary = run_batch(
                program, data, out, columns=mapped, files=folders, budget=budget, max_error=max_error, progress=progress
            )
    if dry_run:
        return show_json(forecast) if as_json else show(forecast)
    return show_json(summary) if as_json else show(f"{summary} Wrote {out}.")
