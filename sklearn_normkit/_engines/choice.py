"""Which engine takes a batch."""

from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import compiled, devices, gpu, portable, sparse
from sklearn_normkit._engines.batch import Batch, Output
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
    if devices.is_foreign(batch.values) and batch.is_traced:
        return portable, batch, list(range(batch.values.ndim))
    view = devices.numpy_view(batch.values) if by_numpy else None
    if view is not None:
        keep, weight = (
            None if array is None else devices.to_host(array)
            for array in (batch.keep, batch.weight)
        )
        batch = replace(batch, values=view, keep=keep, weight=weight)
    batch, order = batch.in_memory_order()
    if devices.is_foreign(batch.values):
        return gpu if gpu.accepts(batch) else portable, batch, order
    if compiled.kernels is not None:
        return compiled, batch, order
    if batch.size >= LARGE:
        _warn_once()
    return portable, batch, order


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
