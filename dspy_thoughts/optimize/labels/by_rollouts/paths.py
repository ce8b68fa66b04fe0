"""Roll out a tree's paths from a state to a final answer."""

from collections.abc import Iterator
from functools import partial
from random import Random
from typing import Any

import dspy

from dspy_thoughts.modules.runs.chains import answer_step
from dspy_thoughts.modules.runs.steps import proposals
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.labels import with_teacher
from dspy_thoughts.runtime.asks import Ask, model_of
from dspy_thoughts.runtime.branches import interleave
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.paths import Path, follow_path, is_finished
from dspy_thoughts.search.steps import StepByStep, cut_into_steps, stated_answer
from dspy_thoughts.search.tasks import TreeTask, Values, defines
from dspy_thoughts.signatures.graph import generate_signature
from dspy_thoughts.signatures.tree import finish_signature, generator_inputs
from dspy_thoughts.tasks.lists import share_out


class PathFinisher:
    def __init__(
        self, tree: TreeOfThoughts, task: TreeTask, problem: Values, client: ModelClient, teacher: dspy.BaseLM | None
    ) -> None:
        self._tree, self._task, self._problem, self._client, self._teacher = tree, task, problem, client, teacher

    def finish(self, state: Any, depth: int, samples: range) -> list[Path]:
        """Return a path for each sample, with its outputs. A state that is a leaf has only one."""
        steps_left = self._tree.settings.max_depth - depth
        if is_finished(self._task, state, steps_left):
            return self.answered([Path(state)])
        follow = partial(follow_path, self._task, state, steps_left)
        if self._tree.lists_moves:
            rng = Random(f"{state} {samples.start}")
            return self.answered([follow(partial(self._shuffled_moves, rng)) for _ in samples])
        if type(self._task) is StepByStep:
            return list(self._in_one_call(state, depth, samples))
        generator = with_teacher(self._tree.generator, self._teacher)
        rollouts = [partial(follow, partial(self._proposals, generator, sample)) for sample in samples]
        return self.answered(interleave(rollouts, self._client))

    def answered(self, paths: list[Path]) -> list[Path]:
        if defines(self._task, "answer"):
            answers = [self._tree.as_outputs(self._task.answer(path.end)) for path in paths]
        else:
            answerer = with_teacher(self._tree.answerer, self._teacher)
            asks = [self._tree.answer_ask(answerer, self._problem, path.end) for path in paths]
            answers = [{} if reply.fault else reply.outputs for reply in self._client.ask(asks)]
        for path, outputs in zip(paths, answers, strict=True):
            path.outputs = outputs
        return paths

    def _shuffled_moves(self, rng: Random, state: Any) -> list[str]:
        moves = list(self._task.moves(state))
        return rng.sample(moves, len(moves))

    def _proposals(self, generator: dspy.Module, sample: int, state: Any) -> list[str]:
        inputs = generator_inputs(self._task, self._problem, state, self._tree.settings)
        config = self._tree.step_config(self._teacher) if self._tree.tools else {}
        [reply] = self._client.ask([Ask("generator", generator, inputs, sample, config)])
        return [proposal.text for proposal in proposals(reply, self._task, state) if not proposal.fault]

    def _in_one_call(self, state: Any, depth: int, samples: range) -> Iterator[Path]:
        """Roll out free-form steps by splitting one chain of thought, since they need no legality check.

        This takes one request for the whole path, and gives reasoning even if the untuned generator would only guess.
        """
        signature, steps_left = self._tree.signature, self._tree.settings.max_depth - depth
        chain = dspy.Predict(finish_signature(signature) if depth else generate_signature(signature, reasoning=True))
        chain.lm = self._teacher or model_of(self._tree.generator, self._client.lm)
        inputs = {**self._problem, **({"state": str(state)} if depth else {})}
        for reply in self._client.ask([Ask("generator", chain, inputs, sample) for sample in samples]):
            path = Path(state)
            if not reply.fault:
                path.outputs = {name: reply.outputs.get(name) for name in signature.output_fields}
                for step in as_path(str(reply.outputs.get("reasoning") or ""), path.outputs, steps_left):
                    path.take(step, path.end.then(step))
            yield path


def as_path(reasoning: str, outputs: Values, most: int) -> list[str]:
    """Split a chain of thought into at most `most` steps. The last states the answer."""
    steps = [step.strip() for step in cut_into_steps(reasoning) if not stated_answer(step)]
    working = [" ".join(group) for group in share_out(steps, most - 1)] if most > 1 and steps else []
    return [*working, answer_step(outputs)]
