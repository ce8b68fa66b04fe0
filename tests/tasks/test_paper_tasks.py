import threading
import time

import dspy
import pytest

import all_tasks
from dspy_thoughts import Direct, IllegalThought, TreeOfThoughts, evaluate, invent_examples, read_examples
from dspy_thoughts.data.examples import to_examples
from dspy_thoughts.tasks import TASKS, Crosswords, Intersection, Math, Merge, Writing
from dspy_thoughts.tasks.writing import endings_met
from fakes.players import writes
from fakes.scripted import build, scripted

ROWS = ["HEART", "EMBER", "ABUSE", "RESIN", "TREND"]
CLUES = ["Pump", "Glowing coal", "Misuse", "Pine sap", "Fashion", "Core", "Cinder", "Insult", "Amber", "Drift"]
ENDS = ["The kettle sang.", "Nobody came, though.", "It was Tuesday.", "We left."]
OWN = {
    "crosswords": [{"clues": [f"{clue} {n}" for clue in CLUES], "rows": ROWS} for n in range(3)],
    "writing": [{"sentences": [*ENDS[:3], f"We left at {n}."]} for n in range(8)],
    "math": [{"question": f"Ann has {n} hens and buys 2. How many now?", "answer": n + 2} for n in range(12)],
    "merge": [{"documents": [f"Pay ${n}.\nTell nobody.", "Tell nobody.\nReturn it.\nSign here."]} for n in range(60)],
}


def problems(name):
    return to_examples(OWN[name], TASKS[name]()) if name in OWN else invent_examples(TASKS[name](), 10)


@pytest.mark.parametrize("name", all_tasks.SUITE)
def test_a_scripted_model_that_never_errs_scores_full_marks_and_search_mends_one_that_does(name):
    examples = problems(name)
    assert all_tasks.measure(name, examples[:2], 0).score.mean > 0.99
    one_path, searched = (all_tasks.measure(name, examples, 0.2, search) for search in (False, True))
    assert searched.score.mean > one_path.score.mean


@pytest.mark.parametrize(
    ("name", "file", "count"),
    [
        ("crosswords", "tot/mini0505.json", 156),
        ("writing", "tot/data_100_random_text.txt", 100),
        ("math", "gsm8k/test.jsonl", 300),
        ("intersection", "got/set_intersection_128.csv", 100),
        ("merge", "got/documents.csv", 100),
    ],
)
def test_each_public_file_is_read_as_it_stands(name, file, count, public_data):
    task = TASKS[name]()
    examples = read_examples(public_data / file, task)
    assert len(examples) == count
    if name in ("crosswords", "intersection"):
        assert all(task.metric(example, example) == 1 for example in examples)
    if name in ("writing", "merge"):
        # On five of the writing file's lines, one sentence has no full stop and so runs on into the next.
        assert sum(len(*example.inputs().values()) == 4 for example in examples) == {"writing": 95, "merge": 100}[name]
    assert sum(example.get("split") == "test" for example in examples) == 20 * (name == "crosswords")


@pytest.mark.parametrize(
    ("thought", "why"),
    [
        ("v1. CORES (high)", "does not fit H____"),
        ("h1. HEART", "filled already"),
        ("h2. COAL", "five"),
        ("EMBER", "slot"),
    ],
)
def test_filled_letters_constrain_the_rest_and_never_change(thought, why):
    task = Crosswords()
    board = task.step(task.start(CLUES), "h1. heart (certain)")
    with pytest.raises(IllegalThought, match=why):
        task.step(board, thought)


def test_the_surest_word_is_tried_first_and_a_part_filled_board_counts():
    tot = build(TreeOfThoughts, Crosswords(), lambda call: "h1. PUMPS (low)\nh1. HEART (certain)\nv1. CORES (medium)")
    [result] = evaluate(tot.replace(calls=1), [{"clues": CLUES, "rows": ROWS}]).results
    assert (result.outputs["rows"], result.metric) == (["HEART", *["_____"] * 4], "letters")
    assert (result.score, result.measures) == (0.2, {"words": 0.1, "games": 0})


