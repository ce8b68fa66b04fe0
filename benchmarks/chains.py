"""The default tree on a plain signature, beside one chain of thought, a vote of 8, and other ways to stop a vote.

`reasoning` is the last 150 problems of GSM8K's test file and the last 75 of each BIG-Bench Hard file, in turn, and
`words` is made-up word problems. Both are put to a REAL model. Its replies stay in DSPy's cache, so a run resumes and
all rows share their chains. `aime2025` and `gpqa_diamond` REPLAY other models' recorded samples.

    make rivals && python benchmarks/chains.py $DATA reasoning [--problems N] [--row tree --row forks] [--json]
"""

import json
import sys
from itertools import chain
from pathlib import Path
from random import Random, seed
from statistics import fmean
from typing import Annotated

import dspy
import typer
from dspy.lm15 import Message, Response, Usage
from rich.console import Console
from scipy import stats

import dspy_thoughts as dt
import word_problems
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Evaluation, Scorer
from dspy_thoughts.eval.intervals import paired_gain
from dspy_thoughts.eval.running import Run, run_many
from dspy_thoughts.eval.tables import table
from dspy_thoughts.lm.models import make_lm
from dspy_thoughts.runtime.requests import request_options
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.selection.votes import Poll

VOTE, ORDERS, TUNING_PROBLEMS = 8, 3, 60
TREES = {
    "tree": {},
    "lead-3": {"lead": 3},
    "forks": {"strategy": "chains", "branching": 2, "beam_width": 2},
    "beam": {"strategy": "beam"},
}
REAL = "gsm8k", "words"
BBH = "date_understanding", "logical_deduction_five_objects"


def reasoning_problems(data, for_tuning=False):
    lines = (data / "gsm8k" / ("train.jsonl" if for_tuning else "test.jsonl")).read_text().splitlines()
    sums = [json.loads(line) | {"set": "gsm8k"} for line in lines[-150:]]
    files = [json.loads((data / "bbh" / f"{name}.json").read_text())["examples"] for name in BBH]
    part = slice(75) if for_tuning else slice(-75, None)
    dates, orders = (
        [{"question": r["input"], "answer": r["target"], "set": "bbh"} for r in rows[part]] for rows in files
    )
    return list(chain.from_iterable(zip(sums[::2], dates, sums[1::2], orders, strict=True)))


class Replay:
    """Gives a problem's recorded samples, in one of a few random orders. A question names the problem and the order."""

    def __init__(self, data, name):
        self.problems, self._samples = [], {}
        for file in sorted((data / "boinf").glob(f"analysis_{name}_*.jsonl")):
            for row in map(json.loads, file.read_text().splitlines()):
                for order in range(ORDERS):
                    question = f"{file.stem} {row['problem_num']} {order}"
                    self._samples[question] = Random(question).sample(row["all_answers"], VOTE)
                    self.problems.append({"question": question, "answer": row["gold_answer"], "set": name})
        self.lm = dspy.LM(f"replay/{name}", engine=self, cache=False, seed=0)
        options = [request_options(self.lm, Settings(), (n,) * bool(n), False) for n in range(VOTE)]
        self._places = {own.get("seed", 0): place for place, own in enumerate(options)}

    def complete(self, request):
        answer, tokens = self._samples[request.messages[-1].parts[0].text][self._places[request.config.seed]]
        text = f"Reasoning: Not recorded.\nAnswer: {answer or ''}"
        return Response(None, request.model, Message.assistant(text), "stop", Usage(0, tokens))


def adaptive_consistency(example, samples):
    """Stops once the leader is 95% likely to be commoner than the runner-up (Aggarwal et al., 2023, the beta rule)."""
    poll = Poll(dt.Task(), example.inputs().toDict())
    for used in range(1, len(samples) + 1):
        groups = poll.count({sample: 1 for sample in samples[:used] if sample.outputs})
        first, second, *_ = [*(group.votes for group in groups), 0, 0]
        if stats.beta.sf(0.5, first + 1, second + 1) >= 0.95:
            break
    return (groups[0].answers[0].outputs["answer"] if groups else None), samples[:used]


