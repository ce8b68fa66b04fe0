"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

import shlex
import sys
from pathlib import Path
from shutil import which
from typing import Annotated

import typer
from typer import Argument, Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working

INVENTED = 60

app = typer.Typer(
    help="Tree of Thoughts and Graph of Thoughts as DSPy modules that you compile.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command(epilog="Example: thoughts optimize keywords --trials 6 --out keywords.json")
def optimize(
    task: o.TaskName,
    data: o.Data = None,
    out: Annotated[Path, Option(help="Where to save the tuned program.")] = Path("tuned.json"),
    trials: Annotated[int, Option(help="Optuna trials, the untuned program included.")] = 10,
    demos: Annotated[int, Option(help="Demos in each compiled prompt.")] = 8,
    candidates: Annotated[int, Option(help="Prompts compiled for each role.")] = 6,
    val: Annotated[int, Option(min=2, help="Use at most N validation problems.")] = 40,
    test: Annotated[int, Option(min=2, help="Use at most N test problems.")] = 100,
    metric: o.MetricName = None,
    judge_model: o.JudgeModel = None,
    method: o.Method = None,
    model: o.Model = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    sets: o.Sets = None,
    experiment: Annotated[str, Option(help="The MLflow experiment.")] = "dspy-thoughts",
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Compile a search's roles, tune its settings, test it, and save it. What --set gives is held fixed."""
    with working() as progress:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.data.splits import split
        from dspy_thoughts.optimize.tuner import ThoughtTuner

        resolve.check_writable(out, ".json")
        student = resolve.program_for(task, method, sets)
        sets_of = split(resolve.problems(student, data, seed, None, INVENTED))
        sets_of.check_size()
        own = student.settings.model_dump()
        tuner = ThoughtTuner(
            resolve.metric_named(metric),
            trials=trials,
            demos=demos,
            candidates=candidates,
            space={name: [own[name]] for name in resolve.settings_from(sets) if name in own},
            experiment=experiment,
            seed=seed,
            progress=progress,
        )
        resolve.connect(student, model, role_models, api_base)
        tuner.judge = resolve.side_model(judge_model, api_base) if judge_model else None
        tuned = tuner.compile(student, trainset=sets_of.train, valset=sets_of.val[:val], testset=sets_of.test[:test])
        tuned.save(out)
    report = tuned.report
    if as_json:
        return show_json({**report.model_dump(), "gain": report.gain(), "program": out})
    mlflow = "mlflow" if which("mlflow") else str(Path(sys.executable).with_name("mlflow"))
    viewer = shlex.join([mlflow, "ui", "--backend-store-uri", report.tracking_uri])
    where = report.tracking_uri if report.tracking_uri.startswith("http") else viewer
    return show(report, f"Saved the tuned program to {out}.", f"Compare the runs in MLflow: {where}")


@app.command(epilog="Example: thoughts solve game24 4 5 6 10 --set use_moves=true")
def solve(
    target: o.Target,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Values in the signature's order, or NAME=VALUE.")],
    own_task: o.OwnTask = None,
    method: o.Method = None,
    model: o.Model = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> None:
    """Answer one problem, and show the reasoning."""
    with working():
        from dspy_thoughts.cli import resolve

        program = resolve.program_for(target, method, sets, own_task)
        values = resolve.inputs_from(program, inputs)
        resolve.connect(program, model, role_models, api_base)
        pred = program(**values)
    outputs, search = {name: pred[name] for name in program.signature.output_fields}, pred.search
    if as_json:
        return show_json({"outputs": outputs, "reasoning": pred.reasoning, **search.model_dump()})
    return show(
        *([pred.reasoning, ""] if pred.reasoning else []),
        *(f"{name}: {value}" for name, value in outputs.items()),
        *([f"Unresolved: {search.complaint}"] if search.complaint else []),
        f"({search.summary()})",
    )


@app.command(
    "eval", epilog="Example: thoughts eval tuned.json --data problems.csv --split test --predictions out.jsonl"
)
def evaluate(
    target: o.Target,
    data: o.Data = None,
    limit: o.Limit = None,
    split: o.Split = None,
    predictions: Annotated[Path | None, Option(help="Write a JSON line for each problem, in input order.")] = None,
    metric: o.MetricName = None,
    judge_model: o.JudgeModel = None,
    own_task: o.OwnTask = None,
    method: o.Method = None,
    model: o.Model = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    sets: o.Sets = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Score a program, and count its cost, on a data set. --set calls=N covers a task's judge too."""
    with working() as progress:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.eval.evaluation import evaluate
        from dspy_thoughts.eval.tables import methods_table
        from dspy_thoughts.modules.saving import write_lines

        resolve.check_writable(predictions)
        program = resolve.program_for(target, method, sets, own_task)
        examples = resolve.problems(program, data, seed, split, max(INVENTED, limit or 0))[:limit]
        chosen = resolve.metric_named(metric)
        program = resolve.with_room_to_judge(program, sets)
        resolve.connect(program, model, role_models, api_base)
        judge = resolve.side_model(judge_model, api_base) if judge_model else None
        evaluation = evaluate(program, examples, chosen, judge=judge, progress=progress)
        if predictions:
            write_lines(predictions, evaluation.results)
    if as_json:
        return show_json(evaluation.model_dump(exclude={"results"}))
    return show(methods_table({target: evaluation}, f"Means for one problem (n={len(examples)}), with 95% intervals"))


@app.command(epilog="Example: thoughts label game24 --limit 5 --set use_moves=true --out states.jsonl")
def label(
    task: o.Target,
    out: Annotated[Path, Option(help="Where to write the states, as JSON Lines.")],
    data: o.Data = None,
    limit: o.Limit = None,
    split: o.Split = None,
    own_task: o.OwnTask = None,
    model: o.Model = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    sets: o.Sets = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Search some problems, and write each role's states with the oracle's labels."""
    with working() as progress:
        from collections import Counter

        from dspy_thoughts.cli import resolve
        from dspy_thoughts.eval.metrics import choose_metric
        from dspy_thoughts.modules.saving import write_lines
        from dspy_thoughts.optimize.labels import has_oracle, label
        from dspy_thoughts.optimize.runner import Runner

        resolve.check_writable(out)
        program = resolve.program_for(task, None, sets, own_task)
        if not has_oracle(program):
            raise ValueError(f"{task} has no oracle to label its states with.")
        examples = resolve.problems(program, data, seed, split, max(INVENTED, limit or 0))[:limit]
        runner = Runner(choose_metric(program.task, None, examples), progress)
        resolve.connect(program, model, role_models, api_base)
        states = label(runner, program, examples, "Labelling")
        write_lines(out, states)
    counts = Counter(state.role for state in states)
    if as_json:
        return show_json({"out": out, "problems": len(examples), "states": counts})
    return show(f"Wrote {len(states)} states to {out}: " + ", ".join(f"{n} {role}" for role, n in counts.items()))
