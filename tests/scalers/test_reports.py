"""Fitted attributes only report, and parameters belong to one estimator."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import clone

from sklearn_normkit import (
    MaxAbsStrategy,
    PerGroup,
    PerSample,
    RobustStrategy,
    StandardizeStrategy,
)

from reference import STRATEGIES

X = np.array([[0, 1.0], [0, 3], [1, 100], [1, 300]])


@pytest.mark.parametrize(
    "model", [*(kind() for kind in STRATEGIES), PerGroup(by=0)], ids=str
)
def test_they_cannot_be_changed(model):
    assert not hasattr(model, "center_")
    for fitted in (
        clone(model).fit(X),
        pickle.loads(pickle.dumps(clone(model).fit(X))),
    ):
        names = [
            name for name in vars(fitted) if name[-1] == "_" and name[-4:] != "_in_"
        ]
        assert "divisor_" in names
        for name in names:
            with pytest.raises(AttributeError, match="from_stats"):
                setattr(fitted, name, 5)
            with pytest.raises(ValueError, match="read-only"):
                getattr(fitted, name)[0] = 5


@pytest.mark.parametrize(
    ("scaler", "expected"),
    [
        (RobustStrategy.from_stats([1, 100], [0, 0.1], unit_variance=True), [0, 2000]),
        (RobustStrategy.from_stats([1, 100], 4, with_centering=False), [0.25, 75]),
        (RobustStrategy.from_stats([1, 100], 4, with_scaling=False), [0, 200]),
        (MaxAbsStrategy.from_stats([0, 600]), [1, 0.5]),
    ],
)
def test_given_statistics(scaler, expected):
    streamed = clone(scaler).fit_batches([X]).partial_fit(X)
    for one in (scaler, clone(scaler).fit(X), pickle.loads(pickle.dumps(streamed))):
        assert one.transform(X)[-1].tolist() == expected
        assert_array_equal(one.partial_fit(9 * X).inverse_transform([expected]), X[-1:])


def test_a_given_spread_is_not_negative():
    for make in (
        lambda: RobustStrategy.from_stats(0, -1),
        lambda: MaxAbsStrategy.from_stats(-1),
    ):
        with pytest.raises(ValueError, match="must not be negative"):
            make()


@pytest.mark.parametrize(
    "scope", [PerSample, lambda strategy: PerGroup(strategy, by=0)]
)
def test_a_merged_scope_has_a_strategy_of_its_own(scope):
    first, second = (scope(StandardizeStrategy()).fit(X) for _ in range(2))
    first.merge(second).set_params(strategy__clip=0.1)
    assert first.strategy.clip is second.strategy.clip is None


def test_groups_take_changed_parameters_with_the_next_data():
    scope = PerGroup(StandardizeStrategy(), by=0).fit(X)
    scope.set_params(strategy__with_mean=False)
    assert scope.partial_fit(X[:0]).transform(X)[:, 1].tolist() == [-1, 1, -1, 1]
    assert scope.partial_fit(X[:2]).transform(X)[:, 1].tolist() == [1, 3, 1, 3]
    with pytest.raises(ValueError, match="another summary"):
        scope.set_params(strategy=RobustStrategy()).partial_fit(X)
