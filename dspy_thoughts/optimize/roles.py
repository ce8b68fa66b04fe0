"""Compile the roles one after another, each on its own labelled states."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import NamedTuple

from dspy.teleprompt import Teleprompter

from dspy_thoughts.data.splits import Splits
from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.base import SearchModule
from dspy_thoughts.modules.calibration import fingerprint
from dspy_thoughts.optimize.calibrate import calibrate
from dspy_thoughts.optimize.labels import collect, has_oracle
from dspy_thoughts.optimize.prompts import Prompt, compile_prompts, race, with_prompts
from dspy_thoughts.optimize.runner import Runner
from dspy_thoughts.optimize.sampling import thinned

# Each role's states come from a search that uses the roles compiled before it.
ROLE_ORDER = ("generator", "aggregator", "refiner", "evaluator")
# How many validation states decide between prompts. Valuing a state costs one token of reply, so it can have more.
RACE_STATES = 64
VALUE_RACE_STATES = 256


class Recipe(NamedTuple):
    teleprompters: Mapping[str, Teleprompter | None]
    demos: int
    candidates: int


class CompiledRole(NamedTuple):
    """A role's best prompts and what they were trained on, or else why it has none."""

    finalists: Sequence[Prompt] = ()
    train: Sequence[LabelledState] = ()
    note: str | None = None


def compile_roles(
    student: SearchModule, data: Splits, runner: Runner, recipe: Recipe, rng: Random
) -> dict[str, CompiledRole]:
    note = "an oracle says nothing of its job" if has_oracle(student) else "there is no oracle to label its states"
    compiled = dict.fromkeys(student.role_signatures(), CompiledRole(note=note))
    program = student
    for name in ROLE_ORDER:
        if name in compiled and has_oracle(student):
            compiled[name] = role = _compile(program, name, data, runner, recipe, rng)
            program = with_prompts(program, {name: role.finalists[0]}) if role.finalists else program
    return compiled


def _compile(
    program: SearchModule, name: str, data: Splits, runner: Runner, recipe: Recipe, rng: Random
) -> CompiledRole:
    if not getattr(program, name).predictors():
        return CompiledRole(note="it has no prompt")
    train = collect(runner, program, name, data.train, 2 * recipe.demos, f"Labelling train states: {name}")
    val = train and collect(runner, program, name, data.val, None, f"Labelling validation states: {name}")
    if not val:
        return CompiledRole(note="code does its job, or the search gave it no state to learn from")
    gives_values = not train[0].grade
    if gives_values and len({state.wins for state in train}) == 1:
        return CompiledRole(note=f"every state that it met {'wins' if train[0].wins else 'loses'}")
    stock = recipe.teleprompters.get(name)
    prompts = compile_prompts(
        program, name, train, val, stock, demos=recipe.demos, candidates=recipe.candidates, rng=rng
    )
    beams = thinned(val, VALUE_RACE_STATES if gives_values else RACE_STATES, rng)
    finalists = race(program, name, prompts, beams, runner.progress)
    if gives_values:
        for prompt in finalists:
            prompt.calibration = calibrate(
                prompt.tried, fingerprint(prompt.role, program.settings, program.default_lm())
            )
    return CompiledRole(finalists, train)
