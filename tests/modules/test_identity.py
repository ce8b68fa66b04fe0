"""A program's identity changes with all that can change an answer, and with nothing else."""

import json
import runpy
from pathlib import Path

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.eval.review import review_threshold
from dspy_thoughts.modules.saving.identity import changes_since_test, identity_of
from dspy_thoughts.modules.tuning import HeldOutTest
from fakes.scripted import Engine

FORMATS = Path(__file__).parents[1] / "formats"
SOURCE = """
from enum import Enum
from functools import cache
from typing import Literal

import dspy
from pydantic import BaseModel

import dspy_thoughts as dt

RATES = {"gold": 1}
LOG = []


class Tier(Enum):
    GOLD = "gold"


class Customer(BaseModel):
    age: int
    tier: Tier


class Triage(dspy.Signature):
    ticket: str = dspy.InputField()
    label: Literal["bug", "billing"] = dspy.OutputField()
    customers: list[Customer] = dspy.OutputField()
    count: int = dspy.OutputField()


@cache
def clean(text):
    return text.strip()


def rate(tier: str):
    LOG.append(tier)
    return RATES[tier] * 100


class Desk(dspy.Module):
    def __init__(self, notes, limit):
        self.notes, self._limit, self._seen = notes, limit, {}
        self.rate, self.respond = dt.read_only(rate), dspy.Predict(Triage)

    def forward(self, ticket):
        return self.respond(ticket=clean(ticket)[: self._limit])


class Tickets(dt.GraphTask):
    signature = Triage

    def check(self, inputs, outputs):
        return "Too many." if outputs["count"] > 3 else None


def make():
    lm = dspy.LM("openai/m", api_base="http://one.invalid/v1", api_key="first", temperature=0.5, extra_body={"k": 1})
    return dt.SelfConsistency(Desk(["be kind"], 80), signature=Tickets(), lm=lm, samples=3, concurrency=2)
"""
CHANGES = {
    "a choice": ('"billing"', '"sales"'),
    "an output's type": ("count: int", "count: str"),
    "a record's field": ("age: int", "age: float"),
    "an enum": ('GOLD = "gold"', 'GOLD = "golden"'),
    "forward": ("[: self._limit]", "[self._limit :]"),
    "a helper": ("strip()", "lower()"),
    "a tool's body": ("* 100", "* 200"),
    "a table": ('{"gold": 1}', '{"gold": 2}'),
    "a module's data": ("be kind", "be curt"),
    "a module's private number": ("80", "90"),
    "the task": ("> 3", "> 4"),
    "the model": ("openai/m", "openai/n"),
    "the temperature": ("0.5", "0.9"),
    "another option": ('"k": 1', '"k": 2'),
    "the server": ("one.invalid", "two.invalid"),
    "a setting": ("samples=3", "samples=4"),
    "the method": ("SelfConsistency", "BestOfN"),
}


def run_file(path, source):
    path.write_text(source)
    return runpy.run_path(str(path), run_name=path.stem)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return str(identity_of(run_file(tmp_path_factory.mktemp("code") / "desk.py", SOURCE)["make"]()))


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_makes_another_program_whose_review_threshold_is_refused(change, original, tmp_path):
    program = run_file(tmp_path / "desk.py", SOURCE.replace(*change))["make"]()
    program.tuning.test = HeldOutTest(program=original, results=[(0.9, 1.0)] * 50)
    assert str(identity_of(program)) != original
    with pytest.raises(ValueError, match="has changed since it was tested"):
        review_threshold(program, 0.05)


def test_a_key_concurrency_a_log_and_the_files_name_change_nothing(original, tmp_path):
    source = "UNUSED = 1\n" + SOURCE.replace('"first"', '"second"').replace("concurrency=2", "concurrency=9")
    names = run_file(tmp_path / "other.py", source)
    program = names["make"]()
    names["rate"]("gold")
    program.generator._seen["a"] = 1
    program.tuning.test = HeldOutTest(program=original, results=[(0.9, 1.0)] * 50)
    assert review_threshold(program, 0.05) == 0.9


def test_saving_and_loading_change_nothing(tmp_path):
    class Label(dspy.Signature):
        """Label it."""

        text: str = dspy.InputField(desc="a ticket")
        topics: list[str] | None = dspy.OutputField()

    program = dt.TreeOfThoughts(Label, lm=dspy.LM("openai/m", api_base="http://one.invalid/v1", temperature=0.3))
    program.generator.demos = [dspy.Example(text="a", topics=["b"])]
    program.tuning.test = HeldOutTest(program=str(identity_of(program)), results=[])
    program.save(file := tmp_path / "tuned.json")
    assert identity_of(dt.load(file, api_base="http://one.invalid/v1")) == identity_of(program)
    assert changes_since_test(dt.load(file)) == []
    assert changes_since_test(dt.load(file, api_base="http://two.invalid/v1")) == ["server"]


def test_a_batch_answers_afresh_after_the_choices_change(tmp_path):
    (data := tmp_path / "in.jsonl").write_text('{"ticket": "It crashed."}\n')
    for choice in "bug", "fault":
        lm = dspy.LM("scripted/labels", engine=Engine(lambda call, said=choice: said, True, 0), cache=False)
        program = dt.Direct(f"ticket -> label: Literal['{choice}', 'other']", lm=lm, adapter="compact")
        dt.run_batch(program, data, out := tmp_path / "out.jsonl")
        assert json.loads(out.read_text())["label"] == choice


def test_a_program_that_was_tested_under_the_old_digest_keeps_its_threshold_until_it_changes():
    def load(**options):
        lm = dspy.LM("scripted/sums", engine=Engine(str, True, 0), cache=False, seed=0, max_tokens=64, **options)
        return dt.load(FORMATS / "program-4-tested.json", lm=lm)

    assert review_threshold(load(), 0.1) is not None
    for changed in load().replace(samples=5), load(temperature=0.9):
        with pytest.raises(ValueError, match="has changed since it was tested"):
            review_threshold(changed, 0.1)
