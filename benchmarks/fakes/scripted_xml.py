"""A scripted model behind DSPy's XML adapter. Its script still reads and writes as the compact adapter does."""

import json
import re
from dataclasses import replace

import dspy
from dspy.lm15 import Message, TokenLogprob

from dspy_thoughts.lm.continuing import INSTRUCTION
from fakes.scripted import Engine

FORMAT = "\n\nOutput format"
FIELD = re.compile(r"^<(\w+)>\n(.*?)\n?</\1>$", re.M | re.S)


class XMLEngine(Engine):
    def complete(self, request):
        *demos, last = ("".join(part.text for part in message.parts) for message in request.messages)
        last, _, start = last.partition(f"\n\n{INSTRUCTION}\n\n")
        outputs = dict(re.findall(r"^\d+\. `(\w+)` \((.*?)\):", request.system.partition("Your output")[2], re.M))
        hints = ["Reasoning:"] * ("reasoning" in outputs) + ["sure, likely or impossible"] * ("verdict" in outputs)
        turns = [*map(compact, demos), compact(last) + f"\n\n{INSTRUCTION}\n\n{start}" * bool(start)]
        messages = [(Message.assistant if n % 2 else Message.user)(turn or "-") for n, turn in enumerate(turns)]
        response = super().complete(replace(request, system="\n".join([request.system, *hints]), messages=messages))
        text = response.message.parts[0].text
        written = in_tags(f"Reasoning: {text}" if start else text, outputs) if text else text
        if response.finish_reason == "length":
            written = written.rpartition("\n</")[0]
        logprobs = response.logprobs
        if logprobs and "promising" in outputs:
            logprobs = (TokenLogprob("<promising>\n", 0.0), *logprobs, TokenLogprob("\n</promising>", 0.0))
        written = written.removeprefix("<reasoning>\n") if start else written
        return replace(response, message=Message.assistant(written), logprobs=logprobs)


def compact(turn):
    fields = dict(FIELD.findall(turn.partition(FORMAT)[0]))
    if "candidates" in fields:
        fields["candidates"] = "\n".join(f"{n}. {text}" for n, text in enumerate(json.loads(fields["candidates"]), 1))
    if len(fields) == 1:
        return "".join(fields.values())
    return "\n".join(f"{name.replace('_', ' ').capitalize()}: {text}" for name, text in fields.items())


def in_tags(text, outputs):
    *_, last = outputs
    found = re.fullmatch(r"Reasoning: (.*)\n[A-Z][\w ]*: (.*)", text, re.S)
    fields = {"reasoning": found[1], last: found[2]} if found else {last: text}
    if outputs[last].startswith("list"):
        items = fields[last].splitlines() if "str" in outputs[last] else fields[last].split(", ")
        fields[last] = "\n".join(f"<item>\n{item}\n</item>" for item in items)
    return "\n".join(f"<{name}>\n{value}\n</{name}>" for name, value in fields.items())


def speaking_xml(lm):
    """The same script, for a search with `adapter="xml"`."""
    engine = XMLEngine(lm.engine.script, lm.engine.logprobs, lm.engine.delay)
    return dspy.LM(f"{lm.model}-xml", engine=engine, cache=False, num_retries=0, **lm.kwargs)
