"""Scripted models: real DSPy engines whose replies come from a function of the prompt."""

import itertools
import math
import re
import threading
import time
from dataclasses import dataclass
from fractions import Fraction
from random import Random

import dspy
from dspy.lm15 import Message, Response, TokenLogprob, TopLogprob, Usage

from dspy_thoughts.tasks import Game24
from dspy_thoughts.tasks.game24 import solvable

_names = itertools.count()


@dataclass
class Call:
    """One request, as the compact adapter writes it."""

    system: str
    text: str
    demos: list
    config: object

    @property
    def rng(self):
        """The same for the same prompt and sample."""
        return Random(repr((self.system, self.text, self.demos, self.config.seed)))

    @property
    def role(self):
        marks = {
            "Judge ": "evaluator",
            "Vote for": "voter",
            "Combine them": "aggregator",
            "Correct and improve": "refiner",
            "Give the final answer": "answerer",
        }
        return next((role for mark, role in marks.items() if mark in self.system), "generator")

    def field(self, label):
        found = re.search(rf"^{label}:\s(.*?)(?=^[A-Z][a-z ]*:\s|\Z)", self.text, re.M | re.S)
        return found[1].strip() if found else self.text


class CutOff(str):
    """A reply that ran into the token limit."""


class Engine:
    """A script returns text or, for an evaluator, the probability of Yes. A token is a word."""

    def __init__(self, script, logprobs, delay):
        self.script, self.logprobs, self.delay = script, logprobs, delay
        self.calls, self.tokens, self.live, self.peak = [], 0, 0, 0
        self._lock = threading.Lock()

    def __deepcopy__(self, memo):
        return self

    def complete(self, request):
        texts = [message.parts[0].text for message in request.messages]
        call = Call(request.system, texts[-1], list(zip(texts[:-1:2], texts[1::2], strict=True)), request.config)
        with self._lock:
            self.calls.append(call)
            self.live += 1
            self.peak = max(self.peak, self.live)
        try:
            time.sleep(Random().random() * self.delay)
            reply, logprobs = self.script(call), None
        finally:
            with self._lock:
                self.live -= 1
        if not isinstance(reply, str):
            reply, logprobs = self._judgement(call, float(reply))
        usage = Usage(input_tokens=len(" ".join([request.system, *texts]).split()), output_tokens=len(reply.split()))
        with self._lock:
            self.tokens += usage.input_tokens + usage.output_tokens
        finish = "length" if isinstance(reply, CutOff) else "stop"
        return Response(None, request.model, Message.assistant(str(reply)), finish, usage, logprobs)

    def _judgement(self, call, p):
        if "sure, likely or impossible" in call.system:
            return ("sure" if p > 0.75 else "likely" if p > 0.25 else "impossible"), None
        if "a rating from" in call.system:
            return str(round(p * 10)), None
        p = min(max(p, 1e-6), 1 - 1e-6)
        top = (TopLogprob("Yes", math.log(p)), TopLogprob("No", math.log(1 - p)))
        said = top[p < 0.5]
        asked = self.logprobs and call.config.logprobs is not None
        return said.token, (TokenLogprob(said.token, said.logprob, top=top),) if asked else None


def scripted(script, *, logprobs=True, delay=0.0, cache=False):
    engine = Engine(script, logprobs, delay)
    # With a seed on the LM, each sample gets its own, which lets a script tell samples apart.
    return dspy.LM(f"scripted/{next(_names)}", engine=engine, cache=cache, num_retries=0, seed=0, max_tokens=64)


def build(module, task, script, *, delay=0.0, logprobs=True, **settings):
    """A module on a scripted model of its own, whose engine is `module.lm.engine`."""
    return module(task, lm=scripted(script, delay=delay, logprobs=logprobs), adapter="compact", **settings)


def numbers(text):
    return [int(number) for number in re.findall(r"-?\d+", text)]


def commas(items):
    return ", ".join(map(str, items))


def plays_24(error=0.0, error_with_demos=None):
    """Proposes legal moves at random and knows which states can win, but errs in both at the given rate."""

    def script(call):
        rng = call.rng
        rate = error_with_demos if call.demos and error_with_demos is not None else error
        if call.role == "evaluator":
            left = re.findall(r"-?\d+(?:/\d+)?", call.text)[1:]
            wins = solvable(tuple(sorted(map(Fraction, left)))) != (rng.random() < rate)
            return 0.6 * wins + 0.4 * rng.random()
        if call.role == "voter":
            states = [line.split()[1:] for line in call.text.splitlines()]
            good = [n for n, left in enumerate(states, 1) if solvable(tuple(map(Fraction, left)))]
            return str(good[0] if good and rng.random() >= rate else rng.randint(1, len(states)))
        if "an expression" in call.system:
            return "1 + 1"
        task = Game24()
        state = task.start(call.field("State"))
        moves = list(task.moves(state))
        rng.shuffle(moves)
        moves.sort(key=lambda move: not (solvable(task.step(state, move).left) and rng.random() >= rate))
        moves = ["99 + 1 = 100" if rng.random() < rate else move for move in moves]
        return "\n".join(moves[: int(call.field("Alternatives"))]) if "Alternatives" in call.text else moves[0]

    return script


def sorts(error=0.0, error_with_demos=None):
    """Sorts, merges, judges and repairs lists, but drops a number, or misjudges, at the given rate."""

    def script(call):
        rate = error_with_demos if call.demos and error_with_demos is not None else error
        errs, right = call.rng.random() < rate, sorted(numbers(call.field("Numbers")))
        if call.role == "evaluator":
            return 0.9 if (numbers(call.field("Candidate")) == right) != errs else 0.1
        if call.role == "aggregator":
            right = sorted(numbers(call.field("Parts")))
        if errs and len(right) > 1:
            del right[call.rng.randrange(len(right))]
        return commas(right)

    return script


def reasons(call):
    """Adds up the numbers in a question, in any role of any module, and is off by a little one time in three."""
    rng = call.rng
    total = sum(numbers(call.field("Question"))) + (rng.random() < 0.33) * rng.randint(1, 3)
    if call.role == "evaluator":
        return rng.random()
    if "next step only" in call.system:
        return f"Answer: {total}" if rng.random() < 0.3 else f"Consider case {rng.randint(1, 9)}."
    return f"Reasoning: Add them up.\nAnswer: {total}" if "Reasoning:" in call.system else str(total)
