from enum import Enum
from functools import partial

import dspy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts import ChainOfThought, SelfConsistency, Task, TreeOfThoughts, evaluate, exact_match
from fakes.scripted import build

OPTIONS = "Which day?\nOptions:\n(A) 12/11/1937\n(B) 12/25/1937"


class Colour(Enum):
    RED = "red"


def matches(gold, reply, question="Why?"):
    return exact_match(
        dspy.Example(question=question, answer=gold).with_inputs("question"), dspy.Prediction(answer=reply)
    )


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        ("9 * 2 = 18\n#### 18", "18"),
        ("She has 5 + 1 = 6.\n#### 1,080", 1080),
        *(("1080", reply) for reply in ["$1,080", "1080.", "**1080**", r"\boxed{1080}", "EUR 1080", "1080.0"]),
        *(("12", reply) for reply in ["x = 12", "5 + 7 = 12", "The answer is **12**.", "$12$.", "1 dozen"]),
        (r"\sqrt{7}", "sqrt(7)"),
        ("B", "(B) P(A) rises"),
        ("上海", "上海。"),
        ("5 MB", "5.0 MB"),
        ("1/2", r"So we halve the side, and what is left of the square is $\boxed{\frac12}$."),
        ("3000000", "3 million"),
        ("-4", "\N{MINUS SIGN}4"),
        ("640円", "\uff16\uff14\uff10円"),
        ("2.5", "$2.50"),
        (2.5, "2.50"),
        *(("Omsk", reply) for reply in ["«Omsk»", "„Omsk“.", "「Omsk」"]),
        *(("C. S. Lewis", reply) for reply in ["C.S. Lewis", "CS Lewis", "C.S.Lewis"]),
        ("J. R. R. Tolkien", "J.R.R. Tolkien"),
        ("Café", "Cafe\N{COMBINING ACUTE ACCENT}"),
        *(("(B)", reply) for reply in ["B", "b)", r"\text{(B)}\ 33.4", "(B) the owl", "B. The owl", "Option B"]),
        ("(B)", "Therefore, the correct answer is (B) The owl is the second from the left."),
        *((r"\frac{1}{2}", reply) for reply in [r"\dfrac12", "0.5", "1/2", r"$\frac{2}{4}$"]),
        (r"90^\circ", "90"),
        (r"2\sqrt{2}", r"\sqrt{8}"),
        (r"x^2 + 2x + 1", r"(x+1)^2"),
        (r"\left( 3, \frac{\pi}{2} \right)", r"(3, \pi/2)"),
        ("The Beatles", "beatles."),
        *((text, text.lower()) for text in ["Apollo 11", "COVID-19", "NOT_ENOUGH_INFO", "E. coli", "Rock 'n' Roll"]),
        *((text, text.replace(" ", "")) for text in ["[1, 2]", "(1, 2)", "x = 5", "6 - 5i", "3, 5, 7"]),
        ("18", "18 cm^2"),
        (r"90^\circ", "90 degrees"),
        ("Paris", "The answer is Paris."),
        ("SELECT a FROM t WHERE c = 'Rome';", "select a\nfrom t where c = 'Rome'"),
        ("red", Colour.RED),
        (True, "true"),
        (None, None),
        ({1, 2}, [2, 1]),
        ({"a": ["X", 1]}, {"a": ["x", 1.0]}),
    ],
)
def test_answers_that_differ_only_in_form_are_equal(gold, reply):
    assert matches(gold, reply) == matches(reply, gold) == 1


