"""Some of the samples of X, or of whatever comes with it."""

from collections.abc import Callable, Hashable

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse, vstack

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, several
from sklearn_normkit.compose._routing import Metadata

Picked = np.ndarray | slice | None
"""Row numbers; None for all."""


def take_samples(data: Array, rows: Picked, samples: int) -> Array:
    """Some rows of an array, a mask or a container of them. What has no axis of
    ``samples`` rows, as a mask that broadcasts, stays whole."""
    if rows is None:
        return data
    if several.kind_of(data) not in (None, "structured"):
        return map_arrays(lambda _, array: take_samples(array, rows, samples), data)
    return several.take_rows(data, rows) if is_per_sample(data, samples) else data


def take_metadata(offered: Metadata, rows: Picked, samples: int) -> dict[str, Array]:
    return {name: take_samples(value, rows, samples) for name, value in offered.items()}


def join_samples(first: Array, second: Array) -> Array:
    """The rows of two results of one transformer, one after the other."""
    if issparse(first):
        return vstack([first, second], format="csr")
    if frames.is_frame(first):
        return nw.concat([frames.wrapped(first), frames.wrapped(second)]).to_native()
    if isinstance(first, np.ma.MaskedArray):
        return np.ma.concatenate([first, second])
    return devices.namespace(first).concat([first, second])


def is_per_sample(data: Array, samples: int) -> bool:
    shape = (len(data),) if isinstance(data, list) else getattr(data, "shape", ())
    return tuple(shape)[:1] == (samples,)


def map_arrays(function: Callable[[Hashable, Array], Array], y: Array) -> Array:
    """``function(key, array)`` on y, or on each array in it."""
    targets = several.inputs_of(y, "y")
    if targets is None:
        return function(None, y)
    return several.rebuilt(y, {key: function(key, v) for key, v in targets.items()})
