"""Which engine takes a batch."""

from dataclasses import replace
from typing import Protocol, cast

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import compiled, devices, gpu, portable, sparse
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.cells import compiled as cells
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.cells.spread import Spread
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._math import Affine
from sklearn_normkit._warnings import warn

# From this many entries on, the lack of the compiled engine is worth a warning.
LARGE = 1 << 24
_warned = False


class Engine(Protocol):
    """The three passes over a batch that is not empty. Each engine is a module."""

    def shifted_sums(
        self, batch: Batch, shift: np.ndarray, unit: np.ndarray | None = None
    ) -> np.ndarray:
        """Per channel, the sums of w, w * d and w * d * d, for d = x * unit - shift."""

    def extrema(self, batch: Batch) -> np.ndarray:
        """Per channel, the weight, the minimum and the maximum."""

    def apply(
        self, batch: Batch, affine: Affine, output: Output, out: Array | None = None
    ) -> tuple[Array, bool]:
        """The mapped values, and whether any may be infinite or too large."""


def describe() -> str:
    """The engine that NumPy arrays get."""
    if compiled.kernels is None:
        return "portable (the compiled engine was not built)"
    avx2 = compiled.kernels.__name__.endswith("avx2")
    return "compiled (Cython, AVX2)" if avx2 else "compiled (Cython)"


def choose(batch: Batch, by_numpy: bool = True) -> tuple[Engine, Batch, list[int]]:
    """The engine, the batch as it takes it, and the order of that batch's axes.

    With ``by_numpy``, a CPU tensor may be taken as the NumPy array that it holds.
    """
    if issparse(batch.values):
        return sparse, batch, [0, 1]
    traced = devices.is_foreign(batch.values) and batch.is_traced
    view = devices.numpy_view(batch.values) if by_numpy and not traced else None
    if view is not None:
        keep, weight = (
            None if array is None else devices.to_host(array)
            for array in (batch.keep, batch.weight)
        )
        batch = replace(batch, values=view, keep=keep, weight=weight)
    order = list(range(batch.values.ndim))
    if isinstance(batch, Cells):
        by_kernels = compiled.kernels and not devices.is_foreign(batch.values)
        return cast(Engine, cells if by_kernels else Spread(_dense)), batch, order
    if not traced:
        batch, order = batch.in_memory_order()
    return _dense(batch), batch, order


def _dense(batch: Batch) -> Engine:
    if devices.is_foreign(batch.values):
        return gpu if not batch.is_traced and gpu.accepts(batch) else portable
    if compiled.kernels is not None:
        return compiled
    if batch.size >= LARGE:
        _warn_once()
    return portable


def _warn_once() -> None:
    global _warned
    if not _warned:
        _warned = True
        warn(
            "sklearn-normkit is using its portable engine, which is several times "
            "slower than the compiled one. Install a C compiler and reinstall; or, if "
            "you are inside a source checkout, run from another folder.",
            RuntimeWarning,
        )
