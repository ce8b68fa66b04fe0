import sqlite3
from contextlib import closing

import dspy
import pytest

import dspy_thoughts as dt
from dspy_thoughts.tasks import Sql
from fakes.players import adds_up
from fakes.scripted import build, scripted

SUM = "question -> answer: int"


def beam(script=None, **settings):
    return build(dt.TreeOfThoughts, SUM, script or adds_up(0.4), strategy="beam", **settings)


def judged(search):
    return [call for call in search.lm.engine.calls if call.role == "evaluator"]


def rates(call):
    if call.role != "evaluator":
        return adds_up(0.4)(call)
    return "Reasoning: It is fine.\nRating: 7" if "Reasoning:" in call.system else "7"


def scores(pred):
    return {thought.score for thought in pred.search.graph.thoughts} - {None}


@pytest.mark.parametrize(
    ("keywords", "kind", "settings"),
    [
        ({"scoring": "rating", "value_samples": 2}, dt.PromptEvaluator, {"scale": "rating", "samples": 2}),
        ({"evaluation": "vote", "ballot_size": 3}, dt.VoteEvaluator, {"ballot_size": 3}),
    ],
)
def test_keywords_and_objects_describe_each_other(keywords, kind, settings):
    short, long = beam(**keywords), beam()
    long.evaluator = kind(**settings)
    assert type(short.evaluator) is kind and short.evaluator.settings == long.evaluator.settings
    assert short.settings == long.settings and short.evaluator.signature.equals(long.evaluator.signature)


def test_a_rubric_and_reasoning_reach_the_prompt_and_are_saved(tmp_path):
    tree = beam(rates)
    tree.evaluator = dt.PromptEvaluator(rubric="Is it polite?", reasoning=True, scale="rating")
    tree.save(tmp_path / "tree.json")
    loaded = dt.load(tmp_path / "tree.json", lm=tree.lm)
    assert scores(loaded(question="1 + 2 + 3")) == {0.7}
    assert all("Is it polite?" in call.system and "can lead to" not in call.system for call in judged(tree))
    assert loaded.evaluator.settings == tree.evaluator.settings
    assert "Is it brief?" in tree.replace(**{"evaluator.rubric": "Is it brief?"}).evaluator.signature.instructions


class ReadsTheVerdict(dspy.Module):
    def __init__(self, signature):
        self.judge = dspy.Predict(signature)

    def forward(self, **inputs):
        pred = self.judge(**inputs)
        assert pred.promising == "Yes"
        return pred


@pytest.mark.parametrize("kind", [dspy.ChainOfThought, ReadsTheVerdict])
def test_a_users_module_is_asked_on_the_searchs_scale(kind):
    tree = beam(rates, scoring="rating")
    tree.evaluator = own = kind(tree.evaluator.signature)
    assert tree.evaluator is own and scores(tree(question="1 + 2 + 3")) == {0.7}


def test_a_cascade_loads_into_a_pipeline_that_was_built_without_one(tmp_path):
    def pipeline():
        module = dspy.Module()
        module.solve = dt.TreeOfThoughts(SUM, strategy="beam")
        return module

    saved, fresh = pipeline(), pipeline()
    probe = dt.ProbeEvaluator(method="signals", weights=[0.5] * 9)
    saved.solve.evaluator = dt.Cascade(probe, dt.PromptEvaluator(reasoning=True), band=0.5)
    saved.solve.evaluator.demos = [{"question": "1 + 1", "state": "", "candidate": "2", "promising": "Yes"}]
    saved.save(tmp_path / "pipeline.json")
    fresh.load(tmp_path / "pipeline.json")
    assert fresh.dump_state() == saved.dump_state() and fresh.solve.evaluator.cheap.weights == probe.weights


def test_an_untrained_cheap_evaluator_leaves_every_candidate_to_the_strong_one():
    plain, cascaded = beam(), beam()
    cascaded.evaluator = dt.Cascade(dt.TrainedEvaluator(), dt.PromptEvaluator())
    assert cascaded(question="1 + 2 + 3").search.graph == plain(question="1 + 2 + 3").search.graph
    assert len(judged(cascaded)) == len(judged(plain)) > 0


def test_a_cascade_of_two_prompts_asks_the_strong_model_only_within_the_band():
    tree, cheap = beam(), dt.PromptEvaluator()
    tree.evaluator = dt.Cascade(cheap, dt.PromptEvaluator())
    cheap.set_lm(scripted(lambda call: 0.6))
    assert scores(tree(question="1 + 2 + 3")) == {0.6} and not judged(tree)
    tree.replace(band=0.5)(question="1 + 2 + 3")
    assert judged(tree)


@pytest.mark.parametrize(
    ("method", "settings"),
    [(dt.GraphOfThoughts, {"keep": 1, "rounds": 0}), (dt.TreeOfThoughts, {"use_evaluator": True})],
)
def test_the_evaluator_sees_the_rows_that_a_query_gave(method, settings, tmp_path):
    with closing(sqlite3.connect(tmp_path / "pets.db")) as connection:
        connection.executescript("CREATE TABLE pets (name, age); INSERT INTO pets VALUES ('Rex', 3), ('Tom', 5);")
    ages = iter([3, 5] * 4)

    def script(call):
        if call.role == "evaluator":
            return float("('Tom',)" in call.text)
        query = f"SELECT name FROM pets WHERE age = {next(ages)}"
        return f"Reasoning: Pets.\nSql: {query}" if "Reasoning:" in call.system else query

    search = build(method, Sql(tmp_path / "pets.db"), script, samples=2, concurrency=1, **settings)
    assert search(question="Who is the oldest?").sql.endswith("age = 5")
    assert sum("1 row\n  ('Rex',)" in call.text for call in judged(search)) == 1


def test_what_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="PromptEvaluator has no setting 'rubrik'"):
        dt.PromptEvaluator(rubrik="?")
    with pytest.raises(ValueError, match="Bad setting scale='stars'"):
        beam().replace(**{"evaluator.scale": "stars"})
    with pytest.raises(ValueError, match="needs a step-wise tree"):
        dt.GraphOfThoughts(SUM).evaluator = dt.VoteEvaluator()
    with pytest.raises(ValueError, match="cannot be the evaluator"):
        beam().evaluator = dt.VoteAggregator()
    with pytest.raises(ValueError, match="Direct has no evaluator"):
        dt.Direct(SUM).evaluator = dt.PromptEvaluator()
