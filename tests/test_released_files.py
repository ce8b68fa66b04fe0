"""What 28db587 stored behaves as it did then. These tests use the public API alone, and scripted models.

That release wrote everything in `formats/28db587`, which is never made again. `expected.json` holds what `behaviour`
returned there, for each file once it was loaded. Paths within the pickles are blanked, and `runs.zip` holds MLflow's
runs without their plots.
"""

import csv
import gzip
import hashlib
import json
import re
import sqlite3
import sys
import warnings
import zipfile
from contextlib import closing
from pathlib import Path
from random import Random

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.tasks import Sorting
from fakes.players import adds_up, reasons, sorts, sums
from fakes.scripted import Engine, Unsure
from fakes.server import Server

# A stale calibration, or a trained evaluator that no longer fits, is a warning.
pytestmark = [pytest.mark.filterwarnings("error::UserWarning"), pytest.mark.filterwarnings("ignore:These settings")]
needs_311 = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a pickle holds one Python's bytecode")

FILES = Path(__file__).with_name("formats") / "28db587"
SUM, QA = "question -> answer: int", "question, passages: list[str] -> answer"
SUMS = [{"question": question} for question in ("41 + 2 + 7", "58 + 6 + 3", "73 + 9 + 5")]
LOCAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def expected():
    return json.loads((FILES / "expected.json").read_text())


def model(script, name="released"):
    return dspy.LM(f"scripted/{name}", engine=Engine(script, True, 0), cache=False, seed=0, max_tokens=200)


def boxes(start, stop):
    rows = []
    for n in range(start, stop):
        passages = [f"Box {n + other * 100} holds item{n}x{other}." for other in range(4)]
        Random(n).shuffle(passages)
        rows.append({"question": f"What is in box {n}?", "passages": passages, "answer": f"item{n}x0"})
    return rows


def inventories(start, stop):
    rows = []
    for n in range(start, stop):
        items = [f"item{n}x{place}" for place in range(4)]
        document = "\n\n".join(
            f"Shelf {place} of the store, which was counted on Monday, holds {item}."
            for place, item in enumerate(items)
        )
        rows.append({"document": document, "items_held": items, "summary": " ".join(items)})
    return rows


def inputs_of(rows, *names):
    return [{name: row[name] for name in names} for row in rows]


def hesitates(call):
    """Is unsure of each sum that it gets wrong, and judges by chance."""
    if call.role == "evaluator":
        return call.rng.random()
    reply = adds_up(0.45, 0.3)(call)
    is_right = all(int(a) + int(b) == int(c) for a, b, c in re.findall(r"(\d+) \+ (\d+) = (\d+)", reply))
    return reply if is_right else Unsure(reply)


def votes(call):
    return str(call.rng.randint(1, 2)) if call.role == "voter" else adds_up(0.4, 0.1)(call)


def reasons_and_judges(call):
    reply = adds_up(0.4, 0.1)(call)
    return f"Plan: Check it.\nPromising: {'Yes' if reply > 0.5 else 'No'}" if call.role == "evaluator" else reply


def judges_several(call):
    """Gives a verdict for each numbered candidate."""
    if call.role != "evaluator":
        return adds_up(0.4, 0.1)(call)
    steps = re.findall(r"(\d+) \+ (\d+) = (\d+)|Answer:", call.field("Candidates"))
    return ", ".join("impossible" if a and int(a) + int(b) != int(c) else "sure" for a, b, c in steps)


def picks_a_box(call):
    """Is sure only of the right passage, and judges by chance."""
    if call.role == "evaluator":
        return call.rng.random()
    item = re.findall(r"item\w+", call.text)[-1]
    reply = f"Reasoning: Read.\nAnswer: {item}" if "Reasoning:" in call.system else item
    return reply if item.endswith("x0") else Unsure(reply)


def judges_boxes(call):
    if call.role == "evaluator":
        return 0.6 * call.field("Candidate").endswith("x0") + 0.4 * call.rng.random()
    return picks_a_box(call)


def collects(separator):
    """Merges lose items unless there are demos."""

    def script(call):
        if call.role == "evaluator":
            return call.rng.random()
        items = re.findall(r"item\d+x\d", call.text)
        return separator.join(items if call.demos or call.role == "generator" else items[:1]) or "none"

    return script


class CheckThenAsk(dspy.Module):
    """A user's evaluator, built as the manual shows: code rejects a wrong sum, and a prompt values the rest."""

    def __init__(self, prompted):
        self.prompted = prompted

    def forward(self, candidate, **inputs):
        if any(int(a) + int(b) != int(c) for a, b, c in re.findall(r"(\d+) \+ (\d+) = (\d+)", candidate)):
            return dspy.Prediction(value=0.0)
        return self.prompted(candidate=candidate, **inputs)


