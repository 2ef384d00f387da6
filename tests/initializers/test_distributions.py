from math import inf, sqrt

import numpy as np
import pytest
from scipy import stats

import sklearn_normkit as nk
from sklearn_normkit.initializers._sampling import BLOCK_SIZE
from sklearn_normkit.initializers._truncated import truncated_std

CUT = stats.truncnorm(-2, 2).std()


def uniform(limit):
    return stats.uniform(-limit, 2 * limit)


def cut(std):
    return stats.truncnorm(-2, 2, scale=std)


def assert_follows(values, reference):
    values = values.ravel().astype(float)
    low, high = reference.support()
    assert low <= values.min()
    assert values.max() <= high
    assert stats.kstest(values, reference.cdf, method="asymp").pvalue > 1e-4
    assert values.var() == pytest.approx(reference.var(), rel=0.06)


# Every shape below has a fan-in of 400 and a fan-out of 100.
@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((400, 100), None),
        ((100, 400), "out_in"),
        ((2, 1, 200, 50), "in_out"),
        ((50, 200, 2), "out_in"),
    ],
)
@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        (nk.GlorotNormal(), cut(sqrt(2 / 500))),
        (nk.GlorotNormal(3, correct_variance=True), cut(3 * sqrt(2 / 500) / CUT)),
        (nk.GlorotUniform(), uniform(sqrt(6 / 500))),
        (nk.HeNormal(), stats.norm(0, sqrt(2 / 400))),
        (nk.HeNormal(0.5), stats.norm(0, 0.5 * sqrt(2 / 400))),
        (nk.HeUniform(2), uniform(2 * sqrt(6 / 400))),
        (nk.FanInUniform(), uniform(sqrt(2 / 400))),
        (nk.LecunNormal(), stats.norm(0, sqrt(1 / 400))),
        (nk.LecunUniform(), uniform(sqrt(3 / 400))),
        (nk.VarianceScaling(), stats.norm(0, sqrt(1 / 400))),
        (nk.VarianceScaling(4, "fan_out", "truncated_normal"), cut(0.2 / CUT)),
        (nk.VarianceScaling(5, "fan_avg", "uniform"), uniform(sqrt(15 / 250))),
    ],
)
def test_fan_based_rules_follow_scipy(rule, reference, shape, layout):
    assert_follows(rule(shape, layout=layout, random_state=0), reference)


@pytest.mark.parametrize("make", [np.random.default_rng, nk.RootRandom])
@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        (nk.Normal(), stats.norm(0, 0.01)),
        (nk.Normal(3, mean=-5), stats.norm(-5, 3)),
        (nk.Uniform(), uniform(0.07)),
        (nk.Uniform(2, 5), stats.uniform(2, 3)),
        (nk.TruncatedNormal(), cut(0.01)),
        (nk.ClstmInit(), stats.uniform(-0.02, 0.03)),
        (nk.ClstmInit("unif", 2, 1), stats.uniform(-1, 4)),
        (nk.ClstmInit("pos", 2, 1), stats.uniform(1, 2)),
        (nk.ClstmInit("neg", 2, 1), stats.uniform(-1, 2)),
        (nk.ClstmInit("normal", 2, 1), stats.norm(1, 2)),
    ],
)
def test_plain_distributions_follow_scipy(rule, reference, make):
    assert_follows(rule(30_000, random_state=make(1)), reference)


def test_an_array_of_several_blocks_follows_scipy():
    W = nk.TruncatedNormal()(2 * BLOCK_SIZE + 5, random_state=0, dtype="float32")
    assert_follows(W, cut(0.01))


BANDS = [
    (-inf, inf),
    (0, inf),
    (0.5, inf),
    (0.6, inf),
    (1, inf),
    (8, inf),
    (-inf, -30),
    (-0.38, 0.38),
    (-0.7, 0.1),
    (3, 3.2),
    (-1, 5),
]


@pytest.mark.parametrize(("lower", "upper"), BANDS)
@pytest.mark.parametrize("correct", [False, True])
def test_truncated_normal_in_any_band(lower, upper, correct):
    rule = nk.TruncatedNormal(
        2, mean=1, lower=lower, upper=upper, correct_variance=correct
    )
    scale = 2 / stats.truncnorm(lower, upper).std() if correct else 2
    reference = stats.truncnorm(lower, upper, loc=1, scale=scale)
    assert_follows(rule(20_000, random_state=0), reference)


