"""Finish a path from a state, with no evaluator: the rollouts of a tree."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

import dspy

from dspy_thoughts.modules.copying import copy_of
from dspy_thoughts.modules.runs.answers import answer_step
from dspy_thoughts.modules.runs.tree import proposals
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.runtime.asks import Ask
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.values import model_of
from dspy_thoughts.search.steps import StepByStep, cut_into_steps, stated_answer
from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values, defines
from dspy_thoughts.signatures.graph import generate_signature
from dspy_thoughts.signatures.tree import finish_signature, generator_inputs
from dspy_thoughts.tasks.lists import share_out


@dataclass
class Playout:
    state: Any
    """Where it stands."""
    steps: list[str] = field(default_factory=list)
    outputs: Values = field(default_factory=dict)
    passed_over: list[list[str]] = field(default_factory=list)
    """At each step, the other legal proposals."""


def taught(role: dspy.Module, teacher: dspy.BaseLM | None) -> dspy.Module:
    """The role on the teacher's model, where there is one."""
    if teacher:
        role = copy_of(role)
        role.set_lm(teacher)
    return role


def legal_children(task: TreeTask, state: Any, steps: Sequence[str]) -> dict[str, Any]:
    """The legal steps that lead to distinct states, and those states."""
    distinct: dict[Any, tuple[str, Any]] = {}
    for step in filter(None, steps):
        with suppress(IllegalThought):
            child = task.step(state, step)
            distinct.setdefault(task.key(child), (step, child))
    return dict(distinct.values())


class Playouts:
    def __init__(
        self, tree: TreeOfThoughts, task: TreeTask, problem: Values, client: ModelClient, teacher: dspy.BaseLM | None
    ) -> None:
        self._tree, self._task, self._problem, self._client, self._teacher = tree, task, problem, client, teacher

    def by_model(self, state: Any, depth: int, samples: range) -> list[Playout]:
        if self._ends(state, depth):
            return self.answered([Playout(state)])
        if type(self._task) is StepByStep:
            return self._in_one_call(state, depth, samples)
        return self._step_by_step(state, depth, samples)

    def by_moves(self, state: Any, depth: int, rng: Random) -> Iterator[Playout]:
        """Random paths of listed moves, each of them once, and not yet answered."""
        untried: dict[tuple[str, ...], dict[str, Any]] = {}
        while True:
            steps: tuple[str, ...] = ()
            at = state
            while not self._ends(at, depth + len(steps)):
                if steps not in untried:
                    untried[steps] = legal_children(self._task, at, list(self._task.moves(at)))
                if not untried[steps]:
                    break
                move, at = rng.choice(list(untried[steps].items()))
                steps += (move,)
            yield Playout(at, list(steps))
            while steps and not untried.get(steps):
                del untried[steps[:-1]][steps[-1]]
                steps = steps[:-1]
            if not untried.get(()):
                return

    def answered(self, playouts: list[Playout]) -> list[Playout]:
        if defines(self._task, "answer"):
            answers = [self._tree.as_outputs(self._task.answer(playout.state)) for playout in playouts]
        else:
            answerer = taught(self._tree.answerer, self._teacher)
            asks = [self._tree.answer_ask(answerer, self._problem, playout.state) for playout in playouts]
            answers = [{} if reply.fault else reply.outputs for reply in self._client.ask(asks)]
        for playout, outputs in zip(playouts, answers, strict=True):
            playout.outputs = outputs
        return playouts

    def _ends(self, state: Any, depth: int) -> bool:
        return depth >= self._tree.settings.max_depth or self._task.done(state) or self._task.solved(state)

    def _step_by_step(self, state: Any, depth: int, samples: range) -> list[Playout]:
        playouts = {sample: Playout(state) for sample in samples}
        generator, going = taught(self._tree.generator, self._teacher), dict(playouts)
        while going:
            inputs = partial(generator_inputs, self._task, self._problem, settings=self._tree.settings)
            config = self._tree.step_config(self._teacher) if self._tree.tools else {}
            asks = [Ask("generator", generator, inputs(p.state), n, config) for n, p in going.items()]
            replies = self._client.ask(asks)
            for (sample, playout), reply in zip(list(going.items()), replies, strict=True):
                steps = [
                    proposal.text for proposal in proposals(reply, self._task, playout.state) if not proposal.fault
                ]
                if children := legal_children(self._task, playout.state, steps):
                    first, *others = children
                    playout.state = children[first]
                    playout.steps.append(first)
                    playout.passed_over.append(others)
                if not children or self._ends(playout.state, depth + len(playout.steps)):
                    del going[sample]
        return self.answered(list(playouts.values()))

    def _in_one_call(self, state: Any, depth: int, samples: range) -> list[Playout]:
        """Free-form steps need no checking, so one chain of thought is cut into them.

        That takes one request in the place of several, and reasons even where an untuned generator only guesses.
        """
        signature = self._tree.signature
        chain = dspy.Predict(finish_signature(signature) if depth else generate_signature(signature, reasoning=True))
        chain.lm = self._teacher or model_of(self._tree.generator, self._client.lm)
        inputs = {**self._problem, **({"state": str(state)} if depth else {})}
        playouts = []
        for reply in self._client.ask([Ask("generator", chain, inputs, sample) for sample in samples]):
            playout = Playout(state)
            if not reply.fault:
                playout.outputs = {name: reply.outputs.get(name) for name in signature.output_fields}
                reasoning, room = str(reply.outputs.get("reasoning") or ""), self._tree.settings.max_depth - depth
                playout.steps = as_path(reasoning, playout.outputs, room)
            playouts.append(playout)
        return playouts


def as_path(reasoning: str, outputs: Values, most: int) -> list[str]:
    """A chain of thought as at most so many steps, of which the last states the answer."""
    steps = [step.strip() for step in cut_into_steps(reasoning) if not stated_answer(step)]
    working = [" ".join(group) for group in share_out(steps, most - 1)] if most > 1 and steps else []
    return [*working, answer_step(outputs)]
