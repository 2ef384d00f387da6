"""The hybrid and the scopes, on the containers that only a scaler reads itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInputHybrid,
    PerGroup,
    PerSample,
    StandardizeStrategy,
)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardizeStrategy(), MinMaxStrategy()),
        MultiInputHybrid([("x", MinMaxStrategy(), ["x"])]),
        MultiInputHybrid([("x", MinMaxStrategy(), ["x"])], remainder="drop"),
        PerSample(),
        PerGroup(by="key"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize("kind", ["lazy frame", "record batch"])
def test_frames_give_the_eager_values(model, kind, rng):
    pl, _ = map(pytest.importorskip, ("polars", "pyarrow"))
    x, n, key = rng.normal(size=30), rng.integers(2, 99, 30), rng.integers(0, 2, 30)
    table = pl.DataFrame({"x": x, "n": n, "key": key})
    model = clone(model).set_output(transform="polars")
    expected = model.fit_transform(table)
    if kind == "lazy frame":
        found = model.fit_transform(table.lazy()).collect()
    else:
        found = model.fit_transform(table.to_arrow().to_batches()[0])
    assert found.columns == expected.columns
    assert_allclose(found.to_numpy(), expected.to_numpy(), atol=1e-12)


def test_a_named_axis_of_a_table_is_no_series():
    table = pytest.importorskip("xarray").DataArray(np.eye(3), dims=("time", "station"))
    with pytest.raises(ValueError, match="keeps every axis of a sample"):
        PerSample(StandardizeStrategy(channel_axis="station")).fit_transform(table)


def test_a_dataset_is_several_inputs(rng):
    xr = pytest.importorskip("xarray")
    variables = {
        "heat": (("time", "level", "lat"), rng.normal(size=(4, 2, 4))),
        "rain": (("lat", "time"), rng.random((4, 4))),
        "depth": ("level", [1.0, 2.0]),
    }
    data = xr.Dataset(variables, {"lat": [10, 20, 30, 40]})
    hybrid = MultiInputHybrid(
        [
            ("heat", StandardizeStrategy(channel_axis="level"), "heat"),
            ("rain", MinMaxStrategy(channel_axis="lat"), "rain"),
        ]
    )
    scaled = hybrid.fit_transform(data, sample_weight=data.lat)
    heat, over = data.heat.weighted(data.lat), ("time", "lat")
    rain = data.rain - data.rain.min("time")
    expected = data.assign(
        heat=(data.heat - heat.mean(over)) / heat.std(over),
        rain=rain / rain.max("time"),
    )
    xr.testing.assert_allclose(scaled, expected)
    xr.testing.assert_allclose(hybrid.inverse_transform(scaled), data)
