"""Several kept axes, weights that broadcast, and one sample without its axis."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
from sklearn_normkit._inputs import folding

from by_entry import expected_by_entry
from reference import STRATEGIES

SHAPE = (6, 3, 4, 5)
AXES = [(1, 2), (2, 3), (1, 3), (3, 1), (-1, -2), (1, 2, 3), (2,)]


def cube(seed=0, shape=SHAPE):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) * rng.uniform(1, 9, shape[1:]) + rng.normal(
        0, 50, shape[1:]
    )


@pytest.mark.parametrize("kind", STRATEGIES)
@pytest.mark.parametrize("axes", AXES, ids=str)
@pytest.mark.parametrize("order", "CF")
def test_several_axes(kind, axes, order, monkeypatch):
    monkeypatch.setattr(folding, "MAX_COPIED_ENTRIES", 0)
    X = np.asarray(cube(), order=order)
    center, divisor = expected_by_entry(kind, X, axes)
    scaler = kind(channel_axis=axes).fit(X)
    lengths = tuple(SHAPE[axis] for axis in axes)
    assert scaler.center_.shape == scaler.n_samples_seen_.shape == lengths
    assert scaler.n_features_in_ == np.prod(lengths)
    in_order = np.moveaxis(center, axes, range(len(axes))).reshape(lengths)
    assert_allclose(scaler.center_, in_order, rtol=1e-12)
    scaled = pickle.loads(pickle.dumps(scaler)).transform(X)
    assert_allclose(scaled, (X - center) / divisor, atol=1e-11)
    assert_allclose(scaler.inverse_transform(scaled), X, atol=1e-11)
    merged = clone(scaler).fit(X[:2]).merge(clone(scaler).fit(X[2:]))
    assert_allclose(merged.divisor_, scaler.divisor_, rtol=1e-11)


def test_a_folded_array_gives_any_box():
    rng = np.random.default_rng(0)
    array = np.arange(4 * 3 * 5 * 2 * 6).reshape(4, 3, 5, 2, 6).transpose(3, 0, 2, 4, 1)
    whole, lazy = array.reshape(2, -1, 3), folding.FoldedArray(array, 1, 3)
    for _ in range(200):
        order = rng.permutation(3).tolist()
        expected = whole.transpose(order)
        ends = [sorted(rng.integers(0, n + 1, 2)) for n in expected.shape]
        box = tuple(slice(a, b, rng.choice([1, 1, 3])) for a, b in ends)
        assert_array_equal(lazy.transpose(order)[box], expected[box], strict=True)


def test_axes_apart_are_fitted_without_a_copy():
    X = np.ones((400, 8, 50, 50), np.float32)
    tracemalloc.start()
    StandardizeStrategy(channel_axis=(1, 3)).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


@pytest.mark.parametrize("axes", [(1, 3), (2, 1)], ids=str)
@pytest.mark.parametrize("form", ["positions", "some channels", "masked", "padding"])
def test_hidden_values_never_matter(axes, form):
    X, rng = cube(), np.random.default_rng(1)
    shape = [1 if at in axes else n for at, n in enumerate(SHAPE)]
    if form in ("some channels", "masked"):
        shape[1] = SHAPE[1]
    keep = rng.random(shape) < 0.7
    center, divisor = expected_by_entry(StandardizeStrategy, X, axes, keep)
    junk, mask = np.where(keep, X, np.inf), keep
    scaler = StandardizeStrategy(channel_axis=axes)
    if form == "positions":
        mask = keep.squeeze(axes)
    elif form == "masked":
        junk, mask = np.ma.masked_invalid(junk), None
    elif form == "padding":
        scaler.mask_value, mask = np.inf, None
    scaled = scaler.fit_transform(junk, mask=mask)
    expected = np.where(keep, (X - center) / divisor, 0)
    assert_allclose(np.asarray(scaled), expected, atol=1e-11)
    assert_array_equal(np.ma.getmaskarray(scaled), np.ma.getmaskarray(junk))


def test_tensors_keep_their_gradient():
    torch = pytest.importorskip("torch")
    X = torch.tensor(cube(), requires_grad=True)
    scaler = StandardizeStrategy(channel_axis=(3, 1))
    scaler.fit_transform(X).sum().backward()
    std = cube().std((0, 2), keepdims=True)
    assert_allclose(X.grad, np.broadcast_to(1 / std, SHAPE), rtol=1e-12)


@pytest.mark.parametrize("kind", STRATEGIES)
@pytest.mark.parametrize("axes", [1, -1, (1, 3), None], ids=str)
@pytest.mark.parametrize("shape", [(1, 1, 4, 1), (6, 3, 1, 5), SHAPE], ids=str)
def test_weights_broadcast(kind, axes, shape):
    X = cube()
    weight = np.random.default_rng(2).integers(1, 4, shape).astype(float)
    weight.flat[1] = 0
    center, divisor = expected_by_entry(kind, X, axes, weight=weight)
    scaled = kind(channel_axis=axes).fit_transform(X, sample_weight=weight)
    assert_allclose(scaled, (X - center) / divisor, atol=1e-11)


@pytest.mark.parametrize(
    ("shape", "weights"), [(SHAPE, (4, 5)), (SHAPE, (1, 2, 1, 1)), ((6, 3), (6, 1))]
)
def test_other_weights_are_refused(shape, weights):
    with pytest.raises(ValueError, match="sample_weight has shape"):
        StandardizeStrategy().fit(cube(0, shape), sample_weight=np.ones(weights))


def test_given_statistics_have_the_shape_of_the_axes():
    X = cube()
    mean = X.mean(0)
    scaler = clone(StandardizeStrategy.from_stats(mean, 2, channel_axis=(1, 2, 3)))
    assert_array_equal(scaler.fit(X + 1).mean_, mean)
    assert_allclose(scaler.transform(X), (X - mean) / 2)
    with pytest.raises(ValueError, match="an axis for each"):
        MinMaxStrategy.from_stats(mean, mean + 1, channel_axis=(1, 2))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ((1, 1), "without repeats"),
        ((1, -3), "repeats an axis"),
        ((0, 1), "other than 0"),
        ((), "channel_axis"),
        ((1, "lat"), "tuple of integers or of names"),
        ((1, 4), "not a channel axis"),
        ((-4, 1), "not a channel axis"),
        ("lat", "only an xarray DataArray"),
    ],
    ids=str,
)
def test_bad_axes(axes, message):
    with pytest.raises(ValueError, match=message):
        StandardizeStrategy(channel_axis=axes).fit(cube())


def test_axes_of_other_lengths_with_as_many_channels():
    X = cube()
    scaler = StandardizeStrategy(channel_axis=(1, 2)).fit(X)
    swapped = X.swapaxes(1, 2)
    for method in (scaler.transform, scaler.inverse_transform, scaler.partial_fit):
        with pytest.raises(ValueError, match=r"shape \(4, 3\).*shape \(3, 4\)"):
            method(swapped)
    with pytest.raises(ValueError, match="Cannot merge"):
        scaler.merge(clone(scaler).fit(swapped))
    with pytest.raises(ValueError, match="keeps several"):
        scaler.inverse_transform(X, channels=[0])


@pytest.mark.parametrize("axes", [-3, (-3, -1), (-3, -2, -1)], ids=str)
@pytest.mark.parametrize("library", ["numpy", "torch", "dask.array"])
def test_one_image(axes, library):
    X = cube()
    keep = np.arange(5).reshape(1, 1, 5) < 3
    scaler = StandardizeStrategy(channel_axis=axes).fit(X)
    image = pytest.importorskip(library).asarray(X[2])
    scaled = scaler.transform(image, mask=keep)
    assert type(scaled) is type(image)
    assert_array_equal(scaled, scaler.transform(X, mask=keep[None])[2], strict=False)
    assert_allclose(scaler.inverse_transform(scaler.transform(image)), X[2])


def test_what_one_sample_rules_out():
    X = cube()
    scaler = StandardizeStrategy(channel_axis=-3).fit(X)
    with pytest.raises(ValueError, match="must have 3 axes"):
        scaler.transform(X[0], mask=np.ones((4, 5)))
    with pytest.raises(ValueError, match="with channels="):
        scaler.inverse_transform(X[0, :1], channels=[0])
    with pytest.raises(ValueError, match="Axis 0 holds the samples"):
        scaler.partial_fit(X[0])
    with pytest.raises(ValueError, match="two or more axes"):
        StandardizeStrategy(channel_axis=-1).fit(X).transform(X[0, 0, 0])


def test_one_series_is_no_table():
    pd = pytest.importorskip("pandas")
    X = cube()[:, :, 0, :3].copy()
    X[0, :, 2] = -1
    scaler = StandardizeStrategy(channel_axis=-2, mask_value=-1).fit(X)
    expected = scaler.transform(X)[0]
    scaled = scaler.set_output(transform="pandas").transform(X[0])
    assert type(scaled) is np.ndarray
    assert_array_equal(scaled, expected)
    with pytest.raises(ValueError, match="Axis 0 holds the samples"):
        scaler.transform(pd.DataFrame(X[0]))


@pytest.mark.parametrize("kind", STRATEGIES[:2])
@pytest.mark.parametrize("axes", [(1, 3), (3, 1), (2, 1)], ids=str)
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 2, 1), (2, 0, 1, 3)], ids=str)
def test_many_samples_with_axes_apart(kind, axes, order, monkeypatch):
    monkeypatch.setattr(folding, "MAX_COPIED_ENTRIES", 0)
    X = cube(0, (70, 3, 4, 5)).transpose(order).copy().transpose(np.argsort(order))
    X[::3, 1, 2] = np.nan
    center, divisor = expected_by_entry(kind, X, axes)
    scaled = kind(channel_axis=axes).fit_transform(X)
    assert_allclose(scaled, (X - center) / divisor, atol=1e-11)
