"""Wall time against a SIMULATED model on a loopback server that takes 200 ms a request.

Both sides are warmed up, and get the same proposals and values. The beams are compared over their first two levels,
where they make the same requests. After that ours stops at a solution, and the paper's goes on.

make papers  # once, for the rows of the papers' own packages
python benchmarks/latency.py [--json]
"""

import json
import multiprocessing
import re
import subprocess
import time
from functools import cache
from pathlib import Path
from random import Random
from statistics import median

import dspy
import typer
from rich.console import Console

from dspy_thoughts import GraphOfThoughts, TreeOfThoughts
from dspy_thoughts.eval.tables import table
from dspy_thoughts.tasks import Game24, Sorting
from dspy_thoughts.tasks.game24 import Numbers, solvable
from fakes.players import commas, numbers
from fakes.server import Server
from papers import LEVELS, RUNS

DELAY, PROPOSALS, SAMPLES = 0.2, 8, 5
PUZZLE, LIST = "4 5 6 10", Random(0).choices(range(10), k=128)
HERE = Path(__file__).parent


def script(call):
    if "Game of 24" in call.system:
        if call.role == "evaluator":
            return 0.9 if solvable(tuple(sorted(numbers(call.text)[1:]))) else 0.1
        return "\n".join(proposals(call.field("State")))
    if "Numbers:" in call.text or "Sort" in call.system:
        return commas(sorted(numbers(call.field("Numbers"))))
    return answer_tot(call.text.strip())


@cache
def proposals(left):
    """Moves that leave different whole numbers, the winning ones first, each with the state that it leads to."""
    state = (task := Game24()).start(left)
    children = {(child := task.step(state, move)).left: (move, child) for move in sorted(task.moves(state))}
    whole = [pair for left, pair in children.items() if all(n >= 0 and n == int(n) for n in left)]
    return dict(sorted(whole, key=lambda pair: not solvable(pair[1].left))[:PROPOSALS])


def answer_tot(prompt):
    """The same proposals and the same judgement, in the forms that ToT's prompts ask for."""
    lines = prompt.splitlines()
    proposing = lines[-1].startswith("Possible next steps")
    words = lines[-2 if proposing else -1].removeprefix("Input:").split()
    if not all(re.fullmatch(r"\d+", word) for word in words):
        return "sure" if "Judge" in lines[-1] else "Answer: 24"
    state = Numbers(left=sorted(map(int, words)), made=words)
    if not proposing:
        return "sure" if solvable(state.left) else "impossible"
    return "\n".join(f"{move} (left: {child})" for move, child in proposals(" ".join(words)).items()) or "Answer: none"


def serve(pipe):
    """In a process of its own, as a real server is."""
    with Server(script, delay=DELAY) as server:
        pipe.send(server.url)
        while pipe.recv():
            pipe.send({"requests": len(server.requests), "prompt_tokens": server.prompt_tokens})
            server.requests, server.prompt_tokens = [], 0


def chain_of_beam(graph):
    """Each level waits for its proposals, and then for its values if it has any. At the last, the best goes first."""
    levels = {thought.depth for thought in graph.thoughts[1:]}
    return len(levels) + 1 + len({thought.depth for thought in graph.thoughts if thought.score not in (None, 0, 1)})


def chain_of_graph(graph):
    longest = {}
    for thought in graph.thoughts:
        longest[thought.id] = max((longest[parent] for parent in thought.parents), default=0) + bool(thought.outputs)
    return max(longest.values())


def main(papers: Path = HERE.parent / ".venv-papers/bin/python", as_json: bool = typer.Option(False, "--json")):
    pipe, other_end = multiprocessing.Pipe()
    multiprocessing.Process(target=serve, args=(other_end,), daemon=True).start()
    url = pipe.recv()
    shared = {"lm": dspy.LM("hosted_vllm/simulated", api_base=url, cache=False, seed=0), "adapter": "compact"}
    beam = TreeOfThoughts(Game24(), branching=PROPOSALS, max_asks=1, beam_width=5, max_depth=LEVELS, **shared)
    graph = GraphOfThoughts(Sorting(), max_depth=3, samples=SAMPLES, use_merge=False, **shared)
    cases = {
        "beam": (beam, {"numbers": PUZZLE}, chain_of_beam, ["tot", url, PUZZLE]),
        "graph": (graph, {"numbers": LIST}, chain_of_graph, ["got", url, json.dumps(LIST), str(SAMPLES)]),
    }

    def counts():
        pipe.send(True)
        return pipe.recv()

    found = {}
    for name, (program, inputs, chain, arguments) in cases.items():
        program(**inputs)  # Connections are opened, and the server's abilities found out, once in a process.
        times = []
        for _ in range(RUNS):
            counts()
            start = time.perf_counter()
            search = program(**inputs).search
            times.append(time.perf_counter() - start)
        assert not search.bad_replies
        seconds, critical = median(times), DELAY * chain(search.graph)
        row = {"seconds": seconds, "critical_path": critical, "over_critical_path": seconds / critical, **counts()}
        if papers.exists():
            theirs = subprocess.run(
                [papers, HERE / "papers.py", *arguments], capture_output=True, text=True, check=True
            )
            row |= {"paper_seconds": float(theirs.stdout), "speedup": float(theirs.stdout) / seconds}
            row |= {f"paper_{key}": value / (1 + RUNS) for key, value in counts().items()}
        found[name] = row
    if as_json:
        print(json.dumps({"model": "simulated", **found}))
    else:
        rows = [[key, *(row[key] for row in found.values())] for key in found["beam"]]
        Console().print(table(f"Simulated model, {DELAY} s a request; median of {RUNS} runs", ["figure", *found], rows))


if __name__ == "__main__":
    typer.run(main)
