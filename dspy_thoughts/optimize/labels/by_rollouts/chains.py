"""Label whole chains and their steps by their final score. Later trials reuse these chains from the cache."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.runs.chains import question_on
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.labels import Labels, Policy, grade_answer, is_win
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.steps import agreed_steps
from dspy_thoughts.search.strategies import Chains
from dspy_thoughts.search.tasks import Values

# The suffix of a group that holds one problem's final answers.
ANSWERS = "answers"


def sampling_chains(tree: TreeOfThoughts, role: str, policy: Policy) -> TreeOfThoughts:
    """Return a copy that samples a fixed number of chains. For the refiner, half of them are refinements."""
    plain: Values = {"strategy": Chains.name, "lead": None, "forks": False, "use_evaluator": False, "use_score": False}
    if role == "refiner":
        plain |= {"lead": policy.rollouts // 2 or 1, "rounds": 1}
    tree = tree.replace(samples=policy.rollouts, **plain)
    if policy.teacher:
        getattr(tree, "refiner" if role == "refiner" else "generator").set_lm(policy.teacher)
    return tree


def label_chains(tree: TreeOfThoughts, role: str, case: Case) -> Labels:
    graph = case.graph
    leaves = [thought for thought in graph.thoughts if thought.outputs]
    scores = dict(zip(leaves, case.scores([leaf.outputs for leaf in leaves]), strict=True))
    top = max(scores.values(), default=0)
    right, wrong = ([leaf for leaf in leaves if is_win(scores[leaf], top) == side] for side in (True, False))
    states: list[LabelledState] = []
    own = [leaf for leaf in right if role in leaf.asked]
    if own and role != "evaluator":
        # Of the top-scoring chains, take the shortest that includes reasoning.
        best = min(own, key=lambda leaf: (-scores[leaf], leaf.depth < 2, len(str(leaf.state))))
        outputs = {"reasoning": "\n".join(best.state.steps[:-1]), **best.outputs}
        facts: Values = {"rollouts": len(leaves), "won": len(right), "score": top}
        grade = partial(grade_answer, case, top, best.outputs)
        states = [case.state(role, best.asked[role], outputs=outputs, grade=grade, **facts)]
    elif right and wrong and role == "evaluator":  # It runs only if chains disagree.
        states = list(_steps(tree, case, right, wrong))
    return Labels(states, len(right), len(wrong))


def _steps(tree: TreeOfThoughts, case: Case, right: list[Thought], wrong: list[Thought]) -> Iterator[LabelledState]:
    """Label a correct chain's steps 1, and a wrong chain's 0 from where it diverges from all correct chains."""
    graph, rules = case.graph, tree.rules
    won, lost = (Counter(step for leaf in side for step in graph.lineage(leaf)[1:]) for side in (right, wrong))
    labels = dict.fromkeys(won, 1)
    for leaf in wrong:
        agreed = max(agreed_steps(leaf.state.steps[:-1], str(rival.state)) for rival in right)
        labels = dict.fromkeys(graph.lineage(leaf)[1 + agreed :], 0) | labels
    for step, label in labels.items():
        if step.status != "merged":
            inputs = question_on(rules, case.visit.inputs, graph, step)
            facts: Values = {"label": label, "rollouts": won[step] + lost[step], "won": won[step]}
            yield case.state(
                "evaluator", inputs, ANSWERS if step.outputs else "steps", depth=step.depth, thought=step, **facts
            )
