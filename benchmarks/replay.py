"""GPT-4's recorded Game of 24 run, REPLAYED to the real search and the real tuner as a DSPy engine.

A request gets the first reply or value recorded for its state in its puzzle. With none it gets an empty reply, which
still counts. Every request counts as one token, so the tuner's cost is the number of requests.

    python benchmarks/replay.py game24_gpt4_beam5.json [--json]
"""

import contextlib
import json
import math
import re
import tempfile
from pathlib import Path

import dspy
import typer
from dspy.lm15 import Message, Response, TokenLogprob, TopLogprob, Usage
from rich.console import Console

from dspy_thoughts import ThoughtTuner, TreeOfThoughts, evaluate
from dspy_thoughts.eval.tables import table
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import Numbers
from fakes.scripted import Call

# Three verdicts of "sure".
TOP_VALUE = 60
EVERY_PROPOSAL = 64
SPACE = {
    "strategy": ["beam", "widening", "dfs", "best_first"],
    "branching": [EVERY_PROPOSAL],
    "beam_width": [5],
    "max_expansions": [None, 12],
    "order": ["value", "proposal"],
    "try_last": [False, True],
    "sure": [None, 0.5],
    "threshold": [None, 0.01, 0.05],
    "generator.prompt": ["untuned"],
}


class ByPuzzle(Game24):
    """Its prompts name the puzzle, so that no recording and no cached reply serves another."""

    self_contained = False


def rounded(numbers):
    return tuple(sorted(round(float(number), 2) for number in numbers))


def recorded_state(puzzle, path):
    """The numbers that GPT-4 was shown after these steps."""
    left = re.search(r"left: ([^)]*)", path.strip().rpartition("\n")[2])
    with contextlib.suppress(ValueError):
        return rounded((left[1] if left else "?" if path else puzzle).replace(",", " ").split())
    return None


class Replay:
    def __init__(self, recording):
        self.steps, self.values, self.task = {}, {}, Game24()
        for step in (step for puzzle in recording for step in puzzle["steps"]):
            for parent in step["ys"]:
                depth = parent.count("\n") + 1
                own = [y for y in step["new_ys"] if y.startswith(parent) and y.count("\n") == depth]
                reply = "\n".join(dict.fromkeys(y.removeprefix(parent).strip() for y in own))
                self.steps.setdefault((step["x"], recorded_state(step["x"], parent)), reply)
            for path, value in zip(step["new_ys"], step["values"], strict=True):
                if value:  # A 0 marks a repeated candidate, which was not asked about.
                    self.values.setdefault((step["x"], recorded_state(step["x"], path)), value)

    def complete(self, request):
        call = Call(request.system, request.messages[-1].parts[0].text, [], request.config)
        puzzle, left = call.field("Numbers"), call.field("State").split()
        state = Numbers(left=left, made=left)
        text, logprobs = self.steps.get((puzzle, rounded(state.left))), None
        if call.role == "evaluator":
            text = None
            if value := self.values.get((puzzle, rounded(self.task.step(state, call.field("Candidate")).left))):
                yes = min(value / TOP_VALUE, 0.999)
                top = (TopLogprob("Yes", math.log(yes)), TopLogprob("No", math.log(1 - yes)))
                text, logprobs = "Yes", (TokenLogprob("Yes", top[0].logprob, top=top),)
        return Response(None, request.model, Message.assistant(text or " "), "stop", Usage(1, 0), logprobs)


def score(program, puzzles):
    results = evaluate(program, puzzles).results
    return {"solved": round(sum(r.score for r in results)), "requests": sum(r.calls for r in results)}


def tune(beam, puzzles, trials, space=SPACE):
    """Nearly all the puzzles validate. Prompts make no difference to a recording, but calibration does."""
    tuner = ThoughtTuner(trials=trials, candidates=1, demos=2, space=space, baselines=False)
    return tuner.compile(beam, trainset=puzzles[2:4], valset=puzzles[4:], testset=puzzles[:2])


def cross_validated(beam, puzzles, trials, space=SPACE):
    """Each half of the puzzles is scored with the settings that the other half chose."""
    halves = puzzles[::2], puzzles[1::2]
    tuned = [tune(beam, half, trials, space) for half in halves]
    folds = [score(program, other) for program, other in zip(tuned, halves[::-1], strict=True)]
    return {key: sum(fold[key] for fold in folds) for key in folds[0]} | {
        "settings": [p.report.settings for p in tuned]
    }


def recorded(file):
    """The puzzles, and the paper's search on the recording."""
    recording = json.loads(file.read_text("utf-8-sig"))
    puzzles = [dspy.Example(numbers=puzzle["steps"][0]["x"]).with_inputs("numbers") for puzzle in recording]
    lm = dspy.LM("replayed/gpt-4", engine=Replay(recording), cache=False)
    settings = {"lm": lm, "adapter": "compact", "scoring": "logprob", "branching": EVERY_PROPOSAL, "eager": False}
    return puzzles, TreeOfThoughts(ByPuzzle(), beam_width=5, max_asks=1, **settings).replace(calls=1000)


def main(file: Path, trials: int = 20, as_json: bool = typer.Option(False, "--json")):
    puzzles, beam = recorded(file)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for the tunings' MLflow runs
        tuned = tune(beam, puzzles, trials)
        found = {
            "beam": score(beam, puzzles),
            "tuned": score(tuned, puzzles) | {"settings": tuned.report.settings},
            "cross_validated": cross_validated(beam, puzzles, trials),
        }
    if as_json:
        print(json.dumps({"model": "replayed", **found}))
    else:
        rows = [[name, row["solved"], row["requests"], row.get("settings")] for name, row in found.items()]
        Console().print(
            table(f"GPT-4, replayed, on {len(puzzles)} puzzles", ["search", "solved", "requests", "settings"], rows)
        )


if __name__ == "__main__":
    typer.run(main)