@pytest.mark.parametrize(
    ("passage", "share"),
    [
        ("\n\n".join(f"So. {end}" for end in ENDS), 1),
        ("A Title\n\n" + "\n".join(f'"{end.upper()}"' for end in ENDS), 1),
        ("\n".join(f"{end} So." for end in ENDS), 0),
        ("\n".join([ENDS[1], ENDS[0], *ENDS[2:]]), 0.5),
        ("\n".join([*ENDS, "And more."]), 0.8),
        (" ".join(ENDS), 0),
        ("", 0),
    ],
)
def test_each_sentence_has_to_end_its_own_paragraph(passage, share):
    assert endings_met(ENDS, passage) == share


def test_writing_votes_on_plans_then_on_passages_and_can_refine():
    [example] = problems("writing")[:1]
    tot = build(TreeOfThoughts, Writing(), writes([example]), concurrency=1)
    tot(**example)
    assert [call.role for call in tot.lm.engine.calls] == (["generator"] * 5 + ["voter"] * 5) * 2
    assert len(tot.replace(max_depth=3)(**example).search.path) == 4
    draft = tot.task.step(tot.task.step(tot.task.start(ENDS), "A plan."), "\n".join(ENDS))
    with pytest.raises(IllegalThought, match="lost an end sentence"):
        tot.task.step(draft, "\n".join(ENDS[:3]))


def test_a_judge_of_its_own_gives_the_harmonic_mean_and_is_counted_apart():
    judge = scripted(lambda call: "4" if "still in" in call.system else "6")
    found = evaluate(build(Direct, Merge(), lambda call: "All of it."), OWN["merge"][:1], judge=judge)
    assert (found.metric, found.score.mean) == ("harmonic mean (model-judged)", pytest.approx(0.48))
    assert (found.calls, found.judge_calls, len(judge.engine.calls)) == (1, Merge.judge_calls, 2)


def test_a_merged_document_that_loses_an_amount_gets_a_complaint():
    documents = {"documents": ["Pay $1,000.", "Or $100, or $1,000."]}
    assert Merge().check(documents, {"merged": "Pay $1,000."}) == "These amounts are left out: $100."


def test_the_final_number_is_the_answer_and_the_worked_steps_are_left_out():
    [example] = to_examples([{"question": "How many?", "answer": "2 * 600 = 1200\n#### 1,200"}], Math())
    assert example.toDict() == {"question": "How many?", "answer": 1200}


def test_intersection_errors_are_missing_plus_surplus():
    example = dspy.Example(set1=[1, 2, 3], set2=[2, 3, 4])
    assert Intersection().measures(example, dspy.Prediction(intersection=[3, 4, 9])) == {"errors": 3}


@pytest.mark.parametrize("name", all_tasks.SUITE)
def test_no_search_consults_the_oracle_or_the_metric(name):
    def forbidden(*_):
        raise AssertionError("the search looked at the answer")

    _, module, settings, player = all_tasks.SUITE[name]
    examples, task = problems(name), TASKS[name]()
    task.oracle = task.metric = task.measures = forbidden
    assert build(module, task, player(examples, 0.3), **settings)(**examples[0].inputs()).search.calls


def test_a_copy_of_a_program_is_judged_once_too():
    direct = build(Direct, Merge(), lambda call: "5")
    assert evaluate(direct.replace(calls=9), OWN["merge"][:1], direct.task.metric).judge_calls == 2


def test_a_problem_that_the_task_cannot_start_is_refused_by_its_number():
    with pytest.raises(ValueError, match="row 2: A crossword has ten clues"):
        to_examples([{"clues": CLUES}, {"clues": CLUES[:9]}], Crosswords())


def test_a_name_inside_another_word_is_no_mention():
    assert TASKS["keywords"]().check({"text": "Indian food in India."}, {"countries": ["India"]}) is None


@pytest.mark.parametrize(("name", "row"), [("crosswords", {"clues": CLUES}), ("keywords", {"text": "To Peru."})])
def test_problems_without_the_answers_that_the_metric_needs_are_refused_before_any_call(name, row):
    direct = build(Direct, TASKS[name](), lambda call: "none")
    with pytest.raises(ValueError, match="1 of 1 problems have no"):
        evaluate(direct, [row])
    assert not direct.lm.engine.calls


def test_a_metric_that_asks_no_judge_is_called_from_one_thread():
    threads = set()

    def metric(example, pred):
        threads.add(threading.get_ident())
        time.sleep(0.002)
        return 1

    evaluate(build(Direct, Math(), lambda call: "3"), OWN["math"], metric)
    assert len(threads) == 1
