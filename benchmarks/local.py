"""The embedded engine against one transformers `generate()` a request, on a REAL model and a tuned search's requests.

The roles get the demos that the tuner's default gives them. The engine's time is that of the whole search, from a cold
prefix cache. `generate()` is timed on an even sample of the same requests, in float32 as the engine computes.

    python benchmarks/local.py [--json]
"""

import json
import logging
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import torch
import transformers
import typer
from dspy.lm15 import Config, Message, Request
from rich.console import Console

import dspy_thoughts as dt
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.tables import table
from dspy_thoughts.optimize.labels.collect import Labeller
from dspy_thoughts.optimize.labels.rollouts import Policy
from dspy_thoughts.optimize.sampling import balanced
from dspy_thoughts.optimize.site import Site
from dspy_thoughts.tasks import Game24, Keywords
from floor import RandomEvaluator

DEMOS, CROWD = 8, 512


def with_demos(program, role):
    unscored = program.deepcopy()
    unscored.evaluator = RandomEvaluator(0)
    labeller = Labeller(Scorer(program.task.metric), Policy(1, None), use_oracle=True)
    states = labeller.label(Site(unscored, ""), role, dt.invent_examples(program.task, 8, seed=1)).states
    getattr(program, role).demos = [state.example() for state in balanced(states, DEMOS, Random(0))]
    return program


def searched(program, problems):
    """Seconds a request, and the requests with their responses."""
    start, before = time.perf_counter(), len(program.lm.history)
    dt.evaluate(program, dt.invent_examples(program.task, problems))
    calls = [(entry["request"], entry["response"]) for entry in program.lm.history[before:]]
    return (time.perf_counter() - start) / len(calls), calls


@torch.inference_mode()
def plain(model, chat, request):
    prompt, choices = chat.encode(request), (request.config.extensions or {}).get("choices")
    allowed = choices and [chat.tokenizer.encode(choice)[0] for choice in choices]
    options = {"max_new_tokens": 1, "prefix_allowed_tokens_fn": lambda *_: allowed} if choices else {}
    options = options or {
        "max_new_tokens": request.config.max_tokens,
        "stop_strings": ["\n"],
        "tokenizer": chat.tokenizer,
    }
    output = model.generate(torch.tensor([prompt]), do_sample=False, **options)
    return chat.tokenizer.decode(output[0, len(prompt) :], skip_special_tokens=True).partition("\n")[0]


def main(
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct", sample: int = 8, as_json: bool = typer.Option(False, "--json")
):
    transformers.logging.set_verbosity_error()
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)
    lm = dt.local_lm(model, cache=False, max_tokens=48)
    chat = lm.engine.load()
    lm("Warm up.", max_tokens=2)
    runs = {
        "generate": searched(with_demos(dt.GraphOfThoughts(Keywords(), lm=lm), "generator"), 16),
        "evaluate": searched(with_demos(dt.TreeOfThoughts(Game24(), lm=lm, use_moves=True), "evaluator"), 3),
    }
    crowd = [Request(lm.model, (Message.user(str(n % 64)),), config=Config(max_tokens=1)) for n in range(CROWD)]
    with ThreadPoolExecutor(CROWD) as pool:
        list(pool.map(lm, crowd))
    found = {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}
    baseline = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()
    plain(baseline, chat, crowd[0])
    for name, (seconds, calls) in runs.items():
        some, start = calls[:: -(-len(calls) // sample)], time.perf_counter()
        same = sum(plain(baseline, chat, request) == response.text for request, response in some)
        theirs = (time.perf_counter() - start) / len(some)
        figures = {"requests": len(calls), "seconds": seconds, "plain_seconds": theirs, "speedup": theirs / seconds}
        found |= {f"{name}_{key}": value for key, value in figures.items()}
        found[f"{name}_same_outputs"] = f"{same} of {len(some)}"
    if as_json:
        print(json.dumps({"model": f"real: {model}", **found}))
    else:
        Console().print(table(f"Real model {model}; seconds are for one request", ["figure", "value"], found.items()))


if __name__ == "__main__":
    typer.run(main)
