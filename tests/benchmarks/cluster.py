"""Fits of an array held by two Dask workers, beside Dask's reductions and dask-ml."""

from importlib.util import find_spec

import dask
import dask.array as da
from distributed import Client, LocalCluster, wait

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy

from measure import Workload, report
from targets import extremes, moments


def workloads(X):
    standardize = {"X.mean, X.std": lambda: dask.compute(X.mean(0), X.std(0))}
    min_max = {"X.min, X.max": lambda: dask.compute(X.min(0), X.max(0))}
    if find_spec("dask_ml"):
        from dask_ml.preprocessing import MinMaxScaler, StandardScaler

        standardize["dask-ml"] = lambda: moments(StandardScaler().fit(X))
        min_max["dask-ml"] = lambda: extremes(MinMaxScaler().fit(X))
    for name, ours, peers in (
        ("Standardize fit", lambda: moments(StandardizeStrategy().fit(X)), standardize),
        ("Min-max fit", lambda: extremes(MinMaxStrategy().fit(X)), min_max),
    ):
        for peer, call in peers.items():
            yield Workload(name, ours, {peer: call}, tolerance=1e-3)


def main(options):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster):
        shape = (int(8_000_000 * options.scale), 64)
        X = da.random.default_rng(0).random(shape, "f4", chunks=(250_000, 64)).persist()
        wait(X)
        report(workloads(X), options)
