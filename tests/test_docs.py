"""The manual's examples run, on a scripted model, and what it names exists."""

import re
import shlex
import threading
from pathlib import Path

import dspy
import openai
import pytest
import typer.main
import uvicorn
from typer.testing import CliRunner

import dspy_thoughts as dt
from dspy_thoughts.cli import resolve
from dspy_thoughts.cli.app import app
from dspy_thoughts.modules.methods import METHODS
from dspy_thoughts.search.strategies import BUILT_IN
from fakes.players import adds_up, calculates, reasons, sums
from fakes.scripted import scripted, trainable

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
COMMANDS = typer.main.get_command(app).commands


def names_a_city(call):
    return 0.5 if call.role == "evaluator" else ["None", *re.findall(r"office in (\w+)", call.text)][-1]


MARKS = {"training": pytest.mark.real_model, "mlflow": [pytest.mark.tracked, pytest.mark.slow]}
TUTORIALS = {"tutorial-tree": lambda call: call.rng.random(), "tutorial-graph": names_a_city}
ROWS = "question,answer\n" + "".join(f"{n} + 3 + 4,{n + 7}\n" for n in range(30))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=MARKS.get(page, ()))
        for page in sorted(PAGES.keys() - {"own-code", *TUTORIALS})
        if blocks(page, "python")
    ],
)
def test_a_pages_examples_run(page, workdir, monkeypatch):
    lm = scripted(reasons if page in ("methods", "architecture", "tutorial-deploy", "long-inputs") else adds_up(0.3))
    lm = trainable(adds_up(0.3), adds_up(0.05)) if page == "fine-tuning" else lm
    monkeypatch.setattr(dspy, "configure", lambda **_: None)  # The README's would name a hosted model.
    code = "\n".join(blocks(page, "python"))
    if page == "records":
        code = code.replace("dspy.LM(", "model(")
    names = {"model": lambda name: scripted(lambda call: "Reasoning: Add.\nAnswer: 80\nUnit: None")}
    Path("mine.csv").write_text(ROWS)
    with dspy.context(lm=lm, adapter=dt.CompactAdapter()):
        dt.TreeOfThoughts("question -> answer: int").save("tuned.json")
        exec(code, names)
        program = names.get("tuned") or names.get("tot")
        assert (program(question="1 + 2") if program else names["pred"]).search.calls


def test_the_manuals_new_strategy_and_new_evaluator_are_tuned_saved_and_loaded(workdir):
    def built():
        exec("\n".join(blocks("architecture", "python")), names := {})
        return names["tot"].replace(branching=2)

    rows = [row | {"answer": str(row["answer"])} for row in sums(24)]
    with dspy.context(lm=scripted(adds_up(0.4, 0.05)), adapter=dt.CompactAdapter()):
        tuner = dt.ThoughtTuner(trials=3, candidates=1, demos=2, rollouts=2, baselines=False, ablations=False)
        report = tuner.compile(built(), trainset=rows).report
        (tuned := report.program(report.trials[1])).save("tuned.json")
        (loaded := built()).load("tuned.json")
    assert all("width" in trial.point for trial in report.trials[1:])
    assert report.roles["evaluator"].train_states and tuned.evaluator.calibration
    assert loaded.dump_state() == tuned.dump_state()


@pytest.mark.slow
@pytest.mark.parametrize(("place", "file"), [(0, "rag.py"), (1, "calculator.py")])
def test_a_recipe_searches_tunes_saves_loads_and_serves_in_ten_lines(place, file, workdir, monkeypatch, capsys):
    own, recipe, *_, sandboxed = blocks("own-code", "python")[2 * place :]
    command, answers, run = blocks("own-code", "sh")[place], [], uvicorn.Server.run
    assert len((recipe + command).splitlines()) <= 10

    def serve_one_request(server, sockets):
        (thread := threading.Thread(target=run, args=(server, sockets))).start()
        try:
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{sockets[0].getsockname()[1]}/v1", api_key="none")
            reply = client.chat.completions.create(model="any", messages=[{"role": "user", "content": "1 + 2"}])
            answers.append(reply.choices[0].message.content)
        finally:
            server.should_exit = True
            thread.join()

    lm = scripted([adds_up(0), calculates()][place])
    Path(file).write_text(own)
    Path("mine.csv").write_text(ROWS)
    monkeypatch.syspath_prepend(workdir)
    monkeypatch.setattr(uvicorn.Server, "run", serve_one_request)
    monkeypatch.setattr(resolve, "make_lm", lambda *_: lm)
    with dspy.context(lm=lm, adapter=dt.CompactAdapter()):
        exec(recipe + sandboxed, {})
    assert capsys.readouterr().out.split() == ["12"]
    options = ["--port", "0", "--model", "scripted", "--set", "adapter=compact"]
    CliRunner().invoke(app, [*command.split()[1:], *options], catch_exceptions=False)
    assert answers == ["3"]


@pytest.mark.parametrize("page", sorted(TUTORIALS))
def test_a_tutorials_files_commands_and_code_run(page, tmp_path, monkeypatch):
    """With fewer problems, and a prompted evaluator."""
    lm, names = scripted(TUTORIALS[page]), {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(resolve, "make_lm", lambda *_: lm)
    file, code = blocks(page, "python")
    Path(file.split()[1]).write_text(file)
    exec(file, {"__name__": "script"})
    for command in re.findall(r"^thoughts (.*)", "".join(blocks(page, "sh")).replace("\\\n", " "), re.MULTILINE):
        smaller = re.sub(r"--(train|val|test) \d+", r"--\1 4", re.sub(r"--teleprompter \S+", "", command))
        result = CliRunner().invoke(app, [*shlex.split(smaller), "--set", "adapter=compact"], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    with dspy.context(lm=lm):
        exec(code, names)
    assert names["pred"].search.calls


def test_every_command_in_the_manual_and_in_the_help_parses():
    shown = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"^thoughts (.*)", shown, re.MULTILINE)
    lines += [command.epilog.removeprefix("Example: thoughts ") for command in COMMANDS.values()]
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert COMMANDS[name].make_context(name, arguments).params


def test_the_reference_explains_every_setting_and_lists_every_name():
    reference = PAGES["reference"].read_text()
    kinds = [*(module.settings_type for module in METHODS.values()), *BUILT_IN.values()]
    settings = {name for kind in kinds for name in kind.model_fields}
    assert not [name for name in settings if f"| `{name}` |" not in reference]
    assert not [name for name in dt.__all__ if f"`{name}`" not in reference]


def test_each_guarantee_names_a_test():
    tests = {name for file in ROOT.glob("tests/**/*.py") for name in re.findall(r"def (test_\w+)", file.read_text())}
    named = set(re.findall(r"`(test_\w+)`", PAGES["guarantees"].read_text()))
    assert named and not named - tests


@pytest.mark.parametrize("page", sorted(PAGES))
def test_a_pages_links_lead_somewhere(page):
    for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
