from functools import partial
from random import Random
from typing import Any

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspy_thoughts.records import logistic
from dspy_thoughts.records.f1 import field_f1
from dspy_thoughts.records.fields import RecordType
from dspy_thoughts.records.labels import Problem, correct_fields
from dspy_thoughts.records.merge import Candidate, merge
from dspy_thoughts.records.plans import seed_plans
from dspy_thoughts.records.replay import Plan, Replay
from dspy_thoughts.records.weights import Weights

TYPE = RecordType({"name": str, "year": int, "editor": str | None, "tags": list[str], "note": str})
# Simulated sources: the cost, and how often the name and the year are right. All of them make up editors.
SOURCES = {"names": (1, 0.95, 0.4), "years": (1, 0.4, 0.95), "costly": (10, 0.8, 0.8)}
ALL = tuple(SOURCES)


def problem(random):
    def word():
        return "".join(random.choices("abcdefghijklmnop", k=8))

    gold = {"name": word(), "year": random.randrange(10**6), "editor": None, "tags": [word(), word()]}
    candidates = []
    for source, (cost, names, years) in SOURCES.items():
        record = {
            "name": gold["name"] if random.random() < names else word(),
            "year": gold["year"] if random.random() < years else random.randrange(10**6),
            "editor": "unknown" if random.random() < 0.8 else None,
            "tags": [tag for tag in gold["tags"] if random.random() < 0.85] + [word()] * (random.random() < 0.2),
            "note": word(),
        }
        candidates.append(Candidate(source, record if random.random() < 0.97 else None, cost))
    return Problem(candidates, gold)


RANDOM = Random(0)
TRAIN, TEST = [problem(RANDOM) for _ in range(100)], [problem(RANDOM) for _ in range(150)]


@pytest.fixture(scope="module")
def replay():
    return Replay(TRAIN, TYPE)


def held_out_f1(weights):
    return np.mean([field_f1(own.gold, merge(own.candidates, TYPE, weights).record) for own in TEST])


def with_metric(metric):
    return Replay([own._replace(metric=partial(metric, own.gold)) for own in TRAIN[:25]], TYPE).weights(ALL)


def disputed(*sources):
    records = [
        {"name": name, "year": year, "editor": "unknown", "tags": [], "note": "n"}
        for name, year in [("Ana", 1), ("Bo", 2)]
    ]
    return [Candidate(source, record) for source, record in zip(sources, records, strict=True)]


@pytest.mark.parametrize("metric", [field_f1, lambda gold, record: field_f1(gold, record) == 1])
def test_25_examples_teach_whom_to_trust_and_what_to_leave_empty_even_by_an_all_or_nothing_metric(metric):
    record = merge(disputed("names", "years"), TYPE, with_metric(metric)).record
    assert record == {"name": "Ana", "year": 2, "editor": None, "tags": [], "note": "n"}


def test_weights_are_plain_json_and_beat_the_vote(replay):
    weights = replay.weights(ALL)
    assert Weights.model_validate_json(weights.model_dump_json()) == weights
    assert held_out_f1(weights) > held_out_f1(None) + 0.1
    with pytest.raises(ValueError, match="3 sources, but weights for 2"):
        Weights(sources=ALL, prefixes=weights.prefixes[:2], rules=weights.rules)


def test_a_field_that_the_metric_ignores_is_left_to_the_vote():
    weights = with_metric(lambda gold, record: record["name"] == gold["name"])
    assert {"year", "editor", "note", "tags[?]", "tags[+]"} <= set(weights.rules.unscored)
    assert merge(disputed("years", "names"), TYPE, weights).record["editor"] == "unknown"


def test_free_text_that_never_equals_the_gold_is_kept_with_a_low_confidence():
    record_type, random = RecordType({"id": int, "remark": str | None, "points": list[str]}), Random(0)

    def worded(n):
        texts = ["".join(random.choices("abcdefghijklmnop", k=20)) for _ in range(random.randrange(2, 5))]
        return {"id": n, "remark": texts[0] if n % 3 else None, "points": texts[1:]}

    *problems, new = [Problem([Candidate(source, worded(n)) for source in "abc"], worded(n)) for n in range(20)]
    result = merge(new.candidates, record_type, Replay(problems, record_type).weights("abc"))
    assert all(result.record[name] in [own.record[name] for own in new.candidates] for name in ("remark", "points"))
    assert result.fields["remark"].confidence < 0.2 and result.doubt < 0.2


def test_a_near_match_is_as_right_as_the_metric_says():
    record_type, gold = RecordType({"name": str | None, "city": str | None}), {"name": "Anna", "city": "Bern"}
    result = merge([Candidate("a", {"name": "Anne", "city": "Oslo"})], record_type)

    def letters(record):
        return sum(a == b for key in gold for a, b in zip(gold[key], record[key] or "", strict=False)) / 8

    assert correct_fields(result.plain, result.fields, gold, record_type, letters) == {"name": 0.75, "city": 0}
    assert correct_fields(result.plain, result.fields, gold, record_type) == {"name": 0, "city": 0}


