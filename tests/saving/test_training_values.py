"""A finished fit is saved without the training values that its quantiles came from."""

import copy
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.linear_model import SGDRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_normkit import MinMaxStrategy, PerGroup, RobustStrategy
from sklearn_normkit import MultiInputHybrid as H
from sklearn_normkit import NormalizedRegressor as R

from nesting import answer

SALARIES = np.random.default_rng(0).lognormal(10, 1, (400, 2))
X, Y = np.column_stack([np.arange(400) % 4, SALARIES]), SALARIES[:, 0]

MODELS = {
    "robust": RobustStrategy(),
    "percentiles": MinMaxStrategy(quantile_range=(5, 95)),
    "groups": PerGroup(RobustStrategy(), by=0),
    "nested": H(remainder=H(remainder=PerGroup(RobustStrategy(), by=0))),
    "pipeline": H(remainder=make_pipeline(FunctionTransformer(), RobustStrategy())),
    "regressor": R(
        SGDRegressor(random_state=0, max_iter=2, tol=None),
        input_transformer=RobustStrategy(),
        target_transformer=RobustStrategy(),
    ),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def salaries_in(saved):
    return sum(salary.tobytes() in saved for salary in SALARIES.ravel())


def trip(model):
    return pickle.loads(pickle.dumps(model))


@each_model
@pytest.mark.parametrize("method", ["fit", "fit_transform", "fit_batches"])
def test_a_finished_fit_is_saved_with_its_statistics_alone(model, method):
    model = clone(model)
    if method == "fit_batches":
        model.fit_batches([{"X": X, "y": Y}], unpack=dict)
    else:
        getattr(model, method, model.fit)(X, Y)
    assert salaries_in(pickle.dumps(model)) == 0
    loaded = trip(trip(model))
    assert_array_equal(answer(loaded, X), answer(model, X))
    with pytest.raises(ValueError, match="fit with partial_fit"):
        loaded.partial_fit(X, Y)
    for first, second in ((loaded, model), (model, loaded)) * hasattr(model, "merge"):
        with pytest.raises(ValueError, match="fit with partial_fit"):
            first.merge(second)
    assert_array_equal(answer(loaded, X), answer(model, X))
    assert_array_equal(answer(loaded.fit(X, Y), X), answer(model.fit(X, Y), X))


@each_model
def test_copies_and_open_streams_go_on(model):
    fitted = clone(model).fit(X, Y)
    pickle.dumps(fitted)
    copies = [copy.deepcopy(fitted), copy.copy(fitted)]
    assert salaries_in(pickle.dumps(copies)) == 0
    expected = answer(fitted.partial_fit(2 * X[:1] + X, Y), X)
    for twin in copies:
        assert_array_equal(answer(twin.partial_fit(2 * X[:1] + X, Y), X), expected)
    trip(fitted).partial_fit(X, Y)
    if hasattr(model, "merge"):
        trip(clone(model).fit(X).merge(clone(model).fit(X))).partial_fit(X)


def test_a_hybrid_keeps_its_summaries_in_other_processes():
    hybrid = H([("a", RobustStrategy(), [1])], remainder=RobustStrategy(), n_jobs=2)
    with joblib.parallel_config(backend="loky"):
        hybrid.fit(X[:200])
        assert salaries_in(pickle.dumps(hybrid)) == 0
        hybrid.partial_fit(X[200:])
    assert_array_equal(hybrid.transform(X), RobustStrategy().fit_transform(X))


def test_a_lazy_fit_is_finished_too():
    lazy = pytest.importorskip("dask.array").from_array(X, (100, 3))
    for name in ("robust", "groups", "nested"):
        model = clone(MODELS[name]).fit(lazy)
        assert salaries_in(pickle.dumps(model)) == 0
        assert salaries_in(pickle.dumps(model.partial_fit(lazy))) == SALARIES.size
