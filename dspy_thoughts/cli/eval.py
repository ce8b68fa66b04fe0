"""`thoughts eval`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def evaluate(
    target: o.Target,
    data: o.Data = None,
    columns: o.Columns = None,
    files: o.Files = None,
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
    module: o.Module = None,
    tools: o.Tools = None,
    run_code: o.RunCode = False,
    model: o.Model = None,
    models: o.Models = None,
    role_models: o.RoleModels = None,
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    sets: o.Sets = None,
    track: Annotated[bool, Option(help="Log the result as an MLflow run.")] = True,
    experiment: o.Experiment = o.EXPERIMENT,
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
            program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
            resolve.connect(program, model, role_models, api_base, prices)
            report = evaluate_states(program, states, limit=limit, progress=progress)
        return show_json(report) if as_json else show(report)
    with working() as progress:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.cli.problems import problems
        from dspy_thoughts.eval.evaluate import evaluate
        from dspy_thoughts.eval.metrics import choose_metric, metric_name
        from dspy_thoughts.eval.tables import methods_table
        from dspy_thoughts.modules.saving.files import check_writable, write_lines

        read = resolve.files_in(target, metric, own_task, method, module, *(tools or []), data=[data])
        check_writable(predictions, inputs=read)
        program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
        examples = problems(program, data, columns, seed, split, max(o.INVENTED, limit or 0), files)[:limit]
        chosen = choose_metric(program, resolve.metric_named(metric), examples)
        program = resolve.with_room_to_judge(program, sets)
        resolve.connect(program, model, role_models, api_base, prices)
        judge = resolve.side_model(judge_model, api_base) if judge_model else None
        evaluation = evaluate(program, examples, chosen, judge=judge, progress=progress)
        if predictions:
            write_lines(predictions, evaluation.results)
        run = None
        if track:
            from dspy_thoughts.eval.logbook import log_evaluation

            facts = {
                "metric": metric_name(chosen),
                "split": split or "all",
                "seed": seed,
                "data": Path(data or "invented").name,
            }
            run = log_evaluation(program, examples, evaluation, experiment, facts)
    if as_json:
        return show_json(evaluation.model_dump(exclude={"results"}) | {"run_id": run and run.id})
    means = methods_table({target: evaluation}, f"Means for one problem (n={len(examples)}), with 95% intervals")
    return show(means, *evaluation.notes, *([f"Its MLflow run is {run.name}."] if run and run.id else []))
