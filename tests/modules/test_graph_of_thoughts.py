import dspy
import pytest

from dspy_thoughts import GraphOfThoughts, SelfConsistency
from dspy_thoughts.tasks import Keywords, Sorting
from tests.scripted import build, commas, numbers, sorts

DIGITS = [7, 3, 9, 3, 0, 5, 8, 1, 6, 2, 4, 4, 9, 0, 1, 7]


def in_turn(**replies):
    """Gives each role its replies in order; the evaluator's are looked up by candidate."""
    queues = {role: iter(texts) for role, texts in replies.items()}
    return lambda call: (
        replies["evaluator"][call.field("Candidate")] if call.role == "evaluator" else next(queues[call.role])
    )


def rivals(module=GraphOfThoughts, settings=None, **replies):
    return build(
        module, "brief -> slogan", in_turn(**replies), **{"reasoning": False, "concurrency": 1} | (settings or {})
    )


def test_parts_merge_level_by_level_in_a_dag():
    pred = build(GraphOfThoughts, Sorting(), sorts(), use_merge=False)(numbers=DIGITS)
    assert (pred.sorted_numbers, pred.search.stop_reason) == (sorted(DIGITS), "solved")
    merges = [thought for thought in pred.search.graph.thoughts if thought.operation == "aggregate"]
    assert [len(merge.parents) for merge in merges] == [2, 2, 2]
    assert pred.search.calls_by_role == {"generator": 4, "aggregator": 3}
    assert pred.search.by_code == ["score"]


def test_the_aggregator_gets_the_parts_as_typed_values():
    got = build(GraphOfThoughts, Sorting(), sorts(), use_merge=False, parts=4)
    with dspy.context(trace=[]):
        got(numbers=DIGITS)
        role, inputs, _ = dspy.settings.trace[-1]
    assert role is got.aggregator
    assert inputs["parts"] == [[3, 3, 7, 9], [0, 1, 5, 8], [2, 4, 4, 6], [0, 1, 7, 9]]
    assert got.aggregator.signature.input_fields["parts"].annotation == list[list[int]]


def test_an_answer_of_several_fields_reaches_the_aggregator_as_a_typed_dict():
    def script(call):
        return 0.5 if call.role == "evaluator" else f"Name: n{call.config.seed}\nAge: 7"

    got = build(GraphOfThoughts, "text -> name, age: int", script, reasoning=False)
    assert got(text="Who?").age == 7
    [merge] = [call for call in got.lm.engine.calls if call.role == "aggregator"]
    assert '{"name": "n0", "age": 7}' in merge.text


def test_code_merges_and_scores_until_settings_hand_those_jobs_back():
    settings = {"samples": 3, "rounds": 1}
    by_code = build(GraphOfThoughts, Sorting(), sorts(0.5), **settings)(numbers=DIGITS).search
    by_model = build(GraphOfThoughts, Sorting(), sorts(0.5), use_merge=False, use_score=False, **settings)(
        numbers=DIGITS
    ).search
    assert by_code.by_code == ["merge", "score"] and not {"aggregator", "evaluator"} & by_code.calls_by_role.keys()
    assert by_model.by_code == [] and {"aggregator", "evaluator"} <= by_model.calls_by_role.keys()


def test_a_refinement_that_scores_worse_never_replaces_its_parent():
    got = rivals(
        settings={"samples": 1, "rounds": 3},
        generator=["fair"],
        refiner=["poor", "good", "bad"],
        evaluator={"fair": 0.5, "poor": 0.3, "good": 0.8, "bad": 0.1},
    )
    pred = got(brief="bikes")
    assert pred.slogan == "good"
    assert [thought.reason for thought in pred.search.graph.thoughts[1:]] == [
        "replaced by its refinement",
        "worse than its parent",
        None,
        "worse than its parent",
    ]


def test_rivals_are_aggregated_and_rounds_stop_at_the_threshold():
    got = rivals(
        settings={"samples": 3, "keep": 2, "rounds": 9, "threshold": 0.9},
        generator=["a", "b", "c"],
        aggregator=["bc"],
        refiner=["bc!", "c!"],
        evaluator={"a": 0.1, "b": 0.4, "c": 0.5, "bc": 0.7, "bc!": 0.95, "c!": 0.2},
    )
    pred = got(brief="bikes")
    path = [pred.search.graph[id].outputs.get("slogan") for id in pred.search.path]
    assert path == [None, "b", "c", "bc", "bc!"]
    assert pred.search.calls_by_role["refiner"] == 2


def test_a_checkers_complaint_reaches_the_refiner():
    got = build(GraphOfThoughts, Sorting(), in_turn(generator=["1, 3"], refiner=["1, 2, 3"]), rounds=5)
    assert got(numbers=[3, 1, 2]).sorted_numbers == [1, 2, 3]
    assert got.lm.engine.calls[-1].field("Complaint") == "Missing: 2."


@pytest.mark.parametrize("use_merge", [True, False])
def test_at_the_cap_the_parts_answered_so_far_are_merged(use_merge):
    pred = build(GraphOfThoughts, Sorting(), sorts(), use_merge=use_merge).replace(calls=3)(numbers=DIGITS)
    assert pred.sorted_numbers == sorted(DIGITS[: 12 if use_merge else 8])
    assert (pred.search.stop_reason, pred.search.calls) == ("max_calls", 3)


def test_a_part_with_a_bad_reply_costs_only_that_part():
    def script(call):
        return "no idea" if "8" in call.text else commas(sorted(numbers(call.text)))

    pred = build(GraphOfThoughts, Sorting(), script)(numbers=DIGITS)
    assert pred.sorted_numbers == sorted(DIGITS[:4] + DIGITS[8:])
    assert pred.search.bad_replies == {"unparseable": 1}
    assert pred.search.graph[pred.search.path[-1]].complaint == "Missing: 0, 1, 5, 8."


def test_max_depth_limits_the_splitting():
    got = build(GraphOfThoughts, Keywords(), lambda call: "none", max_depth=1)
    assert got(text="One. Two. Three. Four.").countries == []
    assert sorted(call.text for call in got.lm.engine.calls) == ["One. Two.", "Three. Four."]


def test_self_consistency_votes_on_normalised_answers():
    got = rivals(SelfConsistency, {"samples": 7}, generator=["Rome", "Rome", "Paris.", "paris", " PARIS", "12", "12.0"])
    pred = got(brief="Capital?")
    assert (pred.slogan, pred.search.calls) == ("Paris.", 7)
