"""An estimator inside a FrozenEstimator is saved and copied, and stays frozen."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import sklearn_normkit as nk

X = np.column_stack([np.arange(8) % 2, np.arange(8.0) ** 2])
MODELS = [
    nk.StandardizeStrategy(),
    nk.RobustStrategy(),
    nk.PerGroup(by=0),
    nk.MultiInputHybrid(remainder=nk.MinMaxStrategy()),
]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_duplicate_is_still_frozen(model, duplicate):
    model = clone(model).fit(X)
    expected = model.transform(X)
    frozen = duplicate(FrozenEstimator(model))
    assert_array_equal(frozen.fit(X * [1, 5], None).transform(X), expected)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_a_frozen_step_in_a_members_pipeline_learns_nothing(model):
    model = clone(model).fit(X)
    expected = model.transform(X)
    hybrid = nk.MultiInputHybrid(remainder=make_pipeline(FrozenEstimator(model)))
    assert_array_equal(hybrid.fit(X * [1, 5]).transform(X), expected)
