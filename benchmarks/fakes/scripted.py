"""Scripted models: real DSPy engines whose replies come from a function of the prompt."""

import itertools
import math
import re
import threading
import time
from dataclasses import dataclass
from random import Random

import dspy
from dspy.clients.provider import Provider
from dspy.lm15 import Message, Response, TokenLogprob, TopLogprob, Usage

from dspy_thoughts.lm.continuing import INSTRUCTION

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
    def start(self):
        """The start of the reply, if the request is to go on from one."""
        return self.text.partition(f"{INSTRUCTION}\n\n")[2]

    @property
    def role(self):
        marks = {
            "Judge ": "evaluator",
            "Vote for": "voter",
            "Combine them": "aggregator",
            "Correct and improve": "refiner",
            "Give the final answer": "answerer",
            "The attempt failed": "reflector",
            "Break the goal down": "planner",
            "Rate how": "judge",
            "Restate the final answer": "restater",
        }
        return next((role for mark, role in marks.items() if mark in self.system), "generator")

    def field(self, label):
        text = self.text.partition(f"\n\n{INSTRUCTION}")[0]
        found = re.search(rf"^{label}:\s(.*?)(?=^[A-Z][a-z0-9 ]*:\s|\Z)", text, re.M | re.S)
        return found[1].strip() if found else text


class CutOff(str):
    """A reply that ran into the token limit."""


class Unsure(str):
    """A reply whose every word was a toss-up among four. Of any other reply's words the model is certain."""


class Engine:
    """A script returns text or, for an evaluator, the probability of Yes. A token is a word.

    The script is not asked for restatements. Those are looked up in `restatements` by the text, and else declined.
    """

    def __init__(self, script, logprobs, delay):
        self.script, self.logprobs, self.delay = script, logprobs, delay
        self.restatements = {}
        self.calls, self.tokens, self.live, self.peak = [], 0, 0, 0
        self._lock = threading.Lock()

    def __deepcopy__(self, memo):
        return self

    def complete(self, request):
        texts = ["".join(getattr(part, "text", "") for part in message.parts) for message in request.messages]
        texts = texts[:-1] if request.messages[-1].role == "assistant" else texts  # The start of a reply to go on from
        call = Call(request.system or "", texts[-1], list(zip(texts[:-1:2], texts[1::2], strict=True)), request.config)
        with self._lock:
            self.calls.append(call)
            self.live += 1
            self.peak = max(self.peak, self.live)
        try:
            time.sleep(Random().random() * self.delay)
            reply, logprobs = self._restate(call) if call.role == "restater" else self.script(call), None
        finally:
            with self._lock:
                self.live -= 1
        if not isinstance(reply, str):
            reply, logprobs = self._judgement(call, float(reply))
        elif self.logprobs and call.config.logprobs is not None and call.role != "evaluator":
            rivals = ["this", "that", "either", "other"] if isinstance(reply, Unsure) else ["this"]
            top = tuple(TopLogprob(word, -math.log(len(rivals))) for word in rivals)
            logprobs = tuple(TokenLogprob("this", top[0].logprob, top=top) for _ in reply.split()) or None
        usage = Usage(input_tokens=len(" ".join([call.system, *texts]).split()), output_tokens=len(reply.split()))
        with self._lock:
            self.tokens += usage.input_tokens + usage.output_tokens
        finish = "length" if isinstance(reply, CutOff) else "stop"
        return Response(None, request.model, Message.assistant(str(reply)), finish, usage, logprobs)

    def _restate(self, call):
        if found := re.search(r"<reply>\s*(.*?)\s*</reply>", call.text, re.S):
            return f"<restated>{self.restatements.get(found[1], 'none')}</restated>"
        if found := re.search(r"\[\[ ## reply ## \]\]\n(.*?)\n\n", call.text, re.S):
            return f"[[ ## restated ## ]]\n{self.restatements.get(found[1], 'none')}"
        return self.restatements.get(call.field("Reply"), "none")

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


class Trainable(Provider):
    """A host that offers fine-tuning. Its model plays `before`, and any that it has trained `after`."""

    def __init__(self, before, after):
        super().__init__()
        self.finetunable, self.jobs = True, []
        self.base, self.trained = Engine(before, True, 0), Engine(after, True, 0)

    def __deepcopy__(self, memo):
        return self

    def finetune(self, job, model, train_data, train_data_format, train_kwargs=None):
        self.jobs.append([row["messages"] for row in train_data])
        return f"{model}-tuned"

    def complete(self, request):
        return (self.trained if request.model.endswith("-tuned") else self.base).complete(request)


def trainable(before, after):
    host = Trainable(before, after)
    return dspy.LM(f"scripted/{next(_names)}", engine=host, provider=host, cache=False, num_retries=0, seed=0)


def build(module, task, script, *, delay=0.0, logprobs=True, **settings):
    """A module on a scripted model of its own, whose engine is `module.lm.engine`."""
    return module(task, lm=scripted(script, delay=delay, logprobs=logprobs), adapter="compact", **settings)
