import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import sklearn_normkit as nk


def test_constants():
    assert_array_equal(nk.Zeros()((2, 3)), np.zeros((2, 3)))
    assert_array_equal(nk.Ones()((2, 3)), np.ones((2, 3)))
    assert_array_equal(nk.Constant([[1], [2]])((2, 3)), [[1, 1, 1], [2, 2, 2]])


def test_constant_returns_a_copy():
    value = np.arange(3.0)
    assert not np.shares_memory(nk.Constant(value)(3), value)


@pytest.mark.parametrize("layout", ["in_out", "out_in"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 7), (7, 2)])
def test_identity_matrix(shape, layout):
    assert_array_equal(nk.Identity(-2)(shape, layout=layout), -2 * np.eye(*shape))


@pytest.mark.parametrize("kernel", [(3,), (4,), (1, 5), (2, 3)])
def test_identity_convolution_copies_its_input(kernel):
    lax = pytest.importorskip("jax.lax")
    x = np.random.default_rng(0).random((1, *[6] * len(kernel), 2), np.float32)
    W = nk.Identity()((*kernel, 2, 3), dtype="float32")
    axes = "HW"[: len(kernel)]
    order = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    y = lax.conv_general_dilated(
        x, W, [1] * len(kernel), "SAME", dimension_numbers=order
    )
    assert_array_equal(y[..., :2], x)
    assert not y[..., 2].any()


def test_identity_kernel_is_the_same_in_both_layouts():
    expected = np.zeros((3, 4, 2, 5))
    expected[1, 1] = np.eye(2, 5)
    assert_array_equal(nk.Identity()((3, 4, 2, 5)), expected)
    assert_array_equal(
        nk.Identity()((5, 2, 3, 4), layout="out_in"), expected.transpose(3, 2, 0, 1)
    )


@pytest.mark.parametrize(
    ("shape", "layout", "matrix"),
    [
        ((6, 6), "in_out", (6, 6)),
        ((9, 4), "in_out", (9, 4)),
        ((4, 9), "in_out", (4, 9)),
        ((3, 3, 2, 5), "in_out", (18, 5)),
        ((5, 2, 3, 3), "out_in", (5, 18)),
        ((20, 2, 3), "out_in", (20, 6)),
    ],
)
def test_orthogonal_has_equal_singular_values(shape, layout, matrix):
    W = nk.Orthogonal(2)(shape, layout=layout, random_state=0)
    assert_allclose(np.linalg.svdvals(W.reshape(matrix)), 2, rtol=1e-13)


def test_orthogonal_is_uniform_over_the_group():
    # In three dimensions each entry of such a matrix is uniform on [-1, 1].
    rng = np.random.default_rng(0)
    draws = np.array([nk.Orthogonal()((3, 3), random_state=rng) for _ in range(500)])
    result = stats.kstest(draws.reshape(-1, 9), stats.uniform(-1, 2).cdf)
    assert result.pvalue.min() > 1e-4
