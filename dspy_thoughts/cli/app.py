"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

from collections.abc import Callable

import typer

from dspy_thoughts.cli.check import check
from dspy_thoughts.cli.eval import evaluate
from dspy_thoughts.cli.label import label
from dspy_thoughts.cli.optimize import optimize
from dspy_thoughts.cli.run import run
from dspy_thoughts.cli.runs import compare, pick, register
from dspy_thoughts.cli.serve import serve
from dspy_thoughts.cli.solve import solve

app = typer.Typer(
    help="Tree of Thoughts and Graph of Thoughts as DSPy modules that you compile.",
    epilog="Example: thoughts optimize --help",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

EXAMPLES: dict[Callable[..., None], str] = {
    optimize: 'optimize "question -> answer: int" --data mine.csv --budget dollars=5',
    solve: "solve game24 4 5 6 10 --set use_moves=true --html search.html",
    run: "run tuned.json --data tickets.csv --out answers.csv --budget dollars=5 --max-error 0.05",
    serve: "serve tuned.json --port 8000",
    evaluate: "eval tuned.json --data problems.csv --split test --predictions out.jsonl",
    label: "label game24 --limit 5 --set use_moves=true --out states.jsonl",
    check: "check --model hosted_vllm/my-model --api-base http://localhost:8080/v1",
    compare: "compare dspy-thoughts",
    pick: "pick tune-question-answer-3f2a --tokens 1000 --out cheap.json",
    register: "register tuned.json sums@champion",
}
for command, example in EXAMPLES.items():
    app.command(example.split()[0], epilog=f"Example: thoughts {example}")(command)
