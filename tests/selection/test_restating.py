"""What code cannot read is restated by the model. Here a scripted model looks each restatement up."""

import json
from dataclasses import dataclass

import dspy
import pytest
from pydantic import BaseModel

from dspy_thoughts import Budget, ChainOfThought, SelfConsistency, TreeOfThoughts, evaluate, exact_match
from fakes.scripted import build, scripted

each_adapter = pytest.mark.parametrize("adapter", ["compact", "xml", "chat"])


def saying(answers, restatements, signature="question -> answer", module=ChainOfThought, adapter="compact", **settings):
    form = {
        "compact": "Reasoning: Hm.\nAnswer: {}",
        "xml": "<reasoning>Hm.</reasoning>\n<answer>{}</answer>",
        "chat": "[[ ## reasoning ## ]]\nHm.\n\n[[ ## answer ## ]]\n{}",
        "json": '{{"reasoning": "Hm.", "answer": {}}}',
    }[adapter]
    replies = map(form.format, answers)
    program = build(module, signature, lambda call: next(replies), concurrency=1, **settings)
    program.lm.engine.restatements = restatements
    return program.replace(adapter=adapter)


def restater_calls(program):
    return [call for call in program.lm.engine.calls if call.role == "restater"]


@each_adapter
@pytest.mark.parametrize(("restatements", "answer"), [({"a fall of 40": "-40"}, -40), ({}, None)])
def test_a_number_is_not_read_through_the_problems_words(adapter, restatements, answer):
    program = saying(["a fall of 40"], restatements, "question -> answer: int", adapter=adapter)
    pred = program(question="Is it a gain or a fall, and how much?")
    assert pred.answer == answer
    assert pred.search.calls_by_role == {"generator": 1, "restater": 1}
    assert pred.search.bad_replies == ({} if answer else {"unparseable": 1})


@each_adapter
@pytest.mark.parametrize("text", ["I decline to approve", "approve: no", "nicht approve"])
def test_a_negated_choice_is_restated_or_is_a_bad_reply(adapter, text):
    signature, question = "question -> answer: Literal['approve', 'reject']", "Do you decline or approve the claim?"
    assert saying([text], {text: "reject"}, signature, adapter=adapter)(question=question).answer == "reject"
    assert saying([text], {}, signature, adapter=adapter)(question=question).answer is None


def test_a_value_with_markup_and_a_unit_costs_no_call():
    assert saying(["**$1,080**"], {}, "question -> answer: int")(question="?").search.calls == 1


def test_the_restater_cannot_give_an_answer_of_its_own():
    assert saying(["Kim has 12."], {"Kim has 12.": "13"}, "question -> answer: int")(question="6 + 7?").answer is None


def test_a_declined_restatement_is_not_the_none_of_an_optional_field():
    assert saying(["18 or 20"], {}, "question -> answer: int | None")(question="?").search.bad_replies


def test_a_restatement_is_held_to_the_cap():
    program = saying(["twelve"], {"twelve": "12"}, "question -> answer: int", budget=Budget(calls=1))
    search = program(question="?").search
    assert (search.stop_reason, search.answered, len(program.lm.engine.calls)) == ("max_calls", False, 1)


@pytest.mark.parametrize(
    ("gold", "reply", "restated", "score"),
    [
        ("640", "Kim spent $640", "640", 1),
        ("640", "640 eggs", "640", 1),
        ("12", "twelve", "12", 1),
        ("640", "キムは640円を使いました", "640", 1),
        ("80000", "김씨는 8만 원을 썼습니다", "80000", 1),
        ("3000000", "3 Millionen", "3000000", 1),
        ("3", "3 Millionen", "3000000", 0),
        ("18", "It cannot be 18", "none", 0),
        ("5 km", "He ran 5 miles", "5", 0),
        ("(B)", "Given this, it must be (B) the owl", "B", 1),
        ("(B)", "Anything except (B)", "n/a", 0),
        ("2.50", "2.5", "a quantity", 1),
        ("2.10", "2.1", "a version or code", 0),
        ("7E2", "700", "a version or code", 0),
    ],
)
def test_an_evaluation_has_an_untyped_answer_restated(gold, reply, restated, score):
    program = saying([reply], {reply: restated})
    [result] = evaluate(program, [{"question": "What is it?", "answer": gold}]).results
    assert (result.score, result.calls, result.judge_calls) == (score, 1, 1)


def test_the_restater_sees_no_gold_answer():
    prompts = []
    for gold in ("4711", "12"):
        program = saying(["twelve"], {"twelve": "12"})
        evaluate(program, [{"question": "How many?", "answer": gold}])
        prompts += [(call.system, call.demos, call.text) for call in restater_calls(program)]
    assert len(prompts) == 2 and prompts[0] == prompts[1]


