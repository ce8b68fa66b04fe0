from collections import Counter

from dspy_thoughts import TreeOfThoughts
from fakes.scripted import build

SUM = "question -> answer: int"


def voter(choose, **settings):
    def script(call):
        if call.role == "voter":
            return str(choose(ballot(call)) + 1)
        return "3" if call.role == "answerer" else "\n".join(f"Answer: {n:02}" for n in range(20))

    return build(TreeOfThoughts, SUM, script, generation="propose", evaluation="vote", beam_width=1, **settings)


def ballot(call):
    return [line[-2:] for line in call.text.splitlines() if "Answer" in line]


def test_a_voter_that_always_takes_the_first_place_favours_no_candidate():
    tot = voter(lambda names: 0, branching=3, value_samples=30)
    tot(question="Which?")
    firsts = Counter(ballot(call)[0] for call in tot.lm.engine.calls if call.role == "voter")
    assert list(firsts.values()) == [10, 10, 10]


def test_the_best_of_more_candidates_than_fit_a_ballot_wins():
    tot = voter(
        lambda names: min(range(len(names)), key=lambda n: abs(int(names[n]) - 13)), branching=20, ballot_size=4
    )
    assert tot(question="Which?").reasoning == "Answer: 13"
    assert max(len(ballot(call)) for call in tot.lm.engine.calls if call.role == "voter") == 4


def test_leaves_that_won_different_votes_meet_in_a_last_one():
    def script(call):
        if call.role == "voter":
            drafts = call.text.split(". ")[1:]
            return str(next((n for n, draft in enumerate(drafts, 1) if "y2" in draft), 1))
        state = call.field("State")
        return "3" if call.role == "answerer" else "x\ny" if state == "none" else f"Answer: {state}1\nAnswer: {state}2"

    tot = build(TreeOfThoughts, SUM, script, strategy="dfs", generation="propose", evaluation="vote")
    assert tot(question="Which?").reasoning == "y\nAnswer: y2"
    *_, last_vote = (call for call in tot.lm.engine.calls if call.role == "voter")
    assert last_vote.text.count("Answer") == 4
