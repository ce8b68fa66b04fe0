"""One role's candidate prompts: made by stock teleprompters, and raced on states of other problems."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import fmean
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter

from dspy_thoughts.data.examples import digest
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.eval.evaluation import Progress
from dspy_thoughts.eval.evaluator import Valued, rival_ranking
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.calibration import Calibration
from dspy_thoughts.modules.door import Ask, Door
from dspy_thoughts.modules.valuing import model_of, value
from dspy_thoughts.optimize.sampling import balanced
from dspy_thoughts.search.budget import Budget
from dspy_thoughts.signatures.scales import read_value

UNTUNED = "untuned"
FINALISTS = 2
# The most states that a teleprompter of the user's gets to train on, and again to validate on.
TELEPROMPTER_STATES = 64


@dataclass
class Prompt:
    """A version of one role, and what it got on the states that it has been tried on."""

    name: str
    role: dspy.Module
    tried: list[Valued] = field(default_factory=list)
    calibration: Calibration | None = None


def role_score(tried: Sequence[Valued]) -> float:
    """For an evaluator of values, how it ranks rivals. For any other role, its mean grade."""
    return fmean(grade for _, grade in tried) if tried[0][0].grade else rival_ranking(tried)


def with_prompts(program: SearchModule, prompts: dict[str, Prompt]) -> SearchModule:
    program = program.deepcopy()
    for role, prompt in prompts.items():
        setattr(program, role, _copy(prompt.role))
        if role == "evaluator":
            program.tuning.calibration = prompt.calibration
    return program


def compile_prompts(
    program: SearchModule,
    name: str,
    train: Sequence[LabelledState],
    val: Sequence[LabelledState],
    teleprompter: Teleprompter | None,
    *,
    demos: int,
    candidates: int,
    rng: Random,
) -> list[Prompt]:
    """The role as it is, with no demos, and as compiled: once by the user's teleprompter, or else on several draws."""
    role = getattr(program, name)
    prompts = [Prompt(UNTUNED, role)]
    if any(predictor.demos for predictor in role.predictors()):
        prompts.append(Prompt("no-demos", _adopt(role, role.reset_copy())))
    if teleprompter:
        plans = {type(teleprompter).__name__: (teleprompter, TELEPROMPTER_STATES)}
    elif all(predictor.signature.output_fields.keys() <= train[0].outputs.keys() for predictor in role.predictors()):
        plans = {f"demos-{n}": (dspy.LabeledFewShot(k=demos), demos) for n in range(1, candidates + 1)}
    else:
        # The labels hold no reasoning, so the model has to write its own, and those that end right are kept.
        bootstrap = dspy.BootstrapFewShot(metric_threshold=1, max_bootstrapped_demos=min(demos, 4), max_labeled_demos=0)
        plans = {f"bootstrap-{n}": (bootstrap, 2 * demos) for n in range(1, min(candidates, 2) + 1)}
    lm = model_of(role, program.default_lm())
    for label, (stock, size) in plans.items():
        with Door(program.settings, Budget(), lm).open():
            compiled = _run(stock, _copy(role), balanced(train, size, rng), balanced(val, size, rng))
        prompts.append(Prompt(label, _adopt(role, compiled)))
    return prompts


def race(
    program: SearchModule, name: str, prompts: list[Prompt], beams: list[list[LabelledState]], progress: Progress
) -> list[Prompt]:
    """The best two, by successive halving: all get a quarter of the states, the better half gets half, and so on."""
    start = 0
    for heat, share in enumerate((4, 2, 1), 1):
        end = -(-len(beams) // share)
        states = [state for beam in beams[start:end] for state in beam]
        for done, prompt in enumerate(prompts):
            progress(f"Trying {name} prompts, heat {heat}", done, len(prompts))
            prompt.tried += try_role(program, name, prompt.role, states)
        progress(f"Trying {name} prompts, heat {heat}", len(prompts), len(prompts))
        ranked = sorted(prompts, key=lambda prompt: -role_score(prompt.tried))
        prompts, start = ranked[: max(FINALISTS, -(-len(ranked) // 2))], end
    return prompts[:FINALISTS]


def try_role(program: SearchModule, name: str, role: dspy.Module, states: Sequence[LabelledState]) -> list[Valued]:
    """Each state with the role's grade on it or, for an evaluator of values, with its raw value."""
    with Door(program.settings, Budget(), program.default_lm()).open() as door:
        if not all(state.grade for state in states):
            values = value(door, role, [state.inputs for state in states])
            return [(state, found.value or 0.0) for state, found in zip(states, values, strict=True)]
        replies = door.ask([Ask(name, role, state.inputs) for state in states])
        return [
            (state, state.grade(reply.outputs) if state.grade and not reply.fault else 0.0)
            for state, reply in zip(states, replies, strict=True)
        ]


def _run(stock: Any, role: dspy.Module, train: list[LabelledState], val: list[LabelledState]) -> dspy.Module:
    """Compile with the role's own metric, one call an example."""
    states = {digest(state.inputs): state for state in (*train, *val)}

    def metric(example: dspy.Example, pred: dspy.Prediction, *_: Any, **__: Any) -> float:
        state, reply = states[digest(example.inputs().toDict())], dict(pred.items())
        if state.grade:
            return state.grade(reply)
        return 0.0 if (found := read_value(reply)) is None else 1 - abs(found - state.label)

    stock = copy.copy(stock)
    if hasattr(stock, "metric"):
        stock.metric = metric
    sets = {"trainset": [state.example() for state in train]}
    if "valset" in inspect.signature(stock.compile).parameters:
        sets["valset"] = [state.example() for state in val]
    return stock.compile(role, **sets)


def _adopt(role: dspy.Module, compiled: dspy.Module) -> dspy.Module:
    """The role with the compiled instructions and demos only: teleprompters erase its model and flag it as frozen."""
    role = _copy(role)
    compiled._compiled = False
    for own, tuned in zip(role.predictors(), compiled.predictors(), strict=True):
        own.signature = tuned.signature
        own.demos = [dspy.Example({k: v for k, v in demo.items() if k != "logprobs"}) for demo in tuned.demos]
    return role


def _copy(role: dspy.Module) -> dspy.Module:
    return copy.deepcopy(role, {id(predictor.lm): predictor.lm for predictor in role.predictors()})
