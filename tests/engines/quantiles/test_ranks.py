"""The rule for quantiles, on sorted segments."""

import numpy as np
import pytest

from sklearn_normkit._math.ranks import segment_quantiles

from exact_quantiles import by_the_rule

Q = [0, 0.001, 0.1, 0.25, 1 / 3, 0.5, 0.75, 0.999, 1]


def segments(rng):
    lengths = [0, 1, 2, 0, 0, 3, 5, *rng.integers(0, 40, 20), 0]
    parts = [np.sort(rng.standard_cauchy(n).round(1)) for n in lengths]
    return parts, np.cumsum([0, *lengths[:-1]])


@pytest.mark.parametrize("weight", [None, 1, 0.1, 1 / 3, 1e-310])
def test_equal_weights_up_to_one_give_numpys_bits(rng, weight):
    parts, starts = segments(rng)
    values = np.concatenate(parts)
    weights = weight and np.full(len(values), weight)
    expected = [np.quantile(part if len(part) else [np.nan], Q) for part in parts]
    found = segment_quantiles(values, starts, Q, weights)
    np.testing.assert_array_equal(found.T, expected)


@pytest.mark.parametrize("whole", [False, True])
def test_weights_follow_the_rule_whatever_the_other_segments_weigh(rng, whole):
    parts, starts = segments(rng)
    weights = [
        rng.integers(0, 4, len(part))
        if whole
        else rng.random(len(part)) * 10.0 ** rng.choice([-200, 0, 1, 200])
        for part in parts
    ]
    expected = [by_the_rule(*pair, Q) for pair in zip(parts, weights, strict=True)]
    found = segment_quantiles(np.concatenate(parts), starts, Q, np.concatenate(weights))
    np.testing.assert_allclose(found.T, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize(
    ("values", "weights"),
    [
        ([-1.7e308, 1.7e308], [1, 1]),
        ([5e-324, 1.5e-323], [1, 1]),
        ([1, 2, 3, 4], [1e300] * 4),
        ([1, 2, 3], [1e-300, 1e300, 1e-300]),
        ([1, 2], [0, 0]),
    ],
)
def test_any_magnitude(values, weights):
    q = [0, 0.5, 1]
    found = segment_quantiles(np.array(values), [0], q, np.array(weights))
    np.testing.assert_array_equal(found[:, 0], by_the_rule(values, weights, q))
