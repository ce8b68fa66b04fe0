from random import Random
from types import SimpleNamespace

import pytest

import dspy_thoughts as dt
from fakes.scripted import build


@pytest.mark.parametrize(("fresh", "refined", "share"), [(0.8, 0.1, (0, 0.2)), (0.1, 0.8, (0.8, 1))])
def test_it_goes_wider_or_deeper_as_the_scores_reward(fresh, refined, share):
    drafts = []

    def add(draft):
        drafts.append(draft)
        return [SimpleNamespace(complaint=None, score=refined if draft else fresh)]

    operations = {"sample": lambda count: add(None), "refine": lambda drafts: add(drafts[0]), "score": list}
    dt.AdaptiveBranching().search(SimpleNamespace(left=lambda: 200 - len(drafts), rng=Random, **operations))
    assert share[0] < sum(map(bool, drafts)) / 200 < share[1]


def test_it_refines_with_the_checkers_complaint_and_a_seed_fixes_the_tree():
    class Climb(dt.GraphTask):
        signature = "question -> answer: int"

        def check(self, inputs, outputs):
            return f"Try {outputs['answer'] + 1}."

        def score(self, inputs, outputs):
            return outputs["answer"] / 4

    def script(call):
        return f"Reasoning: Hm.\nAnswer: {call.text.partition('Try ')[2][:1] or 1}"

    tree = build(dt.TreeOfThoughts, Climb(), script, strategy="ab_mcts", samples=60)
    first, again, *others = (tree.replace(seed=seed)(question="?").search for seed in (0, 0, 1, 2))
    assert (first.outputs, first.stop_reason) == ({"answer": 4}, "solved")
    assert first.graph.model_dump() == again.graph.model_dump()
    assert any(other.graph.model_dump() != first.graph.model_dump() for other in others)
