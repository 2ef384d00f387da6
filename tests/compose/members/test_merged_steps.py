"""Two Pipelines merge only if their steps that learn nothing have equal parameters."""

import functools
import operator
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from sklearn_normkit import MultiInputHybrid, StandardizeStrategy

X = np.random.default_rng(0).uniform(1, 2, size=(10, 2))


class Multiplier:
    """A callable whose repr does not show its factor, and which defines no equality."""

    def __init__(self, factor):
        self.factor = factor

    def __call__(self, values):
        return values * self.factor


def add_sum(values, table):
    return values + np.nansum(table)


def adding_sum(table):
    return FunctionTransformer(add_sum, kw_args={"table": table})


def long_table(middle):
    """An array whose repr leaves out the entry in the middle."""
    table = np.zeros(2001)
    table[[0, 1000]] = np.nan, middle
    return table


def with_recursive_closure(factor):
    def multiply(values, depth=1):
        return multiply(values, depth - 1) if depth else values * factor

    return FunctionTransformer(multiply)


# Each makes a new step, which depends on whether it is given 1 or 2.
STEPS = {
    "text": lambda n: Normalizer(f"l{n}"),
    "frozen": lambda n: FrozenEstimator(StandardizeStrategy().fit(X * n)),
    "frozen Pipeline": lambda n: FrozenEstimator(
        make_pipeline(StandardScaler()).fit(X * n)
    ),
    "ufunc": lambda n: FunctionTransformer([np.log, np.sqrt][n - 1]),
    "lambda": lambda n: FunctionTransformer([lambda x: x + 1, lambda x: x + 2][n - 1]),
    "closure": lambda n: FunctionTransformer(lambda x: x * n),
    "default": lambda n: FunctionTransformer(lambda x, factor=n: x * factor),
    "recursive closure": with_recursive_closure,
    "partial": lambda n: FunctionTransformer(functools.partial(np.multiply, n)),
    "methodcaller": lambda n: FunctionTransformer(operator.methodcaller("round", n)),
    "object": lambda n: FunctionTransformer(Multiplier(n)),
    "method": lambda n: FunctionTransformer(Multiplier(n).__call__),
    "array": lambda n: adding_sum(long_table(n)),
    "series": lambda n: adding_sum(pd.Series(long_table(n))),
}


def fit_after(step, data):
    pipeline = make_pipeline(step, StandardizeStrategy())
    return MultiInputHybrid(remainder=pipeline).fit(data)


def as_from_another_process(model):
    wrapped = joblib.wrap_non_picklable_objects(model, keep_wrapper=False)
    return pickle.loads(pickle.dumps(wrapped))


@pytest.mark.parametrize("make_step", STEPS.values(), ids=STEPS)
def test_equal_steps_merge(make_step):
    first = fit_after(make_step(1), X[:4])
    second = as_from_another_process(fit_after(make_step(1), X[4:]))
    expected = fit_after(make_step(1), X).transform(X)
    assert_allclose(first.merge(second).transform(X), expected, atol=1e-9)


@pytest.mark.parametrize("make_step", STEPS.values(), ids=STEPS)
def test_steps_that_differ_in_a_parameter_do_not_merge(make_step):
    first = fit_after(make_step(1), X[:4])
    second = fit_after(make_step(2), X[4:])
    with pytest.raises(ValueError, match="steps that learn nothing differ"):
        first.merge(second)


def test_steps_in_another_order_do_not_merge():
    before = fit_after(Normalizer(), X)
    pipeline = make_pipeline(StandardizeStrategy(), Normalizer())
    after = MultiInputHybrid(remainder=pipeline).fit(X)
    with pytest.raises(ValueError, match=r"One has \['Normalizer\(\)', '...'\]"):
        before.merge(after)
