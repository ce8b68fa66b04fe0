"""`thoughts eval`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import errors, show, show_json, working
from dspy_thoughts.search.views.terminal import as_text

# An error exits with 1, and a bad option with 2.
GATE_FAILED = 3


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
    fail_under: Annotated[
        float | None, Option(metavar="SCORE", help=f"Exit with status {GATE_FAILED} if the mean score is below this.")
    ] = None,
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

            if data or split or predictions or fail_under is not None:
                raise ValueError(
                    "--states measures only the evaluator. It takes no --data, --split, --predictions or --fail-under."
                )
            program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
            resolve.connect(program, model, role_models, api_base, prices)
            report = evaluate_states(program, states, limit=limit, progress=progress)
        (show_json if as_json else show)(report)
        return
    with working() as progress:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.cli.problems import problems
        from dspy_thoughts.eval.evaluate import evaluate
        from dspy_thoughts.eval.gate import Gate
        from dspy_thoughts.eval.metrics import choose_metric, metric_name
        from dspy_thoughts.eval.tables import methods_table
        from dspy_thoughts.modules.saving.files import check_writable, write_lines

        read = resolve.files_in(target, metric, own_task, method, module, *(tools or []), data=[data])
        check_writable(predictions, inputs=read)
        program = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
        examples = problems(program, data, columns, seed, split, max(o.INVENTED, limit or 0), files)[:limit]
        chosen = choose_metric(program, resolve.metric_named(metric), examples)
        gate = None if fail_under is None else Gate(fail_under, chosen)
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
    passed = gate is None or gate.passes(evaluation)
    if as_json:
        verdict = {"fail_under": fail_under, "passed": passed} if gate else {}
        show_json(evaluation.model_dump(exclude={"results"}) | {"run_id": run and run.id} | verdict)
    else:
        means = methods_table({target: evaluation}, f"Means for one problem (n={len(examples)}), with 95% intervals")
        show(means, *evaluation.notes, *([f"Its MLflow run is {run.name}."] if run and run.id else []))
    if gate:
        errors.print(as_text(gate.explain(evaluation)))
    if not passed:
        raise Exit(GATE_FAILED)
