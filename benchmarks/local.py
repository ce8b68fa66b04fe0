"""The embedded engine on a REAL model and a search's requests, beside its own float32 and llama.cpp's server.

The work is a vote of 8 on GSM8K problems, and 128 judgements of steps that the vote wrote, with 8 demos. All
engines get the same prompt tokens and start with an empty cache. Sampled replies differ in length, so a vote's speed
is reply tokens a second, with the prompts' time included. llama.cpp's settings are chosen on a small pilot of each
kind. Each precision runs in a process of its own, whose peak memory is reported.

    make llama && python benchmarks/local.py [$DATA/gsm8k/train.jsonl] [--json]
"""

import json
import logging
import multiprocessing
import re
import resource
import sys
import time
import timeit
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean, pstdev
from typing import Annotated, NamedTuple

import torch
import transformers
import typer
from dspy.lm15 import Config, Request
from rich.console import Console

import dspy_thoughts as dt
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.embedded import linear
from dspy_thoughts.lm.embedded.template import ChatTemplate, Prompt
from dspy_thoughts.lm.embedded.weights import fastest_precision
from dspy_thoughts.lm.threads import worker
from dspy_thoughts.signatures.scales import yes_probability
from llama import LlamaServer, Settings

SIGNATURE = "question -> answer: int"
SAMPLES, TEMPERATURE, MAX_TOKENS, JUDGEMENTS, DEMOS, AT_ONCE = 8, 0.8, 512, 128, 8, 64
PILOT_PROBLEMS, PILOT_TOKENS = 4, 16
JUDGE_FLAGS = "--flash-attn on", "--flash-attn off"
VOTE_FLAGS = *(f"--no-kv-unified {flags}" for flags in JUDGE_FLAGS), "--kv-unified --flash-attn on"


class Measured(NamedTuple):
    figures: dict
    chains: list
    """For each problem, its chains' texts."""
    judgements: list
    yes: list
    replies: list
    """The tokens of some prompts, and of a reply to each."""
    tops: list
    """The likeliest token at each place in those replies."""


class Follower(Sequence):
    """Writes a given reply, and notes the token that the model would have put first at each place."""

    def __init__(self, chat, prompt, reply):
        request = request_for(dt.Direct(SIGNATURE).generator, {"question": ""}, max_tokens=len(reply))
        super().__init__(Prompt(prompt, False, True), request, chat.context, chat.tokenizer, set())
        self.reply, self.tops = reply, []

    def advance(self, logits):
        self.tokens.append(self.reply[len(self.tops)])
        self.tops.append(int(logits.argmax()))
        return "stop" if len(self.tops) == len(self.reply) else None

    def guess(self, free, most):
        return []


def request_for(role, inputs, demos=(), **config):
    prompt = dt.CompactAdapter().format(role.signature, demos, inputs)
    return Request("local", prompt.messages, prompt.system, config=Config(**config))


def steps_of(row):
    return re.sub("<<.*?>>", "", row["answer"]).splitlines()[:-1]


def vote_requests(rows):
    generator = dt.SelfConsistency(SIGNATURE).generator
    return [request_for(generator, row, temperature=TEMPERATURE, max_tokens=MAX_TOKENS) for row in rows]


