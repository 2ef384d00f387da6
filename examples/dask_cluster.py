"""Fit 0.8 GB in one pass on a local cluster, then transform it lazily.

Needs the ``dask`` extra.
"""

import dask.array as da
from distributed import Client, LocalCluster

from sklearn_normkit import StandardizeStrategy

if __name__ == "__main__":
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="600MB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        rng = da.random.default_rng(0)
        X = 1e6 + rng.random((500_000, 4, 50), chunks=(10_000, 4, 50))
        lengths = rng.integers(10, 51, (len(X), 1), chunks=10_000)
        mask = da.arange(50) < lengths

        scaler = StandardizeStrategy().fit(X, mask=mask)
        print(
            f"{X.nbytes / 1e9:.1f} GB, steps counted: {scaler.n_samples_seen_[0]:.0f}"
        )
        print("mean:", scaler.mean_.round(3).tolist(), "std:", scaler.scale_.round(3))

        scaled = scaler.transform(X, mask=mask)  # nothing has run yet
        print("first steps:", scaled[0, 0, :3].compute())
