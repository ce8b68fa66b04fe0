"""One step-wise search of a tree: run its strategy, choose a path, and have that answered."""

from contextlib import suppress

from dspy_thoughts.modules.context import TreeContext
from dspy_thoughts.modules.runs.outcome import Outcome
from dspy_thoughts.modules.runs.tree import TreeRoles
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.search.actions import observed
from dspy_thoughts.search.budget import OutOfBudget
from dspy_thoughts.search.record import StopReason, Thought, ThoughtGraph
from dspy_thoughts.search.tasks import Task, TreeTask, Values, defines
from dspy_thoughts.search.tree import Finished, Tree
from dspy_thoughts.selection.leaves import vote_among_leaves
from dspy_thoughts.selection.votes import Group, Poll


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
