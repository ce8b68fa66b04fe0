"""The files in `formats/` were written by the release that brought in their format. They are never made again."""

import gzip
import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import cloudpickle
import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.data.given_states import read_states
from dspy_thoughts.lm.dspy_internals import response_text
from dspy_thoughts.optimize.report.artifacts import Learnt, packed, unpacked
from dspy_thoughts.search.settings import GraphSettings, TreeSettings
from fakes.players import adds_up, calculates, sums
from fakes.scripted import Engine, scripted

FORMATS = Path(__file__).with_name("formats")


def student(**settings):
    lm = dspy.LM("scripted/sums", engine=Engine(adds_up(0.4, 0.05), True, 0), cache=False, seed=0, max_tokens=64)
    return dt.TreeOfThoughts("question -> answer: int", lm=lm, adapter="compact", **settings or {"branching": 2})


def tune(database, trials, progress=None):
    options = {"candidates": 1, "demos": 2, "rollouts": 2, "study": "sums", "progress": progress}
    tuner = dt.ThoughtTuner(trials=trials, storage=f"sqlite:///{database}", **options)
    return tuner.compile(student(), trainset=sums(24))


def holds(whole, part):
    """A later version may add to what is saved, and may lose none of it."""
    if isinstance(part, dict) and "value_samples" in part:  # Settings, of which those of other strategies did nothing.
        part = (
            TreeSettings.applicable(part)
            if "strategy" in part
            else {
                name: value for name, value in part.items() if name in whole or name not in GraphSettings.model_fields
            }
        )
    if isinstance(part, dict) and "calibration" in part and "roles" in whole:  # The evaluator holds these now.
        cascade = whole["roles"].get("evaluator", {})
        prompted = cascade.get("parts", {}).get("module", cascade).get("fields", {})
        cheap = cascade.get("parts", {}).get("cheap", {}).get("fields", {})
        whole = whole | {
            "calibration": prompted.get("calibration"),
            "screen": {"model": None, "linear": None, "calibration": None} | cheap,
        }
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return whole == part


@pytest.mark.parametrize("name", ["program-1.json", pytest.param("program-2.json", marks=pytest.mark.real_model)])
@pytest.mark.filterwarnings("error:The evaluator's prompt")
def test_a_program_opens_whole_with_its_calibration_and_answers(name, tmp_path):
    stored, program = json.loads((FORMATS / name).read_text()), dt.load(FORMATS / name, lm=student().lm)
    program.save(tmp_path / name)
    del stored["metadata"]
    assert holds(json.loads((tmp_path / name).read_text()), stored)
    assert program.generator.demos and program(question="1 + 2 + 3").answer == 6


def test_a_program_of_whole_chains_opens_whole_with_its_confidence_calibrated():
    stored, program = json.loads((FORMATS / "program-1-chains.json").read_text()), student(temperature=0.8)
    program.load(FORMATS / "program-1-chains.json")
    assert holds(program.dump_state(), {name: part for name, part in stored.items() if name != "metadata"})
    assert program(question="1 + 2 + 3").search.confidence > 0.8


def test_a_program_with_tools_and_several_models_opens_whole(tmp_path):
    def add(a: int, b: int):
        return a + b

    stored, program = (
        json.loads((FORMATS / "program-3.json").read_text()),
        dt.load(FORMATS / "program-3.json", tools=[dt.read_only(add)]),
    )
    program.save(tmp_path / "again.json")
    assert stored.pop("metadata")["dspy_thoughts"]["format"] == 3
    assert holds(json.loads((tmp_path / "again.json").read_text()), stored) and program.generator.demos
    assert program.replace(models=[scripted(calculates())])(question="1 + 2 + 3").answer == 6


def test_a_program_that_searches_a_module_opens_whole():
    program = dt.load(
        FORMATS / "program-3-module.json", module=dspy.ChainOfThought("question -> answer: int"), lm=student().lm
    )
    assert program.generator.predict.demos and program(question="1 + 2 + 3").answer == 6


def test_states_that_teach_single_steps_open_for_a_tree_of_whole_chains_too():
    assert read_states(FORMATS / "states-1.jsonl", student(temperature=0.8)) == read_states(
        FORMATS / "states-1.jsonl", student()
    )


def test_a_study_of_a_beam_is_found_by_its_default_name(workdir, tmp_path):
    with closing(sqlite3.connect(database := tmp_path / "studies.db")) as connection:
        connection.executescript((FORMATS / "study-1-default.sql").read_text())
    tuner = dt.ThoughtTuner(trials=2, candidates=0, baselines=False, storage=f"sqlite:///{database}")
    tuned = tuner.compile(student(strategy="beam"), trainset=sums(24))
    assert tuned.settings.strategy == "beam" and tuned.report.test and not tuned.lm.engine.calls


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a pickle holds the bytecode of one version of Python")
@pytest.mark.filterwarnings("error:The evaluator's prompt")
def test_pickled_programs_open_whole():
    tuned, pipeline = (dspy.load(FORMATS / f"pickle-{name}", allow_pickle=True) for name in ("tuned", "pipeline"))
    for program, file in (tuned, "pickle-tuned/state.json"), (pipeline, "pipeline-1.json"):
        stored = json.loads((FORMATS / file).read_text())
        stored = {name: part for name, part in stored.items() if name not in ("metadata", "chains.evaluator")}
        assert holds(json.loads(json.dumps(program.dump_state())), stored)
    assert pipeline.chains.evaluator.lm.kwargs["temperature"] == 0.3 and "tuned" in str(tuned.report)
    with dspy.context(lm=student().lm):
        for program in tuned, pipeline, pipeline.frozen, pipeline.module, cloudpickle.loads(cloudpickle.dumps(tuned)):
            assert program(question="1 + 2 + 3").answer
    with dspy.context(lm=(lm := scripted(calculates()))):
        with pytest.raises(ValueError, match=r"say what add is: read_only\(add\)"):
            pipeline.agent(question="1 + 2 + 3")
        assert not lm.engine.calls
        add, note = pipeline.agent.tools
        pipeline.agent.tools = (dt.read_only(add), note)
        assert pipeline.agent(question="1 + 2 + 3").answer == 6


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a pickle holds the bytecode of one version of Python")
def test_a_search_that_was_pickled_as_its_json_state_opens_whole():
    stored = json.loads((FORMATS / "program-4.json").read_text())
    del stored["metadata"]
    program = dspy.load(FORMATS / "pickle-4", allow_pickle=True)
    assert holds(json.loads(json.dumps(program.dump_state())), stored)


