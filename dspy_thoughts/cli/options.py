"""The arguments that commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

# How many problems a task makes when there is no --data.
INVENTED = 60
EXPERIMENT = "dspy-thoughts"

TARGET_HELP = "A built-in task, sql:DATABASE, file.py:Class, signature, saved .json, or models:/NAME@ALIAS."
Target = Annotated[str, Argument(metavar="TARGET", help=TARGET_HELP)]
OwnTask = Annotated[str | None, Option("--task", help="file.py:Class, for a saved program that needs your own code.")]
Method = Annotated[
    str | None,
    Option(
        help="tree, graph, adaptive, direct, cot, self-consistency, best-of-n, refine, or file.py:Class. "
        "By default, what the task is for."
    ),
]
Module = Annotated[
    str | None,
    Option(help="file.py:name, a DSPy module of your own to search. TARGET is its signature, or a saved program."),
]
Tools = Annotated[list[str] | None, Option(metavar="FILE.py:NAME", help="A tool for the tree, or a list of them.")]
RunCode = Annotated[bool, Option("--run-code", help="Let the code task run what the model writes, with your rights.")]
Models = Annotated[str | None, Option(metavar="MODEL,MODEL", help="Several models, to sample from in turn.")]
Model = Annotated[
    str | None,
    Option(help="A DSPy model string, or local/<hub id or folder>[:int8|:bfloat16|:float32][:thinking]."),
]
RoleModels = Annotated[list[str] | None, Option("--role-model", metavar="ROLE=MODEL", help="One role's own model.")]
JudgeModel = Annotated[str | None, Option(help="The model for a model-judged metric. By default, the program's.")]
ApiBase = Annotated[str | None, Option(help="The URL of the server that has the model.")]
Sets = Annotated[list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting or a cap: seconds=30.")]
Data = Annotated[
    str | None, Option(help="A file or folder of problems, or hf:NAME. By default the task makes its own.")
]
TeacherModel = Annotated[str | None, Option(help="A stronger model, for rollouts, demos and instructions.")]
Prices = Annotated[
    list[str] | None,
    Option("--price", metavar="[MODEL=]PROMPT,REPLY", help="A model's price, in dollars a million tokens."),
]
Caps = Annotated[
    list[str] | None,
    Option("--budget", metavar="NAME=VALUE", help="A cap on the whole command: dollars, tokens, calls or seconds."),
]
Labels = Annotated[Literal["auto", "rollouts"], Option(help="With auto, a task's oracle labels where it has one.")]
Rollouts = Annotated[int, Option(min=1, help="Rollouts for each state that is probed.")]
Limit = Annotated[int | None, Option(min=1, help="Only the first N problems.")]
Split = Annotated[str | None, Option(help="Only the train, val or test problems, as optimize divides them.")]
MetricName = Annotated[str | None, Option("--metric", help="exact_match or file.py:function. By default, the task's.")]
Seed = Annotated[int, Option(help="For made-up problems and the tuner's draws.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object on stdout.")]
Columns = Annotated[
    list[str] | None, Option("--column", metavar="FIELD=COLUMN", help="The column of --data that holds a field.")
]
Files = Annotated[
    list[str] | None,
    Option("--files", metavar="INPUT[=FOLDER]", help="Read this input from the documents that its column names."),
]
Experiment = Annotated[str, Option(help="The MLflow experiment.")]