class Pipeline(dspy.Module):
    def __init__(self):
        super().__init__()
        self.solve = beam(scoring="logprob")

    def forward(self, question):
        return self.solve(question=question)


def beam(**settings):
    return dt.TreeOfThoughts(SUM, strategy="beam", branching=3, beam_width=1, adapter="compact", **settings)


def with_evaluator(make, **settings):
    tree = beam(**settings)
    tree.evaluator = make(tree.evaluator)
    return tree


def reasoning_evaluator(prompted):
    return dspy.ChainOfThought(prompted.signature)


# These are constructed before their files are loaded.
CONSTRUCTED = {
    "own-evaluator": lambda: with_evaluator(CheckThenAsk),
    "own-reasoning-evaluator": lambda: with_evaluator(reasoning_evaluator, scoring="verdict"),
    "pipeline-signals": Pipeline,
    "pipeline-network": Pipeline,
}


BOXES = inputs_of(boxes(90, 92), "question", "passages")
DOCUMENTS = inputs_of(inventories(90, 92), "document")
LISTS = [dict(example.inputs().items()) for example in dt.invent_examples(Sorting(), 40)[-2:]]
# By file, the script that it was tuned with and the inputs that it is run on.
CASES = {
    "chains": (adds_up(0.5, 0.3), SUMS),
    "forks": (adds_up(0.5, 0.4), SUMS),
    "beam": (adds_up(0.4, 0.1), SUMS),
    "vote": (votes, SUMS),
    "rating": (adds_up(0.4, 0.1), SUMS),
    "value-batch": (judges_several, SUMS),
    "signals-chains": (hesitates, SUMS),
    "signals-beam": (hesitates, SUMS),
    "network": (hesitates, SUMS),
    "split-joined": (collects(", "), DOCUMENTS),
    "split-merged": (collects(", "), DOCUMENTS),
    "split-collecting": (collects(" "), DOCUMENTS),
    "split-competing": (judges_boxes, BOXES),
    "split-signals": (picks_a_box, BOXES),
    "graph": (sorts(0.5, 0.2), LISTS),
    "best-of-n": (adds_up(0.4, 0.2), SUMS),
    "refinement": (reasons, SUMS),
    "adaptive-graph": (reasons, SUMS),
    "own-evaluator": (adds_up(0.4, 0.1), SUMS),
    "own-reasoning-evaluator": (reasons_and_judges, SUMS),
    "pipeline-signals": (hesitates, SUMS),
    "pipeline-network": (hesitates, SUMS),
}
PICKLED = ["signals-beam", "network", "split-signals", "forks", "vote", "own-evaluator", "pipeline-signals"]


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.real_model] * ("network" in name)) for name in names]


def behaviour(program, problems, *engines):
    """Run the program, and return its answers, its thoughts' scores, its calls and what it sent."""
    for engine in engines:
        engine.calls.clear()
    searches = [program(**inputs).search for inputs in problems]
    calls = [call for engine in engines for call in engine.calls]
    requests = (json.dumps([call.demos, call.text]).encode() for call in calls)
    return {
        "answers": [search.outputs for search in searches],
        "calls": [search.calls for search in searches],
        "calls by engine": [len(engine.calls) for engine in engines],
        "instructions": sorted({call.system for call in calls}),
        "demos and inputs": " ".join(sorted(hashlib.sha256(request).hexdigest()[:6] for request in requests)),
        "confidence": [search.confidence for search in searches],
        "scores": [thought.score for search in searches for thought in search.graph.thoughts],
    }


def assert_same(found, released):
    for name, value in released.items():
        assert found[name] == (pytest.approx(value, abs=1e-3) if name in ("scores", "confidence") else value), name


def load(name, lm):
    path = FILES / f"{name}.json"
    if name in CONSTRUCTED:
        program = CONSTRUCTED[name]()
        program.load(path)
        return program
    return dt.load(path, lm=lm)


def run_file(name, opener=load):
    script, problems = CASES[name]
    with dspy.context(lm=(lm := model(script))):
        return behaviour(opener(name, lm), problems, lm.engine)


@pytest.mark.parametrize("name", cases(CASES))
def test_a_saved_program_behaves_as_it_did(name, expected):
    released = expected[name]
    if name == "own-reasoning-evaluator":  # That release ignored `scoring` for it, and asked for Yes or No.
        released = {key: released[key] for key in ("answers", "calls")}
    assert_same(run_file(name), released)


