"""Standardize a climate cube in Zarr, by grid cell and by level, without loading it.

Needs xarray, zarr and dask.
"""

import tempfile

import numpy as np
import xarray as xr

from sklearn_normkit import StandardizeStrategy

coords = {
    "time": np.arange("2000-01", "2005-01", dtype="M8[M]").astype("M8[s]"),
    "level": [850, 500, 250],
    "lat": np.linspace(-80, 80, 17),
    "lon": np.arange(0, 360, 15),
}
noise = xr.DataArray(np.random.default_rng(0).normal(size=(60, 3, 17, 24)), coords)
temperature = 3 * noise + 200 + noise.level / 10 - abs(noise.lat) / 3

with tempfile.TemporaryDirectory() as folder:
    chunked = temperature.rename("temperature").chunk(time=12, level=1)
    chunked.to_zarr(folder, consolidated=False)
    cube = xr.open_zarr(folder, consolidated=False)["temperature"]

    # Each grid cell over time: anomalies, in standard deviations.
    by_cell = StandardizeStrategy(channel_axis=("level", "lat", "lon")).fit(cube)
    anomalies = by_cell.transform(cube)  # lazy, with the cube's coordinates
    xr.testing.assert_allclose(anomalies, (cube - cube.mean("time")) / cube.std("time"))
    print("statistics:", by_cell.mean_.shape, "lazy:", anomalies.chunks is not None)

    # Each level over the globe. A cell counts by its area, which shrinks at the poles.
    area = np.cos(np.deg2rad(cube.lat))
    by_level = StandardizeStrategy(channel_axis="level").fit(cube, sample_weight=area)
    print("mean of each level:", by_level.mean_.round(1))

    # Dimensions and labels are found by name, so their order does not matter.
    turned = cube.transpose("lon", "level", "time", "lat").sortby("level")
    weighted, over = turned.weighted(area), ("time", "lat", "lon")
    expected = (turned - weighted.mean(over)) / weighted.std(over)
    scaled = by_level.transform(turned)  # with the levels in the fitted order
    xr.testing.assert_allclose(scaled, expected.sel(level=cube.level))
