"""fit_transform in each scope and container, beside the same values as a NumPy array.

A row's range is over the strategies, so its low end shows a pairing that is a cliff.
"""

import itertools
import tempfile
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xarray as xr
import zarr
from scipy import sparse

import sklearn_normkit as nk

from measure import Workload
from targets import RNG, normal, sized

KINDS = nk.StandardizeStrategy, nk.MinMaxStrategy, nk.MaxAbsStrategy, nk.RobustStrategy
SCOPES = {
    "alone": lambda strategy: strategy,
    "PerSample": nk.PerSample,
    "PerGroup": lambda strategy: nk.PerGroup(strategy, by=0),
}


def containers(X, folder):
    frame, chunks = pd.DataFrame(X).add_prefix("c"), (2**16, X.shape[1])
    yield "pandas", frame
    yield "polars", pl.from_pandas(frame)
    yield "Arrow", pa.table(frame)
    yield "LazyFrame", pl.from_pandas(frame).lazy()
    yield "DataArray", xr.DataArray(X)
    with h5py.File(folder / "X.h5", "w") as file:
        yield "h5py", file.create_dataset("X", data=X, chunks=True)
    yield "Zarr", zarr.create_array(folder / "X.zarr", data=X, chunks=chunks)
    if find_spec("dask"):
        import dask.array
        import dask.dataframe

        yield "Dask array", dask.array.from_array(X, chunks)
        yield "Dask frame", dask.dataframe.from_pandas(frame, chunksize=chunks[0])


def finished(model, X):
    result = model.fit_transform(X)
    for method in ("compute", "collect"):
        if hasattr(type(result), method):
            return getattr(result, method)()
    return result


def pairing(name, scope, kind, X, plain, compared):
    model = SCOPES[scope](kind())
    return Workload(
        f"{name}, {scope}",
        lambda: finished(model, X),
        {"a NumPy array": lambda: model.fit_transform(plain)},
        tolerance=0.1 if kind is nk.RobustStrategy else 1e-4,  # some routes estimate
        compared=compared,
        shape=kind.__name__,
    )


def workloads(options):
    X = normal(sized(options.scale, 32))
    X[:, 0] = RNG.integers(0, 101, len(X))
    with tempfile.TemporaryDirectory() as folder:
        for name, held in containers(X, Path(folder)):
            for scope, kind in itertools.product(SCOPES, KINDS):
                yield pairing(name, scope, kind, held, X, lambda Z: np.asarray(Z)[:99])
    csr = sparse.csr_array(X)
    yield pairing("CSR", "alone", nk.MaxAbsStrategy, csr, X, lambda Z: Z.sum(axis=0))
    cube = normal(sized(options.scale, 8, 250))
    for scope, kind in itertools.product(("alone", "PerSample"), KINDS):
        yield pairing("Ragged list", scope, kind, list(cube), cube, lambda Z: Z[0])
