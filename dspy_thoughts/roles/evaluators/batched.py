"""An evaluator that judges several siblings in one request, so that what they share is paid for once."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Annotated, Any, ClassVar

import dspy

from dspy_thoughts.lm.compact import Lines
from dspy_thoughts.lm.local import is_local
from dspy_thoughts.roles.evaluators.base import ScoringContext
from dspy_thoughts.roles.evaluators.prompt import PromptEvaluator
from dspy_thoughts.roles.evaluators.tally import Tally
from dspy_thoughts.runtime.asks import Ask, Reply, content_key, sole_predictor
from dspy_thoughts.runtime.client import LOGPROBS, ModelClient
from dspy_thoughts.search.settings import Size
from dspy_thoughts.search.tasks import Values
from dspy_thoughts.signatures.derive import Signature, derive, given, inputs_of, outputs_of, wanted
from dspy_thoughts.signatures.scales import FIELD, Scale, read_value, word_of, write_value, yes_probability

# The embedded engine is constrained to a list of every possible reply, which doubles with each candidate.
MAX_CONSTRAINED = 8
WORDS = {"logprob": "Yes or No", "verdict": "sure, likely or impossible", "rating": "a rating from 0 to 10"}


class BatchedEvaluator(PromptEvaluator):
    """What `value_batch=` builds. A module that is more than one call is still asked about each candidate alone."""

    keywords: ClassVar[Mapping[str, str]] = {**PromptEvaluator.keywords, "batch_size": "value_batch"}

    batch_size: Size = 4

    def early_asks(self, context: ScoringContext, questions: Sequence[Values]) -> list[Ask]:
        return []

    def _sample(self, client: ModelClient, scale: Scale, tallies: Sequence[Tally], samples: range) -> None:
        predictor = sole_predictor(self.predictor)
        if not predictor or not {"candidate", FIELD["logprob"]} <= predictor.signature.fields.keys():
            super()._sample(client, scale, tallies, samples)
            return
        module = partial(
            predictor, signature=for_several(predictor.signature, scale), demos=self._demos(predictor, scale)
        )
        questions, lm = [tally.candidate.inputs for tally in tallies], predictor.lm or client.lm
        jobs, asks = list(product(self._batches(questions), samples)), []
        for batch, sample in jobs:
            config: Values = dict(LOGPROBS) if scale == "logprob" else {}
            if config and lm and is_local(lm) and len(batch) <= MAX_CONSTRAINED:
                config["choices"] = [", ".join(words) for words in product(("Yes", "No"), repeat=len(batch))]
            asks.append(Ask("evaluator", module, _together([questions[n] for n in batch]), sample, config))
        for (batch, _), reply in zip(jobs, client.ask(asks), strict=True):
            for n, value in zip(batch, values_in(reply, scale, len(batch)), strict=True):
                tallies[n].add(client, reply, value, bears_cost=n == batch[0])

    def _batches(self, questions: Sequence[Values]) -> list[list[int]]:
        """Group the positions of questions that differ only in their candidate."""
        families: dict[bytes, list[int]] = {}
        for n, question in enumerate(questions):
            families.setdefault(content_key(_shared(question)), []).append(n)
        size = self.batch_size
        return [family[start : start + size] for family in families.values() for start in range(0, len(family), size)]

    def _demos(self, predictor: dspy.Predict, scale: Scale) -> list[Values]:
        questions = [{name: demo.get(name) for name in predictor.signature.input_fields} for demo in predictor.demos]
        verdicts = [str(write_value(read_value(demo) or 0, scale)[FIELD[scale]]) for demo in predictor.demos]
        return [
            _together([questions[n] for n in batch]) | {FIELD[scale]: [verdicts[n] for n in batch]}
            for batch in self._batches(questions)
        ]


@lru_cache(maxsize=256)
def for_several(signature: Signature, scale: Scale) -> Signature:
    """Return the signature, tuned instructions included, asking about a list of candidates."""
    one: Any = signature.fields["candidate"].annotation
    fields = {**inputs_of(signature), **outputs_of(signature)}
    kept = {name: field for name, field in fields.items() if name not in ("candidate", FIELD["logprob"])}
    added = {
        "candidates": given(Annotated[list[one], Lines(numbered=True)], "rivals, each to be judged by itself"),
        FIELD[scale]: wanted(list[str], f"{WORDS[scale]} for each candidate, in their order"),
    }
    return derive("Evaluator", signature, "", kept, added)


def values_in(reply: Reply, scale: Scale, count: int) -> list[float | None]:
    """Return each candidate's value, or None for all if the reply has more or fewer verdicts than candidates."""
    values = [yes_probability([token]) for token in reply.logprobs if word_of(token.token) in ("yes", "no")]
    if len(values) != count:
        words = " ".join(reply.outputs.get(FIELD[scale]) or []).replace(",", " ").split()
        values = [_value_of(word_of(word), scale) for word in words]
    return values if len(values) == count else [None] * count


def _value_of(word: str, scale: Scale) -> float | None:
    if word.isdecimal() and len(word) < 3:
        return read_value({FIELD[scale]: int(word)})
    return read_value({FIELD[scale]: word.capitalize() if scale == "logprob" else word})


def _shared(question: Values) -> Values:
    return {name: value for name, value in question.items() if name != "candidate"}


def _together(questions: Sequence[Values]) -> Values:
    return _shared(questions[0]) | {"candidates": [question["candidate"] for question in questions]}
