"""Answer Natural Questions from eight passages each, with a REAL small model.

Each question gets its own passage and the seven nearest by TF-IDF that lack its answers, shuffled. An answer is right
if it contains an acceptable one. The first 200 questions are tuned on, and the next 200 tested.

    python benchmarks/passages.py $DATA graph      # the default tuner
    python benchmarks/passages.py $DATA signals    # the same, as for a hosted model
"""

import gzip
import json
import math
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any, Literal

import dspy
import typer
from sklearn.feature_extraction.text import TfidfVectorizer

import dspy_thoughts as dt
from dspy_thoughts.cli.output import working
from dspy_thoughts.lm.models import make_lm
from programs import keep_program, load_program, path_of, scratch_folder
from recording import SMOL_360M, Recording, recording
from tables import methods_table

SIGNATURE = "question, passages: list[str] -> answer"
PASSAGES, TRAIN, VAL, TUNING, TEST = 8, 150, 40, 200, 200
RERANKER, TUNED = "cross-encoder/ms-marco-MiniLM-L6-v2", "The graph, tuned"
# A short limit keeps a reply from containing the answer by copying its passage.
SETTINGS = {"max_tokens": 24, "concurrency": 64}
# The problems on which a call's tokens are counted.
PRICED = 10

Row = dict[str, Any]
SIGNALS_PROBLEMS = 64


def public_rows(data: Path) -> list[Row]:
    rows = map(json.loads, gzip.decompress((data / "nq/nq-open-oracle.jsonl.gz").read_bytes()).splitlines())
    return [row | {"passage": "{title}: {text}".format(**row["ctxs"][0])} for row in rows]


def texts_of(rows: list[Row]) -> list[str]:
    return ["\n".join([row["question"], row["passage"], *row["answers"]]) for row in rows]


def problems(rows: list[Row]) -> list[Row]:
    passages = list(dict.fromkeys(row["passage"] for row in rows))
    vectorizer = TfidfVectorizer(stop_words="english")
    index, found = vectorizer.fit_transform(passages), []
    for number, row in enumerate(rows[: TUNING + TEST]):
        nearness = (index @ vectorizer.transform([row["question"]]).T).toarray()[:, 0]
        nearest = (passages[place] for place in (-nearness).argsort(kind="stable"))
        others = [text for text in nearest if text != row["passage"] and not contains(text, row["answers"])]
        given = Random(number).sample([row["passage"], *others[: PASSAGES - 1]], PASSAGES)
        found.append({"question": row["question"], "passages": given, "answer": row["answers"]})
    return found


def contains(text: str, answers: list[str]) -> bool:
    return any(answer.casefold() in text.casefold() for answer in answers)


def has_answer(example: dspy.Example, pred: dspy.Prediction) -> float:
    answers = [example.answer] if isinstance(example.answer, str) else example.answer
    return float(contains(pred.answer or "", answers))


def scores(data: Path) -> str:
    rows = public_rows(data)
    texts, tested = texts_of(rows), problems(rows)[TUNING:]
    tuned = load_program("passages.graph", "tuned", texts)
    found = {TUNED: dt.evaluate(tuned, tested, has_answer)}
    rivals = {"With random values": tuned.replace(scoring="random")}
    if path_of("passages.signals").exists():
        rivals["The graph, with signals"] = load_program("passages.signals", "tuned", texts)
    one_call = dt.Direct(SIGNATURE, lm=make_lm(SMOL_360M), **SETTINGS)
    one_call.generator = tuned.generator
    samples = math.ceil(found[TUNED].tokens / dt.evaluate(one_call, tested[:PRICED], has_answer).tokens)
    rivals |= {
        "One call, with the graph's prompt": one_call,
        f"A vote of {samples} such calls": vote_of(one_call, samples),
    }
    found |= {title: dt.evaluate(program, tested, has_answer) for title, program in rivals.items()}
    vectorizer = TfidfVectorizer(stop_words="english").fit([row["passage"] for row in rows])
    with recording("reranker", record=True) as kept:
        choices = {"TF-IDF": partial(by_tfidf, vectorizer), "a reranker": partial(by_reranker, kept)}
        for name, choose in choices.items():
            narrowed = [row | {"passages": [row["passages"][choose(row)]]} for row in tested]
            found[f"The tuned generator, on the best passage by {name}"] = dt.evaluate(tuned, narrowed, has_answer)
    return methods_table(found, against=TUNED)


def vote_of(call: dt.Direct, samples: int) -> dt.SelfConsistency:
    vote = dt.SelfConsistency(SIGNATURE, lm=make_lm(SMOL_360M), samples=samples, reasoning=False, **SETTINGS)
    vote.generator = call.generator
    return vote


def by_tfidf(vectorizer: TfidfVectorizer, row: Row) -> int:
    return int((vectorizer.transform(row["passages"]) @ vectorizer.transform([row["question"]]).T).argmax())


def by_reranker(kept: Recording, row: Row) -> int:
    def best() -> int:
        ranked = _reranker()([{"text": row["question"], "text_pair": text} for text in row["passages"]])
        return max(range(PASSAGES), key=lambda place: ranked[place]["score"])

    return kept.value([RERANKER, row["question"], row["passages"]], best)


@cache
def _reranker() -> Any:
    from transformers import pipeline

    return pipeline("text-classification", RERANKER, function_to_apply="none", truncation=True)


def main(data: Path, method: Literal["graph", "signals"]) -> None:
    """The tuner's own baselines reason first, which the limit on a reply has no room for. `scores` has the rivals."""
    rows = public_rows(data)
    tuning = problems(rows)[:TUNING]
    with scratch_folder(), recording("passages", record=True), working() as progress:
        options: Row = {"baselines": False, "ablations": False, "progress": progress}
        student = dt.GraphOfThoughts(SIGNATURE, split="passages", lm=make_lm(SMOL_360M), **SETTINGS)
        if method == "signals":
            options["teleprompter"] = {"evaluator": dt.EvaluatorTrainer("signals", problems=SIGNALS_PROBLEMS)}
        val, test = tuning[TRAIN : TRAIN + VAL], tuning[TRAIN + VAL :]
        tuned = dt.ThoughtTuner(has_answer, **options).compile(
            student, trainset=tuning[:TRAIN], valset=val, testset=test
        )
        print(tuned.report)
        keep_program(f"passages.{method}", "tuned", tuned, texts_of(rows))


if __name__ == "__main__":
    typer.run(main)
