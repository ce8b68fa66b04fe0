"""One step-wise tree search: call the roles for the strategy, choose a path, and answer from it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from dspy_thoughts.lm.compact import as_lines
from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.parsing.blocks import lines_in
from dspy_thoughts.roles.judge import Judge
from dspy_thoughts.runtime.asks import NOT_SENT, Ask, Reply, with_input
from dspy_thoughts.runtime.client import ModelClient, Prefetch
from dspy_thoughts.runtime.loop import run_sync
from dspy_thoughts.runtime.user_code import Blocking
from dspy_thoughts.scoring.evidence import Evidence
from dspy_thoughts.search.actions import observed
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.cutoff import Cutoff
from dspy_thoughts.search.record import StopReason, Thought, ThoughtGraph
from dspy_thoughts.search.steps import StepByStep
from dspy_thoughts.search.tasks import IllegalThought, Task, TreeTask, Values, defines, may_block
from dspy_thoughts.search.tree import Finished, Preview, Proposal, Tree
from dspy_thoughts.selection.leaves import vote_among_leaves
from dspy_thoughts.selection.votes import Group, Poll
from dspy_thoughts.signatures.tree import generator_inputs, value_inputs, vote_inputs

# How many of the latest critiques the generator sees.
MAX_CRITIQUES = 3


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
        self._critiques: list[str] = []
        self.made_by: dict[Thought, Reply] = {}

    def propose(self, samples: Mapping[Thought, range], preview: Preview | None = None) -> list[list[Proposal]]:
        if samples and self._failure:
            self._critique(self._failure)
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
        # Delay the critique until the next proposal, so that none is requested in vain.
        self._failure = failure

    def threshold(self) -> float | None:
        # A vote share is relative, so no threshold applies to it.
        return None if self.compares or self._judge.stale else self._settings.threshold

    def check_budget(self) -> None:
        self._client.ledger.check()

    def _ask_for_steps(self, asks: Sequence[Ask], prefetch: Prefetch | None = None) -> list[Reply]:
        replies = self._client.ask(asks, prefetch)
        for reply in replies:
            self._client.reject_empty(reply, {"steps": reply.outputs.get("steps") or reply.outputs.get("step")})
        return replies

    def _is_eager(self) -> bool:
        """Return whether to score steps as they arrive. By default, do so only if no score can be wasted."""
        settings, task = self._settings, self._task
        safe = not defines(task, "solved") and (task.self_contained or isinstance(task, StepByStep))
        eager = getattr(settings, "eager", None)
        wanted = safe if eager is None else eager
        wanted &= not any(isinstance(method, Blocking) for method in (task.step, task.score))
        return wanted and not self.compares and self._program.is_one_call("generator")

    def _question(self, thought: Thought) -> Values:
        if self.compares:
            return vote_inputs(self._task, self._problem, [thought])
        return value_inputs(self._task, self._problem, self._graph[thought.parents[0]], thought)

    def _inputs(self, parent: Thought) -> Values:
        critiques = "\n".join(self._critiques[-MAX_CRITIQUES:])
        return generator_inputs(self._task, self._problem, parent.state, self._settings, critiques)

    def _critique(self, failure: Thought) -> None:
        self._failure = None
        steps = [observed(thought.text, thought.observation) for thought in self._graph.lineage(failure)[1:]]
        steps += [f"{t.text} ({t.reason})" for t in self._graph.thoughts if t.parents == [failure.id] and t.reason]
        inputs = {**self._problem, "attempt": "\n".join(steps)}
        [reply] = self._client.ask([Ask("reflector", self._program.reflector, inputs)])
        reply.charge(failure)
        if not reply.fault and (critique := reply.outputs.get("critique")):
            failure.complaint = critique
            self._critiques.append(critique)


def proposals(reply: Reply, task: TreeTask, state: Any) -> list[Proposal]:
    """Return the steps in a generator's reply. If the reply was cut off, the last is marked as bad."""
    if reply.fault == NOT_SENT:
        return []
    written = as_lines(reply.outputs.get("steps") or []) or [reply.outputs.get("step", "")]
    texts = [_without_bullet(str(text or "").strip(), task, state) for text in written]
    faults = [None] * (len(texts) - 1) + [reply.fault]
    return [
        Proposal(text, fault or (None if text else "empty"), reply) for text, fault in zip(texts, faults, strict=True)
    ]


def _without_bullet(text: str, task: TreeTask, state: Any) -> str:
    """Strip a list marker from a step, unless the step is legal as written, as "* 2" may be."""
    if isinstance(task, StepByStep):
        return task.trimmed(text)
    if len(lines := lines_in(text)) == 1 and lines[0] != text:
        try:
            task.step(state, text)
        except IllegalThought:
            return lines[0]
    return text


def search_by_steps(
    program: TreeContext, task: TreeTask, inputs: Values, client: ModelClient, graph: ThoughtGraph
) -> Outcome:
    asked = TreeRoles(program, task, inputs, client, graph)
    tree = Tree(task, task.start(**inputs), program.settings, asked, graph)
    client.ledger.keep_room = not defines(task, "answer")
    with suppress(OutOfBudget):
        if not tree.solution:
            with suppress(Finished):
                program.settings.search(tree)
        if not tree.solution:
            tree.rank_finalists()

    for thought in graph.thoughts[1:] if isinstance(program.task, TreeTask) else ():
        thought.state_text = None if thought.state is None else str(thought.state)
    best, votes = _best_leaf(program, tree, inputs, client)
    path = graph.lineage(best)
    replies = [asked.made_by[thought] for thought in path if thought in asked.made_by]
    steps = [observed(thought.text, thought.observation) for thought in path[1:]]
    if defines(task, "answer"):
        outputs = {} if tree.has_no_legal_step else program.as_outputs(task.answer(best.state))
    else:
        reply = client.ask_last(program.answer_ask(program.answerer, inputs, best.state))
        outputs = client.answer_in(reply, program.signature)
        reply.charge(best)
        replies.append(reply)
        if outputs and (rest := reply.outputs.get("reasoning")) and rest not in map(str, outputs.values()):
            steps.append(rest)
            best.reply = str(rest)
    trace = [call for reply in replies for call in reply.trace]
    deferred = [*best.deferred, *(action for reply in replies for action in reply.deferred)]
    is_solved = best is tree.solution
    outcome = Outcome(outputs, path, "\n".join(steps), is_solved, tree.by_code, trace, votes=votes, deferred=deferred)
    if not outputs and tree.out_of_expansions:
        return outcome._replace(limit="max_expansions")
    if outputs and tree.provable and not tree.solution:
        return outcome._replace(complaint="The task did not confirm it as a solution.")
    if not outputs or not program.is_cut(best.state):
        return outcome
    limit: StopReason | None = "max_expansions" if tree.out_of_expansions else None
    note = f"the path was cut after {best.depth} steps, and the answerer finished it"
    return outcome._replace(note=note, limit="max_depth" if tree.is_leaf(best) else limit)


def _best_leaf(program: TreeContext, tree: Tree, inputs: Values, client: ModelClient) -> tuple[Thought, list[Group]]:
    if isinstance(program.task, TreeTask):
        return tree.best(), []
    # A leaf states its answer as text, which is not what a task's `answer_key` expects of any other type.
    *others, (name, field) = program.signature.output_fields.items()
    task = Task() if others or field.annotation is not str else program.task
    return vote_among_leaves(tree, Poll(task, inputs, client), name)
