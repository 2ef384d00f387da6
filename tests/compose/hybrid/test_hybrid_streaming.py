"""partial_fit, fit_batches and merge on the hybrid."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import Normalizer, RobustScaler, StandardScaler

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    StandardizeStrategy,
)


def mixed(first=None, selector=0):
    groups = [("a", first or StandardizeStrategy(), selector)]
    return MultiInputHybrid(groups, remainder=MinMaxStrategy())


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("inputs", [False, True])
def test_any_split_streams_and_merges_to_the_whole(seed, inputs):
    rng = np.random.default_rng(seed)
    data, keep = rng.normal(3, 2, (24, 2, 3)), rng.uniform(size=(24, 3)) < 0.7
    weight = rng.integers(0, 3, 24)
    counted = keep * weight[:, None]
    mean = np.average(data[:, 0], weights=counted)
    std = np.average((data[:, 0] - mean) ** 2, weights=counted) ** 0.5
    seen = data[:, 1][counted > 0]
    expected = np.stack(
        [(data[:, 0] - mean) / std, (data[:, 1] - seen.min()) / np.ptp(seen)], 1
    )

    X = MultiInput(data[:, :1], data[:, 1:]) if inputs else data
    mask = MultiInput(keep, keep) if inputs else keep
    cuts = np.split(np.arange(24), np.sort(rng.integers(0, 25, 6)))
    batches = [{"X": X[i], "sample_weight": weight[i], "mask": mask[i]} for i in cuts]
    streamed, merged = mixed(), mixed().partial_fit(X[:0])
    for batch in batches:
        streamed.partial_fit(**batch)
        merged = merged.merge(mixed().partial_fit(**batch))
    for hybrid in (streamed, merged, mixed().fit_batches(batches, unpack=dict)):
        result = hybrid.transform(X, mask=True)
        result = np.hstack(list(result.inputs.values())) if inputs else result
        assert_allclose(result, expected, atol=1e-12)


def test_frames_stream_through_another_librarys_member(rng):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(rng.normal(size=(12, 2)), columns=["a", "b"]).assign(t="x")
    hybrid = MultiInputHybrid([("g", StandardScaler(), ["b", "a"])])
    hybrid.fit_batches(frame[a:b] for a, b in [(0, 0), (0, 1), (1, 7), (7, 7), (7, 12)])
    assert_allclose(hybrid.named_transformers_.g.mean_, frame[["b", "a"]].mean())


@pytest.mark.parametrize("first", [StandardizeStrategy(), StandardScaler()])
@pytest.mark.parametrize(
    "void",
    [
        {"X": np.empty((0, 2))},
        {"X": np.ones((2, 2)), "sample_weight": [0, 0]},
        {"X": np.ones((2, 2)), "mask": [0, 0]},
        {"X": np.ma.masked_all((2, 2))},
    ],
    ids=["empty", "weightless", "mask", "masked array"],
)
def test_a_batch_with_nothing_to_count_changes_nothing(first, void):
    X, hybrid = np.array([[1.0, 5.0], [3.0, 7.0]]), mixed(first)
    with pytest.raises(NotFittedError):
        hybrid.partial_fit(**void).transform(X)
    hybrid.partial_fit(X).partial_fit(**void)
    assert_array_equal(hybrid.transform(X, mask=True), [[-1, 0], [1, 1]])
    with pytest.raises(ValueError, match="nothing to fit"):
        hybrid.fit(**void)
    with pytest.raises(ValueError, match="nothing to fit"):
        hybrid.fit_batches([void], unpack=dict)


@pytest.mark.parametrize("first", [StandardizeStrategy(), StandardScaler()])
@pytest.mark.parametrize("method", ["partial_fit", "fit", "fit_transform"])
def test_when_one_member_fails_none_has_changed(first, method):
    hybrid = mixed(first).fit([[1.0, 5.0], [3.0, 7.0]])
    before = pickle.dumps(hybrid)
    with pytest.raises(ValueError, match=r"(?s)infinity.*group 'remainder'"):
        getattr(hybrid, method)([[100.0, np.inf]])
    assert pickle.dumps(hybrid) == before


@pytest.mark.parametrize("weight", [[1, -1], [1, np.nan], [1], [0, 0]])
def test_weights_are_checked_without_any_member(weight):
    with pytest.raises(ValueError, match="sample_weight"):
        MultiInputHybrid().fit(np.ones((2, 2)), sample_weight=weight)


def test_tuple_batches_need_unpack():
    batches = [(np.array([[1.0, 5.0], [3.0, 7.0]]), [0, 1])]
    with pytest.raises(ValueError, match="Say which with unpack"):
        mixed().fit_batches(batches)
    hybrid = mixed().fit_batches(batches, unpack=lambda batch: {"X": batch[0]})
    assert hybrid.named_transformers_.a.mean_ == [2]


def test_methods_exist_only_where_every_member_has_them():
    methods = ["partial_fit", "fit_batches", "merge", "inverse_transform"]
    found = [
        [hasattr(mixed(first), method) for method in methods]
        for first in (MinMaxStrategy(), StandardScaler(), RobustScaler(), Normalizer())
    ]
    assert_array_equal(found, [[1, 1, 1, 1], [1, 1, 0, 1], [0, 0, 0, 1], [1, 1, 1, 0]])


def test_a_merged_hybrid_shares_nothing_that_can_change(rng):
    X = rng.normal(size=(6, 2))
    left, right = mixed().fit(X[:3]), mixed().fit(X[3:])
    before = pickle.dumps((left, right))
    left.merge(right).set_params(a__ddof=1).partial_fit(X)
    assert pickle.dumps((left, right)) == before


def test_nested_hybrids_merge(rng):
    X = rng.normal(size=(6, 3))
    left, right = (mixed(mixed(), [2, 1]).fit(part) for part in (X[:2], X[2:]))
    inner = left.merge(right).named_transformers_.a
    assert_allclose(inner.named_transformers_.a.mean_, X[:, 2].mean())


def test_what_cannot_be_merged(rng):
    X = rng.normal(size=(4, 2))
    hybrid = mixed().fit(X)
    for other, error, message in [
        (mixed(selector=1).fit(X), ValueError, "groups differ"),
        (mixed(StandardizeStrategy(ddof=1)).fit(X), ValueError, "(?s)ddof.*group 'a'"),
        (mixed(StandardScaler()).fit(X), TypeError, "(?s)StandardScaler.*group 'a'"),
        (mixed(), NotFittedError, "not fitted"),
        (MinMaxStrategy().fit(X), TypeError, "merges only with another"),
    ]:
        with pytest.raises(error, match=message):
            hybrid.merge(other)
