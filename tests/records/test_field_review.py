import numpy as np
import pytest

from dspy_thoughts.records.review import field_threshold


def test_one_field_a_row_needs_as_many_rows_as_clopper_and_pearson():
    assert field_threshold([[(0.9, 1)]] * 48, 0.05) == 0.9
    assert field_threshold([[(0.9, 1)]] * 42, 0.05) is None


def test_many_fields_of_a_few_rows_prove_nothing():
    assert field_threshold([[(0.99, 1)] * 100] * 10, 0.05) is None
    assert field_threshold([[]], 0.05) is None


def test_errors_that_come_together_count_for_more_than_scattered_ones():
    scattered = [[(0.97, n % 4 > 0)] + [(0.97, 1)] * 9 for n in range(120)]
    together = [[(0.97, n % 40 > 0)] * 10 for n in range(120)]
    assert (field_threshold(scattered, 0.05), field_threshold(together, 0.05)) == (0.97, None)


def test_the_bound_holds_and_leaves_most_fields_unmarked_when_fields_fail_together():
    random = np.random.default_rng(0)

    def rows(count):
        confidence = random.beta(6, 0.5, (count, 12))
        return np.dstack([confidence, random.random((count, 1)) < confidence])

    confidence, right = rows(20_000).reshape(-1, 2).T
    unmarked = [confidence >= (field_threshold(rows(200), 0.05) or 2) for _ in range(40)]
    assert np.mean([own.any() and 1 - right[own].mean() > 0.05 for own in unmarked]) <= 0.1
    assert np.mean(unmarked) > 0.6


def test_the_maximum_error_is_a_share():
    with pytest.raises(ValueError, match="between 0 and 1"):
        field_threshold([], 5)
