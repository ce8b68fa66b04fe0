from collections import defaultdict

import dspy
import pytest

from dspy_thoughts import BestOfN, GraphOfThoughts, GraphTask, IterativeRefinement, SelfConsistency, TreeOfThoughts
from dspy_thoughts.tasks import Keywords, Sorting
from dspy_thoughts.tasks.lists import share_out
from fakes.players import commas, numbers, sorts
from fakes.scripted import build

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
    assert role is got.aggregator.predictor
    assert inputs["parts"] == [[3, 3, 7, 9], [0, 1, 5, 8], [2, 4, 4, 6], [0, 1, 7, 9]]
    assert got.aggregator.signature.input_fields["parts"].annotation == list[list[int]]


def test_an_answer_of_several_fields_reaches_the_aggregator_as_a_typed_dict():
    def script(call):
        return 0.5 if call.role == "evaluator" else f"Name: n{call.config.seed}\nAge: 7"

    got = build(GraphOfThoughts, "text -> name, age: int", script, reasoning=False, aggregation="merge")
    assert got(text="Who?").age == 7
    [merge] = [call for call in got.lm.engine.calls if call.role == "aggregator"]
    assert '{"name": "n0"}' in merge.text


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
    assert pred.search.complaint == "Missing: 0, 1, 5, 8. No answer came for 1 of its parts."


def test_max_depth_limits_the_splitting():
    got = build(GraphOfThoughts, Keywords(), lambda call: "none", max_depth=1)
    assert got(text="One. Two. Three. Four.").countries == []
    assert sorted(call.text for call in got.lm.engine.calls) == ["One. Two.", "Three. Four."]


def test_self_consistency_votes_on_normalised_answers():
    got = rivals(SelfConsistency, {"samples": 7}, generator=["Rome", "Rome", "Paris.", "paris", " PARIS", "12", "12.0"])
    pred = got(brief="Capital?")
    assert (pred.slogan, pred.search.calls_by_role["generator"]) == ("Paris.", 7)


def test_at_the_cap_self_consistency_still_votes():
    got = rivals(SelfConsistency, {"samples": 9}, generator=["Rome", "Paris", "paris."])
    assert got.replace(calls=3)(brief="Capital?").slogan == "Paris"


def test_best_of_n_takes_the_best_answer_and_not_the_commonest():
    got = rivals(BestOfN, {"samples": 3}, generator=["a", "a", "b"], evaluator={"a": 0.4, "b": 0.6})
    assert got(brief="bikes").slogan == "b"


def test_iterative_refinement_builds_on_its_last_draft_until_that_is_good_enough():
    scores = {"a": 0.2, "ab": 0.5, "abc": 0.95}
    got = rivals(IterativeRefinement, {"rounds": 9}, generator=["a"], refiner=["ab", "abc"], evaluator=scores)
    assert got(brief="bikes").slogan == "abc"
    assert [call.field("Draft") for call in got.lm.engine.calls if call.role == "refiner"] == ["a", "ab"]


@pytest.mark.parametrize(("aggregation", "slogan"), [("select", "best"), ("vote", "good"), ("merge", "both")])
def test_rivals_are_aggregated_by_selection_by_weighted_vote_or_by_the_model(aggregation, slogan):
    got = rivals(
        settings={"samples": 6, "aggregation": aggregation, "rounds": int(aggregation == "merge")},
        generator=["poor", "poor", "poor", "good", "Good.", "best"],
        aggregator=["both"],
        refiner=["both", "best"],
        evaluator={"poor": 0.1, "good": 0.5, "Good.": 0.5, "best": 0.8, "both": 0.85},
    )
    assert got(brief="bikes").slogan == slogan


class Names(GraphTask):
    signature = "text -> names: list[str]"

    def split(self, inputs, parts):
        return [{"text": " ".join(words)} for words in share_out(inputs["text"].split(), parts)]


def forgetful(call):
    """Its first merge of Ann and Bo forgets Bo, and its evaluator notices nothing."""
    if call.role == "evaluator":
        return 0.8
    names = call.field("Parts" if call.role == "aggregator" else "Text").replace(",", "").split()
    forgets = call.role == "aggregator" and names == ["Ann", "Bo"] and not call.config.seed
    return commas(names[:1] if forgets else names)


