"""The default tree on a plain signature, beside one chain, a vote of 8, and other ways to stop a vote.

Other models' recorded samples are REPLAYED. The set is `aime2025` or `gpqa_diamond`.

    make rivals && python benchmarks/chains.py $DATA aime2025
"""

import json
import sys
from pathlib import Path
from random import Random, seed

import dspy
import typer
from dspy.lm15 import Message, Response, Usage
from scipy import stats

import dspy_thoughts as dt
from dspy_thoughts.data.examples import examples_for
from dspy_thoughts.eval.evaluation import Scorer
from dspy_thoughts.eval.running import Run, run_many
from dspy_thoughts.runtime.requests import request_options
from dspy_thoughts.runtime.restater import RestateNumber
from dspy_thoughts.search.settings import Settings
from dspy_thoughts.selection.votes import Poll
from tables import table

VOTE, ORDERS = 8, 3
RIVALS = Path(__file__).resolve().parents[1] / ".rivals"


class Replay:
    """Gives a problem's recorded samples, in one of a few random orders. A question names the problem and the order."""

    def __init__(self, data, name):
        self.problems, self._samples = [], {}
        for file in sorted((data / "boinf").glob(f"analysis_{name}_*.jsonl")):
            for row in map(json.loads, file.read_text().splitlines()):
                for order in range(ORDERS):
                    question = f"{file.stem} {row['problem_num']} {order}"
                    self._samples[question] = Random(question).sample(row["all_answers"], VOTE)
                    self.problems.append({"question": question, "answer": row["gold_answer"]})
        self.lm = dspy.LM(f"replay/{name}", engine=self, cache=False, seed=0)
        options = [request_options(self.lm, Settings(), (n,) * bool(n), False) for n in range(VOTE)]
        self._places = {own.get("seed", 0): place for place, own in enumerate(options)}

    def complete(self, request):
        if request.system.startswith(RestateNumber.instructions.partition(".")[0]):  # No restatements were published.
            return Response(None, request.model, Message.assistant("none"), "stop", Usage(0, 0))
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
    sys.path[:0] = {str(RIVALS)} - set(sys.path)
    from its_hub.core.algorithms.self_consistency import SelfConsistency

    replies = [{"role": "assistant", "content": str(one.outputs["answer"])} for one in samples if one.outputs]
    return (SelfConsistency()._process_responses(replies)["content"] if replies else None), samples


RULES = {"Adaptive-Consistency": adaptive_consistency, "`its-hub`": its_hub}


def by_rule(rule, example, run):
    answer, used = rule(example, run.pred.search.graph.thoughts[1:])
    return Run(dspy.Prediction(answer=answer), [], {"calls": len(used), "tokens": sum(one.tokens for one in used)})


def scores(data: Path, name: str = "aime2025") -> str:
    replay, signature = Replay(data, name), "question -> answer"
    options = {"lm": replay.lm, "adapter": "compact", "concurrency": 1}
    programs = {
        "One chain": dt.ChainOfThought(signature, **options),
        "The tree": dt.TreeOfThoughts(signature, **options),
        "A vote of 8": (vote := dt.SelfConsistency(signature, samples=VOTE, **options)),
    }
    examples = examples_for(vote, replay.problems)
    runs = {title: run_many(program, examples) for title, program in programs.items()}
    seed(0)  # its-hub breaks ties by chance.
    for title, rule in RULES.items():
        runs[title] = [by_rule(rule, *pair) for pair in zip(examples, runs["A vote of 8"], strict=True)]
    found = {title: Scorer(dt.exact_match).score_all(vote, examples, own) for title, own in runs.items()}
    rows = [[title, f"{own.score.mean:.3f}", f"{own.calls:.1f}", f"{own.tokens:,.0f}"] for title, own in found.items()]
    return table(["Method", "Right", "Calls", "Tokens"], rows)


def main(data: Path, name: str) -> None:
    print(scores(data, name))


if __name__ == "__main__":
    typer.run(main)