def judge_requests(rows, chains, demo_rows):
    """Every other demo has a wrong number. A problem's candidates are distinct, and come from different chains."""
    evaluator, demos, requests = dt.TreeOfThoughts(SIGNATURE, strategy="beam").evaluator, [], []
    for n, row in enumerate(demo_rows):
        state, step = steps_of(row)[:2]
        candidate = re.sub(r"(\d+)(\D*)$", lambda found: f"{int(found[1]) + 3}{found[2]}", step) if n % 2 else step
        demos.append({**row, "state": state, "candidate": candidate, "promising": "No" if n % 2 else "Yes"})
    for row, texts in zip(rows, chains, strict=True):
        steps = [[line.strip() for line in re.split(r"\n|(?<=\.) ", text) if "=" in line] for text in texts]
        in_turn = [own[n] for n in range(max(map(len, steps))) for own in steps if n < len(own)]
        each = -(-JUDGEMENTS // len(rows))
        candidates = [*dict.fromkeys(in_turn), *(f"Answer: {n}" for n in range(each))][:each]
        config = {"max_tokens": 1, "logprobs": 5, "extensions": {"choices": ["Yes", "No"]}}
        inputs = {"question": row["question"], "state": steps_of(row)[0]}
        requests += [request_for(evaluator, {**inputs, "candidate": one}, demos, **config) for one in candidates]
    return requests[:JUDGEMENTS]


def bare_rate(config, precision):
    """Multiplications a second in the kernel alone, on layers of the model's shape, at a prompt's 256 rows."""
    shape = config.intermediate_size, config.hidden_size
    if precision == "int8":
        levels, ones = torch.randint(-60, 60, shape, dtype=torch.int8), torch.ones(shape[0])
        product, x = linear.fastest_int8_kernel()(levels, ones, ones), torch.ones(256, shape[1], dtype=torch.uint8)
    else:
        product, x = linear.PRODUCTS[precision](torch.randn(shape).bfloat16()), torch.randn(256, shape[1])
    return 256 * shape[0] * shape[1] / min(timeit.repeat(lambda: product(x), number=1, repeat=20))


def measure(model, precision, rows, demo_rows, agreement_tokens, reference=None):
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)
    start = time.perf_counter()
    chat = dt.local_lm(model, precision=precision).engine.load()
    figures, config = {"load_seconds": time.perf_counter() - start}, chat.batcher.model.config
    with torch.device("meta"):
        layers = transformers.AutoModelForCausalLM.from_config(config).modules()
        *body, head = [layer.weight.numel() for layer in layers if type(layer) is torch.nn.Linear]

    def timed(name, requests):
        start, before = time.perf_counter(), chat.batcher.tokens_computed
        with ThreadPoolExecutor(AT_ONCE) as pool:
            responses = list(pool.map(chat.complete, requests))
        seconds, written = time.perf_counter() - start, sum(one.usage.output_tokens for one in responses)
        rate = ((chat.batcher.tokens_computed - before) * sum(body) + written * head) / seconds
        limit = worker.submit(bare_rate, config, precision).result()
        found = {"seconds": seconds, "reply_tokens": written, "share_of_limit": rate / limit}
        figures.update({f"{name}_{key}": value for key, value in found.items()})
        report(precision, name, found)
        return responses

    votes = vote_requests(rows)
    configs = [replace(votes[0].config, seed=n, logprobs=1 if n < 2 else None) for n in range(SAMPLES)]
    responses = timed("vote", [replace(request, config=own) for request in votes for own in configs])
    chains = [[one.text for one in responses[n : n + SAMPLES]] for n in range(0, len(responses), SAMPLES)]
    judgements = reference.judgements if reference else judge_requests(rows, chains, demo_rows)
    yes = [yes_probability(response.logprobs) for response in timed("judge", judgements)]
    if reference:
        followers = [Follower(chat, *pair) for pair in reference.replies]
        for finished in list(map(chat.batcher.submit, followers)):
            finished.result()
        replies, tops = reference.replies, [follower.tops for follower in followers]
    else:
        replies, tops = [], []
        # Each problem's first chain, then each one's second.
        for request, response in (pair for n in range(2) for pair in zip(votes, responses[n::SAMPLES], strict=True)):
            if tokens := response.logprobs[: agreement_tokens - sum(map(len, tops))]:
                replies.append((chat.template.render(request).tokens, [token.token_id for token in tokens]))
                tops.append([token.top[0].token_id for token in tokens])
    figures["peak_gb"] = (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
    return Measured(figures, chains, judgements, yes, replies, tops)


def in_own_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def agreement(ours, theirs):
    return fmean(a == b for own, other in zip(ours, theirs, strict=True) for a, b in zip(own, other, strict=True))


def measure_llama(folder, model, rows, reference):
    template = ChatTemplate(transformers.AutoTokenizer.from_pretrained(model))
    votes = [template.render(request).tokens for request in vote_requests(rows)]
    judgements = [template.render(request).tokens for request in reference.judgements]

    context = max(map(len, votes)) + MAX_TOKENS
    # The pilot writes one line from the middle of some chains, so that its contexts are as long and as ragged.
    halves = [prompt + reply[: len(reply) // 2] for prompt, reply in reference.replies[:PILOT_PROBLEMS]]

    def timed(settings, name, work, before=None):
        with LlamaServer(folder, model, settings) as server:
            if before:
                before(server)
            start = time.perf_counter()
            found = {"reply_tokens": work(server), "seconds": time.perf_counter() - start}
        report(f"llama.cpp {settings}", name, found)
        return found

    @cache
    def vote_pilot(settings):
        def write(server, n=PILOT_TOKENS):
            return server.vote(halves, SAMPLES, temperature=TEMPERATURE, n_predict=n, stop=["\n"])

        return speed(timed(settings, "vote pilot", write, before=lambda server: write(server, 1)))

    @cache
    def judge_pilot(settings):
        first, *others = judgements[: SAMPLES // 2]
        return speed(timed(settings, "judge pilot", lambda s: s.judge(others), before=lambda s: s.judge([first])))

    def best(pilot, slots, context, choices):
        flags = max(choices, key=lambda flags: pilot(Settings("Q4_0", slots, context, flags)))
        return max((Settings(weights, slots, context, flags) for weights in ("Q4_0", "Q8_0")), key=pilot)

    voter = best(vote_pilot, AT_ONCE, context, VOTE_FLAGS)
    # With one slot the demos are computed once. Each further slot would compute them again.
    judge = best(judge_pilot, 1, max(map(len, judgements)) + 8, JUDGE_FLAGS)
    vote = timed(
        voter, "vote", lambda server: server.vote(votes, SAMPLES, temperature=TEMPERATURE, n_predict=MAX_TOKENS)
    )
    judged = timed(judge, "judge", lambda server: server.judge(judgements))
    with LlamaServer(folder, model, Settings("Q4_0", len(reference.replies), context, "--kv-unified")) as server:
        tops = server.top_tokens(reference.replies)
    return {
        "vote_settings": str(voter),
        "judge_settings": str(judge),
        "vote_seconds": vote["seconds"],
        "vote_reply_tokens": vote["reply_tokens"],
        "judge_seconds": judged["seconds"],
        "q4_0_top_token_agreement": agreement(tops, reference.tops),
    }


def speed(figures, prefix=""):
    return figures[f"{prefix}reply_tokens"] / figures[f"{prefix}seconds"]


def report(*facts):
    print(*facts, file=sys.stderr, flush=True)


def main(
    data: Annotated[Path, typer.Argument(help="GSM8K's file.")] = Path("../shared/data/gsm8k/train.jsonl"),
    model: str = "HuggingFaceTB/SmolLM3-3B",
    problems: int = 16,
    agreement_tokens: int = 2000,
    llama: Annotated[Path, typer.Option(help="What `make llama` built. Without it, there is no rival.")] = Path(
        ".llama"
    ),
    as_json: Annotated[bool, typer.Option("--json")] = False,
):
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    work = rows[:problems], [row for row in rows[problems:] if len(steps_of(row)) > 1][:DEMOS], agreement_tokens
    precision, exact = fastest_precision(), in_own_process(model, "float32", *work)
    ours = in_own_process(model, precision, *work, exact)
    rivals = {"float32": exact.figures}
    found = {
        "model": f"real: {model}",
        "precision": precision,
        **ours.figures,
        "top_token_agreement": agreement(ours.tops, exact.tops),
        "agreement_tokens": sum(map(len, exact.tops)),
        "yes_difference": fmean(abs(a - b) for a, b in zip(ours.yes, exact.yes, strict=True)),
        "yes_spread": pstdev(exact.yes),
    }
    report(found, rivals)
    if llama.is_dir():
        rivals["llama"] = measure_llama(llama, model, work[0], exact)
    for name, theirs in rivals.items():
        found[f"vote_over_{name}"] = speed(ours.figures, "vote_") / speed(theirs, "vote_")
        found[f"judge_over_{name}"] = theirs["judge_seconds"] / ours.figures["judge_seconds"]
        found |= {f"{name}_{key}": value for key, value in theirs.items()}
    if as_json:
        print(json.dumps(found))
    else:
        Console().print(table(f"Real model {model}", ["figure", "value"], found.items()))


if __name__ == "__main__":
    typer.run(main)
