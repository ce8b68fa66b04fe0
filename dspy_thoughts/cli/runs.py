"""`thoughts compare` and `thoughts register`."""

from typing import Annotated

from typer import Argument

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="MLflow runs by id or name, or a whole experiment.")],
    as_json: o.Json = False,
) -> None:
    """Set runs side by side: scores, cost, paired differences from the first, and what differs."""
    with working():
        from dspy_thoughts.eval.comparison import compare

        comparison = compare(*runs)
    return show_json(comparison) if as_json else show(comparison)


def register(
    target: o.Target,
    name: Annotated[str, Argument(metavar="NAME[@ALIAS]", help="Its name in the registry, and an alias to give it.")],
    own_task: o.OwnTask = None,
    method: o.Method = None,
    module: o.Module = None,
    tools: o.Tools = None,
    run_code: o.RunCode = False,
    api_base: o.ApiBase = None,
    as_json: o.Json = False,
) -> None:
    """Add a saved program to MLflow's model registry."""
    with working():
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.tracking.registry import register

        uri = register(resolve.program_for(target, method, None, own_task, api_base, module, tools, run_code), name)
    return show_json({"uri": uri}) if as_json else show(f"Registered {uri}" + f", as models:/{name}" * ("@" in name))
