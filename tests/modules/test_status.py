"""An answer is whole, partial or missing, and says why."""

import dspy_thoughts as dt
from fakes.scripted import build

PASSAGES = [f"Invoice {n} is for 10." for n in range(5)]


def totals(script, **settings):
    return build(dt.GraphOfThoughts, "invoices: list[str] -> total: int", script, split="invoices", **settings)


def reads_one_chunk(call):
    if call.role == "generator":
        return "10" if "Invoice 0" in call.text else "?"
    return 0.5 if call.role == "evaluator" else "11"


def test_an_answer_is_whole_even_if_a_cap_ends_the_vote_or_else_missing():
    vote = build(dt.SelfConsistency, "question -> answer: int", lambda call: "Answer: 2", samples=5, lead=None)
    whole, capped = vote(question="1 + 1").search, vote.replace(calls=2)(question="1 + 1").search
    missing = build(dt.Direct, "question -> answer: int", lambda call: "")(question="1 + 1").search
    assert (whole.status, whole.status_reason) == ("whole", None)
    assert (capped.status, capped.stop_reason) == ("whole", "max_calls")
    assert missing.status == "missing" and "no reply could be read" in missing.status_reason


def test_a_total_from_one_chunk_of_five_is_partial_even_after_it_is_refined():
    search = totals(reads_one_chunk, rounds=2)(invoices=PASSAGES).search
    assert (search.status, search.status_reason) == ("partial", "No answer came for 4 of its parts.")
    assert "partial answer" in search.summary()


def test_a_vote_on_a_search_whose_answer_is_partial_is_partial():
    vote = dt.SelfConsistency(totals(reads_one_chunk), samples=2)
    assert vote(invoices=PASSAGES).search.status == "partial"
