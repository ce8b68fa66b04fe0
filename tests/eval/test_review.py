import pytest

import review
from dspy_thoughts.eval.review import lowest_safe_confidence, problems_needed


@pytest.mark.parametrize("world", review.WORLDS)
def test_the_unmarked_rows_true_error_is_rarely_above_the_stated_one(world):
    assert review.simulated(review.WORLDS[world], 400)[0] <= 10


def test_a_clear_gap_is_found_and_too_few_answers_bound_nothing():
    assert review.simulated(review.WORLDS["A clear gap"], 400)[1] > 0.45
    assert problems_needed(0.05) == 45
    assert [lowest_safe_confidence([(0.8, 1)] * n + [(0.5, 0), (None, 1)], 0.05) for n in (44, 45)] == [None, 0.8]
