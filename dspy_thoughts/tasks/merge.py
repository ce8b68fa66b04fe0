"""Document merging (Besta et al., 2024): one agreement from several that overlap."""

import re
from collections.abc import Mapping
from statistics import harmonic_mean
from typing import Any, ClassVar

from dspy_thoughts.search.tasks import GraphTask, Values
from dspy_thoughts.tasks.judging import rate

AMOUNT = re.compile(r"[$€£]\d+(?:[,.]\d+)*")
RETENTION = "Rate how much of what the originals say is still in the merged document: 0 is nothing, 10 is all of it."
CONCISION = "Rate how free of repetition the document is: 0 says half of its points twice, 10 says nothing twice."


class Merge(GraphTask):
    """Merge the documents into one that keeps all of their information and says nothing twice."""

    signature = "documents: list[str] -> merged"
    headline: ClassVar[str] = "harmonic mean (model-judged)"
    judge_calls = 2
    settings: ClassVar[Mapping[str, Any]] = {"samples": 4, "keep": 2, "rounds": 1, "max_tokens": 1500}

    def check(self, inputs: Values, outputs: Values) -> str | None:
        """Check that every amount of money is kept. Other content may be reworded, so code cannot check it."""
        amounts = dict.fromkeys(AMOUNT.findall(" ".join(inputs["documents"])))
        lost = [amount for amount in amounts if amount not in AMOUNT.findall(outputs["merged"])]
        return f"These amounts are left out: {'; '.join(lost)}." if lost else None

    def measures(self, example: Any, pred: Any) -> Mapping[str, float]:
        originals = "\n\n".join(example.documents)
        retention = rate(RETENTION, originals=originals, merged=pred.merged) if pred.merged else 0.0
        concision = rate(CONCISION, document=pred.merged) if pred.merged else 0.0
        return {
            self.headline: harmonic_mean([retention, concision]),
            "retention (model-judged)": retention,
            "non-redundancy (model-judged)": concision,
        }

    def read(self, row: Values) -> Values:
        more = [text for name, text in row.items() if re.fullmatch(r"document\d+", name) and name != "document1"]
        return {"documents": [text for text in (row["document1"], *more) if text]}
