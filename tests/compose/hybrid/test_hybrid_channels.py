"""The hybrid on the channels of N-D arrays, and members from other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

from sklearn_normkit import (
    Flatten,
    MinMaxStrategy,
    MultiInputHybrid,
    StandardizeStrategy,
)

either = pytest.mark.parametrize("kind", [StandardizeStrategy, StandardScaler])


def one(member, selector, **params):
    return MultiInputHybrid([("g", member, selector)], **params)


def standardized(X, weight):
    """(samples, channels, time) by its weighted moments; 0 where the weight is."""
    weight = np.broadcast_to(weight, X.shape)
    X = np.where(weight > 0, X, 0)
    mean = np.average(X, (0, 2), weight, keepdims=True)
    std = np.average((X - mean) ** 2, (0, 2), weight, keepdims=True) ** 0.5
    return np.where(weight > 0, (X - mean) / std, 0)


@pytest.fixture
def X(rng):
    return rng.normal(4, 2, (6, 4, 5))


@pytest.mark.parametrize("axis", [1, 2, -1, np.int64(-2)])
@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("shape", [(6, 5), (6, 4, 5), (1, 4, 5), (6,)])
def test_masks_and_weights_reach_each_group(rng, X, axis, foreign, shape):
    mask = np.arange(np.prod(shape)).reshape(shape) % 3 != 1
    weight, picked = rng.uniform(0.5, 2, 6), [3, 0, 1]
    keep = np.expand_dims(mask, {1: (1, 2), 2: 1, 3: ()}[mask.ndim])
    X[:, picked] = np.where(keep, X, np.inf)[:, picked]
    expected = X.copy()
    counted = np.broadcast_to(keep * weight[:, None, None], X.shape)
    expected[:, picked] = standardized(X, counted)[:, picked]
    given = np.moveaxis(X, 1, axis)
    mask = np.moveaxis(mask, 1, axis) if mask.ndim == 3 else mask

    member = StandardScaler() if foreign else StandardizeStrategy(channel_axis=axis)
    hybrid = one(member, picked, channel_axis=axis)
    result = hybrid.fit_transform(given, sample_weight=weight, mask=mask)
    assert_allclose(np.moveaxis(result, axis, 1), expected, atol=1e-12)
    assert_allclose(hybrid.transform(given, mask=mask), result, atol=1e-12)
    back = hybrid.inverse_transform(result, mask)
    assert_allclose(back, np.where(np.isinf(given), 0, given))
    mean = np.average(np.where(keep, X, 0), (0, 2), counted)
    assert_allclose(hybrid.inverse_transform([0.0], channels=3), mean[3])


@either
def test_masked_arrays_keep_their_mask(rng, X, kind):
    hidden = rng.uniform(size=X.shape) < 0.3
    given = np.ma.MaskedArray(np.where(hidden, -9999, X), hidden)
    result = one(kind(), [0, 1, 3]).fit_transform(given)
    expected = standardized(X, ~hidden)
    expected[:, 2] = given.data[:, 2]
    assert_array_equal(result.mask, hidden)
    assert_allclose(result.data, expected, atol=1e-12)
    assert not np.shares_memory(result.mask, given.mask)


def test_nd4j_masked_min_max():
    X = np.array([1, 2, 3, 4, 5, 0, 7, 0.0]).reshape(2, 2, 2)
    hybrid = MultiInputHybrid(remainder=MinMaxStrategy((-10, 10)))
    result = hybrid.fit_transform(X, mask=[[1, 1], [1, 0]])
    assert_allclose(result.ravel(), [-10, -5, -10, -5, 10, 0, 10, 0])
    assert_allclose(hybrid.inverse_transform(result, [[1, 1], [1, 0]]), X)


@either
def test_lost_mask_is_an_error(X, kind):
    hybrid = one(kind(), [0]).fit(X, mask=[1, 1, 1, 1, 1, 0])
    with pytest.raises(ValueError, match="got no mask"):
        hybrid.transform(X)
    shown = hybrid.transform(X, mask=np.ones(6, bool))
    assert_array_equal(hybrid.transform(X, mask=True), shown)


def test_a_pooled_member_inverts_some_of_its_channels(X):
    hybrid = one(StandardizeStrategy(channel_axis=None), [0, 1, 2])
    result = hybrid.fit_transform(X)
    assert_allclose(result[:, :3], (X[:, :3] - X[:, :3].mean()) / X[:, :3].std())
    back = hybrid.inverse_transform(result[:, [3, 2]], channels=[3, 2])
    assert_allclose(back, X[:, [3, 2]])


@pytest.mark.parametrize("axis", [2, -1, np.int64(2), 5])
def test_member_on_another_axis(X, axis):
    with pytest.raises(ValueError, match=f"group 'g' has channel_axis={axis}"):
        one(MinMaxStrategy(channel_axis=axis), [0]).fit(X)


def test_axes_that_agreed_in_the_fit_are_checked_again(X):
    hybrid = one(MinMaxStrategy(channel_axis=-1), [0]).fit(X[:, :, 0])
    with pytest.raises(ValueError, match="group 'g' has channel_axis=-1"):
        hybrid.transform(X[:, :, :1])


@pytest.mark.parametrize("nested", [False, True])
def test_mask_value_must_see_every_channel(X, nested):
    member = StandardizeStrategy(mask_value=0)
    member = MultiInputHybrid(remainder=member) if nested else member
    X[:, :, -1] = 0
    with pytest.raises(ValueError, match="group 'g' has a mask_value"):
        one(member, [0, 1]).fit(X)
    result = one(member, [3, 1, 2, 0]).fit_transform(X)
    assert_allclose(result, standardized(X, X != 0), atol=1e-12)


@pytest.mark.parametrize("member", [PCA(1), PolynomialFeatures(), Flatten()])
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_member_that_changes_the_shape(X, member, method):
    with pytest.raises(ValueError, match="in the group 'g' turned the shape"):
        getattr(one(member, [0, 1]), method)(X)


@pytest.mark.parametrize("member", [PCA(), make_pipeline(SimpleImputer(), PCA())])
def test_mask_for_a_member_that_would_count_what_it_hides(X, member):
    with pytest.raises(ValueError, match=r"group 'g', which does not allow NaN"):
        one(member, [0, 1]).fit(X, mask=[1, 1, 1, 1, 1, 0])
    with pytest.raises(ValueError, match=r"group 'g', which does not allow NaN"):
        one(member, [0, 1]).fit(np.ma.masked_greater(X, 4))
    assert one(member, [0, 1]).fit_transform(X, mask=np.ones(6)).shape == X.shape


def test_weights_for_a_member_that_takes_none(X):
    with pytest.raises(ValueError, match="RobustScaler in the group 'g' takes none"):
        one(RobustScaler(), [0]).fit(X, sample_weight=np.ones(6))


@either
def test_everything_masked(X, kind):
    with pytest.raises(ValueError, match="nothing to fit"):
        one(kind(), [0]).fit(X, mask=np.zeros(6))


@either
@pytest.mark.parametrize("ndim", [2, 3])
def test_a_member_with_copy_false_never_writes_into_x(X, kind, ndim):
    X = X if ndim == 3 else X[:, :, 0].copy()
    before, hybrid = X.copy(), MultiInputHybrid(remainder=kind(copy=False))
    for method in ("fit", "partial_fit", "fit_transform", "transform"):
        getattr(hybrid, method)(X)
    hybrid.inverse_transform(X)
    assert_array_equal(X, before)
    assert hybrid.named_transformers_.remainder.copy is False


class Residuals(BaseEstimator):
    """Like TargetEncoder, it needs y, and its fit_transform is not its transform."""

    def fit(self, X, y):
        return self

    def transform(self, X):
        return X

    def fit_transform(self, X, y):
        return X - y[:, None]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def test_a_supervised_member_gets_y_and_its_own_fit_transform(X):
    y = np.arange(6.0)
    result = MultiInputHybrid(remainder=Residuals()).fit_transform(X, y)
    assert_allclose(result, X - y[:, None, None])


def test_only_members_that_keep_columns_apart_invert_a_subset(X):
    apart = one(make_pipeline(RobustScaler(), MinMaxScaler()), [0, 1])
    result = apart.fit_transform(X)
    back = apart.inverse_transform(result[:, [1]], channels=1)
    assert_allclose(back, X[:, [1]])
    with pytest.raises(ValueError, match="may mix its columns"):
        one(PCA(), [0, 1]).fit(X).inverse_transform(X[:, [1]], channels=1)


def test_a_function_as_a_member(X):
    hybrid = one(FunctionTransformer(np.exp, np.log), [2])
    result = hybrid.fit_transform(X)
    assert_allclose(result[:, 2], np.exp(X[:, 2]))
    assert_allclose(hybrid.inverse_transform(result), X)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_members_error_keeps_its_type_and_names_the_group(X, n_jobs):
    member = FunctionTransformer(lambda X: {}["absent"])
    with pytest.raises(KeyError) as caught:
        one(member, [0], remainder=MinMaxStrategy(), n_jobs=n_jobs).fit(X)
    assert caught.value.__notes__ == ["Raised by FunctionTransformer in the group 'g'."]
