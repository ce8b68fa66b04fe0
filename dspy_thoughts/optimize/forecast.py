"""Estimate a tuning's cost from its settings and data, without calling a model."""

from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import dspy
from pydantic import BaseModel, computed_field
from rich.console import RenderableType
from rich.text import Text

from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.lm.lora_provider import checked_options
from dspy_thoughts.lm.models import price_of
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.pipelines import models_in, searches_in, within
from dspy_thoughts.optimize import baselines
from dspy_thoughts.optimize.finetuning import FinetuneStep
from dspy_thoughts.optimize.labels.by_rollouts.chunks import DEMO_SIZE
from dspy_thoughts.optimize.labels.collect import PROBLEMS_AT_ONCE
from dspy_thoughts.optimize.plan import Plan
from dspy_thoughts.optimize.prompts.compiler import TELEPROMPTER_STATES, TRIED_STATES, VALUE_TRIED_STATES
from dspy_thoughts.optimize.records.recording import SAMPLES
from dspy_thoughts.optimize.rivals import CHECKED_PROBLEMS, Rival
from dspy_thoughts.optimize.search_path import SearchPath
from dspy_thoughts.optimize.study.choice import MAX_UNSEEN
from dspy_thoughts.optimize.study.replay import can_replay
from dspy_thoughts.optimize.study.study import RECORDING_TRIALS
from dspy_thoughts.optimize.training.trainer import LINEAR_METHODS, PAID_PROBLEMS, EvaluatorTrainer
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.search.views.terminal import plain_text

CHARACTERS_PER_TOKEN = 3.5
# Assumed tokens: the compact adapter's overhead, another adapter's, a step or short answer, and a chain of thought.
COMPACT, MARKUP, STEP, CHAIN = 30, 150, 30, 120
# The fraction of its maximum number of calls that a search is assumed to make.
TYPICAL = 0.35
# The fraction of a trial's calls that remain after pruning and caching. Replaying a vote in several orders needs more.
SENT, SENT_IN_ORDERS = 0.4, 1.2
# The uncached calls of the rival, or of all ablations together, as a fraction of the search's calls.
RIVAL_SHARE = 0.5
# The assumed number of passes over the states, for a teleprompter that does more than select demos.
PASSES = 8
# The stages in which a search's several models are all asked alike.
IN_TURN = {"ask every source", "test"}

Usage = tuple[float, float, float]
"""Calls, prompt tokens and reply tokens."""


class StageCost(BaseModel):
    calls: int
    tokens: int
    dollars: float | None


class FinetuningCost(BaseModel):
    examples: int
    tokens: int
    """In one pass."""
    seconds: float | None
    """On this machine. None for a hosted model."""

    def __str__(self) -> str:
        size = f"about {self.examples:,} examples of {self.tokens:,} tokens in all"
        if self.seconds is None:
            return f"{size}. Its time and price are the provider's, and are not counted above"
        return f"{size}, and about {self.seconds / 60:,.1f} minutes on this machine"


