"""He's fan and slope, Identity's groups, and the quick draws behind whole networks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import clone

import sklearn_normkit as nk
from sklearn_normkit.initializers._haar import draw_orthogonal
from sklearn_normkit.initializers._precision import PRECISIONS
from sklearn_normkit.initializers._sampling import BoxMullerGenerator


@pytest.mark.parametrize("slope", [0, 0.2, -3])
@pytest.mark.parametrize(
    ("mode", "fan"), [("fan_in", 15), ("fan_out", 35), ("fan_avg", 25)]
)
def test_he_mode_and_slope(mode, fan, slope):
    std = 3 * np.sqrt(2 / (1 + slope**2) / fan)
    options = {"gain": 3, "mode": mode, "negative_slope": slope}
    shape, limit = (5, 3, 7), std * np.sqrt(3)
    assert_allclose(
        nk.HeNormal(**options)(shape, random_state=0),
        np.random.RandomState(0).normal(0, std, shape),
    )
    assert_allclose(
        nk.HeUniform(**options)(shape, random_state=0),
        np.random.RandomState(0).uniform(-limit, limit, shape),
    )


@pytest.mark.parametrize("shape", [(6, 2, 3), (6, 1, 3, 5), (12, 3, 1), (6, 5, 3)])
def test_grouped_identity_is_torchs_dirac(shape):
    torch = pytest.importorskip("torch")
    expected = 2 * torch.nn.init.dirac_(torch.empty(shape), groups=3).numpy()
    rule = nk.Identity(2, groups=3)
    assert_array_equal(rule(shape, layout="out_in"), expected)
    assert_array_equal(rule(shape[::-1], layout="in_out"), expected.T)


def test_grouped_identity_of_a_matrix():
    assert_array_equal(nk.Identity(groups=2)((2, 4)), np.tile(np.eye(2), 2))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (nk.HeNormal(mode="in"), "'mode' parameter of HeNormal"),
        (
            nk.HeUniform(negative_slope=np.nan),
            "'negative_slope' parameter of HeUniform",
        ),
        (nk.Identity(groups=0), "'groups' parameter of Identity"),
        (nk.Identity(groups=2), "3 outputs.*2 equal groups"),
    ],
)
def test_bad_option(bad, message):
    with pytest.raises(ValueError, match=message):
        bad((2, 3))


def test_an_unknown_argument_names_the_public_class(init):
    with pytest.raises(TypeError, match=rf"^{type(init).__name__}\b"):
        type(init)(bad=1)


@pytest.mark.parametrize("cls", [nk.HeNormal, nk.HeUniform, nk.Identity])
def test_a_pickle_that_holds_only_the_gain(cls):
    old = cls.__new__(cls)
    old.__setstate__({"gain": 2, "_normkit_format": 1})
    assert repr(old) == f"{cls.__name__}(gain=2)"
    for twin in (old, clone(old), pickle.loads(pickle.dumps(old))):
        assert twin.get_params() == cls(2).get_params()
        assert_array_equal(twin((4, 3), random_state=0), cls(2)((4, 3), random_state=0))


def quick(seed=0):
    return BoxMullerGenerator(np.random.SFC64(seed))


def test_quick_normal_draws_are_normal_and_independent():
    z = quick().draw_normal(2**17 + 2**16 + 1)
    assert stats.kstest(z, "norm").pvalue > 0.01
    assert (abs(z) > 3.5).sum() == pytest.approx(z.size * 2 * stats.norm.sf(3.5), 0.35)
    cosines, sines = z[: 2**17].reshape(2, -1)  # which share their radii
    for power in (1, 2):
        assert abs(np.corrcoef(cosines**power, sines**power)[0, 1]) < 4 / 2**8


@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
def test_quick_orthogonal_matrices_are_uniform(shape):
    generator = quick()
    Q = np.array(
        [draw_orthogonal(*shape, generator, PRECISIONS["float64"]) for _ in range(800)]
    )
    assert_allclose(np.linalg.svdvals(Q), 1, rtol=1e-12)
    # Any entry is a coordinate of a uniform point on a sphere.
    half = (max(shape) - 1) / 2
    law = stats.beta(half, half, loc=-1, scale=2)
    assert stats.kstest(Q.reshape(800, -1), law.cdf).pvalue.min() > 1e-3
    if shape == (3, 3):
        assert abs(np.linalg.det(Q).mean()) < 4 / np.sqrt(800)