@pytest.mark.parametrize("name", cases(name for name in CASES if name not in CONSTRUCTED))
def test_a_saved_program_loses_nothing_when_it_is_saved_again(name, expected, tmp_path):
    def save_and_load(name, lm):
        load(name, lm).save(tmp_path / "again.json")
        return dt.load(tmp_path / "again.json", lm=lm)

    assert_same(run_file(name, save_and_load), expected[name])


def unpickle(name, _):
    return dspy.load(FILES / f"pickle-{name}", allow_pickle=True)


@needs_311
@pytest.mark.parametrize("name", cases(PICKLED))
def test_a_pickled_program_behaves_as_it_did(name, expected):
    assert_same(run_file(name, unpickle), expected[name])


@needs_311
def test_a_pickled_pipeline_keeps_its_report():
    report = unpickle("pipeline-signals", None).report
    assert report.test["tuned"].score.n == 4 and len(report.trials) == 2 and "signals" in report.details()


def load_pickled_state(name, _):
    program = beam()
    program.load(FILES / f"{name}.pkl", allow_pickle=True)
    return program


def test_a_pickled_state_behaves_as_it_did(expected):
    assert_same(run_file("signals-beam", load_pickled_state), expected["signals-beam"])


def run_smaller_model():
    lm = model(adds_up(0.4, 0.1))
    with Server(adds_up(0.3)) as server:
        program = dt.load(FILES / "smaller-model.json", lm=lm, api_base=server.url)
        return behaviour(program, SUMS, lm.engine, server.engine)


def test_a_cascade_with_a_smaller_model_sends_each_model_what_it_did(expected):
    assert_same(run_smaller_model(), expected["smaller-model"])


def several_models():
    return [model(adds_up(0.6), "weak"), model(adds_up(0.3), "strong")]


def run_several_models():
    models = several_models()
    return behaviour(dt.load(FILES / "models.json", models=models), SUMS, *(lm.engine for lm in models))


def test_a_vote_of_several_models_sends_each_what_it_did(expected):
    assert_same(run_several_models(), expected["models"])


def colours(start, stop):
    rows = []
    for n in range(start, stop):
        rng = Random(n)
        things, shades = rng.sample(["door", "car", "hat", "cup", "boat"], 3), rng.sample(["red", "blue", "green"], 3)
        passages = [f"The {thing} is {shade}." for thing, shade in zip(things, shades, strict=True)]
        rows.append({"question": f"What colour is the {things[n % 3]}?", "passages": passages, "answer": shades[n % 3]})
    return rows


def run_probe():
    program = dt.load(FILES / "probe.json", lm=dt.local_lm(LOCAL_MODEL, precision="float32", cache=False))
    return behaviour(program, inputs_of(colours(90, 91), "question", "passages"))


@pytest.mark.slow
@pytest.mark.real_model
def test_a_probe_gives_the_scores_that_it_did(expected):
    assert_same(run_probe(), expected["probe"])


def review_marks(name, folder):
    data, out = folder / "sums.jsonl", folder / "answers.csv"
    data.write_text("\n".join(map(json.dumps, inputs_of(sums(216)[200:], "question"))))
    dt.run_batch(load(name, model(CASES[name][0])), data, out, max_error={"chains": 0.25, "signals-chains": 0.12}[name])
    with out.open(encoding="utf-8-sig", newline="") as file:
        return [row["review"] for row in csv.DictReader(file)]


@pytest.mark.parametrize("name", ["chains", "signals-chains"])
def test_a_held_out_test_marks_the_same_rows_for_review(name, expected, tmp_path):
    assert review_marks(name, tmp_path) == expected[f"review {name}"]


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("name", ["beam", "split-competing"])
def test_a_searchs_json_record_opens_whole(name):
    text = (FILES / f"search-{name}.json").read_text()
    search, stored = dt.Search.model_validate_json(text), json.loads(text)
    del stored["conclusion"]  # It is worded afresh from the other fields.
    assert holds(json.loads(search.to_json()), stored)
    assert str(search.outputs["answer"]) in search.to_html()


def tuning(name, **options):
    """Return a study's tuner, its student and its data."""
    options = {"trials": 2, "candidates": 1, "demos": 2, "baselines": False, "ablations": False} | options
    lm, rows = model(CASES[name][0]), sums(28)
    data = {"trainset": rows[:16], "valset": rows[16:24], "testset": rows[24:]}
    if name == "chains":  # It has every stage: a cap, baselines and ablations.
        options |= {"budget": dt.Budget(calls=5000), "baselines": True, "ablations": True}
        return dt.ThoughtTuner(**options), dt.TreeOfThoughts(SUM, lm=lm, adapter="compact"), data
    if name == "split-signals":  # The tuner trained this one unasked.
        data = {"trainset": boxes(0, 40), "valset": boxes(40, 52), "testset": boxes(52, 56)}
        options |= {"space": {"keep": [1]}}
        return dt.ThoughtTuner(**options), dt.GraphOfThoughts(QA, lm=lm, adapter="compact", split="passages"), data
    trainer = dt.EvaluatorTrainer(layers=1, rounds=1, problems=16) if name == "network" else "signals"
    options |= {"teleprompter": {"evaluator": trainer}, "rollouts": 3, "space": {"band": [0.2], "near_cut": [0]}}
    return dt.ThoughtTuner(**options), beam(lm=lm, scoring="logprob"), data


