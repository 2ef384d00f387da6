"""A scaler inside a Pipeline or a FrozenEstimator works as the bare one does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from sklearn_normkit import (
    Flatten,
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    NormalizedRegressor,
    StandardizeStrategy,
)

# Both inner axes have one length, so that a mix-up would raise no error by itself.
X = np.random.default_rng(0).normal(5, 1, (20, 3, 3)) * [1, 10, 100]
TABLE = X[:, 0]
BY_LAST_AXIS = (X - X.mean(axis=(0, 1))) / X.std(axis=(0, 1))


@pytest.fixture(params=["pipeline", "frozen", "frozen pipeline"])
def wrap(request):
    def wrapped(scaler, data):
        if "pipeline" in request.param:
            scaler = make_pipeline("passthrough", scaler)
        frozen = "frozen" in request.param
        return FrozenEstimator(scaler.fit(data)) if frozen else scaler

    return wrapped


def test_an_input_is_scaled_along_the_scalers_own_axis(wrap):
    hybrid = MultiInputHybrid(remainder=wrap(StandardizeStrategy(channel_axis=-1), X))
    assert_allclose(hybrid.fit_transform((X,)), [BY_LAST_AXIS])
    assert_allclose(hybrid.inverse_transform((BY_LAST_AXIS,)), [X])


def test_a_regressor_scales_along_the_scalers_own_axis(wrap):
    scaler = wrap(StandardizeStrategy(channel_axis=-1), X)
    model = NormalizedRegressor(
        make_pipeline(Flatten(), Ridge(9)),
        input_transformer=scaler,
        target_transformer=scaler,
    )
    table = BY_LAST_AXIS.reshape(20, -1)
    scaled = Ridge(9).fit(table, table).predict(table).reshape(X.shape)
    expected = scaled * X.std(axis=(0, 1)) + X.mean(axis=(0, 1))
    assert_allclose(model.fit(X, X).predict(X), expected)


@pytest.mark.parametrize("data", [X, TABLE])
def test_one_channel_is_inverted_alone(wrap, data):
    scaler = wrap(MinMaxStrategy(channel_axis=-1), data)
    hybrid = MultiInputHybrid(remainder=scaler, channel_axis=-1).fit(data)
    channel = data[..., [1]]
    scaled = (channel - channel.min()) / np.ptp(channel)
    assert_allclose(hybrid.inverse_transform(scaled, channels=1), channel)


def test_a_split_array_refuses_what_it_refuses_of_a_bare_scaler(wrap):
    across = wrap(StandardizeStrategy(channel_axis=-1), X)
    with pytest.raises(ValueError, match="'remainder' has channel_axis=-1"):
        MultiInputHybrid(remainder=across).fit(X)
    padded = wrap(StandardizeStrategy(mask_value=0), X[:, :1])
    with pytest.raises(ValueError, match="'a' has a mask_value"):
        MultiInputHybrid([("a", padded, [0])]).fit(X)


def test_beside_a_step_that_needs_a_table_the_axes_must_agree():
    mixed = make_pipeline(RobustScaler(), StandardizeStrategy(channel_axis=-1))
    with pytest.raises(ValueError, match=r"step with channel_axis=-1.*on axis 1"):
        MultiInputHybrid(remainder=mixed).fit((X,))
    hybrid = MultiInputHybrid(remainder=mixed, channel_axis=-1)
    assert_allclose(hybrid.fit_transform((X,)), [BY_LAST_AXIS])


def test_padded_targets_are_left_out(wrap):
    padded = np.concatenate([np.full((5, 3, 3), -999.0), X[5:]])
    scaler = wrap(StandardizeStrategy(mask_value=-999), padded)
    model = NormalizedRegressor(Ridge(), target_transformer=scaler).fit(TABLE, padded)
    peer = Ridge().fit(TABLE[5:], X[5:].reshape(15, -1))
    assert_allclose(model.predict(TABLE).reshape(20, -1), peer.predict(TABLE))


@pytest.mark.parametrize("scaler", [StandardizeStrategy, StandardScaler])
def test_a_frozen_member_never_learns(scaler):
    frozen = FrozenEstimator(scaler().fit([[1], [3]]))
    hybrid = MultiInputHybrid(remainder=frozen)
    hybrid.fit([[50]], sample_weight=[2]).partial_fit([[70]])
    assert_array_equal(hybrid.transform([[4]]), [[2]])
    model = NormalizedRegressor(SGDRegressor(), target_transformer=frozen)
    model.fit_batches([([[0]], [50]), ([[1]], [70])])
    assert_array_equal(model.target_transformer_.mean_, [2])
    with pytest.raises(NotFittedError):
        MultiInputHybrid(remainder=FrozenEstimator(scaler())).fit([[1]])


def test_a_frozen_member_refuses_to_merge():
    hybrid = MultiInputHybrid(remainder=FrozenEstimator(MinMaxStrategy().fit(X))).fit(X)
    with pytest.raises(ValueError, match="Cannot merge FrozenEstimator"):
        hybrid.merge(hybrid)


def test_a_frozen_hybrid_takes_several_inputs_and_their_masks():
    inner = MultiInputHybrid(remainder=MinMaxStrategy(fill_value=-1))
    frozen = FrozenEstimator(inner.fit(MultiInput(a=[0, 10])))
    model = NormalizedRegressor(
        make_pipeline(Flatten(), Ridge(1e-12)), input_transformer=frozen
    )
    data, mask = MultiInput(a=[5, 10, 99]), MultiInput(a=[1, 1, 0])
    model.fit(data, [0.5, 1, -1], mask=mask)
    assert_allclose(model.regressor_[-1].coef_, [1])
    with pytest.raises(ValueError, match="got no mask"):
        model.predict(data)
    assert_allclose(model.predict(data, mask=True), [0.5, 1, 9.9])


@pytest.mark.parametrize(
    ("scaler", "slope"),
    [
        (
            make_pipeline(StandardizeStrategy(), None, MinMaxScaler()),
            np.ptp(X[:, 0, 0]),
        ),
        (FrozenEstimator(StandardizeStrategy().fit([[1], [5]])), 2),
        (RobustScaler(), np.ptp(np.percentile(X[:, 0, 0], [25, 75]))),
        (MaxAbsScaler(), np.abs(X[:, 0, 0]).max()),
    ],
)
@pytest.mark.parametrize("several", [False, True])
def test_return_std_is_in_original_units(scaler, slope, several):
    y = X[:, 0, 0]
    if several:  # a 1-D target has no such axis, and needs none
        scaler, y = MultiInputHybrid(remainder=scaler, channel_axis=2), (y,)
    process = GaussianProcessRegressor(alpha=0.1, optimizer=None)
    model = NormalizedRegressor(process, target_transformer=scaler).fit(TABLE, y)
    mean, std = model.predict(TABLE, return_std=True)
    _, inner = model.regressor_.predict(TABLE, return_std=True)
    assert_allclose(np.ravel(std), inner * slope)
    assert_array_equal(mean, model.predict(TABLE))
