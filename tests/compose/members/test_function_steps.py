"""A function among this package's steps, in a member that gets N-D data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_normkit import MultiInputHybrid, StandardizeStrategy


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_function_as_the_last_step(rng, method):
    X = rng.normal(5, 2, (8, 2, 6))
    member = make_pipeline(StandardizeStrategy(), FunctionTransformer(np.arcsinh))
    hybrid = getattr(MultiInputHybrid(remainder=member), method)(X)
    standardized = (X - X.mean((0, 2), keepdims=True)) / X.std((0, 2), keepdims=True)
    assert_allclose(hybrid.transform(X), np.arcsinh(standardized))
