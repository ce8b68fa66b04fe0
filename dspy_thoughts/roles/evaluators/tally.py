"""The sampled values of one candidate."""

from dataclasses import dataclass, field
from statistics import fmean

from dspy_thoughts.lm.secrets import scrubbed
from dspy_thoughts.roles.evaluators.base import Candidate, Score
from dspy_thoughts.runtime.asks import NOT_SENT, Reply
from dspy_thoughts.runtime.client import ModelClient
from dspy_thoughts.scoring.calibration import Calibration
from dspy_thoughts.scoring.readability import record_verdict
from dspy_thoughts.search.cutoff import Bounds


@dataclass
class Tally:
    candidate: Candidate
    calibration: Calibration | None
    values: list[float] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    asked: bool = False
    fault: str | None = None
    text: str = ""

    def add(self, client: ModelClient, reply: Reply, value: float | None, bears_cost: bool = True) -> None:
        """Record a reply and its value. A reply about several candidates is charged to one of them."""
        record_verdict(reply, value is not None)
        self.asked |= reply.fault != NOT_SENT
        if bears_cost:
            self.replies.append(reply)
        self.fault, self.text = reply.fault or "unparseable", reply.text or self.text
        if value is not None:
            self.values.append(value)
        elif bears_cost and not reply.fault:
            client.count_bad("unparseable", reply)

    def bounds(self, more: int) -> Bounds:
        """Return the lowest and highest score that `more` further samples could lead to."""
        total, count = sum(self.values), len(self.values) + more
        low, high = (Score(own / count, calibration=self.calibration) for own in (total, total + more))
        return low.at(self.candidate.depth), high.at(self.candidate.depth)

    def score(self) -> Score:
        if self.values:
            return Score(fmean(self.values), self.replies, calibration=self.calibration)
        if self.asked:
            return Score(0.0, self.replies, self.fault, scrubbed(self.text), self.calibration)
        return Score(None, self.replies, self.fault)
