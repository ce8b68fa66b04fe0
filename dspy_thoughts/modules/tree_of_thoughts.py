"""Tree of Thoughts (Yao et al., 2023)."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import dspy

from dspy_thoughts.modules.asks import Ask
from dspy_thoughts.modules.base import Outcome, SearchModule
from dspy_thoughts.modules.chain_run import ChainRun
from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.tree_thinker import TreeThinker
from dspy_thoughts.search.bounds import ANSWERING, chain_calls, tree_calls
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import StopReason, Thought, ThoughtGraph
from dspy_thoughts.search.settings import CHAIN_SETTINGS, CHAINS, STEP_SETTINGS, TreeSettings
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.strategies import STRATEGIES
from dspy_thoughts.search.tasks import Task, TreeTask, Values, defines
from dspy_thoughts.search.tree import Finished, Tree, lists_moves
from dspy_thoughts.selection.leaves import vote_among_leaves
from dspy_thoughts.selection.votes import Group, Poll
from dspy_thoughts.signatures import tree as roles
from dspy_thoughts.signatures.derive import Signature
from dspy_thoughts.signatures.graph import generate_signature


class TreeOfThoughts(SearchModule[TreeSettings]):
    """Search a tree of steps, which a `generator` writes and an `evaluator` ranks.

    Given a signature, in the place of `dspy.ChainOfThought`, it samples whole chains until one answer is `lead` votes
    ahead: the strategy `chains`. Given a `TreeTask` or a step-wise setting, it goes a step at a time, and an `answerer`
    reads the best path. That `strategy` is `beam`, `widening`, `dfs`, `best_first`, `mcts`, or one of your own from
    `register_strategy`.

    Example:
        tot = TreeOfThoughts("question -> answer: int")
        pred = tot(question="What is the sum of the first five primes?")
        print(pred.answer, pred.search.confidence, pred.search.calls)
    """

    settings_type = TreeSettings
    task_type = TreeTask
    chains_by_default = False
    """Whether it samples chains only because nothing has been asked of it that needs another strategy."""

    @property
    def rules(self) -> TreeTask:
        return self.task if isinstance(self.task, TreeTask) else StepByStep()

    def with_implied(self, given: Mapping[str, Any], is_new: bool) -> Values:
        settings, names = dict(given), given.keys()
        if (is_new and not isinstance(self.task, TreeTask)) or self.chains_by_default:
            self.chains_by_default = not names & {"strategy", *CHAIN_SETTINGS, *STEP_SETTINGS}
            settings.setdefault("strategy", CHAINS if names & CHAIN_SETTINGS or self.chains_by_default else "beam")
        if settings.get("strategy", None if is_new else self.settings.strategy) == CHAINS:
            if isinstance(self.task, TreeTask):
                raise ValueError("A TreeTask checks each step, so it cannot be searched by whole chains.")
            if names & {"branching", "beam_width"}:
                settings.setdefault("forks", True)
        return settings

    def __setattr__(self, name: str, value: Any) -> None:
        """A role of the user's that only a step-wise search would call asks for one, as a step-wise setting does."""
        if self.chains_by_default and name in vars(self) and name in self.roles():
            own, given = self.roles()[name], [role.signature for role in getattr(value, "predictors", list)()]
            is_like = type(value) is dspy.Predict and list(value.signature.fields) == list(own.fields)
            answers = any(self.signature.output_fields.keys() <= one.output_fields.keys() for one in given)
            if not is_like and not (name == "generator" and answers):
                self.change_settings({"strategy": "beam"})
        super().__setattr__(name, value)

    def role_signatures(self) -> dict[str, Signature]:
        generator = roles.sample_signature if self.settings.generation == "sample" else roles.propose_signature
        evaluator = roles.value_signature if self.settings.evaluation == "value" else roles.vote_signature
        found = {
            "generator": generate_signature(self.signature, reasoning=True)
            if self.settings.whole_chains
            else generator(self.signature, self.rules, self.settings.reflect),
            "evaluator": evaluator(self.signature, self.rules),
        }
        if self.settings.reflect:
            found["reflector"] = roles.reflect_signature(self.signature)
        if not defines(self.rules, "answer"):
            found["answerer"] = roles.answer_signature(self.signature)
        return found

    def most_calls(self, inputs: Values) -> int | None:
        if self.settings.whole_chains:
            return chain_calls(self.settings)
        if lists_moves(self.rules, self.settings):
            return None
        return tree_calls(self.settings) + (0 if defines(self.rules, "answer") else ANSWERING)

    def doubts(self, inputs: Values) -> list[str]:
        shallow = "With max_depth=1 there is nothing to search: it picks one first step. Raise it, or use BestOfN."
        return super().doubts(inputs) + [shallow] * (self.settings.max_depth == 1 and not self.settings.whole_chains)

    def search(self, inputs: Values, door: Door, graph: ThoughtGraph) -> Outcome:
        if self.settings.whole_chains:
            return ChainRun(self, inputs, door, graph).search()
        task = self.rules
        thinker = TreeThinker(self, inputs, door, graph)
        tree = Tree(task, task.start(**inputs), self.settings, thinker, graph)
        door.ledger.keep_room = not defines(task, "answer")
        with suppress(OutOfBudget):
            if not tree.solution:
                with suppress(Finished):
                    STRATEGIES[self.settings.strategy](tree)
            if not tree.solution:
                tree.rank_finalists()

        best, votes = self._choose(tree, inputs)
        path = graph.lineage(best)
        trace = [call for thought in path if thought in thinker.made_by for call in thinker.made_by[thought].trace]
        steps = [thought.text for thought in path[1:]]
        if defines(task, "answer"):
            outputs = self.as_outputs(task.answer(best.state))
        else:
            reply = door.ask_last(self.answer_ask(self.answerer, inputs, best.state))
            outputs = door.answer_in(reply, self.signature)
            reply.charge(best)
            trace += reply.trace
            if outputs and (rest := reply.outputs.get("reasoning")) and rest not in map(str, outputs.values()):
                steps.append(rest)
        outcome = Outcome(outputs, path, "\n".join(steps), best is tree.solution, tree.by_code, trace, votes=votes)
        if not outputs or not self._is_cut(best.state):
            return outcome
        limit: StopReason | None = "max_expansions" if tree.out_of_expansions else None
        note = f"the path was cut after {best.depth} steps, and the answerer finished it"
        return outcome._replace(note=note, limit="max_depth" if tree.is_leaf(best) else limit)

    def answer_ask(self, answerer: dspy.Module, inputs: Values, state: Any) -> Ask:
        """The call for the outputs of a path. Where that was cut, the answerer first reasons on to the end."""
        if self._is_cut(state) and type(answerer) is dspy.Predict:
            answerer = partial(answerer, signature=roles.reasoning_on(answerer.signature), demos=[])
        return Ask("answerer", answerer, {**inputs, "state": str(state)})

    def as_outputs(self, answer: Any) -> Values:
        names = list(self.signature.output_fields)
        if answer is None or (isinstance(answer, dict) and answer.keys() == set(names)):
            return answer or {}
        if len(names) > 1:
            raise ValueError(f"{type(self.task).__name__}.answer must return a dict of {names}, not {answer!r}.")
        return {names[0]: answer}

    def _is_cut(self, state: Any) -> bool:
        return not isinstance(self.task, TreeTask) and not self.rules.done(state)

    def _choose(self, tree: Tree, inputs: Values) -> tuple[Thought, list[Group]]:
        if isinstance(self.task, TreeTask):
            return tree.best(), []
        # A leaf states its answer as text, which is not what a task's `answer_key` expects of any other type.
        *others, (name, field) = self.signature.output_fields.items()
        return vote_among_leaves(
            tree, Poll(Task() if others or field.annotation is not str else self.task, inputs), name
        )