@pytest.mark.parametrize(("gold", "reply"), [("Paris", "It is Lyon."), ("18", "19"), ("18", "Kim has 25.")])
def test_no_call_is_made_that_could_not_change_the_score(gold, reply):
    assert evaluate(saying([reply], {}), [{"question": "?", "answer": gold}]).judge_calls == 0


def test_exact_match_alone_asks_the_configured_model():
    example, pred = dspy.Example(question="?", answer="12").with_inputs("question"), dspy.Prediction(answer="twelve")
    (lm := scripted(None)).engine.restatements = {"twelve": "12"}
    with dspy.context(lm=lm):
        assert exact_match(example, pred) == 1
    assert exact_match(example, pred) == 0


def vote(answers, restatements):
    program = saying(answers, restatements, module=SelfConsistency, samples=len(answers))
    search = program(question="What is it?").search
    return [group.votes for group in search.votes], search.calls_by_role.get("restater", 0)


def test_a_vote_pools_restated_answers_and_asks_once_for_each_text():
    restatements = {"Kim spent $640": "640", "640 eggs": "640", "The bill was 640 in all": "640"}
    assert vote(["7", "7", "640", *restatements, "Kim spent $640."], restatements) == ([5, 2], 3)
    assert vote(["Kim spent $640", "The bill was 640 in all"], restatements) == ([2], 2)


def test_a_vote_that_agrees_asks_nothing():
    program = saying(["Kim spent $640."] * 2, {}, module=TreeOfThoughts)
    assert program(question="?").search.calls == 2


@pytest.mark.parametrize(
    ("answers", "number"), [(["45 degrees left", "45 degrees right"], "45"), (["$9 each", "$9 total"], "9")]
)
def test_other_labels_stay_apart_even_if_the_model_drops_them(answers, number):
    assert vote(answers, dict.fromkeys(answers, number))[0] == [1, 1]


class Item(BaseModel):
    name: str
    fee: float | None


@dataclass
class Bill:
    items: list[Item]


def typed(annotation):
    return dspy.Signature({"question": (str, dspy.InputField()), "answer": (annotation, dspy.OutputField())})


def items_as(adapter, fees):
    if adapter == "xml":
        return "".join(f"<item><name>a</name><fee>{fee}</fee></item>" for fee in fees)
    return json.dumps([{"name": "a", "fee": fee} for fee in fees])


@pytest.mark.parametrize("adapter", ["compact", "xml", "chat", "json"])
def test_numbers_in_a_list_of_records_are_read_as_at_the_top_level(adapter):
    program = saying(
        [items_as(adapter, ["$3", "2,400.75", "2 million", "null"])], {}, typed(list[Item]), adapter=adapter
    )
    pred = program(question="?")
    assert ([item.fee for item in pred.answer], pred.search.calls) == ([3, 2400.75, 2e6, None], 1)


@pytest.mark.parametrize("adapter", ["compact", "chat"])
def test_numbers_with_no_quotes_are_not_cut_short(adapter):
    reply = '{"items": [{"name": "a, 1", "fee": $2,400.75}, {"name": "b", "fee": 3 million}]}'
    bill = saying([reply], {}, typed(Bill), adapter=adapter)(question="?").answer
    assert bill == Bill([Item(name="a, 1", fee=2400.75), Item(name="b", fee=3e6)])


@pytest.mark.parametrize("adapter", ["compact", "chat"])
@pytest.mark.parametrize(
    ("kind", "reply", "answer"),
    [
        (list[int], "[2,500, 4,100]", [2500, 4100]),
        (list[float], "1,234.5", None),
        (list[list[int]], "[[1,200],[3,4]", [[1, 200], [3, 4]]),
        (dict[str, list[int]], '{"a": [1], "b": 2', None),
    ],
)
def test_a_comma_in_a_list_is_read_rightly_or_is_a_bad_reply(adapter, kind, reply, answer):
    assert saying([reply], {}, typed(kind), adapter=adapter)(question="?").answer == answer


def test_all_unread_values_of_a_reply_are_restated_in_one_call():
    program = saying(
        [items_as("compact", ["forty", "5", "zwölf"])], {"1. forty\n2. zwölf": "1. 40\n2. 12"}, typed(list[Item])
    )
    pred = program(question="?")
    assert ([item.fee for item in pred.answer], pred.search.calls) == ([40, 5, 12], 2)


def test_the_leaves_of_a_step_wise_search_are_restated_too():
    steps = iter(["Answer: 7", "Answer: Kim spent $640", "Answer: 640"])
    scripts = {"generator": lambda: next(steps), "evaluator": lambda: 0.5, "answerer": lambda: "640"}
    tree = build(TreeOfThoughts, "question -> answer", lambda call: scripts[call.role](), branching=3, concurrency=1)
    tree.lm.engine.restatements = {"Kim spent $640": "640"}
    assert [len(group.thoughts) for group in tree(question="?").search.votes] == [2, 1]