def test_a_made_up_item_is_wrong_and_so_is_a_list_or_a_dict_that_lacks_one():
    record_type = RecordType({"tags": list[str], "fees": dict, "note": str})
    result = merge([Candidate("a", {"tags": ["red", "made up"], "fees": {}, "note": "n"})], record_type)
    right = correct_fields(
        result.plain, result.fields, {"tags": ["oak", "ash", "red"], "fees": {"late": 3}}, record_type
    )
    assert right == {"tags": 0, "tags[0]": 1, "tags[1]": 0, "fees": 0}


@pytest.mark.parametrize("count", [1, 2, 3])
def test_confidence_is_calibrated_after_each_source(replay, count):
    weights, pairs = replay.weights(ALL), []
    for own in (own for own in TEST if own.candidates[0].record):
        result = merge(own.candidates[:count], TYPE, weights)
        pairs += [
            (result.fields[path].confidence, right)
            for path, right in correct_fields(result.plain, result.fields, own.gold, TYPE).items()
        ]
    for third in np.array_split(np.array(sorted(pairs, key=lambda pair: pair[0])), 3):
        confidence, accuracy = third.mean(axis=0)
        assert confidence == pytest.approx(accuracy, abs=0.08)


def test_unknown_sources_and_fields_are_weighed_by_their_agreement(replay):
    candidates = [Candidate(f"new {n}", {"city": city}) for n, city in enumerate(["Oslo", "Bern", "Bern"])]
    assert merge(candidates, RecordType({"city": str}), replay.weights(ALL)).record == {"city": "Bern"}


def test_more_samples_of_one_source_score_better():
    samples = [own._replace(candidates=[one._replace(source="m") for one in own.candidates]) for own in TRAIN[:50]]
    replay = Replay(samples, TYPE)
    assert replay.run(Plan(("m",) * 3)).score > replay.run(Plan(("m",))).score + 0.05
    with pytest.raises(ValueError, match="recorded sources"):
        replay.run(Plan(("m",) * 4))


def test_a_replay_foretells_the_score_and_the_cost_of_asking_while_in_doubt(replay):
    plan = Plan(ALL, float(np.median(replay.doubts(ALL[:2]))))
    weights, scores, costs = replay.weights(ALL), [], []
    for own in TEST:
        for count in range(1, 4):
            asked = own.candidates[:count]
            if any(one.record for one in asked) and (result := merge(asked, TYPE, weights)).doubt < plan.max_doubt:
                break
        scores.append(field_f1(own.gold, result.record))
        costs.append(sum(one.cost for one in asked))
    assert replay.run(plan).score == pytest.approx(np.mean(scores), abs=0.03)
    assert replay.run(plan).cost == pytest.approx(np.mean(costs), rel=0.25)
    assert replay.run(plan).cost < replay.run(Plan(ALL)).cost == 12


def test_two_cheap_sources_are_found_to_beat_the_costly_one(replay):
    best = seed_plans(replay, price=2)[0]
    assert set(best.sources[:2]) == {"names", "years"}
    assert replay.run(best).cost <= 2
    assert replay.run(best).score > replay.alone("costly").score + 0.1
    assert seed_plans(replay, price=0.5) == []


def test_the_solver_finds_the_penalized_optimum():
    random = np.random.default_rng(0)
    groups = [(random.normal(size=(40, 3)), random.random(40), np.ones((1, 40))) for _ in range(3)]
    *own, shared = weights = logistic.fit(groups)[:, 0]
    gradients = [(1 / (1 + np.exp(-x @ w)) - y) @ x for (x, y, _), w in zip(groups, weights, strict=True)]
    assert sum(gradients) + logistic.SHARED_PENALTY * shared == pytest.approx(0, abs=0.01)
    assert gradients[0] + logistic.GROUP_PENALTY * (own[0] - shared) == pytest.approx(0, abs=0.01)


def test_an_empty_model_is_in_doubt_if_its_source_often_misses_it():
    record_type, random = RecordType({"author": dict | None}), Random(0)
    golds = [{"author": {"name": str(n)} if random.random() < 0.5 else None} for n in range(60)]
    weights = Replay([Problem([Candidate("a", {"author": None})], gold) for gold in golds], record_type).weights(["a"])
    assert merge([Candidate("a", {"author": None})], record_type, weights).doubt == pytest.approx(0.5, abs=0.2)


JSON = st.recursive(
    st.sampled_from([None, "", "ab", "AB", "abc", 0, 1.5, True]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=6,
)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(JSON, min_size=4, max_size=4))
def test_records_of_any_shape_are_merged_and_judged(values):
    record_type, (gold, *records) = RecordType({"out": Any}), [{"out": value} for value in values]
    candidates = [Candidate("failed", None), *(Candidate("m", record) for record in records)]
    replay = Replay([Problem(candidates, gold, partial(field_f1, gold))] * 5, record_type)
    for weights in (None, replay.weights(replay.sources)):
        result = merge(candidates, record_type, weights)
        assert all(0 <= field.confidence <= 1 for field in result.fields.values())
        assert correct_fields(result.plain, result.fields, gold, record_type).keys() == result.fields.keys()
    assert merge([Candidate("m", gold)] * 2, record_type).record == gold
    assert field_f1(gold, gold) == 1
