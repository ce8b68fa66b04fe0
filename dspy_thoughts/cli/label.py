"""`thoughts label`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dspy_thoughts.cli import options as o
from dspy_thoughts.cli.output import show, show_json, working


def label(
    task: o.Target,
    out: Annotated[Path, Option(help="Where to write the states, as JSON Lines.")],
    data: o.Data = None,
    columns: o.Columns = None,
    files: o.Files = None,
    limit: o.Limit = None,
    split: o.Split = None,
    metric: o.MetricName = None,
    labels: o.Labels = "auto",
    rollouts: o.Rollouts = 4,
    caps: o.Caps = None,
    own_task: o.OwnTask = None,
    method: o.Method = None,
    module: o.Module = None,
    tools: o.Tools = None,
    run_code: o.RunCode = False,
    model: o.Model = None,
    models: o.Models = None,
    role_models: o.RoleModels = None,
    teacher_model: o.TeacherModel = None,
    judge_model: o.JudgeModel = None,
    api_base: o.ApiBase = None,
    prices: o.Prices = None,
    sets: o.Sets = None,
    seed: o.Seed = 0,
    as_json: o.Json = False,
) -> None:
    """Search some problems and write each role's labelled states. You can correct them and pass them to --states."""
    with working() as progress:
        from collections import Counter

        from dspy_thoughts.cli import resolve
        from dspy_thoughts.cli.problems import problems
        from dspy_thoughts.eval.evaluation import Scorer
        from dspy_thoughts.eval.metrics import choose_metric
        from dspy_thoughts.eval.progress import Reporter
        from dspy_thoughts.modules.saving.files import check_writable, write_lines
        from dspy_thoughts.optimize.labels.collect import Labeller
        from dspy_thoughts.optimize.labels.export import label_all
        from dspy_thoughts.optimize.labels.labels import Policy

        check_writable(
            out, inputs=resolve.files_in(task, metric, own_task, method, module, *(tools or []), data=[data])
        )
        program = resolve.program_for(task, method, sets, own_task, api_base, module, tools, run_code, models)
        examples = problems(program, data, columns, seed, split, max(o.INVENTED, limit or 0), files)[:limit]
        chosen, budget = choose_metric(program, resolve.metric_named(metric), examples), resolve.budget_from(caps)
        resolve.connect(program, model, role_models, api_base, prices)
        judge, teacher = (resolve.side_model(name, api_base) if name else None for name in (judge_model, teacher_model))
        scorer = Scorer(chosen, judge, reporter := Reporter(progress))
        labeller = Labeller(scorer, Policy(rollouts, teacher), labels == "auto")
        states, notes = label_all(program, examples, labeller, budget, reporter)
        scorer.errors.check()
        if not states:
            raise ValueError(" ".join(["No state could be labelled.", *notes]))
        write_lines(out, states)
    counts = Counter(state.role for state in states)
    if as_json:
        return show_json({"out": out, "problems": len(examples), "states": counts, "notes": notes})
    by_role = ", ".join(f"{n} {role}" for role, n in counts.items())
    return show(f"Wrote {len(states)} states to {out}: {by_role}", *notes)
