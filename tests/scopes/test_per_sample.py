import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import config_context
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInputHybrid,
    PerSample,
    StandardizeStrategy,
)


@pytest.fixture
def X(rng):
    return rng.normal(size=(6, 3, 20)) * 10.0 ** np.arange(6)[:, None, None] + 50


def by(X, reference):
    return (X - reference.mean(-1, keepdims=True)) / reference.std(-1, keepdims=True)


@pytest.mark.parametrize(
    "wrap",
    [np.array, np.asfortranarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame],
)
def test_the_rows_of_a_table_are_series(X, wrap):
    table = X[:, 0]
    assert_allclose(PerSample().transform(wrap(table)), stats.zscore(table, axis=1))


def test_a_padded_table():
    scope = PerSample(MinMaxStrategy(mask_value=-1))
    result = scope.transform([[2, 4, -1], [-1, -1, -1], [0, 5, 10]])
    assert_array_equal(result, [[0, 1, 0], [0, 0, 0], [0, 0.5, 1]])


def test_frames_come_back_when_asked_for_even_unfitted(X):
    frame = pd.DataFrame(X[:, 0, :4], index=list("uvwxyz"), columns=list("abcd"))
    scope = PerSample().set_output(transform="pandas")
    result = scope.transform(frame)
    pd.testing.assert_frame_equal(result, frame.apply(stats.zscore, axis=1, raw=True))
    pd.testing.assert_frame_equal(scope.revert(result, frame), frame)
    assert list(scope.transform(X[:, 0, :2])) == ["x0", "x1"]


def test_only_transform_checks_the_fitted_width(X):
    table, scope = X[:, 0], PerSample().fit(X[:, 0, :5])
    with pytest.raises(ValueError, match=r"20 features.*expecting 5"):
        scope.transform(table)
    assert_allclose(
        scope.transform(table[:, :5], reference=table), by(table, table)[:, :5]
    )
    assert_allclose(scope.revert(by(table, table), table), table)


@pytest.mark.parametrize(
    "window", [slice(5), slice(-4, None), slice(2, 50, 3), slice(None, 3, -2)], ids=str
)
def test_a_window_gives_the_statistics(X, engine, window):
    assert_allclose(PerSample(window=window).transform(X), by(X, X[..., window]))
    last = PerSample(StandardizeStrategy(channel_axis=-1), window=window)
    assert_allclose(last.transform(X.mT.copy()), by(X, X[..., window]).mT)
    future = X[..., :2] + 1
    found = PerSample(window=window).transform(future, reference=X)
    assert_allclose(found, by(future, X[..., window]))


@pytest.mark.parametrize(
    ("channels", "pick"),
    [
        (None, np.s_[:, :, :4]),
        (None, np.s_[:, :, 0]),
        ([2, 0], np.s_[:, [2, 0], :4]),
        ([2, 0], np.s_[:, [2, 0], 1]),
        (1, np.s_[:, 1:2, :4]),
        (-1, np.s_[:, 2, :4]),
        ([1], np.s_[:, 1, 7]),
    ],
)
def test_revert_takes_any_shape_of_forecast(X, channels, pick):
    assert_allclose(PerSample().revert(by(X, X)[pick], X, channels=channels), X[pick])


def test_revert_does_not_clip(X):
    scope = PerSample(StandardizeStrategy(clip=1))
    assert_allclose(scope.transform(X), by(X, X).clip(-1, 1))
    assert_allclose(scope.revert(by(X, X), X), X)


def test_an_empty_channel_is_quiet_unless_it_has_values(X, engine):
    expected = by(X, X[..., :5])
    X[2, 1] = expected[2, 1] = np.nan
    assert_allclose(PerSample(window=slice(5)).transform(X), expected)
    X[4, 0, :5] = expected[4, 0] = np.nan
    with pytest.warns(UserWarning, match="1 channels of samples have values"):
        assert_allclose(PerSample(window=slice(5)).transform(X), expected)


def test_no_samples(kind, engine):
    assert PerSample(kind()).transform(np.empty((0, 3, 5))).shape == (0, 3, 5)
    assert PerSample(kind()).transform(np.empty((2, 3, 0))).shape == (2, 3, 0)


