import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspy_thoughts import GraphOfThoughts, invent_examples, read_examples
from dspy_thoughts.tasks import Keywords, Sorting
from fakes.players import sorts
from fakes.scripted import build


def test_keyword_errors_are_missing_plus_surplus_mentions():
    example, pred = dspy.Example(countries=["Peru", "Peru", "Chile"]), dspy.Prediction(countries=["Peru", "Lima"])
    assert Keywords().measures(example, pred) == {"errors": 3}
    assert Keywords().metric(example, pred) == pytest.approx(0.4)


def test_labels_for_a_sentence_come_from_its_passages_gold_list():
    example = dspy.Example(countries=["Niger", "Sudan", "South Sudan"])
    labels = Keywords().oracle({"text": "From South Sudan to Niger's border with Nigeria and Sudan."}, example)
    assert labels == {"countries": ["South Sudan", "Niger", "Sudan"]}


def test_invented_passages_agree_with_their_labels():
    for example in invent_examples(Keywords(), 60):
        assert Keywords().oracle(example, example) == {"countries": example.countries}


def test_the_search_is_sent_no_country_that_the_text_lacks():
    got = build(GraphOfThoughts, Keywords(), lambda call: "Peru, Peru", rounds=1)
    got(text="We left Peru. It rained.")
    sent = " ".join(call.system + call.text for call in got.lm.engine.calls)
    assert "The text has Peru 0 times, not 2." in sent and "Chile" not in sent


@given(st.lists(st.integers(0, 9), min_size=1, max_size=130), st.integers(2, 5), st.booleans())
def test_sorting_is_right_at_any_size_when_the_model_is(numbers, parts, use_merge):
    pred = build(GraphOfThoughts, Sorting(), sorts(), parts=parts, use_merge=use_merge)(numbers=numbers)
    assert pred.sorted_numbers == sorted(numbers)


def test_sorting_errors_are_the_papers_error_scope():
    example = dspy.Example(numbers=[3, 1, 2, 2])
    assert Sorting().measures(example, dspy.Prediction(sorted_numbers=[2, 1, 3, 9])) == {"errors": 3}


def test_the_public_files_read_as_they_stand(public_data):
    passages = read_examples(public_data / "got/countries.csv", Keywords())
    assert len(passages) == 50 and all(name in p.text for p in passages[:5] for name in p.countries)
    for size in (32, 64, 128):
        lists = read_examples(public_data / f"got/sorting_{size:03}.csv", Sorting())
        assert len(lists) == 100 and all(
            len(e.numbers) == size and sorted(e.numbers) == e.sorted_numbers for e in lists
        )
