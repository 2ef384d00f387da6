"""A user's strategy, and a user's subclass of one of ours."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from sklearn_normkit import (
    MultiInputHybrid,
    NormalizedRegressor,
    StandardizeStrategy,
    Strategy,
    to_onnx,
)

from own_strategy import MidRange, Pareto
from reference import column

X = np.random.default_rng(0).normal(5, 4, (30, 3))
PARETO = (X - X.mean(0)) / X.std(0) ** 0.5


def test_it_pickles_under_its_own_module_and_goes_on():
    saved = pickle.dumps(Pareto().fit(X[:9]))
    assert b"own_strategy" in saved
    assert_allclose(pickle.loads(saved).partial_fit(X[9:]).transform(X), PARETO)


def test_it_works_in_the_hybrid():
    frame = pd.DataFrame(X, columns=list("abc"))
    hybrid = MultiInputHybrid([("own", Pareto(), ["c", "a"])])
    result = hybrid.fit_batches([frame[:9], frame[9:]]).transform(frame)
    assert_allclose(result, np.where([1, 0, 1], PARETO, X))
    assert_allclose(hybrid.inverse_transform(result), X)


def test_it_works_on_dask():
    lazy = pytest.importorskip("dask.array").from_array(X, (7, 2))
    assert_allclose(Pareto().fit_transform(lazy).compute(), PARETO)


def test_it_exports():
    runtime = pytest.importorskip("onnxruntime")
    graph = to_onnx(Pareto().fit(X), X[:1])
    session = runtime.InferenceSession(graph.SerializeToString())
    assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], PARETO)


def test_the_base_supplies_constant_and_empty_channels_and_the_floor():
    table = [[1, 7, np.nan], [5, 7, np.nan]]
    with pytest.warns(UserWarning, match=r"channels \[2\] have no data"):
        assert_array_equal(MidRange().fit(table).divisor_, [2, 1, np.nan])
    with pytest.warns(UserWarning, match="no data"):
        assert_array_equal(MidRange(min_divisor=3).fit(table).divisor_, [3, 3, np.nan])


def strategy(formula, summary="extrema", centers=True):
    attributes = {"summary": summary, "centers": centers}
    if formula:
        attributes["center_and_divisor"] = lambda self, stats: formula(stats)
    return type("Mine", (Strategy,), attributes)()


def test_one_that_does_not_center_takes_sparse_data():
    matrix = sparse.csr_array([[0, -4.0], [2, 1]])
    peak = strategy(lambda s: (0, np.maximum(-s.min, s.max)), centers=False)
    assert_array_equal(peak.fit_transform(matrix).toarray(), [[0, -1], [1, 0.25]])
    with pytest.raises(TypeError, match="MidRange would make sparse X dense"):
        MidRange().fit(matrix)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (strategy(lambda s: (0, 1), "median"), "summary must be one of"),
        (strategy(lambda s: (0, 1), None), "summary must be one of"),
        (strategy(None), "must define center_and_divisor"),
        (strategy(lambda s: (0, s.min - s.max)), "divisor -"),
        (strategy(lambda s: (0, np.inf)), "divisor inf"),
        (strategy(lambda s: (np.nan, 1)), "center nan"),
        (strategy(lambda s: (0, s.max[:2])), r"shape \(2,\)"),
        (strategy(lambda s: (0, s.max[:, None])), r"shape \(3, 1\)"),
        (strategy(lambda s: s.max), "a center and a divisor"),
        (strategy(lambda s: (0, 1j)), "a real number"),
        (strategy(lambda s: (s.min, 1), centers=False), "centers is False"),
    ],
)
def test_a_wrong_one_is_named(wrong, message):
    with pytest.raises((ValueError, TypeError), match=f"Mine.*{message}"):
        wrong.fit(X)
    assert not hasattr(wrong, "center_")


def test_a_statistic_of_another_summary_is_named():
    with pytest.raises(AttributeError, match=r"(?s)'mean'.*Mine.center_and_divisor"):
        strategy(lambda s: (s.mean, 1)).fit(X)


class Logs(StandardizeStrategy):
    def fit(self, X, y=None):
        self.own_ = "kept"
        return super().fit(np.log(X))

    def partial_fit(self, X, y=None):
        self.own_ = "kept"
        return super().partial_fit(np.log(X))

    def transform(self, X):
        return super().transform(np.log(X))


E = column(1, np.e**2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda logs: logs,
        lambda logs: MultiInputHybrid(remainder=logs),
        lambda logs: MultiInputHybrid(remainder=MultiInputHybrid([("a", logs, [0])])),
    ],
)
@pytest.mark.parametrize(
    "route",
    [
        lambda model: model.fit_transform(E),
        lambda model: model.fit(E).transform(E),
        lambda model: model.fit_batches([E[:1], E[1:]]).transform(E),
        lambda model: model.fit(E[:1]).merge(clone(model).fit(E[1:])).transform(E),
        lambda model: make_pipeline(model, "passthrough").fit_transform(E),
    ],
)
def test_overrides_are_honoured_by_every_route(wrap, route):
    assert_allclose(route(wrap(Logs())), column(-1, 1))


def test_a_subclass_keeps_its_attributes():
    assert Logs().fit_batches([E]).own_ == "kept"
    hybrid = MultiInputHybrid([("a", Logs(), [0])]).fit(E)
    assert hybrid.named_transformers_["a"].own_ == "kept"
    model = NormalizedRegressor(LinearRegression(), input_transformer=Logs())
    assert_allclose(model.fit(E, [-1, 1]).regressor_.coef_, 1)
    assert model.input_transformer_.own_ == "kept"


def test_an_exporter_refuses_an_override():
    pytest.importorskip("onnx")
    with pytest.raises((ValueError, TypeError), match="Logs"):
        to_onnx(Logs().fit(E), E)
