"""A long document with planted facts, on a SCRIPTED model with a context of 8,192 tokens of four characters each.

python benchmarks/long_input.py
"""

import re
import time
import tracemalloc
from random import Random
from typing import Any

from dspy.lm15 import ContextLengthError

import dspy_thoughts as dt
from fakes.scripted import Call, scripted
from tables import table

CONTEXT, CHARACTERS_A_TOKEN = 8192, 4
FACT = re.compile(r"Vault \d+ opens with code \d+")
WORDS = ["ledger", "harbour", "notice", "tenant", "quarter", "delivery", "clause", "period", "agent", "record"]


def document(characters: int, facts: int) -> tuple[str, list[str]]:
    rng = Random(0)
    sentences = [" ".join(rng.choices(WORDS, k=10)).capitalize() + "." for _ in range(characters * 10 // 727)]
    planted = [f"Vault {n} opens with code {rng.randrange(10_000)}" for n in range(facts)]
    for fact, place in zip(planted, sorted(rng.sample(range(len(sentences)), facts)), strict=True):
        sentences[place] = f"{fact}."
    return "\n\n".join(" ".join(sentences[n : n + 6]) for n in range(0, len(sentences), 6)), planted


class Reader:
    """Lists the facts that it is shown, and refuses a prompt that its context cannot hold."""

    def __init__(self, context: int = CONTEXT) -> None:
        self.context, self.refused, self.tokens = context, 0, 0

    def __call__(self, call: Call) -> str:
        tokens = len(call.system + call.text + "".join(map("".join, call.demos))) // CHARACTERS_A_TOKEN
        if tokens > self.context:
            self.refused += 1
            raise ContextLengthError(f"This model's maximum context length is {self.context} tokens.")
        reply = ", ".join(FACT.findall(call.text)) or "none"
        self.tokens += tokens + len(reply) // CHARACTERS_A_TOKEN
        return reply


def measure(characters: int, facts: int, **settings: Any) -> list[Any]:
    text, planted = document(characters, facts)
    lm = scripted(reader := Reader())
    graph = dt.GraphOfThoughts("document -> facts: list[str]", split="document", lm=lm, adapter="compact", **settings)
    start = time.process_time()
    pred = graph(document=text)
    seconds, refused, share = (
        time.process_time() - start,
        reader.refused,
        reader.tokens * CHARACTERS_A_TOKEN / len(text),
    )
    tracemalloc.start()
    graph(document=text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    found = f"{len(set(pred.facts) & set(planted)):,} of {facts:,}"
    refusals = f"{refused}, {reader.refused - refused}"
    return [f"{len(text):,}", found, pred.search.calls, refusals, f"{share:.2f}", f"{seconds:.2f}", f"{peak / 1e6:.1f}"]


def main() -> None:
    measure(40_000, 20)  # So that no row pays for imports.
    rows = [
        ["Defaults", *measure(400_000, 200)],
        ["Defaults", *measure(4_000_000, 2000)],
        ["`chunk_size=100_000`", *measure(400_000, 200, chunk_size=100_000)],
    ]
    columns = [
        "Characters",
        "Facts found",
        "Calls",
        "Refused in two runs",
        "Tokens over the input's",
        "CPU seconds",
        "Peak MB",
    ]
    print(table(["Settings", *columns], rows))


if __name__ == "__main__":
    main()
