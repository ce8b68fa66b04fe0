import json

import pytest
from datasets import Dataset, DatasetDict

from dspy_thoughts import ThoughtTuner, TreeOfThoughts, evaluate_states, read_examples
from dspy_thoughts.data.examples import examples_for, problem_id
from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.data.splits import split
from dspy_thoughts.optimize.labels.collect import overruled
from dspy_thoughts.tasks import Math
from fakes.players import adds_up, sums
from fakes.scripted import build

SUM = "question -> answer: int"
TREE = TreeOfThoughts(SUM)
ROW = {"role": "evaluator", "inputs": {"question": "1 + 2", "state": "", "candidate": "1 + 2 = 4"}, "label": 1}
TRACES = [
    {"input": "1 + 2 + 3", "steps": ["1 + 2 = 3", "3 + 3 = 7", "Answer: 7"], "mistake_index": 1},
    {"input": "2 + 2 + 3", "steps": ["2 + 2 = 4", "4 + 3 = 7"], "mistake_index": None},
]


def test_a_trace_labels_its_steps_up_to_the_first_wrong_one():
    states = read_states(TRACES, TREE)
    values = [(s.inputs["state"], s.inputs["candidate"], s.label) for s in states if s.role == "evaluator"]
    assert values[:2] == [("", "1 + 2 = 3", 1), ("1 + 2 = 3", "3 + 3 = 7", 0)] and len(values) == 4
    assert [s.outputs["step"] for s in states if s.role == "generator"] == TRACES[1]["steps"]


def test_a_file_a_dataset_and_a_saved_dataset_give_the_same_states(tmp_path):
    rows = [state.model_dump() for state in read_states(TRACES, TREE)]
    (tmp_path / "states.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Dataset.from_list(TRACES).save_to_disk(tmp_path / "saved")
    for source in (tmp_path / "states.jsonl", Dataset.from_list(rows), tmp_path / "saved"):
        assert read_states(source, TREE) == read_states(TRACES, TREE)


def test_a_saved_datasets_splits_are_kept(tmp_path):
    rows = sums(12)
    DatasetDict(train=Dataset.from_list(rows[3:]), test=Dataset.from_list(rows[:3])).save_to_disk(tmp_path)
    assert [example.question for example in split(read_examples(tmp_path, Math())).test] == [
        r["question"] for r in rows[:3]
    ]


def test_a_role_may_be_typed_with_capitals_and_spaces():
    assert read_states([ROW | {"role": " Evaluator "}], TREE) == read_states([ROW], TREE)


def test_a_persons_label_wins_wherever_it_stands():
    own, computed = ROW | {"label": 0}, ROW | {"source": "rollouts"}
    assert [read_states(rows, TREE)[0].label for rows in ([own, computed], [computed, own])] == [0, 0]
    assert [state.label for state in overruled(read_states([computed], TREE), read_states([own], TREE))] == [0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | {"label": 7}, "label=7"),
        (ROW | {"label": None}, "no label"),
        (ROW | {"role": "critic"}, "no role 'critic'"),
        (ROW | {"inputs": {"question": "1"}}, "'state' is missing"),
        (ROW | {"format": 2}, "format newer"),
        (TRACES[0] | {"mistake_index": 3}, "counts from 0"),
        ({"input": "1", "steps": ["a"]}, "no mistake_index"),
        ({"question": "1", "answer": 1}, "needs role"),
    ],
)
def test_a_bad_row_is_named_with_its_cause(row, message):
    with pytest.raises(ValueError, match=f"row 2: .*{message}"):
        read_states([ROW, row], TREE)


def test_an_evaluator_is_measured_on_traces_with_no_search():
    tree = build(TreeOfThoughts, SUM, adds_up(0))
    report = evaluate_states(tree, TRACES)
    assert (report.auroc.mean, report.states, report.winners, len(tree.lm.engine.calls)) == (1, 4, 3, 4)
    assert report.auroc_by_position == pytest.approx(5 / 6)


def test_the_public_traces_load(public_data):
    states = read_states(public_data / "mistakes" / "multistep_arithmetic.jsonl", TreeOfThoughts("question -> answer"))
    assert len({state.problem_id for state in states}) > 290


def test_corrected_labels_reach_the_prompt_and_those_of_test_problems_do_not(workdir):
    student = build(TreeOfThoughts, SUM, adds_up(0.5, 0), branching=2)
    data = split(examples_for(student, sums(24)))
    states = [
        {"role": "generator", "inputs": {"question": e.question, "state": ""}, "outputs": {"step": f"Mine {n}"}}
        for n, e in enumerate([*data.test, *data.train[:2]])
    ]
    states[0]["problem_id"] = problem_id(data.train[0])
    tuner = ThoughtTuner(trials=2, demos=2, candidates=1, baselines=False, ablations=False)
    tuned = tuner.compile(student, trainset=sums(24), states=states)
    assert {demo.step for demo in tuned.generator.demos} == {f"Mine {len(data.test) + n}" for n in range(2)}
