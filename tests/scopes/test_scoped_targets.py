"""Targets that take the statistics of X, or its key."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge, SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sklearn_normkit as nk
from sklearn_normkit import (
    MultiInput,
    NormalizedRegressor,
    PerGroup,
    PerSample,
    StandardizeStrategy,
)

from reference import scaled_by_group


class Echo(RegressorMixin, BaseEstimator):
    """Answers with the targets that it was taught."""

    def fit(self, X, y):
        self.y_ = y
        return self

    def predict(self, X):
        return self.y_


KEYS = np.arange(12) % 3


def scoped(scope, strategy, X):
    """The transformer, what it takes, and whose statistics each sample gets."""
    if scope == "group":
        return PerGroup(strategy, by=1), MultiInput(X, KEYS), KEYS
    if scope == "sample":
        return PerSample(strategy), X, np.arange(12)
    return strategy, X, np.zeros(12)


def by_input(transformer, regressor=None, **params):
    return NormalizedRegressor(
        regressor or Echo(),
        input_transformer=transformer,
        target_transformer="input",
        **params,
    )


@pytest.fixture
def X(rng):
    return rng.normal(5, 1, (12, 3, 8)) * 10.0 ** KEYS[:, None, None]


@pytest.mark.parametrize("scope", ["everyone", "sample", "group"])
@pytest.mark.parametrize(
    ("channels", "pick"),
    [
        (None, np.s_[:, :, :2]),
        (None, np.s_[:, :, 0]),
        ([2, 0], np.s_[:, [2, 0], :2]),
        ([2, 0], np.s_[:, [2, 0], 1]),
        ([1], np.s_[:, 1, :3]),
        (1, np.s_[:, 1, 0]),
    ],
)
def test_y_is_scaled_as_the_same_entries_of_x(X, kind, scope, channels, pick):
    transformer, inputs, keys = scoped(scope, kind(), X)
    model = by_input(transformer, target_channels=channels).fit(inputs, X[pick])
    assert_allclose(
        model.regressor_.y_, scaled_by_group(kind, X, keys)[pick], atol=1e-12
    )
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(inputs), X[pick])


@pytest.mark.parametrize("scope", ["everyone", "sample", "group"])
def test_y_is_not_clipped_or_cast_and_enters_no_statistic(X, scope):
    strategy = StandardizeStrategy(clip=1, dtype="float16", channel_axis=-1)
    transformer, inputs, keys = scoped(scope, strategy, X.mT)
    keep, y = np.tile(np.arange(8) < 5, (12, 1)), 100 * X[..., :2]
    model = by_input(transformer).fit(inputs, y.mT, mask=keep)
    for at, key in enumerate(keys):
        basis = X[keys == key][..., :5]
        expected = (y[at].T - basis.mean((0, 2))) / basis.std((0, 2))
        assert_allclose(model.regressor_.y_[at], expected)
    assert_allclose(model.predict(inputs, mask=keep), y.mT)


def test_a_forecast_and_its_spread_by_hand(X):
    table, y = X[:, 0, :-1], X[:, 0, -1].copy()
    y[3] = np.nan
    model = by_input(PerSample(), BayesianRidge()).fit(table, y)
    mean, std = table.mean(1), table.std(1)
    scaled, rows = ((table.T - mean) / std).T, np.arange(12) != 3
    peer = BayesianRidge().fit(scaled[rows], ((y - mean) / std)[rows])
    guess, spread = peer.predict(scaled, return_std=True)
    assert_allclose(
        model.predict(table, return_std=True), [guess * std + mean, spread * std]
    )


def test_it_streams(X):
    table, y, sgd = X[:, 0, :-1], X[:, 0, -1], SGDRegressor(random_state=0)
    model = by_input(PerSample(), sgd).fit_batches([(table, y)])
    mean, std = table.mean(1), table.std(1)
    sgd.partial_fit(((table.T - mean) / std).T, (y - mean) / std)
    assert_allclose(model.regressor_.coef_, sgd.coef_)


@pytest.fixture
def frame(X):
    return pd.DataFrame(
        {"store": np.array([*"abc"])[KEYS], "price": X[:, 0, 0], "sold": X[:, 1, 0]}
    )


def test_a_target_channel_by_name(frame, X):
    scope = PerGroup(by="store", drop=True)
    model = by_input(scope, Ridge(1e-9), target_channels="sold").fit(
        frame, frame["sold"]
    )
    assert_allclose(model.regressor_.coef_, [0, 1], atol=1e-8)
    assert_allclose(model.predict(frame), frame["sold"])


def test_a_per_group_target_reads_its_key_from_x(frame, X):
    y, inputs = X[:, 2, 0], PerGroup(by="store", drop=True)
    model = NormalizedRegressor(
        BayesianRidge(),
        input_transformer=inputs,
        target_transformer=PerGroup(StandardizeStrategy(fill_value=0), by="store"),
    ).fit(frame, y)
    mean, std = (
        pd.Series(y).groupby(KEYS).transform(f)
        for f in ("mean", lambda v: v.std(ddof=0))
    )
    scaled = inputs.fit_transform(frame)
    guess, spread = BayesianRidge().fit(scaled, (y - mean) / std).predict(scaled, True)
    assert_allclose(
        model.predict(frame, return_std=True), [guess * std + mean, spread * std]
    )
    assert model.target_transformer_.groups_.tolist() == [*"abc"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (by_input(None), "must be a strategy"),
        (by_input(StandardScaler()), "must be a strategy"),
        (by_input(StandardizeStrategy()), "y has 2 channels.*target_channels"),
        (by_input(PerSample()), "y has 2 channels.*has 3"),
        (by_input(PerSample(), target_channels=[0, 5]), "not a fitted channel"),
        (NormalizedRegressor(target_channels=[0]), "needs target_transformer"),
        (NormalizedRegressor(target_transformer="inputs"), "'input'"),
        (NormalizedRegressor(target_transformer=PerSample()), "inverse_transform"),
    ],
)
def test_errors_name_their_cause(X, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, X[:, :2])


def test_masked_scorer_reads_targets_as_the_regressor_does(rng):
    X = rng.normal(size=(20, 6, 2))
    y, shown = X[:, :3] + 1, np.ones((20, 3), bool)
    shown[::4] = False
    model = nk.NormalizedRegressor(
        make_pipeline(nk.Flatten(), LinearRegression()),
        input_transformer=nk.StandardizeStrategy(channel_axis=-1),
        target_transformer="input",
    ).fit(X, y)
    y[::4] = -999
    with config_context(enable_metadata_routing=True):
        score = nk.masked_scorer("r2")(model, X, y, target_mask=shown)
    assert score == pytest.approx(1)
