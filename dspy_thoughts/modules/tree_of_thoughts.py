"""Tree of Thoughts (Yao et al., 2023)."""

from contextlib import suppress
from typing import Any

from dspy_thoughts.modules.asks import Ask
from dspy_thoughts.modules.base import Outcome, SearchModule
from dspy_thoughts.modules.door import Door
from dspy_thoughts.modules.steps import StepByStep
from dspy_thoughts.modules.tree_thinker import TreeThinker
from dspy_thoughts.search.bounds import ANSWERING, tree_calls
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import ThoughtGraph
from dspy_thoughts.search.settings import TreeSettings
from dspy_thoughts.search.strategies import STRATEGIES
from dspy_thoughts.search.tasks import TreeTask, Values, defines
from dspy_thoughts.search.tree import Finished, Tree, lists_moves
from dspy_thoughts.signatures import tree as roles
from dspy_thoughts.signatures.derive import Signature


class TreeOfThoughts(SearchModule[TreeSettings]):
    """Search a tree of steps: a `generator` writes them, an `evaluator` ranks them, and an `answerer` reads the best.

    It takes a signature, in the place of `dspy.ChainOfThought`, or a `TreeTask`. The `strategy` is `beam`,
    `widening`, `dfs`, `best_first`, `mcts`, or one of your own from `register_strategy`.

    Example:
        tot = TreeOfThoughts("question -> answer: int", branching=3, beam_width=2, max_depth=4)
        pred = tot(question="What is the sum of the first five primes?")
        print(pred.answer, pred.reasoning, pred.search.calls)
    """

    settings_type = TreeSettings
    task_type = TreeTask

    @property
    def rules(self) -> TreeTask:
        return self.task if isinstance(self.task, TreeTask) else StepByStep()

    def role_signatures(self) -> dict[str, Signature]:
        generator = roles.sample_signature if self.settings.generation == "sample" else roles.propose_signature
        evaluator = roles.value_signature if self.settings.evaluation == "value" else roles.vote_signature
        found = {
            "generator": generator(self.signature, self.rules, self.settings.reflect),
            "evaluator": evaluator(self.signature, self.rules),
        }
        if self.settings.reflect:
            found["reflector"] = roles.reflect_signature(self.signature)
        if not defines(self.rules, "answer"):
            found["answerer"] = roles.answer_signature(self.signature)
        return found

    def most_calls(self, inputs: Values) -> int | None:
        if lists_moves(self.rules, self.settings):
            return None
        return tree_calls(self.settings) + (0 if defines(self.rules, "answer") else ANSWERING)

    def doubts(self, inputs: Values) -> list[str]:
        shallow = "With max_depth=1 there is nothing to search: it picks one first step. Raise it, or use BestOfN."
        return super().doubts(inputs) + [shallow] * (self.settings.max_depth == 1)

    def search(self, inputs: Values, door: Door, graph: ThoughtGraph) -> Outcome:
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

        best = tree.best()
        path = graph.lineage(best)
        trace = [call for thought in path if thought in thinker.made_by for call in thinker.made_by[thought].trace]
        if defines(task, "answer"):
            outputs = self.as_outputs(task.answer(best.state))
        else:
            reply = door.ask_last(Ask("answerer", self.answerer, {**inputs, "state": str(best.state)}))
            door.reject_empty(reply, reply.outputs)
            reply.charge(best)
            outputs = {} if reply.fault else reply.outputs
            trace += reply.trace
        reasoning = "\n".join(thought.text for thought in path[1:])
        return Outcome(outputs, path, reasoning, best is tree.solution, tree.by_code, trace)

    def as_outputs(self, answer: Any) -> Values:
        names = list(self.signature.output_fields)
        if answer is None or (isinstance(answer, dict) and answer.keys() == set(names)):
            return answer or {}
        if len(names) > 1:
            raise ValueError(f"{type(self.task).__name__}.answer must return a dict of {names}, not {answer!r}.")
        return {names[0]: answer}
