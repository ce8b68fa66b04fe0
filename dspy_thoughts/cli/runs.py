"""`thoughts compare`, `thoughts pick` and `thoughts register`."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="MLflow runs by id or name, or a whole experiment.")],
    as_json: o.Json = False,
) -> None:
    """Compare runs: scores, cost, paired differences from the first run, and the settings that differ."""
    with working():
        from dspy_thoughts.eval.comparison import compare

        comparison = compare(*runs)
    return show_json(comparison) if as_json else show(comparison)


def pick(
    run: Annotated[str, Argument(help="A tuning's MLflow run, by id or name.")],
    tokens: Annotated[float | None, Option(help="The maximum mean tokens per problem.")] = None,
    dollars: Annotated[float | None, Option(help="The maximum mean dollars per problem.")] = None,
    out: Annotated[Path, Option(help="Where to save the program.")] = Path("picked.json"),
    as_json: o.Json = False,
) -> None:
    """Save a tuning's best trial or baseline under a cost limit. No model is called."""
    with working():
        from dspy_thoughts.modules.saving.files import check_writable
        from dspy_thoughts.optimize.warm_start import EarlierRun

        check_writable(out, ".json")
        earlier = EarlierRun(run)
        best = earlier.best_within(tokens, dollars)
        earlier.save_program(best.name, out)
    if as_json:
        figures = best.evaluation.model_dump(include={"score", "calls", "tokens", "cost"})
        return show_json({"name": best.name, "point": best.point, **figures, "program": out})
    return show(f"Saved {best.name} to {out}. In validation: {best.evaluation}")


def register(
    target: Annotated[str, Argument(metavar="TARGET", help=f"A tuning's MLflow run. Or: {o.TARGET_HELP}")],
    name: Annotated[str, Argument(metavar="NAME[@ALIAS]", help="Its name in the registry, and an alias to give it.")],
    own_task: o.OwnTask = None,
    method: o.Method = None,
    module: o.Module = None,
    tools: o.Tools = None,
    run_code: o.RunCode = False,
    api_base: o.ApiBase = None,
    as_json: o.Json = False,
) -> None:
    """Add a tuning's program, or a saved one, to MLflow's model registry."""
    with working(), tempfile.TemporaryDirectory() as folder:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.optimize.warm_start import EarlierRun
        from dspy_thoughts.tracking.registry import register

        run = EarlierRun(target) if resolve.is_run(target) else None
        if run:
            run.save_program("tuned", Path(target := f"{folder}/tuned.json"))
        program = resolve.program_for(target, method, None, own_task, api_base, module, tools, run_code)
        uri = register(program, name, run_id=run.id if run else None)
    alias = f", as models:/{name}" if "@" in name else ""
    return show_json({"uri": uri}) if as_json else show(f"Registered {uri}{alias}")
