"""Validation sets, on which boosting stops early inside the regressor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline

from sklearn_normkit import Flatten, PerGroup, PerSample
from sklearn_normkit import NormalizedRegressor as R
from sklearn_normkit import StandardizeStrategy as S


@pytest.fixture
def data(rng):
    X = rng.normal(500, 40, (1200, 3))
    y = 30 * X[:, 0] - 10 * X[:, 1] + rng.normal(0, 500, 1200)
    return X[:600], y[:600], X[600:], y[600:]


def histogram():
    model = HistGradientBoostingRegressor(
        max_iter=500, early_stopping=True, n_iter_no_change=5
    )
    return model, lambda X, y: {"X_val": X, "y_val": y}, lambda m: m.n_iter_


def lightgbm():
    library = pytest.importorskip("lightgbm")
    model = library.LGBMRegressor(
        n_estimators=500, early_stopping_round=5, verbose=-1, n_jobs=1
    )

    def keywords(X, y):
        if "eval_X" in model.fit.__code__.co_varnames:
            return {"eval_X": X, "eval_y": y}
        return {"eval_set": [(X, y)]}

    return model, keywords, lambda m: m.best_iteration_


def xgboost():
    library = pytest.importorskip("xgboost")
    model = library.XGBRegressor(
        n_estimators=500, early_stopping_rounds=5, learning_rate=0.1, n_jobs=1
    )
    return (
        model,
        lambda X, y: {"eval_set": [(X, y)], "verbose": False},
        lambda m: m.best_iteration,
    )


@pytest.mark.filterwarnings(
    "ignore:X does not have valid feature names"
)  # LightGBM's own
@pytest.mark.parametrize("library", [histogram, lightgbm, xgboost])
def test_boosting_stops_early_as_it_does_alone(data, library):
    (X, y, X_val, y_val), (booster, keywords, rounds) = data, library()
    model = R(booster, input_transformer=S(), target_transformer=S())
    with pytest.raises(ValueError, match=r"scale_validation=True.*=False"):
        model.fit(X, y, **keywords(X_val, y_val))

    alone = clone(booster).fit(X, y, **keywords(X_val, y_val))
    model.set_params(scale_validation=True).fit(X, y, **keywords(X_val, y_val))
    assert 10 < rounds(model.regressor_) < 200
    assert model.score(X_val, y_val) == pytest.approx(
        alone.score(X_val, y_val), abs=0.01
    )

    scaled = keywords((X_val - X.mean(0)) / X.std(0), (y_val - y.mean()) / y.std())
    by_hand = clone(model).set_params(scale_validation=False).fit(X, y, **scaled)
    assert rounds(by_hand.regressor_) == rounds(model.regressor_)
    assert_allclose(by_hand.predict(X_val), model.predict(X_val))


class Recorder(RegressorMixin, BaseEstimator):
    def fit(self, X, y, X_val=None, y_val=None, **keywords):
        self.X_, self.y_ = X, y
        self.got_ = {"X_val": X_val, "y_val": y_val, **keywords}
        return self

    partial_fit = fit

    def predict(self, X):
        return np.zeros(len(X))


FORMS = {
    "X_val": (
        lambda X, y: {"X_val": X, "y_val": y},
        lambda g: (g["X_val"], g["y_val"]),
    ),
    "list": (lambda X, y: {"eval_set": [(X, y), (X, y)]}, lambda g: g["eval_set"][1]),
    "pair": (lambda X, y: {"eval_set": (X, y)}, lambda g: g["eval_set"]),
    "eval_X": (
        lambda X, y: {"eval_X": X, "eval_y": y},
        lambda g: (g["eval_X"], g["eval_y"]),
    ),
    "tuples": (
        lambda X, y: {"eval_X": (X, X), "eval_y": (y, y)},
        lambda g: (g["eval_X"][1], g["eval_y"][1]),
    ),
}
SCALINGS = {
    "both": {"input_transformer": S(), "target_transformer": S()},
    "by input": {"input_transformer": PerSample(), "target_transformer": "input"},
    "groups": {"target_transformer": PerGroup(by="key")},
}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("form", FORMS)
def test_the_training_data_as_a_validation_set_comes_out_alike(
    rng, form, scaling, method
):
    X = pd.DataFrame({"key": np.arange(8) % 2, "a": rng.normal(9, 3, 8)})
    y, (pack, unpack) = np.r_[np.nan, rng.normal(50, 9, 7)], FORMS[form]
    model = R(Recorder(), scale_validation=True, **SCALINGS[scaling])
    inner = getattr(model, method)(X, y, **pack(X, y)).regressor_
    X_val, y_val = unpack(inner.got_)
    assert_array_equal(X_val, inner.X_)
    assert_array_equal(y_val, inner.y_)
    assert len(y_val) == 7


def test_a_validation_set_loses_only_its_own_rows():
    X, y, y_val = np.eye(3), [np.nan, 1, 3], [5, 5, np.nan]
    model, weight = (
        R(Recorder(), target_transformer=S(), scale_validation=True),
        [7, 8, 9],
    )
    got = model.fit(
        X, y, X_val=X, y_val=y_val, sample_weight_val=weight
    ).regressor_.got_
    assert (got["y_val"].tolist(), list(got["sample_weight_val"])) == ([3, 3], [7, 8])
    got = model.fit(
        X, y, eval_set=[(X, y_val)], eval_sample_weight=[weight]
    ).regressor_.got_
    assert list(got["eval_sample_weight"][0]) == [7, 8]
    model.set_params(scale_validation=False).fit(X, y, X_val=X, y_val=y_val)
    assert model.regressor_.got_["X_val"] is X


def test_under_a_prefix_or_an_alias():
    X, y = np.eye(2), [1.0, 3]
    model = R(make_pipeline(Recorder()), target_transformer=S())
    with pytest.raises(ValueError, match=r"recorder__X_val.*scale_validation"):
        model.fit(X, y, recorder__X_val=X, recorder__y_val=y)
    with config_context(enable_metadata_routing=True):
        model.set_params(regressor=Recorder().set_fit_request(X_val="A", y_val="b"))
        with pytest.raises(ValueError, match="scale_validation"):
            model.fit(X, y, A=X, b=y)
        model.set_params(scale_validation=True).fit(X, y, A=X, b=y)
    assert model.regressor_.got_["y_val"].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("regressor", "keywords", "message"),
    [
        (Recorder(), {"X_val": np.eye(2)}, "must be given together"),
        (Recorder(), {"eval_set": object()}, r"list of \(X, y\) pairs"),
        (Recorder(), {"X_val": np.eye(3), "y_val": [1, 2, 3]}, "expecting 2"),
        (
            make_pipeline(Flatten(), Recorder()),
            {"recorder__eval_set": []},
            "into input_transformer",
        ),
    ],
)
def test_what_cannot_be_scaled(regressor, keywords, message):
    model = R(regressor, input_transformer=S(), scale_validation=True)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(np.eye(2), [1, 3], **keywords)
    assert not hasattr(model, "regressor_")
