"""The commands. Each imports what it needs when it runs, so that `--help` is instant."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.optimize import optimize
from dspy_thoughts.cli.output import show, show_json, working

app = typer.Typer(
    help="Tree of Thoughts and Graph of Thoughts as DSPy modules that you compile.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


app.command(epilog='Example: thoughts optimize "question -> answer: int" --data mine.csv --budget dollars=5')(optimize)


@app.command(epilog="Example: thoughts solve game24 4 5 6 10 --set use_moves=true")
def solve(
    target: o.Target,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Values in the signature's order, or NAME=VALUE.")],
    own_task: o.OwnTask = None,
    method: o.Method = None,
    model: o.Model = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> None:
    """Answer one problem, and show the reasoning."""
    with working():
        from dspy_thoughts.cli import resolve

        program = resolve.program_for(target, method, sets, own_task)
        values = resolve.inputs_from(program, inputs)
        resolve.connect(program, model, role_models, api_base, prices)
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
    states: Annotated[
        str | None, Option(help="Measure only the evaluator, on these labelled states or traces.")
    ] = None,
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
    prices: o.Prices = None,
    sets: o.Sets = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Score a program, and count its cost, on a data set. --set calls=N covers a task's judge too."""
    if states:
        with working() as progress:
            from dspy_thoughts.cli import resolve
            from dspy_thoughts.eval.states import evaluate_states

            if data or split or predictions:
                raise ValueError(
                    "--states measures the evaluator alone, and takes no --data, --split or --predictions."
                )
            program = resolve.program_for(target, method, sets, own_task)
            resolve.connect(program, model, role_models, api_base, prices)
            report = evaluate_states(program, states, limit=limit, progress=progress)
        return show_json(report) if as_json else show(report)
    with working() as progress:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.eval.evaluation import evaluate
        from dspy_thoughts.eval.tables import methods_table
        from dspy_thoughts.modules.saving import write_lines

        resolve.check_writable(predictions)
        program = resolve.program_for(target, method, sets, own_task)
        examples = resolve.problems(program, data, seed, split, max(o.INVENTED, limit or 0))[:limit]
        chosen = resolve.metric_named(metric)
        program = resolve.with_room_to_judge(program, sets)
        resolve.connect(program, model, role_models, api_base, prices)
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
    metric: o.MetricName = None,
    labels: o.Labels = "auto",
    rollouts: o.Rollouts = 4,
    caps: o.Caps = None,
    own_task: o.OwnTask = None,
    method: o.Method = None,
    model: o.Model = None,
    role_models: o.RoleModels = None,
    teacher_model: o.TeacherModel = None,
    judge_model: o.JudgeModel = None,
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    sets: o.Sets = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Search some problems, and write each role's labelled states, for a person to correct and --states to read."""
    with working() as progress:
        from collections import Counter

        from dspy_thoughts.cli import resolve
        from dspy_thoughts.eval.evaluation import Scorer
        from dspy_thoughts.eval.metrics import choose_metric
        from dspy_thoughts.modules.saving import write_lines
        from dspy_thoughts.optimize.labels.collect import Labeller
        from dspy_thoughts.optimize.labels.export import label_all
        from dspy_thoughts.optimize.labels.rollouts import Policy

        resolve.check_writable(out)
        program = resolve.program_for(task, method, sets, own_task)
        examples = resolve.problems(program, data, seed, split, max(o.INVENTED, limit or 0))[:limit]
        chosen, budget = choose_metric(program, resolve.metric_named(metric), examples), resolve.budget_from(caps)
        resolve.connect(program, model, role_models, api_base, prices)
        judge, teacher = (resolve.side_model(name, api_base) if name else None for name in (judge_model, teacher_model))
        labeller = Labeller(Scorer(chosen, judge, progress), Policy(rollouts, teacher), labels == "auto")
        states, notes = label_all(program, examples, labeller, budget)
        if not states:
            raise ValueError(" ".join(["No state could be labelled.", *notes]))
        write_lines(out, states)
    counts = Counter(state.role for state in states)
    if as_json:
        return show_json({"out": out, "problems": len(examples), "states": counts, "notes": notes})
    return show(
        f"Wrote {len(states)} states to {out}: " + ", ".join(f"{n} {role}" for role, n in counts.items()), *notes
    )