def finish(tuner, student, **data):
    """Return the tuned program, and how many calls that took."""
    with warnings.catch_warnings():
        # A report tries each role's untuned prompt, which signals were not fitted on.
        warnings.filterwarnings("ignore", "The trained evaluator .* was fitted on another")
        return tuner.compile(student, **data), len(student.lm.engine.calls)


def resume(name, file, folder):
    with closing(sqlite3.connect(database := folder / "studies.db")) as connection:
        connection.executescript("PRAGMA synchronous=OFF;" + gzip.decompress((FILES / file).read_bytes()).decode())
    tuner, student, data = tuning(name, storage=f"sqlite:///{database}")
    return finish(tuner, student, **data)


def run_tuned(name, tuned):
    return behaviour(tuned, CASES[name][1], tuned.lm.engine)


def scores_of(report):
    return {name: evaluation.scores for name, evaluation in report.test.items()}


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize("name", cases(["chains", "signals-beam", "split-signals", "network"]))
def test_a_finished_study_gives_its_program_and_its_report_with_no_call(name, expected, tmp_path):
    tuned, calls = resume(name, f"study-{name}.sql.gz", tmp_path)
    assert calls == 0 and scores_of(tuned.report) == expected[f"study {name}"]["test"]
    assert tuned.report.sent_calls == expected[f"study {name}"]["sent calls"] and "Held-out" in tuned.report.details()
    assert_same(run_tuned(name, tuned), expected[f"study {name}"]["program"])


@pytest.mark.usefixtures("workdir")
@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("chains", "in-trials"),
        pytest.param("signals-beam", "in-training", marks=pytest.mark.slow),
        ("signals-beam", "in-trials"),
    ],
)
def test_an_interrupted_study_is_finished_without_paying_again_for_its_stages(name, stop, expected, tmp_path):
    tuned, calls = resume(name, f"study-{name}-{stop}.sql.gz", tmp_path)
    released = expected[f"study {name} {stop}"]
    assert 0 < calls <= released["calls"] < expected[f"study {name}"]["sent calls"]
    assert_same(run_tuned(name, tuned), released["program"])


def restore_runs():
    """Log a tuning's runs again, with their files, since MLflow's own database is tied to its version."""
    import mlflow

    Path("mlruns").mkdir(exist_ok=True)
    client, ids = mlflow.MlflowClient(f"sqlite:///{Path('mlruns/mlflow.db').resolve()}"), {}
    experiment = client.create_experiment("released", Path("mlruns/artifacts").resolve().as_uri())
    with zipfile.ZipFile(FILES / "runs.zip") as archive:
        archive.extractall("unzipped")
    for run in json.loads(Path("unzipped/runs.json").read_text()):
        tags = {name: ids.get(value, value) for name, value in run["tags"].items()}
        run_id = ids[run["id"]] = client.create_run(experiment, tags=tags, run_name=run["name"]).info.run_id
        params = [mlflow.entities.Param(*pair) for pair in run["params"].items()]
        metrics = [mlflow.entities.Metric(*pair, timestamp=0, step=0) for pair in run["metrics"].items()]
        client.log_batch(run_id, metrics, params)
        client.log_artifacts(run_id, f"unzipped/{run['id']}")
        client.set_terminated(run_id)
    return next(iter(ids.values()))


def warm_start(run):
    tuner, student, data = tuning("signals-beam")
    return finish(tuner, student, **data, start=run)


@pytest.mark.slow
@pytest.mark.tracked
@pytest.mark.filterwarnings("default::UserWarning:mlflow")
def test_a_run_with_a_trained_evaluator_is_compared_picked_from_and_continued(expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, released = restore_runs(), expected["study signals-beam"]
    [compared] = dt.compare(run).runs
    assert compared.score.mean == sum(released["test"]["tuned"]) / len(released["test"]["tuned"])
    assert_same(run_tuned("signals-beam", dt.pick(run, lm=model(hesitates))), released["program"])
    tuned, calls = warm_start(run)
    assert calls <= expected["warm start"]["calls"] < released["sent calls"] / 4
    assert_same(run_tuned("signals-beam", tuned), expected["warm start"]["program"])
