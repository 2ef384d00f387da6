"""Encoders, and transformers that learn from y, see each weighted row once."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn.compose import ColumnTransformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from sklearn_normkit import MultiInputHybrid as H
from sklearn_normkit import NormalizedRegressor as R
from sklearn_normkit import StandardizeStrategy as S


class Encoder(TargetEncoder):
    """Cross-fits over two fixed halves, in every version of scikit-learn."""

    def fit_transform(self, X, y):
        self.fit(X, y)
        X, y, half = np.asarray(X), np.asarray(y), np.arange(len(y)) % 2 == 0
        result = np.empty(X.shape)
        for rows in (half, ~half):
            result[rows] = TargetEncoder().fit(X[~rows], y[~rows]).transform(X[rows])
        return result


@pytest.fixture
def data(rng):
    X = pd.DataFrame({"shop": rng.integers(0, 30, 90), "x": rng.normal(size=90)})
    return X, X["x"] + rng.normal(size=90)


def encoding(rest=None):
    return H([("shop", Encoder(), ["shop"])], remainder=rest or S())


MODELS = {
    "input": lambda: R(input_transformer=encoding()),
    "nested": lambda: R(input_transformer=H(remainder=encoding())),
    "pipeline": lambda: R(input_transformer=make_pipeline(encoding(), S())),
    "beside repeated rows": lambda: R(input_transformer=encoding(PCA())),
    "before repeated rows": lambda: R(
        input_transformer=make_pipeline(Encoder(), PCA())
    ),
    "in threads": lambda: R(input_transformer=encoding(PCA()).set_params(n_jobs=2)),
    "regressor": lambda: R(make_pipeline(encoding(PCA()), LinearRegression())),
    "bare step": lambda: R(make_pipeline(Encoder(), LinearRegression())),
    "column transformer": lambda: R(
        input_transformer=ColumnTransformer(
            [("shop", Encoder(), ["shop"])], remainder=S()
        )
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_equal_weights_leak_no_target(data, name):
    (X, y), weight = data, np.r_[np.zeros(10), np.full(80, 2)]
    if name in ("before repeated rows", "bare step"):
        X = X[["shop"]]
    expected = MODELS[name]().fit(X[10:], y[10:]).predict(X)
    assert_allclose(MODELS[name]().fit(X, y, weight).predict(X), expected, atol=1e-9)


def test_rows_of_no_weight_are_only_transformed(rng, data):
    (X, y), weight = data, rng.random(90) * (np.arange(90) % 3 > 0)
    result, kept = encoding().fit_transform(X, y, weight)["shop"], weight > 0
    alone = Encoder()
    assert_allclose(result[kept], alone.fit_transform(X[["shop"]][kept], y[kept])[:, 0])
    assert_allclose(result[~kept], alone.transform(X[["shop"]][~kept])[:, 0])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_one_hot_with_fractional_weights(library):
    X, weight = library({"city": ["gone", "a", "b", "a"]}), [0, 0.5, 0.1, 0.2]
    hybrid = H(remainder=OneHotEncoder()).fit(X, sample_weight=weight)
    assert list(hybrid.get_feature_names_out()) == ["city_a", "city_b"]
    lenient = H(remainder=OneHotEncoder(handle_unknown="ignore"))
    result = lenient.fit_transform(X, sample_weight=weight)
    assert result.to_numpy().tolist() == [[0, 0], [1, 0], [0, 1], [1, 0]]


def test_rows_cannot_be_repeated_for_only_one_part_of_a_foreign_composer(data):
    both = ColumnTransformer([("shop", Encoder(), ["shop"]), ("x", PCA(), ["x"])])
    with pytest.raises(ValueError, match="must see each row once"):
        R(input_transformer=both).fit(*data, np.full(90, 2))


def test_the_request_that_the_error_names_withholds_the_weights(rng):
    X, weight = rng.normal(size=(9, 2)), rng.random(9)
    with pytest.raises(ValueError, match=r"set_fit_request\(sample_weight=False\)"):
        H(remainder=PCA()).fit(X, sample_weight=weight)
    with config_context(enable_metadata_routing=True):
        wrapped = H(remainder=PCA()).set_fit_request(sample_weight=False)
        found = H(remainder=wrapped).fit_transform(X, sample_weight=weight)
        R(input_transformer=wrapped).fit(X, X[:, 0], weight)
    assert_allclose(found, PCA().fit_transform(X))


def test_a_regressor_that_can_also_transform_is_weighed(rng):
    X, y, weight = rng.normal(size=(9, 3)), rng.normal(size=9), np.arange(1, 10)
    model = R(PLSRegression(1))
    expected = clone(model).fit(X.repeat(weight, 0), y.repeat(weight)).predict(X)
    assert_allclose(model.fit(X, y, weight).predict(X), expected)


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_a_rare_number_comes_back_as_null(library):
    X = library({"n": [1, 1, 2], "t": ["a", "a", "b"]})
    hybrid = H(remainder=OneHotEncoder(min_frequency=2))
    if library is pa.table:  # which scikit-learn reads only if it is all numbers
        X = X.select(["n"])
    back = pl.DataFrame(hybrid.inverse_transform(hybrid.fit_transform(X)))
    assert back["n"].to_list() == [1, 1, None]


def test_a_dict_after_a_fit_on_a_frame():
    hybrid = H(remainder=S()).fit(pd.DataFrame({"a": [1, 2]}))
    with pytest.raises(
        ValueError, match=r"the fit was on a data frame.*make a data frame"
    ):
        hybrid.transform({"a": [1, 2]})


@pytest.mark.parametrize(
    ("routing", "composer"), [(False, ColumnTransformer), (False, H), (True, H)]
)
def test_scikit_learns_own_target_encoder(rng, routing, composer):
    """Shops say nothing of y, so only a leak would make their encoding useful."""
    X = pd.DataFrame({"shop": rng.integers(0, 1000, 2000)})
    y = rng.normal(size=2000)
    encoder = composer([("shop", TargetEncoder(), ["shop"])], remainder="passthrough")
    with config_context(enable_metadata_routing=routing):
        model = R(input_transformer=encoder).fit(X, y, np.full(2000, 2))
    assert model.regressor_.coef_[0] < 0.3