def test_a_program_opens_whole_with_its_roles_models_and_options():
    stored, program = json.loads((FORMATS / "program-4.json").read_text()), dt.load(FORMATS / "program-4.json")
    assert stored.pop("metadata")["dspy_thoughts"]["format"] == 4
    assert holds(json.loads(json.dumps(program.dump_state())), stored)
    assert (program.evaluator.lm.kwargs["temperature"], program.answerer.config) == (0.3, {"max_tokens": 50})


def test_a_pipelines_file_opens_whole():
    pipeline = dspy.Module()
    pipeline.chains = dt.TreeOfThoughts("question -> answer: int")
    pipeline.frozen = dt.SelfConsistency("question -> answer: int").frozen()
    pipeline.load(FORMATS / "pipeline-1.json")
    assert pipeline.chains.generator.demos and pipeline.frozen.search.settings.samples == 3
    assert (pipeline.chains.evaluator.lm.model, pipeline.chains.evaluator.lm.kwargs["temperature"]) == (
        "openai/gpt-4o-mini",
        0.3,
    )


def test_a_file_of_labelled_states_opens_whole():
    rows = [json.loads(line) for line in (FORMATS / "states-1.jsonl").read_text().splitlines()]
    states = {(state.problem_id, state.key): state for state in read_states(FORMATS / "states-1.jsonl", student())}
    assert {state.role for state in states.values()} == {"generator", "evaluator", "answerer"}
    assert all(any(holds(state.model_dump(), row) for state in states.values()) for row in rows)


def test_a_study_gives_its_result_with_no_call_and_can_be_extended(workdir, tmp_path):
    with closing(sqlite3.connect(database := tmp_path / "studies.db")) as connection:
        connection.executescript((FORMATS / "study-1.sql").read_text())
    stages = []
    tuned = tune(database, 2, stages.append)
    assert not stages and not tuned.lm.engine.calls and tuned.report.sent_calls and tuned.report.test
    assert list(map(dict, tuned.generator.demos)) == dt.load(FORMATS / "program-1.json").generator.demos
    extended = tune(database, 3, stages.append)
    assert extended.report.trials[:2] == tuned.report.trials and stages[0].stage == "Trial 3 of 3"


def test_what_a_run_learnt_opens_whole():
    learnt = Learnt.model_validate_json(file := (FORMATS / "learnt-1.json").read_bytes())
    assert holds(json.loads(learnt.model_dump_json()), json.loads(file))
    assert learnt.roles["generator"].states and learnt.baselines["generator"].finalists and learnt.train


def test_a_runs_replies_open_whole():
    replies = unpacked(file := (FORMATS / "replies-1.json.gz").read_bytes())
    assert holds(*(json.loads(gzip.decompress(own)) for own in (packed(replies), file)))
    assert any("Answer:" in response_text(response) and response.usage.output_tokens for [response] in replies.values())


@pytest.mark.filterwarnings("error:The evaluator's prompt")
def test_a_program_with_a_cascade_and_its_study_open_whole(workdir, tmp_path):
    stored, program = json.loads((FORMATS / "program-5.json").read_text()), student(strategy="beam", branching=2)
    assert stored.pop("metadata")["dspy_thoughts"]["format"] == 5
    pickles = [dspy.load(FORMATS / "pickle-5", allow_pickle=True)] if sys.version_info[:2] == (3, 11) else []
    for opened in dt.load(FORMATS / "program-5.json"), *pickles:
        assert holds(json.loads(json.dumps(opened.dump_state())), stored) and opened.evaluator.strong.rubric
    with closing(sqlite3.connect(database := tmp_path / "studies.db")) as connection:
        connection.executescript((FORMATS / "study-2.sql").read_text())
    program.evaluator = dt.PromptEvaluator(rubric="Is the sum right?")
    options = {"candidates": 1, "demos": 2, "rollouts": 2, "baselines": False, "ablations": False, "study": "sums"}
    space, small = {"strategy": ["beam"], "band": [0.5], "max_depth": [4]}, program.lm.copy(model="scripted/small")
    tuner = dt.ThoughtTuner(trials=2, storage=f"sqlite:///{database}", cheap_lm=small, space=space, **options)
    tuned = tuner.compile(program, trainset=sums(24))
    assert tuned.dump_state()["tuning"]["roles"] == stored["tuning"]["roles"] and not program.lm.engine.calls
