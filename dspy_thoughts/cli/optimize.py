"""`thoughts optimize`."""

import json
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from shutil import which
from typing import Annotated, Any

from typer import Argument, Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working

DEFAULT_STORAGE = Path("mlruns/studies.db")
VAL, TEST = 40, 100


def optimize(
    task: Annotated[str | None, Argument(metavar="TARGET", help=f"{o.TARGET_HELP} With --from, that run's.")] = None,
    start: Annotated[
        str | None,
        Option("--from", metavar="RUN", help="Warm start from this run, and test its program as a rival."),
    ] = None,
    data: o.Data = None,
    columns: o.Columns = None,
    files: o.Files = None,
    states: Annotated[str | None, Option(help="Your own labels: a file from `thoughts label`, or traces.")] = None,
    out: Annotated[Path, Option(help="Where to save the tuned program.")] = Path("tuned.json"),
    metric: o.MetricName = None,
    caps: o.Caps = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the cost by stage, and call no model.")] = False,
    trials: Annotated[int, Option(help="Optuna trials, the untuned program included.")] = 10,
    space: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B", help="Values to try for a setting or for ROLE.lm, in place of the defaults."),
    ] = None,
    token_limit: Annotated[int | None, Option(help="The most tokens a problem for the tuned program.")] = None,
    pareto: Annotated[bool, Option("--pareto", help="Find and save the best program for each cost.")] = False,
    teleprompters: Annotated[
        list[str] | None,
        Option(
            "--teleprompter",
            metavar="[ROLE=]NAME",
            help="labeled, bootstrap, random-search, copro, mipro, simba or gepa; or several, as in labeled+gepa. "
            "For the evaluator, head, finetune, probe or signals trains a small model. "
            "ROLE=finetune fine-tunes another role's own model.",
        ),
    ] = None,
    demos: Annotated[int | None, Option(help="Demos in each compiled prompt. By default 8, or 4 long ones.")] = None,
    candidates: Annotated[
        int | None, Option(help="Prompts compiled for each role; 0 for none. By default 2 to 6.")
    ] = None,
    labels: o.Labels = "auto",
    rollouts: o.Rollouts = 4,
    orders: Annotated[
        int | None,
        Option(help="In how many orders a vote's trials replay its samples. By default 3, or 1 with --budget."),
    ] = None,
    baselines: Annotated[bool, Option(help="Tune and test one chain, a vote and a rival at equal cost too.")] = True,
    rivals: Annotated[
        list[str] | None,
        Option(
            "--rival",
            metavar="[NAME=]PATH",
            help="A program of your own to test beside the search: a saved one, or file.py:name for a DSPy module.",
        ),
    ] = None,
    ablations: Annotated[bool, Option(help="Test again with each role's tuning undone, and with no evaluator.")] = True,
    train: Annotated[int | None, Option(min=2, help="Use N training problems. By default, all.")] = None,
    val: Annotated[int | None, Option(min=2, help=f"Use N validation problems. By default, up to {VAL}.")] = None,
    test: Annotated[int | None, Option(min=2, help=f"Use N test problems. By default, up to {TEST}.")] = None,
    own_task: o.OwnTask = None,
    method: o.Method = None,
    module: o.Module = None,
    tools: o.Tools = None,
    run_code: o.RunCode = False,
    model: o.Model = None,
    models: o.Models = None,
    role_models: o.RoleModels = None,
    teacher_model: o.TeacherModel = None,
    teacher: Annotated[
        str | None, Option(metavar="PROGRAM", help="A tuned program, which labels the rows that have no gold values.")
    ] = None,
    unlabelled: Annotated[str | None, Option(help="More rows or documents, with only inputs, for --teacher.")] = None,
    cheap_model: Annotated[str | None, Option(help="A smaller model that values states before the evaluator.")] = None,
    judge_model: o.JudgeModel = None,
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    sets: o.Sets = None,
    storage: Annotated[
        str | None, Option(envvar="THOUGHTS_STORAGE", help=f"An Optuna database URL. By default, {DEFAULT_STORAGE}.")
    ] = None,
    study: Annotated[str | None, Option(help="The study's name. A new name starts a new study.")] = None,
    heartbeat: Annotated[int, Option(help="Seconds between a worker's heartbeats.")] = 10,
    experiment: o.Experiment = o.EXPERIMENT,
    traces: Annotated[int, Option(help="Log this many of the tuned program's test searches as MLflow traces.")] = 0,
    seed: o.Seed = 0,
    verbose: Annotated[bool, Option("--verbose", help="Print every table and note after the summary.")] = False,
    as_json: o.Json = False,
) -> None:
    """Compile a search's roles, tune its settings, test it, and save it. Settings given with --set stay fixed.

    Run the same command again to resume after an interrupt, or to add a worker to a running study.
    """
    with working() as progress:
        from dspy_thoughts.cli import resolve
        from dspy_thoughts.cli.problems import inputs_only, splits
        from dspy_thoughts.cli.rivals import load_rival, rival_paths
        from dspy_thoughts.data.examples import problem_id
        from dspy_thoughts.data.given_states import read_states
        from dspy_thoughts.data.splits import Splits
        from dspy_thoughts.modules.saving.files import check_writable
        from dspy_thoughts.optimize.teaching import by_gold
        from dspy_thoughts.optimize.tuner import ThoughtTuner

        if (teacher and teacher_model) or (unlabelled and not teacher):
            raise ValueError("Give one of --teacher and --teacher-model. --unlabelled goes with --teacher.")
        paths = rival_paths(rivals)
        read = resolve.files_in(teacher, *paths.values(), data=[data, states, unlabelled])
        check_writable(out, ".json", read)
        check_writable(out.with_suffix(".baseline.json"), inputs=read)
        with tempfile.TemporaryDirectory() as folder:
            target = task or _save_untuned(start, Path(folder, "untuned.json"), bool(model))
            student = resolve.program_for(target, method, sets, own_task, api_base, module, tools, run_code, models)
        parts = splits(student, data, columns, seed, {"train": train, "val": val, "test": test}, states, files)
        val, test = val or VAL, test or TEST
        tutor, untaught = None, []
        if teacher:
            tutor = resolve.teacher_for(teacher, own_task, api_base)
            sides = [by_gold(student, examples) for examples in parts]
            parts = Splits(*(gold for gold, _ in sides))
            untaught = [example for _, bare in sides for example in bare]
        if unlabelled:
            untaught += inputs_only(student, unlabelled, columns, files)
        own = student.settings.model_dump(exclude={"concurrency"})
        tuner = ThoughtTuner(
            resolve.metric_named(metric),
            trials=trials,
            budget=resolve.budget_from(caps),
            teleprompter=resolve.teleprompters_from(teleprompters),
            teacher=resolve.side_model(teacher_model, api_base) if teacher_model else tutor,
            cheap_lm=resolve.side_model(cheap_model, api_base) if cheap_model else None,
            demos=demos,
            candidates=candidates,
            labels=labels,
            rollouts=rollouts,
            space={n: [own[n]] for n in resolve.settings_from(sets) if n in own} | resolve.space_from(space, api_base),
            token_limit=token_limit,
            pareto=pareto,
            orders=orders,
            baselines=baselines,
            rivals={name: load_rival(path, student, api_base) for name, path in paths.items()},
            ablations=ablations,
            judge=resolve.side_model(judge_model, api_base) if judge_model else None,
            storage=storage or f"sqlite:///{DEFAULT_STORAGE}",
            study=study,
            heartbeat=heartbeat,
            experiment=experiment,
            traces=traces,
            seed=seed,
            progress=progress,
        )
        resolve.connect(student, model, role_models, api_base, prices)
        given: dict[str, Any] = {
            "trainset": parts.train[:train] + untaught,
            "valset": parts.val[:val],
            "testset": parts.test[:test],
            "states": None,
            "start": start,
        }
        if states:
            # The tuner does not know of the test problems that --test leaves out, and would train on them.
            unused = set(map(problem_id, parts.test[test:]))
            rows = [state.model_dump() for state in read_states(states, student) if state.problem_id not in unused]
            given["states"] = rows
        if dry_run:
            forecast = tuner.estimate(student, **given)
        else:
            if not storage:
                DEFAULT_STORAGE.parent.mkdir(exist_ok=True)
            tuned = tuner.compile(student, **given)
            tuned.save(out)
            others = dict(_save_others(tuned.report, out, pareto))
    if dry_run:
        return show_json(forecast) if as_json else show(forecast)
    report = tuned.report
    if as_json:
        gain = report.gain() if "tuned" in report.test else None
        return show_json({**report.model_dump(), "gain": gain, "program": out, "other_programs": others})
    mlflow = "mlflow" if which("mlflow") else str(Path(sys.executable).with_name("mlflow"))
    on_server = report.tracking_uri.startswith("http")
    viewer = shlex.join([mlflow, "ui", "--backend-store-uri", report.tracking_uri])
    saved = {"the untuned program" if report.kept_untuned else "the tuned program": out, **others}
    return show(
        report.details() if verbose else str(report),
        f"Saved {'; '.join(f'{name} to {path}' for name, path in saved.items())}.",
        f"Its MLflow run is {report.run_name}. See it with:\n{report.tracking_uri if on_server else viewer}"
        if report.run_id
        else "MLflow has no record of this. Once it is back, the same command logs the result at no cost.",
    )


def _save_untuned(run: str | None, path: Path, has_new_model: bool) -> str:
    from dspy_thoughts.optimize.warm_start import EarlierRun

    if not run:
        raise ValueError("Give a task, a signature or a saved program to tune, or a run with --from.")
    earlier = EarlierRun(run)
    earlier.save_program("untuned" if "untuned" in earlier.report.test else "trial 0", path)
    if has_new_model and (state := json.loads(path.read_bytes())).get("tuning", {}).pop("models", None):
        path.write_text(json.dumps(state))
    return str(path)


def _save_others(report: Any, out: Path, front: bool) -> Iterator[tuple[str, Path]]:
    """Save the recommended baseline and the Pareto front's programs, so that choosing one needs no new run."""
    wanted = {trial.name: trial for trial in report.front if front}
    if report.recommended not in ("tuned", *report.rivals):
        wanted[report.recommended] = report.recommended
    for name, key in wanted.items():
        path = out.with_suffix(f".{'baseline' if name == report.recommended else name.replace(' ', '-')}.json")
        report.program(key).save(path)
        yield name, path
