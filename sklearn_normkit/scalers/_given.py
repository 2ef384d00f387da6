"""The arguments of ``from_stats``."""

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, names
from sklearn_normkit._inputs.container import as_array


def given_statistics(**statistics: Array) -> list[np.ndarray]:
    """The statistics as finite float64 vectors of one length."""
    vectors = {}
    for name, given in statistics.items():
        array = as_array(given, name)
        vector = np.atleast_1d(devices.to_host(array)).astype(np.float64)
        if vector.ndim != 1 or vector.size == 0:
            raise ValueError(
                f"{name} must hold one number per channel, got shape {vector.shape}."
            )
        if np.ma.is_masked(array) or not np.isfinite(vector).all():
            raise ValueError(f"{name} must be finite, got {given!r}.")
        vectors[name] = vector if array.ndim else vector[0]
    lengths = {name: len(v) for name, v in vectors.items() if v.ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The statistics must be equally long, got lengths {lengths}.")
    channels = max(lengths.values(), default=1)
    return [np.full(channels, vector) for vector in vectors.values()]


def given_labels(*statistics: Array) -> list[int | str] | None:
    """The index of statistics that are pandas series, such as ``frame.mean()``."""
    found = [
        names.plain(given.index)
        for given in statistics
        if frames.is_series(given) and hasattr(given, "iloc")
    ]
    if found and found[0] != found[-1] and set(found[0]) == set(found[-1]):
        raise ValueError(
            f"The statistics list their channels in different orders: "
            f"{names.brief(found[0])} and {names.brief(found[-1])}. Give them one."
        )
    return found[0] if found else None
