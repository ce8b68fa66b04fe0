"""The vote among the leaves of a step-wise search on a plain signature."""

from collections import Counter

from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.steps import stated_answer
from dspy_thoughts.search.tree import OUTSIDE_THE_BEAM, Tree
from dspy_thoughts.selection.votes import Group, Poll, weighted


def vote_among_leaves(tree: Tree, poll: Poll, output: str) -> tuple[Thought, list[Group]]:
    """Return the best leaf and, if that is finished, the votes. A path that was cut has only its own.

    A leaf counts as often as it was written, times its value. A tie goes to the longer path, since a lone step may be
    a guess.
    """
    thoughts = tree.graph.thoughts
    standing = [t for t in thoughts if t.status == "open" or t.reason == OUTSIDE_THE_BEAM]
    finished = [thought for thought in standing if tree.task.done(thought.state)]
    for leaf in finished:
        leaf.outputs = {output: stated_answer(leaf.text)}
    twins = Counter(thought.same_as for thought in thoughts)
    votes = weighted({leaf: 1 + twins[leaf.id] for leaf in (*finished, *tree.finalists())})
    groups = poll.count({leaf: votes[leaf] for leaf in finished})
    counted = {leaf for group in groups for leaf in group.answers}
    alone = [Group([leaf], round(votes[leaf], 9)) for leaf in votes if leaf not in counted]
    if not votes:
        return tree.root, []
    winner = max([*groups, *alone], key=lambda group: (group.votes, max(leaf.depth for leaf in group.answers)))
    best = max(winner.answers, key=lambda leaf: (tree.value(leaf), leaf.depth))
    best.status, best.reason = "open", None
    return best, sorted(groups, key=lambda group: group is not winner) if best in counted else []
