"""`thoughts serve`."""

import socket
from pathlib import Path
from typing import Annotated

from typer import Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import errors, working


def serve(
    target: o.Target,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="Use 0 for any free port.")] = 8000,
    key: Annotated[str | None, Option(envvar="THOUGHTS_SERVE_KEY", help="The API key that clients must give.")] = None,
    searches: Annotated[int, Option(min=1, help="The maximum number of concurrent searches.")] = 32,
    queue: Annotated[int, Option(min=0, help="The maximum number of queued requests. Others get a 429.")] = 256,
    max_bytes: Annotated[int, Option(min=1, help="The maximum size of a request body.")] = 1_000_000,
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
) -> None:
    """Serve a program over HTTP: OpenAI's Chat Completions and Responses APIs, and typed requests at /v1/search."""
    with working():
        try:
            import uvicorn

            from dspy_thoughts.http_api.app import create_app
            from dspy_thoughts.http_api.guard import is_loopback
        except ImportError:
            raise ImportError('Serving needs an extra. In a clone, run: pip install ".[serve]"') from None
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.modules.pipelines import title_of

        program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
        name = Path(target).stem if target.endswith(".json") else title_of(program)
        app = create_app(program, name, host=host, key=key, at_once=searches, waiting=queue, max_bytes=max_bytes)
        resolve.connect(program, model, role_models, api_base, prices)
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    if not (key or is_loopback(host)):
        errors.print("Warning: there is no --key, so anyone who can reach this address can spend on your model.")
    errors.print(f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
