"""Dimensions and labels are matched by name, and the result is xarray's own."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from sklearn_normkit import (
    MinMaxStrategy,
    PerSample,
    RobustStrategy,
    StandardizeStrategy,
)

xr = pytest.importorskip("xarray")

CELL = ("lat", "lon")
ORDERS = [
    ("time", "level", *CELL),
    ("lon", "time", "lat", "level"),
    (*CELL, "level", "time"),
]


@pytest.fixture
def cube(rng):
    """Square, so that no shape gives a wrong dimension away."""
    coords = {
        "time": np.arange(4).astype("M8[D]").astype("M8[ns]"),
        "level": ["low", "mid", "high", "top"],
        "lat": [60.0, 20, -20, -60],
        "lon": [0, 90, 180, 270],
    }
    values = rng.normal(size=(4,) * 4) + rng.normal(0, 100, (4,) * 3)
    return xr.DataArray(values, coords, name="t", attrs={"units": "K"})


@pytest.fixture(params=["memory", "dask", "disk"])
def place(request, tmp_path):
    def put(X):
        if request.param == "disk":
            pytest.importorskip("zarr")
            path = tmp_path / str(len(list(tmp_path.iterdir())))
            X.to_zarr(path, zarr_format=2, consolidated=False)
            return xr.open_zarr(path, chunks=None, consolidated=False)[X.name]
        return X.chunk(3) if request.param == "dask" else X

    if request.param != "memory":
        pytest.importorskip("dask")
    put.lazy = request.param != "memory"
    return put


def standardized(X, over):
    return (X - X.mean(over)) / X.std(over)


def same(result, expected):
    xr.testing.assert_allclose(result, expected.transpose(*result.dims), atol=1e-10)


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_any_order_of_dimensions(cube, place, order):
    scaler = StandardizeStrategy(channel_axis=CELL).fit(place(cube.transpose(*order)))
    assert_allclose(scaler.mean_, cube.mean(("time", "level")))
    for X in (place(cube), place(cube).transpose(*order)):
        scaled = scaler.transform(X)
        assert (scaled.dims, scaled.name) == (X.dims, "t")
        assert (scaled.chunks is not None) == place.lazy
        assert scaled.attrs == scaled.encoding == {}
        same(scaled, standardized(cube, ("time", "level")))
        same(scaler.inverse_transform(scaled), cube)


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
def test_weights_and_masks_broadcast_by_name(cube, place, order):
    weight = (cube.lat + 70).rename("w")
    keep = ((cube.lon > 0) | (cube.lat > 0)).rename("keep")
    weighted, over = cube.where(keep).weighted(weight), ("time", *CELL)
    expected = (cube - weighted.mean(over)) / weighted.std(over)
    scaled = StandardizeStrategy(channel_axis="level").fit_transform(
        place(cube.transpose(*order)),
        sample_weight=place(weight[::-1]),
        mask=place(keep.roll(lon=1, roll_coords=True)),
    )
    same(scaled, expected.where(keep, 0))


def test_a_table_takes_weights_by_name_along_either_dimension(cube):
    table, weight = cube[0, 0], cube.lon + 1
    for dim, other in (CELL, CELL[::-1]):
        scaler = StandardizeStrategy(channel_axis=dim).fit(table, sample_weight=weight)
        expected = (table * weight).sum(other) / (weight + 0 * table).sum(other)
        assert_allclose(scaler.mean_, expected)


@pytest.mark.parametrize("kind", [StandardizeStrategy, RobustStrategy])
def test_labels_in_another_order_are_matched(cube, place, kind):
    shuffled = cube.isel(lat=[2, 0, 3, 1], lon=[1, 2, 3, 0])
    scaler = kind(channel_axis=CELL).fit(cube)
    expected = scaler.transform(cube)
    same(scaler.transform(place(shuffled)), expected)
    scaled = expected.sel(lat=shuffled.lat, lon=shuffled.lon)
    same(scaler.inverse_transform(place(scaled)), cube)
    first, rest = clone(scaler).fit(cube[:1]), place(shuffled[1:])
    assert_allclose(first.merge(clone(scaler).fit(rest)).center_, scaler.center_)
    assert_allclose(first.partial_fit(rest).center_, scaler.center_)


def test_dates_match_in_any_unit(cube):
    scaler = MinMaxStrategy(channel_axis="time").fit(cube)
    seconds = cube.assign_coords(time=cube.time.values.astype("M8[s]"))[::-1]
    assert_array_equal(scaler.transform(seconds), scaler.transform(cube))


def test_one_map_or_profile_needs_no_dimension_of_samples(cube):
    for kept, one in ((CELL, np.s_[1, 2]), ("level", np.s_[1, :, 2, 3])):
        scaler = StandardizeStrategy(channel_axis=kept).fit(cube)
        same(scaler.transform(cube[one].T), scaler.transform(cube)[one])


def test_some_channels_are_inverted_by_label(cube):
    scaler = StandardizeStrategy(channel_axis="level").fit(cube)
    some = scaler.transform(cube).sel(level=["top", "mid"])
    back = scaler.inverse_transform(some, channels=["mid", "top"])
    same(back, cube.sel(level=["mid", "top"]))
    with pytest.raises(ValueError, match=r"\['top'\] are new"):
        scaler.inverse_transform(some, channels=[0, 1])


def test_given_statistics_are_matched_too(cube):
    over = ("time", "level")
    mean, std = cube.mean(over).T, cube.std(over)[::-1]
    scaler = StandardizeStrategy.from_stats(mean, std, channel_axis=CELL)
    for one in (scaler, clone(scaler), clone(scaler).fit(cube[:, :, ::-1])):
        assert_allclose(one.mean_, cube.mean(over))
        same(one.transform(cube[..., ::-1]), standardized(cube, over))
    with pytest.raises(ValueError, match="statistics have the dimensions"):
        StandardizeStrategy.from_stats(mean, std, channel_axis=("level", "lat"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.isel(lat=0), "dimension 'lat', but X has only"),
        (lambda X: X.assign_coords(lat=[60, 20, -20, -61]), "'-61'.* new.*'-60.0'"),
        (lambda X: X.isel(lon=[0, 1, 2]), r"'lon'.*\['270'\] are missing"),
        (lambda X: X.isel(lon=[0, 1, 2, 3, 3]), "some are repeated"),
        (lambda X: X.values, "only an xarray DataArray"),
        (lambda X: X.to_dataset(), "Dataset of several inputs"),
    ],
)
def test_other_dimensions_or_labels_are_refused(cube, change, message):
    scaler = StandardizeStrategy(channel_axis=CELL).fit(cube)
    for method in (scaler.transform, scaler.inverse_transform, scaler.partial_fit):
        with pytest.raises((ValueError, TypeError), match=message):
            method(change(cube))


def test_bad_masks_and_weights(cube):
    scaler = StandardizeStrategy(channel_axis="level")
    with pytest.raises(ValueError, match="dimension 'y', which is not among"):
        scaler.fit(cube, sample_weight=xr.DataArray(np.ones(4), dims="y"))
    with pytest.raises(ValueError, match=r"mask lacks the labels \['0'\]"):
        scaler.fit(cube, mask=cube.lon[1:] > 0)
    with pytest.raises(ValueError, match="Pass it as a DataArray"):
        scaler.fit(cube.transpose("level", ...), sample_weight=np.ones(4))


def test_a_plain_mask_has_the_order_of_x(cube, rng):
    X, keep = cube.transpose("level", ...), rng.random(cube.shape) < 0.8
    scaler = StandardizeStrategy(channel_axis="level").fit(X, mask=keep)
    assert_allclose(scaler.mean_, X.where(keep).mean(("time", *CELL)))


def test_a_numbered_axis_refuses_moved_dimensions_and_labels(cube, place):
    scaler = StandardizeStrategy().fit(place(cube))
    scaled = scaler.transform(place(cube))
    assert type(scaled) is np.ndarray
    assert_allclose(scaled, standardized(cube, ("time", *CELL)))
    for X, message in (
        (cube.transpose("time", "lat", ...), "along .'level'.*now means .'lat'"),
        (cube[:, ::-1], "'level' are in another order"),
    ):
        for method in (scaler.transform, scaler.inverse_transform):
            with pytest.raises(ValueError, match=message):
                method(X)


def test_a_pickle_needs_no_xarray(cube):
    saved = pickle.dumps(StandardizeStrategy(channel_axis=("time", "level")).fit(cube))
    assert b"xarray" not in saved
    assert b"pandas" not in saved
    with pytest.raises(ValueError, match="are missing"):
        pickle.loads(saved).transform(cube[1:])


@pytest.mark.parametrize("order", ORDERS[::2], ids="-".join)
def test_per_sample(cube, place, order):
    X = cube.transpose(*order)
    over = [dim for dim in order[1:] if dim != "level"]
    scope = PerSample(StandardizeStrategy(channel_axis="level"))
    scaled = scope.fit_transform(place(X))
    assert (scaled.chunks is not None) == place.lazy
    same(scaled, standardized(X, over))
    some, reference = {"lon": [3, 1]}, place(X.isel(level=[1, 0, 3, 2]).T)
    same(scope.revert(scaled.isel(some), reference), X.isel(some))
