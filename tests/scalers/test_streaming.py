"""partial_fit, fit_batches, merge and fixed statistics."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy

from reference import expected_statistics, statistics

NOTHING = [
    {"X": np.empty((0, 2))},
    {"X": np.empty((3, 2, 0))},
    {"X": np.full((3, 2), np.nan)},
    {"X": np.ones((3, 2)), "mask": [0, 0, 0]},
    {"X": np.ones((3, 2)), "sample_weight": [0, 0, 0]},
]


@pytest.mark.parametrize("batch", NOTHING)
def test_nothing_to_count(kind, engine, rng, batch):
    scaler = kind().fit(rng.normal(5, 3, (9, 2)))
    before = statistics(scaler)
    assert_array_equal(statistics(scaler.partial_fit(**batch)), before)
    with pytest.raises(ValueError, match="nothing to fit"):
        scaler.fit(**batch)
    assert scaler.transform(batch["X"], mask=True).shape == batch["X"].shape
    with pytest.raises(NotFittedError):
        kind().partial_fit(**batch).transform(np.ones((1, 2)))


def test_other_axes_may_change_between_calls(kind, rng):
    parts = [rng.normal(size=shape) for shape in ((4, 3), (2, 3, 5), (1, 3, 2, 2))]
    whole = np.vstack([np.moveaxis(X, 1, -1).reshape(-1, 3) for X in parts])
    scaler = kind().fit_batches(parts)
    assert_allclose(statistics(scaler), expected_statistics(kind, whole))


def test_one_statistic_checks_only_the_width_of_tables(kind, rng):
    scaler = kind(channel_axis=None).fit(rng.normal(size=(5, 3)))
    assert (scaler.n_features_in_, scaler.scale_.shape) == (3, (1,))
    assert scaler.transform(np.ones((2, 7, 4))).shape == (2, 7, 4)
    with pytest.raises(ValueError, match="4 features"):
        scaler.transform(np.ones((2, 4)))
    assert (
        scaler.fit(np.arange(8).reshape(2, 2, 2)).transform(np.ones((1, 9))).size == 9
    )


def test_fit_batches_resets_and_unpacks(kind, rng):
    X, scaler = rng.normal(size=(9, 2)), kind().fit(np.eye(5))
    scaler.fit_batches([X[:2], (X[2:4],), [X[4:6], "y"], (X[6:], None)])
    assert_allclose(statistics(scaler), expected_statistics(kind, X))


def test_fit_batches_takes_a_data_loader(kind, rng):
    torch = pytest.importorskip("torch")
    X = rng.normal(size=(9, 2, 3))
    data = torch.utils.data.TensorDataset(torch.asarray(X), torch.zeros(9))
    scaler = kind().fit_batches(torch.utils.data.DataLoader(data, batch_size=4))
    assert_allclose(statistics(scaler), expected_statistics(kind, X))


def test_progress(capsys, monkeypatch):
    StandardizeStrategy().fit_batches([np.eye(2)] * 3, progress=True)
    assert "3/3" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match=r"sklearn-normkit\[progress\]"):
        StandardizeStrategy().fit_batches([np.eye(2)], progress=True)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "batches is empty"),
        ([(np.eye(2), 1, 2)], {}, "3 items.*unpack"),
        ([np.eye(2)], {"unpack": lambda batch: batch}, "must return a dict"),
        ([np.eye(2), np.eye(3)], {}, "(?s)3 features.*batch 1"),
        (np.eye(2), {}, "iterable of batches"),
        (pd.DataFrame(np.eye(2)), {}, "iterable of batches"),
    ],
)
def test_a_bad_stream_changes_nothing(kind, batches, options, message):
    scaler = kind().fit(np.eye(4))
    before = pickle.dumps(scaler)
    with pytest.raises((ValueError, TypeError), match=message):
        scaler.fit_batches(batches, **options)
    assert pickle.dumps(scaler) == before


def test_merge_changes_neither(kind, rng):
    a, b = (kind().fit(X) for X in rng.normal(size=(2, 5, 3)))
    before = pickle.dumps((a, b))
    assert_array_equal(a.merge(b).partial_fit(np.ones((1, 3))).n_samples_seen_, 11)
    assert pickle.dumps((a, b)) == before


def test_merge_refuses(kind):
    frame = pd.DataFrame(np.eye(2), columns=["a", "b"])
    scaler = kind().fit(frame)
    for other, message in [
        (kind(), "not fitted"),
        (Ridge(), "merges only with"),
        (kind().fit(np.eye(3)), "2 channels.*3"),
        (kind(channel_axis=-1).fit(frame), "channel_axis is 1"),
        (kind().fit(frame[["b", "a"]]), "same order"),
        (kind.from_stats([0, 0], [1, 1]), "fixed"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            scaler.merge(other)


def test_fixed_statistics_survive_fitting_and_searching(kind, rng):
    X, fixed = rng.normal(size=(20, 2)), kind.from_stats(0, [2, 4])
    search = GridSearchCV(make_pipeline(fixed, Ridge()), {"ridge__alpha": [1, 2]}, cv=2)
    for scaler in (
        fixed,
        clone(fixed),
        clone(fixed).fit(X).partial_fit(X),
        clone(fixed).fit_batches([X]),
        pickle.loads(pickle.dumps(fixed)).fit(X),
        search.fit(X, X[:, 0]).best_estimator_[0],
    ):
        assert_array_equal(scaler.transform(X), X / [2, 4])


def test_fitting_fixed_statistics_does_all_the_rest():
    scaler = MinMaxStrategy.from_stats([0, 0], [2, 4]).set_params(feature_range=(0, 8))
    frame = pd.DataFrame({"a": [1.0, 9], "b": [1.0, 9]})
    assert_array_equal(scaler.fit_transform(frame, mask=[1, 0]), [[4, 2], [0, 0]])
    assert list(scaler.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="got no mask"):
        scaler.transform(frame)
    for bad, message in [(np.eye(3), "3 features"), ([[1, np.inf]], "infinity")]:
        with pytest.raises(ValueError, match=message):
            scaler.fit(bad)
    assert not hasattr(clone(scaler), "feature_names_in_")


def test_given_statistics_are_kept_to_the_bit_and_copied(rng):
    mean, std = rng.normal(size=50), 10.0 ** rng.uniform(-9, 300, 50)
    scaler, expected = StandardizeStrategy.from_stats(mean, std, ddof=1), mean.copy()
    mean[:] = 0
    assert_array_equal(scaler.fit(np.ones((3, 50))).mean_, expected)
    assert_array_equal(scaler.scale_, std)


@pytest.mark.parametrize(
    ("first", "second", "params", "message"),
    [
        ([0, 0], [1, 1, 1], {}, "equally long"),
        ([0], [-1], {}, "must not"),
        ([np.nan], [1], {}, "finite"),
        ([[0]], [[1]], {}, "one number per channel"),
        ([0, 0], [1, 1], {"channel_axis": None}, "one statistic"),
        ([0], [1], {"min_divisor": -1}, "min_divisor"),
    ],
)
def test_bad_statistics(kind, first, second, params, message):
    with pytest.raises(ValueError, match=message):
        kind.from_stats(first, second, **params)


def test_a_given_std_is_never_taken_for_noise():
    assert StandardizeStrategy.from_stats(1.7e18, 1000).scale_ == 1000


def test_merge_takes_any_spelling_of_a_dtype(kind):
    a, b = (kind(dtype=dtype).fit(np.eye(2)) for dtype in ("float32", np.float32))
    assert_array_equal(a.merge(b).n_samples_seen_, 4)


@pytest.mark.parametrize("axis", [1, 2, 3, -1, -2])
def test_one_channel_inverts_from_1d_on_any_axis(axis):
    scaler = MinMaxStrategy.from_stats([0, 10], [1, 20], channel_axis=axis)
    result = scaler.inverse_transform([0, 0.5, 9], channels=1, mask=[1, 1, 0])
    assert_array_equal(result, [10, 15, 0])
