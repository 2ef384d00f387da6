"""RobustStrategy's targets, then data and batches that could be a cliff."""

from types import SimpleNamespace

import numpy as np
import polars as pl
from sklearn.preprocessing import RobustScaler, StandardScaler

from sklearn_normkit import RobustStrategy

from measure import Workload, threaded_read
from targets import RNG, normal


def learned(scaler):
    return scaler.center_, scaler.scale_


def table(name, X, must=None, aim=None):
    return Workload(
        f"Robust fit, {name}",
        lambda: RobustStrategy().fit(X),
        {"RobustScaler": lambda: RobustScaler().fit(X)},
        *(threaded_read(X), must, aim),
        compared=learned,
    )


def mostly_zero(X):
    """Its divisor takes two more passes, where RobustScaler settles for 1."""
    X = X * (RNG.random(X.shape, np.float32) < 0.1)
    work = table("mostly zero", X)
    distances = [np.median(np.abs(column[column != 0])) for column in X.T]
    work.expected = lambda: SimpleNamespace(center_=np.median(X, 0), scale_=distances)
    return work


def polars_frame(X):
    frame = pl.DataFrame(X)

    def by_polars():
        quantiles = [pl.all().quantile(q, "linear") for q in (0.25, 0.5, 0.75)]
        row = frame.select(e.name.suffix(f"/{at}") for at, e in enumerate(quantiles))
        low, middle, high = row.to_numpy().reshape(3, -1)
        return SimpleNamespace(center_=middle, scale_=high - low)

    return Workload(
        "Robust fit, polars frame",
        lambda: RobustStrategy().fit(frame),
        {"polars' quantile": by_polars},
        *(threaded_read(X), 1.2, 3),
        compared=learned,
    )


def stream(X, rows):
    """RobustScaler does not stream, so the peer only shows what a batch may cost."""
    batches = np.split(X, len(X) // rows)

    def feed(scaler):
        for batch in batches:
            scaler.partial_fit(batch)
        return np.max(scaler.n_samples_seen_)

    return Workload(
        f"Robust partial_fit, {len(batches)} batches of {rows} x {X.shape[1]}",
        lambda: feed(RobustStrategy()),
        {"StandardScaler": lambda: feed(StandardScaler())},
    )


def workloads(options):
    rows = int(1_000_000 * options.scale)
    X = normal((rows, 64))
    yield table("float32 table", X, 20, 35)
    yield polars_frame(X)
    yield table("uint8", RNG.integers(0, 256, (4 * rows, 64), np.uint8), 60, 150)
    yield table("sorted", np.sort(X, axis=0))
    yield table("heavy ties", X.round())
    yield mostly_zero(X)
    yield table("10,000 channels", normal((max(rows * 64 // 10_000, 2), 10_000)))
    yield stream(normal((32 * 500, 8)), 32)
    yield stream(normal((32 * 500, 64)), 32)
    yield stream(normal((1024 * 100, 64)), 1024)
