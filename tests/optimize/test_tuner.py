import json
from pathlib import Path

import dspy
import mlflow
import pytest
from datasets import Dataset
from dspy.lm15 import AuthError

from dspy_thoughts import Budget, GraphOfThoughts, ThoughtTuner, TreeOfThoughts, invent_examples, load
from dspy_thoughts.data.splits import split
from dspy_thoughts.tasks import Game24, Sorting
from fakes.players import numbers, plays_24, sorts
from fakes.scripted import build, scripted

pytestmark = pytest.mark.usefixtures("workdir")

BASELINES = ["direct", "chain of thought", "tuned chain of thought", "tuned self-consistency"]
PUZZLES = invent_examples(Game24(), 30)
LISTS = invent_examples(Sorting(), 30)


@pytest.fixture(scope="module")
def tuning(_store):
    """A tree tuned on a scripted model that errs less once it has demos."""
    student = build(TreeOfThoughts, Game24(), plays_24(0.5, 0.02), branching=3, beam_width=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(_store)
        return student, ThoughtTuner(trials=5, candidates=2, demos=4, space={"strategy": ["beam"]}).compile(
            student, trainset=PUZZLES
        )


def test_tuning_improves_a_tree_on_held_out_problems(tuning):
    report = tuning[1].report
    assert list(report.test) == [*BASELINES, "paths at equal cost", "untuned", "tuned"]
    assert report.gain().low > 0
    assert "Tuning helped" in str(report)
    assert report.roles["generator"].after > report.roles["generator"].before


def test_the_student_is_left_as_it_was(tuning):
    student, tuned = tuning
    assert not student.generator.demos and student.evaluator.calibration is None and student.report is None
    assert len(tuned.generator.demos) == tuned.report.settings["generator.demos"] > 0


def test_the_evaluator_gets_balanced_demos_a_calibration_and_a_report_by_depth(tuning):
    _, tuned = tuning
    assert sorted(demo.promising for demo in tuned.evaluator.demos) == ["No", "No", "Yes", "Yes"]
    assert tuned.evaluator.calibration is not None
    role = tuned.report.roles["evaluator"]
    assert role.after > role.before
    assert [depth.depth for depth in role.depths_after] == [1, 2]
    for before, after in zip(role.depths_before, role.depths_after, strict=True):
        assert after.auroc >= before.auroc
        assert after.calibration_error < before.calibration_error


def test_the_untuned_program_is_the_first_trial(tuning):
    student, tuned = tuning
    first = tuned.report.program(tuned.report.trials[0])
    assert first.settings == student.settings and not first.generator.demos


def test_mlflow_has_a_parent_and_a_child_for_each_trial(tuning, tmp_path):
    student, tuned = tuning
    client = mlflow.MlflowClient(tuned.report.tracking_uri)
    parent = client.get_run(tuned.report.run_id)
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["score"] == tuned.report.test["tuned"].score.mean
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    ablations = tuned.report.ablations
    kinds = ["ablation"] * len(ablations) + ["baseline"] * 6 + ["trial"] * 5
    assert sorted(run.data.tags["thoughts.kind"] for run in children) == kinds
    assert parent.data.metrics["ablation.no_evaluator.gain"] == ablations["no evaluator"].gain.mean
    assert parent.data.metrics["ablation.generator.score"] == ablations["generator"].score.mean
    for run in (parent, *children):
        is_pruned = run.data.tags.get("pruned") == "True"
        assert run.info.status == ("KILLED" if is_pruned else "FINISHED")
        assert {"partial." * is_pruned + name for name in ("score", "calls", "tokens")} <= run.data.metrics.keys()
        assert ("score" in run.data.metrics) != is_pruned
        assert {"task", "method", "model", "split", "seed", "data_digest", "version.dspy"} <= run.data.params.keys()
        assert {"program.json", "prompts", "results.json"} <= {f.path for f in client.list_artifacts(run.info.run_id)}
        assert run.info.run_name.endswith(tuned.report.run_name)
    plots = {Path(file.path).stem for file in client.list_artifacts(parent.info.run_id, "plots")}
    assert {"score_against_tokens", "history", "reliability.evaluator"} <= plots
    assert client.list_artifacts(parent.info.run_id, "prompts_before")
    logged = load(client.download_artifacts(parent.info.run_id, "program.json", tmp_path), lm=student.lm)
    assert logged.settings == tuned.settings
    assert not mlflow.is_tracking_uri_set() and mlflow.active_run() is None


def test_a_tuned_program_answers_the_same_after_save_and_load(tuning, tmp_path, recwarn):
    student, tuned = tuning
    tuned.save(tmp_path / "tot.json")
    loaded = load(tmp_path / "tot.json", lm=student.lm)
    before, after = (program(numbers="4 5 6 10").search for program in (tuned, loaded))
    assert after.graph.model_dump() == before.graph.model_dump()
    assert not [warning for warning in recwarn if "calibrated" in str(warning.message)]


def test_a_calibration_for_another_model_warns_and_drops_the_threshold(tuning):
    program = tuning[1].replace(threshold=1.0, use_moves=True, beam_width=2)
    assert program(numbers="4 5 6 10").answer is None
    program.lm = scripted(plays_24())
    with pytest.warns(UserWarning, match="since it was calibrated"):
        assert program(numbers="4 5 6 10").search.stop_reason == "solved"


def test_test_problems_are_not_touched_until_the_study_has_ended():
    student = build(GraphOfThoughts, Sorting(), sorts(0.4, 0), use_merge=False)
    calls, marks = student.lm.engine.calls, {}
    tuner = ThoughtTuner(
        baselines=False, trials=3, candidates=1, progress=lambda status: marks.setdefault(status.stage, len(calls))
    )
    tuner.compile(student, trainset=LISTS)
    held_out = [example.numbers for example in split(LISTS).test]
    asked = [n for n, call in enumerate(calls) if numbers(call.field("Numbers")) in held_out]
    assert min(asked) >= min(mark for stage, mark in marks.items() if stage.startswith("Testing"))
    assert not [text for call in calls for text, _ in call.demos if numbers(text)[:8] in held_out]


def test_a_graphs_roles_are_each_compiled_on_their_own_states():
    student = build(GraphOfThoughts, Sorting(), sorts(0.6, 0.1), use_merge=False, use_score=False)
    tuned = ThoughtTuner(baselines=False, ablations=False, trials=3, candidates=2, demos=4).compile(
        student, trainset=LISTS
    )
    assert all(role.train_states for role in tuned.report.roles.values())
    for demo in tuned.aggregator.demos:
        assert len(demo.parts) == 2 and demo.sorted_numbers == sorted(demo.numbers)
    assert len(tuned.aggregator.demos) == tuned.report.settings["aggregator.demos"] > 0
    assert tuned.report.roles["aggregator"].gain.n > 1
    assert tuned.report.settings.keys() >= {"parts", "samples", "rounds"}
    assert tuned.report.test["empty answer"].measures["errors"].mean == 8


def test_a_role_whose_job_code_does_stays_untuned_and_the_report_says_so():
    tuned = ThoughtTuner(baselines=False, ablations=False, trials=2, candidates=1).compile(
        build(GraphOfThoughts, Sorting(), sorts(0.4, 0)), trainset=LISTS
    )
    assert "The aggregator was not tuned: code does its job" in tuned.report.details()
    assert not tuned.aggregator.demos and not tuned.evaluator.demos


def test_demos_that_hurt_are_not_kept():
    tuned = ThoughtTuner(baselines=False, ablations=False, trials=4, candidates=2).compile(
        build(GraphOfThoughts, Sorting(), sorts(0, 0.9)), trainset=LISTS
    )
    assert not tuned.generator.demos
    assert str(tuned.report).startswith("The tuning was discarded")


def test_a_users_teleprompter_gets_the_roles_metric_and_the_role_keeps_its_model():
    student = build(GraphOfThoughts, Sorting(), sorts(0.9))
    student.generator.set_lm(own := scripted(sorts(0.5, 0)))
    stock = dspy.BootstrapFewShot(metric_threshold=1, max_bootstrapped_demos=3, max_labeled_demos=0)
    tuned = ThoughtTuner(baselines=False, ablations=False, trials=2, teleprompter={"generator": stock}).compile(
        student, trainset=LISTS
    )
    assert tuned.report.roles["generator"].prompt == "BootstrapFewShot"
    assert [demo.sorted_numbers == sorted(demo.numbers) for demo in tuned.generator.demos] == [True] * 3
    assert tuned.generator.lm is own and stock.metric is None
    assert "generator" in dict(tuned.named_predictors())


def test_a_bad_key_inside_a_teleprompter_stops_the_tuning():
    stages, refused = [], []

    def refuse(call):
        if not any(status.stage.startswith("Compiling") for status in stages):
            return sorts()(call)
        refused.append(call)
        raise AuthError("bad key")

    student = build(GraphOfThoughts, Sorting(), refuse)
    tuner = ThoughtTuner(teleprompter=dspy.BootstrapFewShot(max_errors=1000), progress=stages.append)
    with pytest.raises(dspy.LMAuthError):
        tuner.compile(student, trainset=LISTS)
    assert len(refused) == 1


def test_a_plain_signature_on_a_dataset_has_its_settings_tuned():
    def script(call):
        return 0.5 if call.role == "evaluator" else "Answer: " + str(sum(numbers(call.field("Question"))))

    rows = Dataset.from_list([{"question": f"{n} + 1", "answer": str(n + 1)} for n in range(20)])
    student = build(TreeOfThoughts, "question -> answer: int", script)
    report = ThoughtTuner(trials=4, space={"branching": [1]}).compile(student, trainset=rows).report
    assert report.settings["branching"] == 1  # as good as 3, and cheaper
    assert report.recommended == "direct" and "Use direct" in str(report)
    assert report.program("direct")(question="2 + 3").search.calls == 1
    assert "Search made no clear difference" in str(report)
    assert json.loads(report.model_dump_json())["test"]["tuned"]["score"]["mean"] == 1


@pytest.mark.parametrize(
    ("options", "trainset", "message"),
    [
        ({"space": {"beam": [1]}}, PUZZLES, "Unknown setting 'beam'"),
        ({"space": {"beam_width": [0]}}, PUZZLES, "beam_width=0"),
        ({"space": {"beam_width": 3}}, PUZZLES, "must be a list"),
        ({"space": {"generation": ["sample", "propose"]}}, PUZZLES, "cannot vary"),
        ({"teleprompter": {"critic": None}}, PUZZLES, "no role 'critic'"),
        ({"teleprompter": "best"}, PUZZLES, "not a teleprompter"),
        ({"teleprompter": dspy.COPRO}, PUZZLES, "not a teleprompter"),
        ({"space": {"critic.lm": ["x"]}}, PUZZLES, "neither a setting"),
        ({"budget": Budget(dollars=1)}, PUZZLES, "no known price"),
        ({"storage": "studies.db"}, PUZZLES, "not a database URL"),
        ({"trials": 0}, PUZZLES, "greater than or equal to 2"),
        ({}, PUZZLES[:3], "Too few distinct problems"),
    ],
)
def test_bad_options_are_refused_before_any_call(options, trainset, message):
    student = build(TreeOfThoughts, Game24(), plays_24())
    with pytest.raises(ValueError, match=message):
        ThoughtTuner(**options).compile(student, trainset=trainset)
    assert not student.lm.engine.calls


def test_the_forecast_for_a_plan_of_the_users_is_a_ceiling_and_says_so():
    class Own(GraphOfThoughts):
        def plan(self, run):
            return run.generate([run.root])

    own, built_in = (
        ThoughtTuner().estimate(build(m, Sorting(), sorts(0)), trainset=LISTS) for m in (Own, GraphOfThoughts)
    )
    assert "Ceiling" in str(own) and "Ceiling" not in str(built_in)


def test_where_demos_hurt_the_untuned_prompt_stays_and_the_report_shows_what_it_passed_over():
    student = build(GraphOfThoughts, Sorting(), sorts(0, 1), use_merge=False)
    report = (
        ThoughtTuner(baselines=False, ablations=False, trials=2, candidates=1, demos=2)
        .compile(student, trainset=LISTS)
        .report
    )
    role = report.roles["aggregator"]
    assert (role.prompt, role.before, role.after, role.passed_over) == ("untuned", 1, 1, 0.875)
    assert "Validation kept the untuned aggregator" in report.details()