@pytest.mark.parametrize(
    ("lower", "upper"), [(-1e-20, 1e-20), (1, 1 + 1e-10), (-400 - 1e-8, -400)]
)
def test_a_very_narrow_band_is_uniform(lower, upper):
    W = nk.TruncatedNormal(1, lower=lower, upper=upper)(20_000, random_state=0)
    assert_follows((W - lower) / (upper - lower), stats.uniform())
    assert truncated_std(lower, upper) == pytest.approx(
        (upper - lower) / sqrt(12), rel=1e-9, abs=0
    )


def test_a_very_far_tail_is_exponential():
    W = nk.TruncatedNormal(1, lower=1e5, upper=inf)(20_000, random_state=0)
    assert_follows((W - 1e5) * 1e5, stats.expon())
    assert truncated_std(1e5, inf) == pytest.approx(1e-5, rel=1e-8)
    beyond_rounding = nk.TruncatedNormal(1, lower=1e200, upper=inf)(3)
    assert beyond_rounding == pytest.approx(1e200, rel=1e-15)


@pytest.mark.parametrize(("lower", "upper"), [(-2, 2), (-inf, inf), (1, inf), (-1, 5)])
def test_truncated_std_is_accurate(lower, upper):
    expected = stats.truncnorm(lower, upper).std()
    assert truncated_std(lower, upper) == pytest.approx(expected, rel=1e-12)


def test_cases_that_peers_get_wrong():
    assert nk.HeNormal()((400, 25), random_state=0).var() == pytest.approx(
        2 / 400, rel=0.05
    )
    W = nk.TruncatedNormal(0.03)(200_000, random_state=0)
    assert abs(W).max() < 0.06
    assert W.std() == pytest.approx(0.8796256610 * 0.03, rel=0.005)
    tail = nk.TruncatedNormal(1, lower=1, upper=inf)(200_000, random_state=0)
    assert tail.mean() == pytest.approx(1.52514, abs=0.004)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bounds_hold_after_rounding(dtype):
    rng = np.random.default_rng(0)
    for _ in range(60):
        # Bands only a few steps wide, subnormal ones too, so that rounding matters.
        centre = rng.choice([-1, 1]) * 10 ** rng.uniform(-8, 3)
        step = float(np.spacing(dtype(abs(centre))))
        low, high = centre - rng.uniform(1, 3) * step, centre + rng.uniform(1, 3) * step
        for rule in (
            nk.TruncatedNormal(1, lower=low, upper=high),
            nk.Uniform(low, high),
        ):
            W = rule(200, random_state=rng, dtype=dtype)
            assert low < float(W.min()) <= float(W.max()) < high
        # The uniform draws reach the last value on each side.
        assert float(np.nextafter(W.min(), dtype(-inf))) <= low
        assert float(np.nextafter(W.max(), dtype(inf))) >= high


def test_bands_too_narrow_for_the_dtype():
    assert (nk.Uniform(1, 1 + 1e-9)(5, dtype="float32") == 1).all()
    with pytest.raises(ValueError, match="No float32 value lies between"):
        nk.Uniform(1 + 1e-9, 1 + 2e-9)(5, dtype="float32")


@pytest.mark.parametrize(
    "rule", [nk.Uniform(-1e6, 1e6), nk.TruncatedNormal(1e6), nk.Constant(1e6)]
)
def test_overflow_is_an_error_and_not_clipped(rule):
    with pytest.raises(ValueError, match="overflow float16"):
        rule(50, dtype="float16", random_state=0)


@pytest.mark.parametrize(
    ("rule", "value"),
    [
        (nk.TruncatedNormal(0, mean=0.1, upper=inf), 0.1),
        (nk.ClstmInit(scale=0, offset=0.1), 0.1),
        (nk.HeUniform(0), 0),
        (nk.GlorotNormal(0), 0),
    ],
)
def test_no_spread_gives_a_constant(rule, value):
    assert (rule((2, 3), dtype="float32") == np.float32(value)).all()


def test_a_band_too_narrow_to_stretch():
    init = nk.TruncatedNormal(lower=0, upper=5e-324, correct_variance=True)
    with pytest.raises(ValueError, match="too narrow"):
        init((2, 2))
