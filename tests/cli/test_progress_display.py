"""The time left in a stage."""

from rich.progress import Progress

from dspy_thoughts.cli import output
from dspy_thoughts.eval.progress import Status


def test_the_steps_before_a_resume_do_not_count_towards_the_speed(monkeypatch):
    clock = [0]
    monkeypatch.setattr(output, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    display = output.ProgressDisplay(bar := Progress(disable=True))
    for clock[0], done in (0, 0), (1, 50), (11, 51):
        display(Status("Fine-tuning", done, 57, None, 0, 0, 0))
    assert "about 0:01:00 left" in bar.tasks[0].fields["details"]
