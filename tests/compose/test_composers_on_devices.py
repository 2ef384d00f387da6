"""The composites on other array libraries and devices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import RobustScaler, StandardScaler

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    NormalizedRegressor,
    StandardizeStrategy,
)


class HostScaler(StandardScaler):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        return tags


def one(member, selector, **params):
    return MultiInputHybrid([("g", member, selector)], **params)


@pytest.mark.parametrize("dispatch", [False, True])
@pytest.mark.parametrize("kind", [StandardizeStrategy, StandardScaler])
def test_channels_stay_on_their_device(library, rng, dispatch, kind):
    if dispatch and kind is StandardScaler and not library.name.startswith("torch"):
        # StandardScaler would now work on the device, and fails on JAX and strict.
        kind = HostScaler
    X, keep = rng.integers(0, 50, (5, 4, 3)), rng.uniform(size=(5, 4, 3)) < 0.7
    weight, picked = np.array([1, 2, 1, 3, 1]), [3, 0, 1]
    counted = keep * weight[:, None, None]
    mean = np.average(X, (0, 2), counted, keepdims=True)
    std = np.average((X - mean) ** 2, (0, 2), counted, keepdims=True) ** 0.5
    expected = np.where(keep, (X - mean) / std, 0)
    expected[:, 2] = X[:, 2]
    hybrid, tolerance = one(kind(), picked), 50 * library.tolerance
    with config_context(array_api_dispatch=dispatch):
        result = hybrid.fit_transform(library(X), sample_weight=weight, mask=keep)
        again = hybrid.transform(library(X), mask=library(keep))
        back = hybrid.inverse_transform(result[:, 1:3, :], channels=[1, 2])
        flat = hybrid.inverse_transform(result[:, 3, 0], channels=3)
    assert_allclose(library.host(result), expected, atol=tolerance)
    assert_allclose(library.host(again), expected, atol=tolerance)
    shown = keep[:, 1:3]
    assert_allclose(library.host(back)[shown], X[:, 1:3][shown], atol=tolerance)
    original = np.where(keep, X, mean)[:, 3, 0]
    assert_allclose(library.host(flat), original, atol=tolerance)


def test_inputs_of_different_libraries_each_keep_theirs(library):
    X = MultiInput(a=library([1.0, 3.0, 9.0]), b=np.array([[0.0], [2.0], [9.0]]))
    hybrid = one(MinMaxStrategy(), "b", remainder=StandardizeStrategy())
    result = hybrid.fit_transform(X, sample_weight=library([1, 1, 0])).inputs
    assert_allclose(library.host(result["a"]), [-1, 1, 7])
    assert type(result["b"]) is np.ndarray
    assert_allclose(result["b"], [[0], [1], [4.5]])


def test_without_dispatch_any_library_follows_any_other(library):
    X = [[1.0, 5.0], [3.0, 6.0]]
    hybrid = one(StandardizeStrategy(), 0).fit(library(X))
    assert type(hybrid.named_transformers_.g.mean_) is np.ndarray
    assert_allclose(hybrid.transform(X), [[-1, 5], [1, 6]])


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "partial_fit"])
@pytest.mark.parametrize("wrap", [lambda X: X, MultiInput], ids=["array", "inputs"])
def test_with_dispatch_the_namespace_is_checked_without_members(library, method, wrap):
    X = np.ones((2, 2))
    with config_context(array_api_dispatch=True):
        hybrid = MultiInputHybrid().fit(wrap(library(X)))
        with pytest.raises(ValueError, match="must use the same namespace"):
            getattr(hybrid, method)(wrap(X))


def test_gradients_pass_through_members_and_untouched_channels(rng):
    torch = pytest.importorskip("torch")
    data = rng.normal(size=(6, 4, 2))
    X = torch.tensor(data, requires_grad=True)
    one(StandardizeStrategy(), [3, 0, 1]).fit_transform(X).sum().backward()
    slope = 1 / data.std((0, 2), keepdims=True)
    slope[:, 2] = 1
    assert_allclose(X.grad.numpy(), np.broadcast_to(slope, data.shape))


@pytest.mark.parametrize("dispatch", [False, True])
def test_a_member_never_cuts_a_gradient_silently(rng, dispatch):
    torch = pytest.importorskip("torch")
    X = torch.tensor(rng.normal(size=(6, 2)), requires_grad=True)
    hybrid = one(RobustScaler(), [0])
    with config_context(array_api_dispatch=dispatch):
        for method in (hybrid.fit(X).transform, hybrid.fit_transform):
            with pytest.raises(ValueError, match="would cut the tensor's gradient"):
                method(X)


def test_bfloat16_stays_bfloat16():
    torch = pytest.importorskip("torch")
    X = torch.tensor([[1, 5], [3, 6]], dtype=torch.bfloat16)
    result = one(StandardizeStrategy(), 0).fit_transform(X)
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [[-1, 5], [1, 6]])


def test_a_fitted_hybrid_can_be_traced_by_jax():
    jax = pytest.importorskip("jax")
    X = np.array([[1, 5, 0], [3, 6, 8]], np.float32)
    hybrid = one(StandardizeStrategy(), [2, 0]).fit(X)
    assert_allclose(jax.jit(hybrid.transform)(X), [[-1, 5, -1], [1, 6, 1]])


def test_a_regressor_on_tensors(rng):
    torch = pytest.importorskip("torch")
    X = torch.tensor(rng.normal(size=(9, 2)))
    truth = X[:, 0] * 100 + 5
    y = torch.where(torch.arange(9) == 4, torch.nan, truth)
    model = NormalizedRegressor(
        LinearRegression(),
        input_transformer=MinMaxStrategy(),
        target_transformer=StandardizeStrategy(),
    )
    assert_allclose(model.fit(X, y).predict(X), truth.numpy())
    assert_allclose(model.score(X, y), 1)