@pytest.mark.parametrize(
    ("gold", "reply"),
    [
        *(("18", reply) for reply in ["18 or 20", "-18", "1.8", "not 18", "more than 18", "18 million", "18x", "180"]),
        ("5 km", "5 miles"),
        ("5 m", "5 ms"),
        ("Sales rose 5% in the quarter.", "Sales fell 5% in the quarter."),
        ("x - y", "x / y"),
        ("0.0000001", "10^{-8}"),
        ("(A)", "A) or B)"),
        ("(A)", "(A) is wrong, so B"),
        ("$5", "€5"),
        ("11", "Apollo 11"),
        ("11", "It was Apollo 11"),
        ("Alice won with 5 points.", "Bob won with 5 points."),
        ("3.5 by 2", "35 by 2"),
        ("C++", "C"),
        ("+", "-"),
        ("7", "3 + 4"),
        ("2", r"2\pi"),
        ("(A)", "(B)"),
        ("(A)", "(A) or (B)"),
        ("(A)", "It is not (A)."),
        ("J. K. Rowling", "J. R. R. Tolkien"),
        (r"\frac{1}{2}", r"\frac{1}{3}"),
        ("c='Rome'", "c='ROME'"),
        ("SELECT a FROM t WHERE c LIKE 'Rome'", "SELECT a FROM t WHERE c LIKE 'rome'"),
        ("print(A)", "print(a)"),
        ([1, 2], [2, 1]),
        ("none", None),
        *(("18", reply) for reply in ["It cannot be 18", r"It cannot be \boxed{18}", "x != 18", "2x = 18", "18!"]),
        *(("5", reply) for reply in ["under 5", "nicht 5", "5bn", "5m", "5 cents", r"nicht \boxed{5}", "5+", "5th"]),
        *(("B", reply) for reply in ["Anything except (B)", "B+", "Vitamin B", "(B), or maybe C"]),
        ("3", "3 Millionen"),
        ("$5", "5 cents"),
        ("12 in", "12 cm"),
        ("5 Mb", "5 MB"),
        ("5 mW", "5 MW"),
        ("0.5", "0.5%"),
        ("500", "($500)"),
        ("AB", "AB-"),
        ("007", "7"),
        ("2.10", "2.1"),
        ("7E2", "700"),
        ("45 degrees left", "45 degrees right"),
        ("$9 each", "$9 total"),
        ("E11.9", "E1.19"),
        ("v1.2.3", "v12.3"),
        ("192.168.1.10", "192.168.11.0"),
        ("10/10", "11/11"),
        ("x = 5", "y = 5"),
        ("total - tax", "total / tax"),
        ("git branch -d x", "git branch -D x"),
        ("rm -rf /tmp", "rm -rf / tmp"),
        (r"2.5 \times 10^{-18}", r"9 \times 10^{-27}"),
        (r"4\pi r", r"4\pi R"),
        (r"\frac{r}{R}", r"\frac{R}{r}"),
        (r"\frac13", "0.3333333333"),
        (r"\sqrt{2} cm", r"\sqrt{2} km"),
        ("(a) 4 m, (b) 9 s", "(a) 7 m, (b) 2 s"),
        ("(a) 4 m", "(a) 7 m"),
    ],
)
def test_answers_that_say_something_else_are_not(gold, reply):
    assert matches(gold, reply) == matches(reply, gold) == 0


@pytest.mark.parametrize(
    ("question", "gold", "reply", "score"),
    [
        ("How many hours will it take Billy?", "95", "It will take Billy 95 minutes.", 0),
        ("A run is 5000 meters. How many km is that?", "5", "5 km", 1),
        ("A run is 5000 meters. How many km is that?", "5", "5 meters", 0),
        ("How many beetles are eaten a day?", "1080 beetles", "1080", 1),
        ("What percentage is left?", "25", "25%", 1),
        ("It is 20% off. What is the price?", "40", "40%", 0),
        ("How many dozen eggs?", "7", "7 dozen", 1),
        ("Al has more than Bob. How many has he?", "5", "He has more than 5.", 0),
        ("How many children under 12 cannot come?", "5", "under 5", 0),
        ("Es sind nicht viele. Wie viele sind es?", "5", "Es sind nicht 5", 0),
        ("Es gibt 2 Millionen Autos. Wie viele Busse?", "3", "3 Millionen", 0),
        ("Did Alice or Bob win, and how?", "Alice: 5 points", "Bob: 5 points", 0),
        ("What is x + x?", "2", "2x", 0),
        (OPTIONS, "(B)", "(B) 12/11/1937", 0),
        (OPTIONS, "(B)", "(B) 12/25/1937.", 1),
    ],
)
def test_a_unit_may_be_left_out_only_where_the_problem_implies_it(question, gold, reply, score):
    assert matches(gold, reply, question) == matches(reply, gold, question) == score


FORMS = ["{}", "**{}**", r"\boxed{{{}}}", "The answer is {}.", "It is {}", "x = {}"]
PARTS = {
    "sign": ["", "-"],
    "digits": ["5", "50", "51", "15", "5.1", "0.5", "1,500", "1,005", "5.000001"],
    "scale": ["", " million", " billion", " thousand", "k", "bn", " Millionen"],
    "unit": [" km", " m", " miles", " kg", " MB", " Mb", "%", " cents", " dollars", " apples", " eggs"],
}