class Logged(StandardizeStrategy):
    def transform(self, X):
        return super().transform(np.log(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: PerSample().transform(X, reference=X[:5]), "6 samples.*has 5"),
        (lambda X: PerSample().transform(X, reference=X[:, :2]), "3 channels.*has 2"),
        (lambda X: PerSample().transform(X[..., 0], reference=X), "1 channels.*has 3"),
        (lambda X: PerSample().revert(X, X, channels=[0]), "3 channels.*channels=.0"),
        (lambda X: PerSample().revert(X, X, channels=3), "not a fitted channel"),
        (lambda X: PerSample().revert(X, None), "needs the unscaled samples"),
        (lambda X: PerSample().transform(X, reference_mask=X > 0), "needs a reference"),
        (lambda X: PerSample(window=slice(20, 30)).transform(X), "window.*is empty"),
        (lambda X: PerSample(window=slice(3, 3)).fit(X), "window.*is empty"),
        (lambda X: PerSample(window=5).transform(X), "a slice of integers"),
        (lambda X: PerSample("robust").transform(X), "a Strategy"),
        (lambda X: PerSample(MinMaxStrategy((1, 0))).transform(X), "feature_range"),
        (lambda X: PerSample(MinMaxStrategy.from_stats(0, 1)).fit(X), "fixed ones"),
        (lambda X: PerSample(Logged()).transform(X), "Logged overrides"),
        (lambda X: PerSample().transform(X[:, 0, 0]), "two or more axes"),
        (lambda X: PerSample().transform(sparse.csr_array(X[0])), "needs dense data"),
        (lambda X: PerSample(MinMaxStrategy(channel_axis=(1, 2))).fit(X), "every axis"),
        (
            lambda X: MultiInputHybrid([("a", PerSample(), [0])]).fit(X[:, 0]),
            "each row of a table as one series",
        ),
    ],
)
def test_errors_name_their_cause(X, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(X)


def test_x_is_never_overwritten(X):
    before = X.copy()
    PerSample(StandardizeStrategy(copy=False)).transform(X)
    assert_array_equal(X, before)


def test_a_search_can_set_the_default_strategy(X):
    scope = PerSample().set_params(strategy__ddof=1)
    assert_allclose(scope.transform(X), stats.zscore(X, axis=2, ddof=1))


def test_a_mask_is_routed_and_a_reference_never(X):
    table, keep = X[:, 0], np.tile(np.arange(20) < 9, (6, 1))
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(PerSample(), Ridge()).fit(table, table[:, 0], mask=keep)
        scaled = np.where(keep, by(table, table[:, :9]), 0)
        assert_allclose(model[-1].coef_, Ridge().fit(scaled, table[:, 0]).coef_)
        with pytest.raises(TypeError, match="reference"):
            model.predict(table, reference=table)
        with pytest.raises(ValueError, match="got no mask"):
            model.predict(table)


@pytest.mark.parametrize(
    "library", ["torch", "torch-portable", "torch-triton", "torch-cuda"], indirect=True
)
def test_gradients_flow_through_x_alone(X, library):
    x, reference = (library(X).requires_grad_() for _ in range(2))
    keep = np.tile(np.arange(20) < 9, (6, 1))
    PerSample().transform(x, mask=keep).sum().backward()
    std = X[..., :9].std(-1, keepdims=True)
    assert_allclose(library.host(x.grad), keep[:, None] / std)
    x.grad = None
    PerSample().revert(x, reference).sum().backward()
    assert_allclose(library.host(x.grad), np.tile(X.std(-1, keepdims=True), 20))
    assert reference.grad is None


def test_dask_stays_lazy_in_any_chunks(X, kind):
    da = pytest.importorskip("dask.array")
    scope, keep = PerSample(kind()), X > 45
    lazy = da.from_array(X, (4, 2, 7))
    result = scope.fit_transform(lazy, mask=keep)
    assert isinstance(result, da.Array)
    assert_array_equal(result.compute(), scope.transform(X, mask=keep))
    back = scope.revert(result[..., :3].rechunk(5), lazy, reference_mask=keep)
    assert_allclose(back.compute()[keep[..., :3]], X[..., :3][keep[..., :3]])
