"""Shapes, layouts, dtypes and masks around the main workload, to expose any cliff.

scikit-learn gets each case as the table that it needs, prepared outside the timing.
Then each container, in each scope, runs beside the same values as a NumPy array.
"""

import os
import tempfile
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from sklearn_normkit import (
    MaxAbsStrategy,
    MinMaxStrategy,
    PerSample,
    RobustStrategy,
    StandardizeStrategy,
)

import pairings
from measure import Workload
from targets import RNG, extremes, moments, normal


def as_table(X, axis=1):
    return np.moveaxis(X, axis, -1).reshape(-1, X.shape[axis])


def case(name, X, table=None, weight=None, mask=None, tolerance=1e-4, **params):
    """Each strategy's fit, the transform, and PerSample's, of one input."""
    table = X if table is None else table
    axis = params.get("channel_axis", 1)

    def fit(kind):
        return kind(**params).fit(X, sample_weight=weight, mask=mask)

    def peer():
        return StandardScaler().fit(table, sample_weight=weight)

    def some(result):
        """The first samples' rows, with absent entries as 0."""
        result = np.ma.filled(result[: 64 * len(result) // len(X)], 0)
        return np.nan_to_num(as_table(result, axis) if result.ndim > 2 else result)

    yield Workload(
        f"{name}: fit",
        lambda: moments(fit(StandardizeStrategy)),
        {"StandardScaler": lambda: moments(peer())},
        tolerance=tolerance,
    )
    yield Workload(
        f"{name}: min-max fit",
        lambda: extremes(fit(MinMaxStrategy)),
        {"MinMaxScaler": lambda: extremes(MinMaxScaler().fit(table))},
    )
    yield Workload(
        f"{name}: max-abs fit",
        lambda: fit(MaxAbsStrategy).max_abs_,
        {"MaxAbsScaler": lambda: MaxAbsScaler().fit(table).max_abs_},
    )
    yield Workload(
        f"{name}: robust fit",
        lambda: fit(RobustStrategy).center_,
        {"RobustScaler": lambda: RobustScaler().fit(table).center_},
        tolerance=tolerance if weight is None else 0.1,  # the peer takes no weights
    )
    ours, theirs = fit(StandardizeStrategy), peer()
    yield Workload(
        f"{name}: transform",
        lambda: ours.transform(X, mask=mask),
        {"StandardScaler": lambda: theirs.transform(table)},
        tolerance=tolerance,
        compared=some,
    )
    yield Workload(
        f"{name}: PerSample",
        lambda: PerSample(StandardizeStrategy(**params)).transform(X, mask=mask),
        {"our transform": lambda: ours.transform(X, mask=mask)},
        compared=lambda result: result.shape,
    )


def cases(size):
    """Each case as a name, X, and the other arguments of `case`."""
    X = normal((size // 64, 64))
    for channels in (1, 3, 71, 10_000):
        yield f"{channels} channels", normal((size // channels, channels)), {}
    for inner in (2, 29, 1000):
        cube = normal((size // (8 * inner), 8, inner))
        yield f"inner axis of {inner}", cube, {"table": as_table(cube)}
    yield "Fortran order", np.asfortranarray(X), {}
    yield "every other column", normal((size // 64, 128))[:, ::2], {}
    frame = pd.DataFrame(X).add_prefix("c")
    yield "pandas frame", frame, {}
    yield "pandas, mixed dtypes", frame.astype({"c5": float, "c9": "Float32"}), {}
    yield "polars frame", pl.DataFrame(X), {}
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := os.path.join(folder, "X.npy"), X)
        yield "memory map", np.load(path, mmap_mode="r"), {}
    yield "float16", X.astype(np.float16), {"tolerance": 1e-2}
    yield "int16", (X * 100).astype(np.int16), {}
    yield "float64, a zero column", X * np.arange(64.0), {}
    yield "weights", X, {"weight": RNG.uniform(0.5, 2, len(X))}

    keep = RNG.random(X.shape, dtype=np.float32) > 0.1
    holes = np.where(keep, X, np.nan)
    yield "scattered NaN", holes, {}
    yield "numpy.ma", np.ma.MaskedArray(X, ~keep), {"table": holes}
    yield "mask per entry", X, {"table": holes, "mask": keep}
    rows = np.where(keep[:, :1], X, np.nan)
    yield "mask per row", X, {"table": rows, "mask": keep[:, 0].copy()}
    cube = normal((size // 1200, 12, 100))
    steps = np.arange(100) < RNG.integers(20, 101, (len(cube), 1, 1))
    table = as_table(np.where(steps, cube, np.nan))
    padded = np.where(steps, cube, -999)
    yield "mask_value", padded, {"table": table, "mask_value": -999}
    last = np.ascontiguousarray(padded.transpose(0, 2, 1))
    options = {"table": table, "channel_axis": -1}
    yield "mask_value, channels last", last, options | {"mask_value": -999}
    yield "mask, channels last", last, options | {"mask": steps[:, 0]}
    with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        yield "one thread", X, {}


def search(X):
    def run(scaler):
        model = Pipeline([("scale", scaler), ("predict", DummyRegressor())])
        grid = GridSearchCV(model, {"scale__with_mean": [True, False]}, cv=2, n_jobs=2)
        return moments(grid.fit(X, X[:, 0]).best_estimator_[0])

    return Workload(
        "GridSearchCV(n_jobs=2)",
        lambda: run(StandardizeStrategy()),
        {"StandardScaler": lambda: run(StandardScaler())},
    )


def workloads(options):
    size = int(64_000_000 * options.scale)
    for name, X, arguments in cases(size):
        if options.only.partition(":")[0].lower() in name.lower():
            yield from case(name, X, **arguments)
    yield search(normal((size // 64, 64)))
    yield from pairings.workloads(options)