@settings(max_examples=400)
@given(st.data(), st.sampled_from(list(PARTS)), st.sampled_from(FORMS), st.sampled_from(FORMS))
def test_another_digit_sign_scale_or_unit_is_another_answer(data, changed, form, other_form):
    parts = {name: data.draw(st.sampled_from(values)) for name, values in PARTS.items()}
    other = parts | {changed: data.draw(st.sampled_from([part for part in PARTS[changed] if part != parts[changed]]))}
    question = data.draw(st.sampled_from(["Why?", f"How many of the {' '.join(PARTS['unit'] + PARTS['scale'])}?"]))
    assert not matches(form.format("".join(parts.values())), other_form.format("".join(other.values())), question)


@settings(max_examples=100)
@given(
    st.permutations(["+", "-", "*", "/", "<", "=", "%"]),
    st.sampled_from(["total {} tax", "x{}y", "7 {} 3", "7{}3", r"\sqrt{{7}} {} 3", "f(a) {} 2"]),
)
def test_another_operator_is_another_answer(operators, form):
    assert not matches(form.format(operators[0]), form.format(operators[1]))


@pytest.mark.parametrize("gold", [["Holland", "Netherlands"], '["Holland", "Netherlands"]'])
def test_any_of_several_gold_answers_scores(gold):
    program = in_turn(ChainOfThought, [f"Answer: {name}" for name in ("the Netherlands", "Holland", "Belgium")])
    assert evaluate(program, [{"question": str(n), "answer": gold} for n in range(3)]).scores == [1, 1, 0]


def test_an_evaluation_counts_its_near_misses_and_shows_one():
    program = in_turn(ChainOfThought, ["Answer: 18 wombats", "Answer: 19", "Answer: 18"])
    found = evaluate(program, [{"question": str(n), "answer": "18"} for n in range(3)])
    assert "1 of the 2 zeros were near misses, such as '18 wombats' for the gold answer '18'" in str(found)


def test_an_options_text_stands_for_its_letter():
    assert [matches("(B)", reply, OPTIONS) for reply in ("12/25/1937", "12/11/1937")] == [1, 0]
    assert all(matches(gold, "$7", "How much?\n(A) 6\n(B) 7") for gold in ("(B)", "7", "7.0"))


@pytest.mark.parametrize(
    "text",
    [
        "9^{9^{9^9}}",
        "9^9^9^9",
        "((9^{99})^{99})^{99}",
        r"\binom{10^9}{10^8}",
        "99999999!",
        "(a+b+c+d)^{60}",
        "(" * 45 + "x^2" + ")" * 45,
    ],
)
def test_a_formula_that_would_take_for_ever_is_compared_as_text(text):
    assert (matches(r"\frac12", text), matches(text, text)) == (0, 1)


@settings(max_examples=200)
@given(*[st.text(alphabet="019 .,/-$%()AaxE*'\n#=", max_size=12) | st.text(max_size=8)] * 2)
def test_any_text_equals_itself_and_the_order_is_no_matter(a, b):
    assert matches(a, a) == 1 and matches(a, b) == matches(b, a)


def in_turn(module, replies, signature="question -> answer", **settings):
    replies = iter(replies)
    return build(module, signature, lambda call: next(replies), concurrency=1, **settings)


def voting(answers, signature="question -> answer"):
    replies = [f"Reasoning: Hm.\nAnswer: {answer}" for answer in answers]
    return in_turn(SelfConsistency, replies, signature, samples=len(answers))


def test_a_vote_pools_what_is_equal_and_keeps_case_that_matters():
    pooled = voting(["(A)", "(A)", "B", "b)", r"\text{(B)}\ 33.4"])(question="?")
    assert (pooled.answer, [vote.votes for vote in pooled.search.votes]) == ("B", [3, 2])
    assert len(voting(["c='Rome'", "c='ROME'", "c='rome'"])(question="?").search.votes) == 3


def test_a_vague_answer_does_not_join_rival_ones():
    assert [vote.votes for vote in voting(["5 km", "5 km", "5", "5 miles"])(question="?").search.votes] == [3, 1]


class Sorted(Task):
    signature = "question -> answer"

    def answer_key(self, inputs, outputs):
        return None if "?" in outputs["answer"] else "".join(sorted(outputs["answer"]))


def test_a_tasks_key_decides_the_vote_and_the_default_metric():
    program = voting(["x?", "x?", "x?", "cd", "ab", "ba"], Sorted())
    result = evaluate(program, [{"question": "Which?", "answer": "ba"}]).results[0]
    assert (result.outputs, result.score) == ({"answer": "ab"}, 1)
    assert voting(["x?", "y?"], Sorted())(question="?").answer == "x?"


