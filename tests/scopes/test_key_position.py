"""PerGroup puts its result together again, wherever the key stood."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sklearn_normkit import MultiInput, PerGroup


@pytest.mark.parametrize("by", [0, np.int64(0), -2, np.int64(-2)], ids=repr)
def test_inputs_known_by_position_are_numbered_from_zero(by):
    X = MultiInput(np.array([7, 7, 8, 8]), np.array([[1.0], [3.0], [10.0], [30.0]]))
    result = PerGroup(by=by, drop=True).fit_transform(X)
    assert list(result.inputs) == [0]
    assert_allclose(result.inputs[0][:, 0], [-1, 1, -1, 1])


def test_a_key_between_two_numbered_columns_keeps_its_place():
    X = pd.DataFrame([[1.0, 7, 40.0], [3.0, 7, 20.0]])
    expected = pd.DataFrame([[-1.0, 7, 1.0], [1.0, 7, -1.0]])
    pd.testing.assert_frame_equal(PerGroup(by=1).fit_transform(X), expected)
