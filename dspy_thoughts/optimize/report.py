"""What a tuning found, on problems that it never tuned on."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from rich.console import Console, RenderableType
from rich.text import Text

from dspy_thoughts.eval.evaluation import Evaluation
from dspy_thoughts.eval.evaluator import DepthReport
from dspy_thoughts.eval.intervals import Estimate, paired_gain
from dspy_thoughts.eval.tables import methods_table, table
from dspy_thoughts.optimize.study import Trial

BASELINES = ("direct", "chain of thought")


class RoleReport(BaseModel):
    """One role, by itself, on labelled states of the test problems."""

    prompt: str
    note: str | None = None
    """Why the role was not compiled, or not measured."""
    train_states: int = 0
    test_states: int = 0
    shared_states: int = 0
    """How many of the test states were also among those trained on."""
    before: float | None = None
    after: float | None = None
    """The mean grade or, for an evaluator of values, how often it ranks a winner above a rival that loses."""
    gain: Estimate | None = None
    passed_over: float | None = None
    """Where validation kept the untuned prompt, the same figure for the best compiled one."""
    depths_before: list[DepthReport] = []
    depths_after: list[DepthReport] = []


class Report(BaseModel):
    """`tuned.report`. Print it, or take it apart."""

    test: dict[str, Evaluation]
    """By method: `direct`, `chain of thought`, `untuned`, `tuned`, and `empty answer` where there is such a thing."""
    roles: dict[str, RoleReport]
    settings: dict[str, Any]
    """The tuned values of the settings that the study varied."""
    trials: list[Trial]
    best_trial: int
    problems: dict[str, int]
    calls: int
    tokens: int
    """For the whole tuning, as if nothing were cached."""
    sent_calls: int
    sent_tokens: int
    seconds: float
    run_id: str
    tracking_uri: str

    def gain(self, over: str = "untuned") -> Estimate:
        """The tuned program's score less another method's, paired by problem."""
        return paired_gain(self.test["tuned"].scores, self.test[over].scores)

    def verdicts(self) -> list[str]:
        rival = max(BASELINES, key=lambda name: self.test[name].score.mean)
        lines = []
        for subject, name in (("Tuning", "untuned"), ("Search", rival)):
            gain = self.gain(name)
            finding = (
                "helped" if (gain.low or 0) > 0 else "hurt" if (gain.high or 0) < 0 else "made no clear difference"
            )
            lines.append(f"{subject} {finding}: {gain:+.2f} against {name}, paired on {gain.n} problems.")
        return lines

    def __rich_console__(self, *_: Any) -> Iterator[RenderableType]:
        yield self._roles_table()
        for name, role in self.roles.items():
            if role.note:
                yield Text(f"The {name} {'is not measured' if role.train_states else 'stays untuned'}: {role.note}.")
            if role.passed_over is not None:
                yield Text(f"Validation kept the untuned {name}. The best compiled one scores {role.passed_over:.2f}.")
            if role.depths_after:
                yield _depths_table(role)
        yield Text("Settings: " + (", ".join(f"{name}={value}" for name, value in self.settings.items()) or "as given"))
        yield methods_table(self.test, f"Held-out problems (n={self.problems['test']}), with 95% intervals")
        yield Text("\n".join(self.verdicts()))
        yield Text(
            f"Tuning took {self.seconds / 60:.1f} minutes and sent {self.sent_calls:,} calls ({self.sent_tokens:,} "
            f"tokens); {self.calls - self.sent_calls:,} more came from the cache."
        )

    def __str__(self) -> str:
        console = Console(width=110, color_system=None)
        with console.capture() as captured:
            console.print(self)
        return captured.get()

    def _roles_table(self) -> RenderableType:
        rows = [
            [name, r.prompt, r.train_states, f"{r.test_states} ({r.shared_states})", r.before, r.after, r.gain]
            for name, r in self.roles.items()
        ]
        columns = ["role", "prompt", "train states", "test states (also in train)", "before", "after", "gain"]
        return table("Roles, on held-out states", columns, rows)


def _depths_table(role: RoleReport) -> RenderableType:
    figures = ("auroc", "calibration_error", "wrongly_pruned")
    rows = [
        [after.depth, after.states, after.winners, *((getattr(before, name), getattr(after, name)) for name in figures)]
        for before, after in zip(role.depths_before, role.depths_after, strict=True)
    ]
    columns = ["depth", "states", "winners", "AUROC", "calibration error", "winners wrongly pruned"]
    return table("Evaluator by depth, before -> after", columns, rows)
