"""Scan Parquet files, scale them and write them again, a batch at a time.

Needs polars.
"""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from sklearn_normkit import StandardizeStrategy

with tempfile.TemporaryDirectory() as name:
    folder, rng = Path(name), np.random.default_rng(0)
    for month in range(1, 4):
        fares, stops = rng.gamma(2, 8 + month, 50_000), rng.poisson(3, 50_000)
        trips = pl.DataFrame({"fare": fares, "stops": stops})
        trips.write_parquet(folder / f"trips-{month}.parquet")

    trips = pl.scan_parquet(folder / "trips-*.parquet")
    scaler = StandardizeStrategy().fit(trips)  # one pass over the files
    print("rows:", scaler.n_samples_seen_[0], "mean:", scaler.mean_.round(2))

    scaler.transform(trips).sink_parquet(folder / "scaled.parquet")  # a second pass

    spread = pl.scan_parquet(folder / "scaled.parquet").std(ddof=0).collect()
    np.testing.assert_allclose(spread.row(0), 1)
    print("std after scaling:", np.round(spread.row(0), 6))
