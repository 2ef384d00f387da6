"""Compares the kernels with the portable engine, on small cases on the same device."""

from collections.abc import Iterator

import numpy as np

from sklearn_normkit._engines import devices, portable
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.gpu import passes
from sklearn_normkit._engines.gpu.launch import KernelError
from sklearn_normkit._math import Affine, Frame

_CHANNELS = 3


def shifted_sums(like: Batch, shift: np.ndarray, unit: np.ndarray | None) -> None:
    shift = np.array([40.0, 50.0, 60.0])
    unit = None if unit is None else np.array([1.0, 0.5, 2.0])
    for batch in _cases(like):
        _compare(*(way.shifted_sums(batch, shift, unit) for way in (passes, portable)))


def extrema(like: Batch) -> None:
    for batch in _cases(like):
        _compare(passes.extrema(batch), portable.extrema(batch))


def apply(like: Batch, affine: Affine, output: Output) -> None:
    source = Frame(1.0, np.array([0.1, 50.3, -7.0]), np.array([0.7, 3.0, 110.0]))
    target = Frame() if affine.plain else Frame.between(-0.3, 9.1)
    case = Affine.of(source, target, _CHANNELS, (-0.3, 99.1))
    case = case._replace(clip=affine.clip)
    output = Output(output.dtype, 1.0, 2.0)
    for batch in _cases(like):
        found, _ = passes.apply(batch, case, output)
        expected, _ = portable.apply(batch, case, output)
        if not np.array_equal(devices.to_host(found), devices.to_host(expected)):
            raise KernelError("a transform differs from the portable engine's")


def _cases(like: Batch) -> Iterator[Batch]:
    """One batch for each way to walk, with the dtype and the kinds of mark that
    ``like`` has, so that these are mostly the very kernels that it will need."""
    rng, values = np.random.default_rng(0), like.values
    for shape in ((1500, _CHANNELS, 1), (3, _CHANNELS, 700)):
        X = rng.uniform(0, 120, shape) * (rng.random(shape) < 0.8)
        if devices.is_floating(values):
            X[rng.random(shape) < 0.1] = np.nan
        batch = Batch(devices.move(X, values, values.dtype), 1)
        if like.keep is not None or like.padding is not None:
            batch.keep = devices.move(rng.random(shape) < 0.8, values)
        if like.weight is not None:
            batch.weight = devices.move(rng.random((shape[0], 1, 1)), values)
        yield batch


def _compare(found: np.ndarray, expected: np.ndarray) -> None:
    if not (np.abs(found - expected) <= 1e-13 * np.abs(expected).max()).all():
        raise KernelError("a summary differs from the portable engine's")
