import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

import dspy
import pytest
from pydantic import BaseModel

from dspy_thoughts import Budget, GraphOfThoughts, TreeOfThoughts, load
from dspy_thoughts.tasks import Game24


def run_python(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


PIPELINE = """
import json, sys, dspy
from dspy_thoughts import Budget, TreeOfThoughts
from dspy_thoughts.scoring.calibration import Calibration

class Pipeline(dspy.Module):
    def __init__(self):
        self.rewrite = dspy.Predict("text -> question")
        self.solve = TreeOfThoughts("question -> answer: int")

program = Pipeline()
if sys.argv[1] == "save":
    solve = program.solve = program.solve.replace(strategy="beam", beam_width=7, threshold=0.25, tokens=999)
    solve.evaluator.demos = [{"question": "1 + 1", "state": "", "candidate": "2", "promising": "Yes"}]
    solve.generator.signature = solve.generator.signature.with_instructions("Be brief.")
    solve.evaluator.calibration = Calibration(fingerprint="f", overall=(1, 0), by_depth={2: (0.5, -3)})
    program.save(sys.argv[2])
else:
    program.load(sys.argv[2])
print(program.solve.tuning, program.solve.evaluator.calibration)
print(program.solve.evaluator.demos, program.solve.generator.signature.instructions)
"""


def test_a_users_module_saved_by_dspy_has_the_same_prompts_and_settings_in_a_new_process(tmp_path):
    saved, loaded = (run_python(PIPELINE, action, tmp_path / "pipeline.json") for action in ("save", "load"))
    assert loaded == saved
    assert all(part in loaded for part in ("beam_width=7", "tokens=999", "{2: (0.5, -3.0)}", "1 + 1", "Be brief."))


def test_running_a_saved_program_imports_nothing_heavy(tmp_path):
    TreeOfThoughts(Game24(), use_moves=True, beam_width=None).save(tmp_path / "tot.json")
    code = """
import sys, dspy_thoughts
print(dspy_thoughts.load(sys.argv[1])(numbers="4 5 6 10").search.stop_reason)
print({"mlflow", "optuna", "datasets", "torch", "sklearn"} & sys.modules.keys())
"""
    assert run_python(code, tmp_path / "tot.json").split() == ["solved", "set()"]


def test_listing_the_commands_imports_neither_dspy_nor_pydantic():
    code = "import sys, dspy_thoughts.cli; print({'dspy', 'pydantic'} & sys.modules.keys())"
    assert run_python(code).split() == ["set()"]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "program.json"


def edit(file, change):
    state = json.loads(file.read_text())
    change(state, state["metadata"]["dspy_thoughts"])
    file.write_text(json.dumps(state))


def test_field_names_types_and_descriptions_come_back(file):
    class Triage(dspy.Signature):
        """Sort the ticket."""

        ticket: dict[str, list[int]] = dspy.InputField(desc="as filed")
        level: Literal["low", "high"] = dspy.OutputField()
        owners: tuple[str, ...] | None = dspy.OutputField()

    GraphOfThoughts(Triage, budget=Budget(seconds=5)).save(file)
    loaded = load(file)
    assert loaded.signature.equals(Triage)
    assert [field.annotation for field in loaded.signature.fields.values()] == list(Triage.__annotations__.values())
    assert loaded.budget == Budget(seconds=5)


def test_dspys_own_load_reads_the_file(file):
    TreeOfThoughts("q -> a", beam_width=9).save(file)
    tot = TreeOfThoughts("q -> a")
    tot.load(file)
    assert tot.settings.beam_width == 9


def test_a_users_task_class_and_types_are_passed_in_and_never_imported(file):
    class Mine(Game24):
        pass

    class Planned(GraphOfThoughts):
        pass

    class Point(BaseModel):
        x: int

    class Locate(dspy.Signature):
        text: str = dspy.InputField()
        point: Point = dspy.OutputField()

    for program, remedy in [
        (TreeOfThoughts(Mine()), {"task": Mine()}),
        (Planned("q -> a"), {"into": Planned}),
        (TreeOfThoughts(Locate), {"task": Locate}),
    ]:
        program.save(file)
        with pytest.raises(ValueError, match=f"as {next(iter(remedy))}="):
            load(file)
        loaded = load(file, **remedy)
        assert (type(loaded), type(loaded.task)) == (type(program), type(program.task))


def test_a_replaced_role_loads_into_an_instance_that_has_it(file):
    def make():
        tot = TreeOfThoughts("q -> a")
        tot.evaluator = dspy.ChainOfThought(tot.evaluator.signature)
        return tot

    make().replace(beam_width=6).save(file)
    with pytest.raises(ValueError, match="as into="):
        load(file)
    assert load(file, into=make()).settings.beam_width == 6


def test_a_type_in_the_file_runs_no_code(file, tmp_path):
    TreeOfThoughts("q -> a").save(file)
    attack = f"open({str(tmp_path / 'marker')!r}, 'w')"
    edit(file, lambda _, manifest: manifest["signature"]["inputs"][0].update(type=attack))
    with pytest.raises(ValueError, match="not a built-in"):
        load(file)
    assert not (tmp_path / "marker").exists()


def test_models_are_saved_by_name_with_no_secret_or_address(file):
    secrets = {"api_key": "CANARY", "extra_headers": {"x-key": "CANARY"}}
    tot = TreeOfThoughts("q -> a", lm=dspy.LM("hosted_vllm/mine", api_base="http://CANARY.invalid", **secrets))
    tot.evaluator.set_lm(dspy.LM("openai/gpt-4o-mini", **secrets))
    tot.save(file)
    assert "CANARY" not in file.read_text()
    assert load(file).evaluator.lm.model == "openai/gpt-4o-mini"
    with pytest.raises(ValueError, match="address is not saved"):
        load(file)(q="?")


def test_a_failed_save_leaves_the_old_file_whole(file):
    tot = TreeOfThoughts("q -> a")
    tot.save(file)
    before = file.read_bytes()
    tot.generator.demos = [{"q": object()}]
    with pytest.raises(ValueError, match="serialize"):
        tot.save(file)
    assert file.read_bytes() == before and list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state, _: state.pop("metadata"), "not a program saved by"),
        (lambda state, _: state.pop("generator"), "damaged"),
        (lambda state, _: state["tuning"]["settings"].update(beam_width=0), "beam_width=0"),
        (lambda _, manifest: manifest.update(format=99), "Upgrade dspy-thoughts"),
    ],
)
def test_a_damaged_or_newer_file_gets_a_clear_error(file, change, message):
    TreeOfThoughts("q -> a").save(file)
    edit(file, change)
    with pytest.raises(ValueError, match=message):
        load(file)


def test_a_file_for_another_signature_is_refused(file):
    TreeOfThoughts("q -> a").save(file)
    with pytest.raises(ValueError, match="made for the signature q: str -> a: str"):
        load(file, task="q -> a: int")


def test_every_public_name_resolves_and_has_a_docstring():
    import dspy_thoughts

    assert all(getattr(dspy_thoughts, name).__doc__ for name in dspy_thoughts.__all__)
    assert Path(dspy_thoughts.__file__).with_name("py.typed").exists()
