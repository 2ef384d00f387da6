"""Which engine takes a batch."""

from dataclasses import replace
from typing import Any

from scipy.sparse import issparse

from sklearn_normkit._engines import compiled, devices, portable, sparse
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._warnings import warn

# From this many entries on, the lack of the compiled engine is worth a warning.
LARGE = 1 << 24
_warned = False


def describe() -> str:
    """The engine that NumPy arrays get."""
    if compiled.kernels is None:
        return "portable (the compiled engine was not built)"
    avx2 = compiled.kernels.__name__.endswith("avx2")
    return "compiled (Cython, AVX2)" if avx2 else "compiled (Cython)"


def choose(batch: Batch) -> tuple[Any, Batch, list[int]]:
    """The engine, the batch as it takes it, and the order of that batch's axes."""
    if issparse(batch.values):
        return sparse, batch, [0, 1]
    view = devices.numpy_view(batch.values)
    if view is not None:
        keep, weight = (
            None if array is None else devices.to_host(array)
            for array in (batch.keep, batch.weight)
        )
        batch = replace(batch, values=view, keep=keep, weight=weight)
    batch, order = batch.in_memory_order()
    if devices.is_foreign(batch.values):
        return portable, batch, order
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