def its_hub(example, samples):
    """Its own vote, which compares text as it is, on the answers that our adapter has read from the same chains."""
    sys.path[:0] = {".rivals"} - set(sys.path)
    from its_hub.core.algorithms.self_consistency import SelfConsistency

    replies = [{"role": "assistant", "content": str(one.outputs["answer"])} for one in samples if one.outputs]
    return (SelfConsistency()._process_responses(replies)["content"] if replies else None), samples


RULES = {"adaptive-consistency": adaptive_consistency, "its-hub": its_hub}


def by_rule(rule, example, run):
    answer, used = rule(example, run.pred.search.graph.thoughts[1:])
    return Run(dspy.Prediction(answer=answer), [], {"calls": len(used), "tokens": sum(one.tokens for one in used)})


def measure(rows, signature, problems, tuning_problems, **options):
    programs = {name: dt.TreeOfThoughts(signature, **own, **options) for name, own in TREES.items()}
    programs |= {"chain": dt.ChainOfThought(signature, **options)}
    programs |= {"vote": dt.SelfConsistency(signature, samples=VOTE, **options)}
    if "tuned" in rows:
        # The tuner's own test is kept to two problems, since the real one is here.
        tuner, (*train, one, other) = dt.ThoughtTuner(trials=6, baselines=False), tuning_problems
        programs["tuned"] = tuner.compile(programs["tree"], trainset=train, testset=[one, other])
        print(programs["tuned"].report, file=sys.stderr)
    examples, scorer, runs = examples_for(programs["chain"], problems), Scorer(dt.exact_match), {}
    for row in dict.fromkeys(["chain", *rows]):
        if (name := "vote" if row in RULES else row) not in runs:
            runs[name] = run_many(programs[name], examples)
        if row in RULES:
            runs[row] = [by_rule(RULES[row], *pair) for pair in zip(examples, runs["vote"], strict=True)]
        found = scorer.score_all(programs[name], examples, runs[row])
        print(row, found.score, round(found.tokens), file=sys.stderr, flush=True)
        yield row, found


def figures(found: Evaluation, one_chain: Evaluation, problems):
    sets, gain = [problem["set"] for problem in problems], paired_gain(found.scores, one_chain.scores)
    by_set = {name: fmean(s for s, own in zip(found.scores, sets, strict=True) if own == name) for name in set(sets)}
    return {
        "score": round(found.score.mean, 3),
        "over_chain": f"{gain if sets[0] in REAL else gain.mean:+.3f}",  # A replay meets each problem many times.
        **{name: round(score, 3) for name, score in sorted(by_set.items()) if len(by_set) > 1},
        "calls": round(found.calls, 2),
        "tokens": round(found.tokens),
        "error_of_confident_half": found.confident_error and round(found.confident_error, 3),
    }


def main(
    data: Path,
    work: str,
    model: str = "local/HuggingFaceTB/SmolLM3-3B",
    problems: int | None = None,
    rows: Annotated[
        list[str] | None, typer.Option("--row", help=f"{', '.join([*TREES, *RULES])}, vote or tuned.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
):
    seed(0)  # its-hub breaks ties by chance.
    signature, lm = "question -> answer", None
    if work == "reasoning":
        chosen, tuning = reasoning_problems(data), reasoning_problems(data, for_tuning=True)
    elif work == "words":
        made = [row | {"set": work} for row in word_problems.problems(400)]
        signature, chosen, tuning = f"{signature}: int", made[100:], made
    else:
        replay = Replay(data, work)
        chosen, tuning, lm, model = replay.problems, [], replay.lm, "recorded samples, replayed"
    chosen, options = (
        chosen[:problems],
        {"lm": lm or make_lm(model), "adapter": "compact", "concurrency": 1 if lm else 64},
    )
    found = dict(measure(rows or ["tree", "vote", *RULES], signature, chosen, tuning[: TUNING_PROBLEMS + 2], **options))
    shown = {row: figures(own, found["chain"], chosen) for row, own in found.items()}
    if as_json:
        print(json.dumps({"model": model, "problems": len(chosen), **shown}))
    else:
        lines = [[row, *map(str, own.values())] for row, own in shown.items()]
        Console(width=140).print(table(f"{model}, {len(chosen)} problems", ["method", *shown["chain"]], lines))


if __name__ == "__main__":
    typer.run(main)
