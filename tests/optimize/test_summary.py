"""The report's one screen, on made-up results."""

import pytest

from dspy_thoughts.eval.evaluation import Evaluation, Result
from dspy_thoughts.optimize.baselines import teleprompter_of
from dspy_thoughts.optimize.candidate import RoleCandidate
from dspy_thoughts.optimize.report.ablations import Ablation
from dspy_thoughts.optimize.report.report import Report, RoleReport
from dspy_thoughts.optimize.training_report import FinetuneReport


def method(right, tokens, of=20):
    facts = {"problem_id": "", "inputs": {}, "outputs": {}, "measures": {}, "calls": 1, "tokens": tokens}
    return Evaluation.of([Result(score=n < right, cost=tokens / 1e6, **facts) for n in range(of)])


def report_of(test, **fields):
    spent = {"calls": 0, "tokens": 0, "sent_calls": 0, "sent_tokens": 0, "sent_dollars": None, "seconds": 0}
    empty = {"roles": {}, "trials": [], "best_trial": None, "problems": {}, "notes": [], "study": ""}
    return Report(test=test, **spent | empty | {"settings": {"samples": 3}} | fields)


def words(report):
    return " ".join(str(report).split())


def test_the_fullest_report_fits_one_screen_and_its_details_lose_nothing():
    rivals = {f"{n} [red]\x1b[2J\n{'long name ' * 20}": method(n, 123_456) for n in range(8)}
    tuned, finetuning = method(17, 1_234_567), FinetuneReport(note="it validated no better")
    role = RoleReport(prompt="finetune", instructions=("a", "b"), demos=(0, 0), finetuning=finetuning)
    roles = {f"stage_{n}.generator": role for n in range(12)}
    report = report_of(
        rivals | {"direct": method(18, 10), "teacher": method(19, 10**7), "untuned": method(3, 100), "tuned": tuned},
        rivals=dict.fromkeys(rivals, ""),
        roles=roles,
        ablations=dict.fromkeys(roles, Ablation(evaluation=tuned, gain=tuned.score, is_clear=True)),
        notes=["The cap cut short the tuning of the baselines.", *(f"Note {n}. {'Word ' * 60}" for n in range(9))],
        taught=(30, 40),
        by_field={"tuned": {f"field_{n}": n / 50 for n in range(50)}},
    )
    lines = str(report).splitlines()
    assert len(lines) <= 21 and max(map(len, lines)) <= 100 and "\x1b" not in str(report) + report.details()
    assert all(part in words(report) for part in ("The test conflicts", "more notes", "cut this tuning short"))
    assert "Note 8." in report.details() and "stage_11.generator has no fine-tuned model" in report.details()


def test_a_report_with_no_test_claims_nothing():
    text = words(report_of({}, recommended="direct", notes=["The cap paid for 0 of the 20 test problems."]))
    assert text.startswith("Nothing was tested") and "0 of the 20" in text and "Next: raise the budget" in text
    assert "helped" not in text and "Use " not in text


def test_a_rival_does_not_decide_whether_search_helped():
    test = {"ours": method(20, 50), "vote at equal cost": method(2, 100), "tuned": method(12, 100)}
    text = words(report_of(test, rivals={"ours": ""}, recommended="ours"))
    assert text.startswith("Keep ours") and "Search helped: +0.50" in text and "clearly worse than ours: -0.40" in text


def test_an_unclear_gain_asks_for_more_test_problems():
    text = words(report_of({"vote at equal cost": method(10, 100), "tuned": method(12, 100)}))
    assert "Search made no clear difference" in text and "Next: test on about 1" in text


@pytest.mark.parametrize(
    ("prompts", "name"),
    [(["demos-2", "demos-1"], "LabeledFewShot"), (["mipro+Mine"], "MIPROv2 + Mine"), (["untuned"], "no teleprompter")],
)
def test_a_baselines_prompt_is_named_by_its_teleprompter(prompts, name):
    assert teleprompter_of(RoleCandidate(name=prompt, wordings=[]) for prompt in prompts) == name
