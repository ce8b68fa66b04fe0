"""The model's side of one tree search: puts the tree's questions to the roles."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from dspy_thoughts.lm.compact import as_lines
from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.parsing.blocks import lines_in
from dspy_thoughts.roles.judge import Judge
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Reply, sole_predictor, with_input
from dspy_thoughts.runtime.client import ModelClient, Prefetch
from dspy_thoughts.runtime.loop import run_sync
from dspy_thoughts.runtime.user_code import Blocking
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.search.actions import observed
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.record import Thought, ThoughtGraph
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values, defines, may_block
from dspy_thoughts.search.tree import Preview, Proposal
from dspy_thoughts.signatures.tree import generator_inputs, value_inputs, vote_inputs

# How many of the latest critiques the generator sees.
LESSONS = 3


class TreeRoles:
    def __init__(
        self, program: TreeContext, task: TreeTask, problem: Values, client: ModelClient, graph: ThoughtGraph
    ) -> None:
        self._program, self._problem, self._client, self._graph = program, problem, client, graph
        self._task, self._settings = task, program.settings
        self._judge = Judge(client, program, None if isinstance(self._task, StepByStep) else 0)
        self.compares = self._judge.compares
        self._charged: set[int] = set()
        self._failure: Thought | None = None
        self._lessons: list[str] = []
        self.made_by: dict[Thought, Reply] = {}

    def propose(self, samples: Mapping[Thought, range], preview: Preview | None = None) -> list[list[Proposal]]:
        if samples and self._failure:
            self._learn_from(self._failure)
        config = self._program.step_config()
        jobs = [(parent, sample) for parent, numbers in samples.items() for sample in numbers]
        asks = [Ask("generator", self._program.generator, self._inputs(parent), n, config) for parent, n in jobs]
        asked: set[bytes] = set()

        def questions(parent: Thought, reply: Reply) -> list[Values]:
            children = preview(parent, proposals(reply, self._task, parent.state)) if preview else []
            return [self._question(child) for child in children]

        async def prefetch(position: int, reply: Reply) -> list[Ask]:
            work = partial(questions, jobs[position][0], reply)
            return self._judge.early_asks(await run_sync(work, may_block=may_block(self._task)), asked)

        most = len(asks) + len(samples) * self._settings.branching
        early = preview and len(asks) > 1 and self._is_eager() and self._client.ledger.surely_fits(most)
        found: dict[Thought, list[Proposal]] = {parent: [] for parent in samples}
        for (parent, _), reply in zip(jobs, self._ask_for_steps(asks, prefetch if early else None), strict=True):
            found[parent] += proposals(reply, self._task, parent.state)
        return list(found.values())

    def propose_again(self, parent: Thought, rejected: Sequence[Thought]) -> list[Proposal]:
        reasons = "\n".join(dict.fromkeys(f"{step.text} ({step.reason})" for step in rejected))
        intercept = with_input("rejected_steps", "steps that were illegal, each with the reason", reasons)
        ask, count = partial(Ask, "generator", self._program.generator, self._inputs(parent)), self._settings.first_asks
        replies = self._ask_for_steps([ask(count + n, intercept=intercept) for n in range(count)])
        return [step for reply in replies for step in proposals(reply, self._task, parent.state)]

    def credit(self, thought: Thought, proposal: Proposal) -> None:
        if reply := proposal.call:
            self.made_by[thought], thought.evidence = reply, Evidence.of(reply, thought.text)
            # One reply may hold several steps. The first bears its cost.
            if id(reply) not in self._charged:
                self._charged.add(id(reply))
                reply.charge(thought)

    def value(self, rivals: Sequence[Thought], cutoff: Cutoff | None = None) -> None:
        self._judge.score(rivals, [self._question(thought) for thought in rivals], cutoff)

    def reflect(self, failure: Thought) -> None:
        # The critique is asked for with the next proposal, so that none is paid for and never read.
        self._failure = failure

    def threshold(self) -> float | None:
        # A share of votes says nothing about a thought's own chances.
        return None if self.compares or self._judge.stale else self._settings.threshold

    def check_budget(self) -> None:
        self._client.ledger.check()

    def _ask_for_steps(self, asks: Sequence[Ask], prefetch: Prefetch | None = None) -> list[Reply]:
        replies = self._client.ask(asks, prefetch)
        for reply in replies:
            self._client.reject_empty(reply, {"steps": reply.outputs.get("steps") or reply.outputs.get("step")})
        return replies

    def _is_eager(self) -> bool:
        """Return whether to value steps as they come. By default, only where no value can be wasted."""
        settings, task = self._settings, self._task
        safe = not defines(task, "solved") and (task.self_contained or isinstance(task, StepByStep))
        eager = getattr(settings, "eager", None)
        wanted = safe if eager is None else eager
        wanted &= not any(isinstance(method, Blocking) for method in (task.step, task.score))
        return wanted and not self.compares and sole_predictor(self._program.generator) is not None

    def _question(self, thought: Thought) -> Values:
        if self.compares:
            return vote_inputs(self._task, self._problem, [thought])
        return value_inputs(self._task, self._problem, self._graph[thought.parents[0]], thought)

    def _inputs(self, parent: Thought) -> Values:
        lessons = "\n".join(self._lessons[-LESSONS:])
        return generator_inputs(self._task, self._problem, parent.state, self._settings, lessons)

    def _learn_from(self, failure: Thought) -> None:
        self._failure = None
        steps = [observed(thought.text, thought.observation) for thought in self._graph.lineage(failure)[1:]]
        steps += [f"{t.text} ({t.reason})" for t in self._graph.thoughts if t.parents == [failure.id] and t.reason]
        inputs = {**self._problem, "attempt": "\n".join(steps)}
        [reply] = self._client.ask([Ask("reflector", self._program.reflector, inputs)])
        reply.charge(failure)
        if not reply.fault and (critique := reply.outputs.get("critique")):
            failure.complaint = critique
            self._lessons.append(critique)


def proposals(reply: Reply, task: TreeTask, state: Any) -> list[Proposal]:
    """Return the steps in a generator's reply. If it was cut off, the last is not to be trusted."""
    if reply.fault == NOT_SENT:
        return []
    written = as_lines(reply.outputs.get("steps") or []) or [reply.outputs.get("step", "")]
    texts = [_without_bullet(str(text or "").strip(), task, state) for text in written]
    faults = [None] * (len(texts) - 1) + [reply.fault]
    return [
        Proposal(text, fault or (None if text else "empty"), reply) for text, fault in zip(texts, faults, strict=True)
    ]


def _without_bullet(text: str, task: TreeTask, state: Any) -> str:
    """Return a step that stands as an item of a list. The task is asked first, since "* 2" may be a step as it is."""
    if isinstance(task, StepByStep):
        return task.trimmed(text)
    if len(lines := lines_in(text)) == 1 and lines[0] != text:
        try:
            task.step(state, text)
        except IllegalThought:
            return lines[0]
    return text
