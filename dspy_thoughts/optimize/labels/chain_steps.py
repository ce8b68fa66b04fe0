"""Label whole chains and their steps by how they end. The chains are the search's own samples, so trials reuse them."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

from dspy_thoughts.data.states import LabelledState
from dspy_thoughts.modules.runs.chains import question_on
from dspy_thoughts.modules.tree_of_thoughts import TreeOfThoughts
from dspy_thoughts.optimize.labels.rollouts import Labels, Policy, grade_answer, is_win
from dspy_thoughts.optimize.search_path import Case
from dspy_thoughts.search.record import Thought
from dspy_thoughts.search.steps import agreed_steps
from dspy_thoughts.search.strategies import Chains
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.graph import refine_inputs

# The end of the name of a group of states that holds one problem's rival answers.
ANSWERS = "/answers"


def sampling_chains(tree: TreeOfThoughts, role: str, policy: Policy) -> TreeOfThoughts:
    """The search, set to draw its first few chains whether or not they agree. For a refiner, half are repairs."""
    plain: Values = {"strategy": Chains.name, "lead": None, "forks": False, "use_evaluator": False, "use_score": False}
    if role == "refiner":
        plain |= {"lead": policy.rollouts // 2 or 1, "rounds": 1}
    tree = tree.replace(samples=policy.rollouts, **plain)
    if policy.teacher:
        getattr(tree, "refiner" if role == "refiner" else "generator").set_lm(policy.teacher)
    return tree


def label_chains(tree: TreeOfThoughts, role: str, case: Case) -> Labels:
    graph = case.visit.pred.search.graph
    leaves = [thought for thought in graph.thoughts if thought.outputs]
    scores = dict(zip(leaves, case.scores([leaf.outputs for leaf in leaves]), strict=True))
    top = max(scores.values(), default=0)
    right, wrong = ([leaf for leaf in leaves if is_win(scores[leaf], top) == side] for side in (True, False))
    states: list[LabelledState] = []
    drafts = {leaf: next((t for t in graph.lineage(leaf)[-2::-1] if t.outputs), None) for leaf in right}
    if role != "evaluator" and (own := [leaf for leaf in right if bool(drafts[leaf]) == (role == "refiner")]):
        # Of the best, the tersest that shows its working.
        best = min(own, key=lambda leaf: (-scores[leaf], leaf.depth < 2, len(str(leaf.state))))
        inputs = refine_inputs(draft, case.visit.inputs) if (draft := drafts[best]) else case.visit.inputs
        outputs = {"reasoning": "\n".join(best.state.steps[:-1]), **best.outputs}
        facts: Values = {"label": 1, "source": "rollouts", "rollouts": len(leaves), "won": len(right), "score": top}
        facts["grade"] = partial(grade_answer, case, top, best.outputs)
        place = {"problem_id": case.problem_id, "group": case.problem_id, "role": role}
        states = [LabelledState.model_validate({"inputs": inputs, "outputs": outputs, **facts, **place})]
    elif right and wrong and role == "evaluator":  # It is asked only where chains disagree.
        states = list(_steps(tree, case, right, wrong))
    return Labels(states, len(right), len(wrong))


def _steps(tree: TreeOfThoughts, case: Case, right: list[Thought], wrong: list[Thought]) -> Iterator[LabelledState]:
    """A right chain's steps are good. A wrong one's are bad from the first that no right chain makes too."""
    graph, id, rules = case.visit.pred.search.graph, case.problem_id, tree.rules
    won, lost = (Counter(step for leaf in side for step in graph.lineage(leaf)[1:]) for side in (right, wrong))
    labels = dict.fromkeys(won, 1)
    for leaf in wrong:
        agreed = max(agreed_steps(leaf.state.steps[:-1], str(rival.state)) for rival in right)
        labels = dict.fromkeys(graph.lineage(leaf)[1 + agreed :], 0) | labels
    row = partial(LabelledState, problem_id=id, role="evaluator", source="rollouts")
    for step, label in labels.items():
        if step.status != "merged":
            inputs = question_on(rules, case.visit.inputs, graph, step)
            group, rollouts = id + (ANSWERS if step.outputs else "/steps"), won[step] + lost[step]
            yield row(
                inputs=inputs,
                label=label,
                depth=step.depth,
                group=group,
                rollouts=rollouts,
                won=won[step],
                thought=step,
            )