def written(adapter, value):
    return {
        "compact": f"Reasoning: Hm.\nAnswer: {value}",
        "xml": f"<reasoning>Hm.</reasoning>\n<answer>{value}</answer>",
        "chat": f"[[ ## reasoning ## ]]\nHm.\n\n[[ ## answer ## ]]\n{value}\n\n[[ ## completed ## ]]",
    }[adapter]


def replying(adapter, value, signature):
    return build(ChainOfThought, signature, lambda call: written(adapter, value)).replace(adapter=adapter)


each_adapter = pytest.mark.parametrize("adapter", ["compact", "xml", "chat"])


@each_adapter
def test_a_number_is_read_as_models_write_it(adapter):
    for text in ["$1,080", "1080.", "**1080**", r"\boxed{1080}", "1080 km", r"$\boxed{1{,}080}$", "1.08 thousand"]:
        assert replying(adapter, text, "question -> answer: int")(question="?").answer == 1080
    assert replying(adapter, "18 or 20", "question -> answer: int")(question="?").search.bad_replies == {
        "unparseable": 1
    }


@each_adapter
def test_a_number_is_never_taken_from_the_middle_of_another(adapter):
    readings = {"\N{EN DASH}5": -5, r"\frac{1}{2}": 0.5, "18 cm^2": 18}
    readings |= dict.fromkeys(["10k", "3 1/2", "not 18", "18 to 20", r"2\sqrt{3}", "5²"])
    readings |= dict.fromkeys(["I cannot answer: error 404", "8万元", "0,125", "5%", "1e999", "nan"])
    readings |= {"2 dozen": 24, "35元": 35}
    assert {text: replying(adapter, text, "q -> answer: float")(q="?").answer for text in readings} == readings


@each_adapter
@pytest.mark.parametrize("kind", ["int", "list[int]", "dict[str, int]"])
@pytest.mark.parametrize("text", ["9" * 5000, "{" * 40_000], ids=["digits", "brackets"])
def test_a_huge_value_is_one_bad_reply(adapter, kind, text):
    found = evaluate(replying(adapter, text, f"q -> answer: {kind}"), [{"q": "?"}], lambda example, pred: 0)
    assert found.bad_replies == 1


@each_adapter
def test_a_choice_is_not_picked_out_of_prose(adapter):
    readings = {"Good.": "good", "**bad**": "bad"} | dict.fromkeys(["not good", "good or bad", "good: no"])
    program = partial(replying, adapter, signature="q -> answer: Literal['good', 'bad']")
    assert {text: program(text)(q="What is the mood?").answer for text in readings} == readings


@each_adapter
def test_an_options_letter_is_read_as_a_choice(adapter):
    for text in [r"\text{(B)}", "(B) the owl", "b)"]:
        assert replying(adapter, text, "q -> answer: Literal['A', 'B']")(q="(A) the cat\n(B) the owl").answer == "B"


@each_adapter
def test_none_is_an_answer_where_the_type_allows_it(adapter):
    rows = [{"question": "How many?", "answer": None}]
    program = replying(adapter, "null", "question -> answer: int | None")
    [result] = evaluate(program, rows).results
    assert (result.score, result.stop_reason, result.bad_replies) == (1, "completed", 0)
    assert evaluate(program.replace(calls=0), rows).score.mean == 0


@pytest.mark.parametrize(("verdict", "value"), [("Likely.", 0.5), ("SURE", 1), ("**impossible**", 0)])
def test_a_verdict_is_read_however_it_is_spelt(verdict, value):
    def script(call):
        return (
            f"<verdict>{verdict}</verdict>" if "verdict" in call.system else f"<step>Answer: {call.config.seed}</step>"
        )

    tree = build(TreeOfThoughts, "q -> a", script, branching=2, scoring="verdict").replace(adapter="xml", calls=5)
    assert [thought.score for thought in tree(q="?").search.graph.thoughts[1:]] == [value] * 2


def test_thinking_with_no_opening_tag_is_not_the_answer():
    reply = "<answer>11</answer> no, wait </think> <reasoning>Hm.</reasoning><answer>12</answer>"
    program = build(ChainOfThought, "question -> answer: int", lambda call: reply).replace(adapter="xml")
    assert program(question="?").answer == 12


def test_working_that_comes_before_its_label_is_kept():
    reply = "She has 11 + 20 + 7 stamps, which makes\n38 stamps.\n\nReasoning: We added them."
    pred = in_turn(TreeOfThoughts, [reply], samples=1)(question="?")
    assert (pred.answer, pred.reasoning[:7]) == ("38 stamps.", "She has")
