"""Creative writing (Yao et al., 2023): a coherent passage whose paragraphs end in given sentences."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict

from dspy_thoughts.search.tasks import IllegalThought, TreeTask, Values
from dspy_thoughts.tasks.judging import rate


class Draft(BaseModel):
    model_config = ConfigDict(frozen=True)

    sentences: tuple[str, ...]
    plan: str = ""
    passage: str = ""

    def __str__(self) -> str:
        return self.passage or self.plan


class Writing(TreeTask[Draft]):
    """Write a coherent passage with one short paragraph for each sentence. Each paragraph ends in its sentence."""

    signature = "sentences: list[str] -> passage"
    thought = "the text that the instruction asks for"
    headline = "end sentences"
    judge_calls = 1
    # Depth 1 is the plan and depth 2 the passage. Each depth beyond is a round of refinement.
    settings: ClassVar[Mapping[str, Any]] = {
        "evaluation": "vote",
        "branching": 5,
        "value_samples": 5,
        "beam_width": 1,
        "max_depth": 2,
    }

    def start(self, sentences: list[str]) -> Draft:
        if not sentences:
            raise ValueError("Give at least one sentence to end a paragraph with.")
        return Draft(sentences=tuple(sentences))

    def instruction(self, state: Draft) -> str:
        if state.passage:
            return "Rewrite this passage so that it is more coherent. Keep the last sentence of each paragraph."
        return "Write the passage by this plan." if state.plan else "Write a brief plan: one line for each paragraph."

    def step(self, state: Draft, thought: str) -> Draft:
        if state.passage and endings_met(state.sentences, thought) < endings_met(state.sentences, state.passage):
            raise IllegalThought("the rewrite lost an end sentence")
        return state.model_copy(update={"passage" if state.plan else "plan": thought})

    def done(self, state: Draft) -> bool:
        return False

    def answer(self, state: Draft) -> str | None:
        return state.passage or None

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        coherence = rate("Rate how coherent the passage is.", passage=pred.passage) if pred.passage else 0.0
        met = endings_met(example.sentences, pred.passage or "")
        return {"end sentences": met, "coherence (model-judged)": coherence}

    def read(self, row: Values) -> Values:
        return {"sentences": re.split(r"(?:(?<=[.!?])|(?<=[.!?][\"”]))\s+(?=[^\sa-z])", row["text"].strip())}


def endings_met(sentences: list[str] | tuple[str, ...], passage: str) -> float:
    """Return the fraction of paragraphs that end in their sentence, ignoring punctuation. Extra ones count as wrong."""
    paragraphs = [words for line in passage.splitlines() if (words := _words(line))]
    if len(paragraphs) > len(sentences):  # Ignore titles and labels.
        paragraphs = [_words(line) for line in passage.splitlines() if re.search(r"[.!?]\W*$", line)]
    pairs = zip(paragraphs, map(_words, sentences), strict=False)
    met = sum(paragraph[-len(ending) :] == ending for paragraph, ending in pairs)
    return met / max(len(sentences), len(paragraphs))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold())