@pytest.mark.parametrize(
    ("settings", "names", "complaint"),
    [
        ({"samples": 2, "rounds": 0}, "Ann Bo Cy Di", None),
        ({"samples": 1, "rounds": 1}, "Ann Bo Cy Di", None),
        ({"samples": 1, "rounds": 0}, "Ann Cy Di", "The merge dropped: Bo."),
    ],
    ids=["outranked", "repaired", "reported"],
)
def test_a_merge_that_drops_what_its_parts_held_does_not_pass_in_silence(settings, names, complaint):
    pred = build(GraphOfThoughts, Names(), forgetful, keep=1, threshold=0.5, **settings)(text="Ann Bo Cy Di")
    assert (pred.names, pred.search.complaint) == (names.split(), complaint)


def test_a_merge_of_rivals_answers_only_for_what_they_all_held():
    script = in_turn(
        generator=["a, b, x", "a, b, y"], aggregator=["a"], refiner=["a"] * 2, evaluator=defaultdict(float)
    )
    settings = {"samples": 2, "reasoning": False, "concurrency": 1, "aggregation": "merge"}
    got = build(GraphOfThoughts, "text -> names: list[str]", script, **settings)
    [merge] = [thought for thought in got(text="?").search.graph.thoughts if thought.operation == "aggregate"]
    assert merge.complaint == "The merge dropped: b."


def test_a_plan_can_loop_go_back_and_add_problems_as_it_runs():
    class Detour(GraphOfThoughts):
        def plan(self, run):
            [first] = run.generate([run.root], samples=1)
            run.refine([first])
            [hint] = run.generate([run.pose({"brief": f"Why is {first.outputs['slogan']} weak?"}, [first])], samples=1)
            [second] = run.refine([first])
            return [run.answer(run.root, {"slogan": second.outputs["slogan"] + hint.outputs["slogan"]}, [second, hint])]

    scores = {"a": 0.2, "b": 0.5, "c": 0.6}
    pred = rivals(Detour, generator=["a", "!"], refiner=["b", "c"], evaluator=scores)(brief="bikes")
    graph = pred.search.graph
    assert (pred.slogan, pred.search.by_code) == ("c!", ["answer"])
    assert [graph[id].operation for id in pred.search.path] == ["start", "generate", "add", "generate", "refine", "add"]
    assert [thought.parents for thought in graph.thoughts if thought.operation == "refine"] == [[1], [1]]


def test_at_the_cap_a_tasks_merge_gets_the_parts_of_one_split_at_a_time():
    class Halves(Names):
        def merge(self, inputs, parts):
            first, second = parts
            return {"names": first["names"] + second["names"]}

    pred = build(GraphOfThoughts, Halves(), forgetful, samples=1).replace(calls=3)(text="Ann Bo Cy Di")
    assert (pred.names, pred.search.complaint) == (["Ann", "Bo", "Cy"], "No answer came for 1 of its parts.")


def test_a_vote_ignores_the_users_own_reasoning_field_and_blank_answers():
    replies = [f"Reasoning: {why}\nAnswer: {answer}" for why, answer in ("a7", "b3", "c3", "  ", "  ", "  ")]
    got = build(SelfConsistency, "q -> reasoning, answer", in_turn(generator=replies), samples=6, concurrency=1)
    pred = got(q="?")
    assert (pred.answer, pred.search.bad_replies) == ("3", {"empty": 3})


class Even(GraphTask):
    signature = "question -> answer: int"

    def check(self, inputs, outputs):
        return "It is odd." if outputs["answer"] % 2 else None


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (TreeOfThoughts, {"strategy": "chains", "lead": None}),
        (SelfConsistency, {}),
        (BestOfN, {}),
        (GraphOfThoughts, {"aggregation": "vote", "rounds": 0, "reasoning": True}),
        (GraphOfThoughts, {"aggregation": "select", "rounds": 0, "reasoning": True}),
    ],
)
def test_in_every_method_a_complaint_outweighs_votes_and_the_evaluator(method, settings):
    replies = [f"Reasoning: Hm.\nAnswer: {answer}" for answer in (3, 3, 4)]
    script = in_turn(generator=replies, evaluator={"3": 0.9, "4": 0.1})
    pred = build(method, Even(), script, samples=3, concurrency=1, **settings)(question="?")
    assert (pred.answer, pred.search.complaint) == (4, None)