class Forecast(BaseModel):
    """What `ThoughtTuner.estimate` returns. It assumes an empty cache and no cap."""

    stages: dict[str, StageCost]
    budget: Budget
    is_ceiling: bool = False
    """Whether a user's code decides how far a search goes, so that each run is assumed to reach its call limit."""
    finetuning: dict[str, FinetuningCost] = {}
    """By role."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def total(self) -> StageCost:
        calls, tokens, dollars = zip(*((s.calls, s.tokens, s.dollars) for s in self.stages.values()), strict=True)
        return StageCost(calls=sum(calls), tokens=sum(tokens), dollars=None if None in dollars else sum(dollars))

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        rows = [
            [name, f"{cost.calls:,}", f"{cost.tokens:,}", None if cost.dollars is None else f"{cost.dollars:.3f}"]
            for name, cost in {**self.stages, "total": self.total}.items()
        ]
        title = f"{'Ceiling' if self.is_ceiling else 'Estimate'}, from the settings alone"
        yield table(title, ["stage", "calls", "tokens", "dollars"], rows)
        yield from (Text(f"Fine-tuning the {role} takes {cost}.") for role, cost in self.finetuning.items())
        if self.is_ceiling:
            yield Text(
                "Your code decides how far a search goes, so this takes each to its cap. Set `calls` to lower it."
            )
        yield Text("Replies may be longer or shorter than assumed, so allow a factor of two either way.")
        if self.total.dollars is None:
            yield Text("A model has no known price. Give it with set_price() or --price.")
        for name, estimate in self.total.model_dump().items():
            if (cap := getattr(self.budget, name)) is not None and estimate and estimate > cap:
                yield Text(f"The cap of {cap:,} {name} is below this, so expect the work to be cut short.")

    def __str__(self) -> str:
        return plain_text(self)


class _Sizes:
    """The estimated calls and token counts of one search on an average problem."""

    def __init__(self, search: SearchModule, problems: list[Values]) -> None:
        fields = search.signature.input_fields
        own = [inputs for inputs in problems if inputs.keys() == fields.keys()]
        each = len(search.generator.predictors()) if search.searches_a_module else 1
        self.calls = each * fmean(search.typical_calls(inputs, TYPICAL) for inputs in own or [{}])
        self.one_path = each * fmean(search.single_path().typical_calls(inputs, 1) for inputs in own or [{}])
        self.is_ceiling = search.most_calls(next(iter(own), {})) is None and self.calls >= (search.budget.calls or 0)
        self.problem = fmean(len(str(list(inputs.values()))) for inputs in problems) / CHARACTERS_PER_TOKEN
        lm, adapter = search.default_lm(), search.settings.adapter
        compact = adapter == "compact" or (adapter == "auto" and lm is not None and is_local(lm))
        self.frame = (COMPACT if compact else MARKUP) + len(search.signature.instructions) / CHARACTERS_PER_TOKEN
        self.chain = min(CHAIN, search.settings.max_tokens or CHAIN)
        self.reply = self.chain if getattr(search.settings, "reasoning", search.labelling == "chains") else STEP
        is_graph = search.labelling in ("parts", "chunks")
        self.example = (self.problem / self.one_path if is_graph else self.problem + STEP) + self.reply

    def of_search(self, calls: float, demos: int = 0) -> Usage:
        return calls, calls * (self.frame + (1 + demos) * self.example - self.reply), calls * self.reply

    def of_chains(self, calls: float, demos: int = 0) -> Usage:
        return calls, calls * (self.frame + self.problem + demos * (self.problem + self.chain)), calls * self.chain


def forecast(plan: Plan) -> Forecast:
    train, val, test = map(len, plan.data)
    demos, candidates, rollouts = plan.recipe.demos, plan.recipe.candidates, plan.labeller.policy.rollouts
    problems = [example.inputs().toDict() for example in plan.data.train[:20]]
    # Labelling stops once it has enough, which takes about as many problems as there are demos.
    labelled, tried = min(train, max(PROBLEMS_AT_ONCE, demos)), 1 + candidates / 2
    parts: dict[str, list[Usage]] = {}
    sizes = {path: _Sizes(search, problems) for path, search in searches_in(plan.student).items()}
    finetuning = {}
    if plan.teacher:
        size, teacher = _Sizes(plan.teacher.search, problems), plan.teacher.search
        parts["teacher"] = [size.of_search((len(plan.teacher.problems) + test) * size.calls, _most_demos(teacher))]
    for path, search in searches_in(plan.student).items():
        size, target = sizes[path], SearchPath(plan.student, path)
        for role in (role for own, role in plan.roles() if own == path and not plan.why_not(path, role)):
            parts[f"label: {within(path, role)}"], states = _labelling(plan, target, role, size, labelled)
            stock = [choice for choice in plan.recipe.teleprompters.get(role, ()) if choice != "labeled"]
            tries = tried * states + len(stock) * PASSES * min(TELEPROMPTER_STATES, 4 * demos)
            parts[f"compile: {within(path, role)}"] = [size.of_search(tries, demos)]
        shown = demos if candidates else 0
        for role, step in ((role, step) for (own, role), step in plan.finetunings().items() if own == path):
            learnt = len(step.problems(plan.data.train + (plan.teacher.problems if plan.teacher else [])))
            usage, states = _labelling(plan, target, role, size, learnt)
            parts[f"fine-tune: {within(path, role)}"] = [*usage, size.of_search(states)]
            finetuning[within(path, role)] = _finetuning(step, search, role, size, learnt)
        if source := plan.training(path).source:
            parts[within(path, "cheap evaluator")] = _cascade(plan, source, target, size, shown)
        if plan.merges_records and not path:
            sources = len(search.models) if plan.space.chooses_models else SAMPLES
            parts["ask every source"] = [size.of_search((train + val) * sources, shown)]
            if plan.space.chooses_models:  # Every trial and rival reuses these replies.
                parts["test"] = [size.of_search(test * sources, demos) for demos in {0, shown}]
                continue
        sent, paid_trials = SENT, plan.goal.trials
        if can_replay(search) and not path and search.settings.samples > 1:
            sent, paid_trials = SENT_IN_ORDERS if plan.goal.orders > 1 else SENT, min(paid_trials, RECORDING_TRIALS)
        trials = [
            size.of_search(val * size.calls),
            size.of_search(sent * (paid_trials - 1) * val * size.calls, shown),
        ]
        tests = [size.of_search(test * size.calls), size.of_search(test * (size.calls + 2 * size.one_path), shown)]
        if plan.baselines:
            few = min(shown, baselines.DEMOS)
            tuning = [size.of_chains(labelled * rollouts), size.of_chains(val * (baselines.CANDIDATES + 6), few)]
            parts.setdefault("baselines", []).extend(tuning)
            tests += [size.of_chains(2 * test), size.of_chains(3 * test, few)]
            # The rival at equal cost.
            parts["baselines"].append(size.of_search(RIVAL_SHARE * (val + test) * size.calls, shown))
        if plan.ablations:
            tests.append(size.of_search(RIVAL_SHARE * test * size.calls, shown))
        parts.setdefault("study", []).extend(trials)
        # About half of all tunings need to check a trial against the untuned program.
        parts.setdefault("choice", []).append(size.of_search(min(train, MAX_UNSEEN) * size.calls, shown // 2))
        parts.setdefault("test", []).extend(tests)
        if judged := search.task.judge_calls or bool(plan.labeller.scorer.judge):
            answers = labelled * rollouts + val * plan.goal.trials + test * (2 + 4 * plan.baselines)
            parts.setdefault("judge", []).append(size.of_chains(judged * answers))
    ordered = sorted(parts, key=lambda stage: stage in ("baselines", "study", "choice", "test", "judge"))
    stages = {stage: _cost(parts[stage], plan.models()) for stage in ordered}
    if plan.space.chooses_models:
        stages |= {stage: _cost(parts[stage], plan.student.models, fmean) for stage in parts.keys() & IN_TURN}
    for name, rival in plan.rivals.items():
        stages[f"rival: {name}"] = _rival_cost(rival, problems, test + min(val, CHECKED_PROBLEMS))
    is_ceiling = any(size.is_ceiling for size in sizes.values())
    return Forecast(stages=stages, budget=plan.budget, is_ceiling=is_ceiling, finetuning=finetuning)


def forecast_batch(search: SearchModule, sample: list[Values], rows: int, budget: Budget) -> Forecast:
    """Estimate the cost of answering `rows` problems that are like those in the sample."""
    size = _Sizes(search, [search.with_defaults(inputs) for inputs in sample])
    usage = size.of_search(rows * size.calls, _most_demos(search))
    cost = _cost([usage], [lm for lm in models_in(search).values() if lm])
    return Forecast(stages={f"{rows:,} rows": cost}, budget=budget, is_ceiling=size.is_ceiling)


def _rival_cost(rival: Rival, problems: list[Values], runs: int) -> StageCost:
    """Estimate its searches as any other, and assume one call to each of its other predictors."""
    problems = [{own: inputs.get(name) for name, own in rival.inputs.items()} for inputs in problems]
    problem = fmean(len(str(list(inputs.values()))) for inputs in problems) / CHARACTERS_PER_TOKEN
    searches = [search for _, search in rival.program.named_sub_modules(SearchModule)]
    with dspy.context(lm=rival.lm):
        sizes = [_Sizes(search, problems) for search in searches]
    usage: list[Usage] = [(0, 0, 0)]
    usage += [size.of_search(runs * size.calls, _most_demos(own)) for own, size in zip(searches, sizes, strict=True)]
    searched = {id(predictor) for search in searches for _, predictor in search.named_sub_modules(dspy.Predict)}
    for _, predictor in rival.program.named_sub_modules(dspy.Predict):
        if id(predictor) not in searched:
            text = predictor.signature.instructions + "".join(map(str, predictor.demos))
            reply = CHAIN if "reasoning" in predictor.signature.output_fields else STEP
            usage.append((runs, runs * (MARKUP + problem + len(text) / CHARACTERS_PER_TOKEN), runs * reply))
    return _cost(usage, rival.models())


def _most_demos(search: SearchModule) -> int:
    return max((len(predictor.demos) for predictor in search.predictors()), default=0)


def _finetuning(step: FinetuneStep, search: SearchModule, role: str, size: _Sizes, problems: int) -> FinetuningCost:
    """Estimate the training data, and time one example of that size on a local model."""
    each, tokens = size.one_path if role == "generator" else 1, size.example
    if search.labelling == "chunks" and role == "generator":  # A piece for each field, and as many with none.
        piece = min(size.problem, DEMO_SIZE / CHARACTERS_PER_TOKEN)
        each, tokens = min(size.problem / piece, 2 * len(search.signature.output_fields)), piece + size.reply
    examples, tokens, seconds = round(problems * each), round(size.frame + tokens), None
    if is_local(step.lm):
        options = checked_options(step.lm.train_kwargs)
        seconds = (
            examples * options.passes(examples) * step.lm.provider.seconds_per_example(options, tokens, size.reply)
        )
    return FinetuningCost(examples=examples, tokens=examples * tokens, seconds=seconds)


def _labelling(plan: Plan, target: SearchPath, role: str, size: _Sizes, labelled: int) -> tuple[list[Usage], float]:
    """Return the usage of labelling a role, and the number of calls to evaluate one of its prompts."""
    val, rollouts, labelling = len(plan.data.val), plan.labeller.policy.rollouts, target.search.labelling
    is_value, by_oracle = role == "evaluator", plan.labeller.by_oracle(target, role)
    is_cheap = by_oracle or labelling in ("chains", "chunks")
    searched = labelled + val * (is_value and is_cheap)
    found = [size.of_search(searched * (size.one_path if role in ("generator", "answerer") else size.calls))]
    if labelling == "chains":  # Both roles are labelled by the same chains.
        found = [size.of_search(searched * rollouts, plan.recipe.demos * is_value)]
    elif not by_oracle and labelling == "steps":
        found.append(size.of_chains(searched * rollouts * (2 if is_value else 0.5)))
    elif not by_oracle and not is_value and labelling != "chunks":
        found.append(size.of_search(searched * rollouts * size.one_path))
    if is_value:  # Where labels are expensive, only a few validation problems get them.
        return found, min(VALUE_TRIED_STATES, (val if is_cheap else min(val, labelled)) * size.calls / 2)
    # The roles after the generator reuse the steps and drafts that it has already produced.
    return found, min(TRIED_STATES, val * (size.one_path if role == "generator" else 1))


def _cascade(
    plan: Plan, source: EvaluatorTrainer | dspy.BaseLM, target: SearchPath, size: _Sizes, demos: int
) -> list[Usage]:
    """Return the usage of labelling for a cheap evaluator and validating it. No savings in the study are assumed."""
    train, val, _ = map(len, plan.data)
    compared = min(VALUE_TRIED_STATES, val * size.calls / 2)
    if not isinstance(source, EvaluatorTrainer):
        searched, share, compared = val, 1.0, 2 * compared
    elif source.method in LINEAR_METHODS:
        each = size.calls if target.search.labelling != "chains" else plan.labeller.policy.rollouts
        runs = min(train, source.problems) + min(val, source.problems)
        with_verdicts = 1.5 if source.method == "signals" else 1
        return [size.of_search(runs * with_verdicts * each, demos)]
    elif not (plan.labeller.is_free(target) or source.problems == PAID_PROBLEMS):
        searched, share = source.rounds * (min(train, source.problems) + val), TYPICAL
    else:  # Only a few problems are searched with the model's own proposals.
        searched, share = min(train, PAID_PROBLEMS) + min(val, PAID_PROBLEMS), 1.0
    found = [size.of_search(compared, demos)]
    if not target.search.has_job("generator"):
        return found
    found.append(size.of_search(searched * size.calls * share, demos))
    if not plan.labeller.by_oracle(target, "evaluator"):
        found.append(size.of_chains(2 * searched * plan.labeller.policy.rollouts))
    return found


def _cost(parts: list[Usage], models: Sequence[dspy.BaseLM], over: Callable[[list[float]], float] = max) -> StageCost:
    """Price the usage on each model, and combine the prices. By default it is that of the most expensive."""
    calls, prompt, reply = map(sum, zip(*parts, strict=True))
    dollars = [prompt * price.prompt + reply * price.reply for lm in models if (price := price_of(lm))]
    return StageCost(
        calls=round(calls),
        tokens=round(prompt + reply),
        dollars=over(dollars or [0]) if len(dollars) == len(models) else None,
    )
