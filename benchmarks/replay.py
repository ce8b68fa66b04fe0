"""GPT-4's recorded Game of 24 run, REPLAYED to the real search as a DSPy engine.

A request gets the first reply or value recorded for its state in its puzzle. With none it gets an empty reply, which
still counts.

    python benchmarks/replay.py game24_gpt4_beam5.json
"""

import contextlib
import json
import math
import re
from pathlib import Path

import dspy
import typer
from dspy.lm15 import Message, Response, TokenLogprob, TopLogprob, Usage

from dspy_thoughts import TreeOfThoughts, evaluate
from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import Numbers
from fakes.scripted import Call

# Three verdicts of "sure".
TOP_VALUE = 60
EVERY_PROPOSAL = 64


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


def recorded(file):
    """The puzzles, and the paper's search on the recording."""
    recording = json.loads(file.read_text("utf-8-sig"))
    puzzles = [dspy.Example(numbers=puzzle["steps"][0]["x"]).with_inputs("numbers") for puzzle in recording]
    lm = dspy.LM("replayed/gpt-4", engine=Replay(recording), cache=False)
    settings = {"lm": lm, "adapter": "compact", "scoring": "logprob", "branching": EVERY_PROPOSAL, "eager": False}
    return puzzles, TreeOfThoughts(ByPuzzle(), beam_width=5, max_asks=1, **settings).replace(calls=1000)


def main(file: Path):
    puzzles, beam = recorded(file)
    results = evaluate(beam, puzzles).results
    solved, requests = sum(own.score for own in results), sum(own.calls for own in results)
    print(f"GPT-4, replayed: {solved:.0f} of {len(puzzles)} puzzles solved, for {requests:,.0f} requests.")


if __name__ == "__main__":
    typer.run(main)
