"""Fitted scalers, as a normalizer that ND4J can restore."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit.interop.nd4j import _files
from sklearn_normkit.interop.nd4j._express import (
    ChannelMap,
    channel_map,
    maps_by_position,
    shared_range,
    takes_several,
)
from sklearn_normkit.interop.nd4j._stats import NONE, Range, Stats
from sklearn_normkit.interop.nd4j._stream import numbers, row_vector, text
from sklearn_normkit.scalers import MinMaxStrategy


def save_nd4j(
    path_or_file: Any,
    inputs: BaseEstimator,
    outputs: BaseEstimator = None,
    *,
    dtype: Any = None,
) -> None:
    """Write a normalizer with which ND4J, 1.0.0-beta4 or later, scales as these do.

    Parameters
    ----------
    path_or_file : str, path or binary file
        If the path is a DL4J model zip, only its normalizer is added or replaced. A
        failure leaves an existing file as it was.
    inputs : fitted scaler, MultiInputHybrid or None
        For the features. A hybrid over several inputs gives one of ND4J's multi
        normalizers; named inputs take their positions from the order of the fit.
    outputs : fitted scaler, MultiInputHybrid or None, default=None
        For the labels. Beside a hybrid over several arrays, a scaler is for array 0.
    dtype : {"float32", "float64"}, default=None
        Of the stored statistics. By default float32 if that rounds none of them.
        ND4J reverts a table only if it has this dtype, which in DL4J is usually
        float32.

    Raises
    ------
    ValueError
        Naming what the format cannot express: ``clip``, ``mask_value``,
        ``fill_value``, another channel axis than 1, a divisor below 1e-5, a channel
        without data, or another library's transformer.

    Examples
    --------
    >>> import io
    >>> from sklearn_normkit import StandardizeStrategy, save_nd4j
    >>> file = io.BytesIO()
    >>> save_nd4j(file, StandardizeStrategy.from_stats([1, 2, 3, 4], 0.5))
    >>> len(file.getvalue())
    320
    """
    if dtype is not None and dtype not in (
        "float32",
        "float64",
        np.float32,
        np.float64,
    ):
        raise ValueError(f'dtype must be "float32", "float64" or None, got {dtype!r}.')
    with np.errstate(all="ignore"):
        if takes_several(inputs) or takes_several(outputs):
            kind, body = _several(inputs, outputs, dtype)
        elif inputs is None:
            raise ValueError(
                "inputs is None, but ND4J can leave the features alone only in a "
                "normalizer of several arrays. Pass a fitted scaler as inputs, or a "
                "MultiInputHybrid fitted on a tuple as outputs."
            )
        elif outputs is None and _is_for_images(inputs):
            kind, body = "IMAGE_MIN_MAX", _image(inputs)
        else:
            kind, body = _single(inputs, outputs, dtype)
    header = _files.MAGIC + numbers("i", 1) + text(kind)
    _files.write(path_or_file, header + body)


def _is_for_images(scaler: BaseEstimator) -> bool:
    """Whether it has one range, from 0, for any number of channels."""
    return (
        isinstance(scaler, MinMaxStrategy)
        and scaler.channel_axis is None
        and scaler._fitted().schema.width is None
        and channel_map(scaler, "inputs", 1).low[0] == 0
    )


def _image(scaler: MinMaxStrategy) -> bytes:
    pixels = channel_map(scaler, "inputs", 1)
    return numbers("3d", pixels.start[0], pixels.end[0], pixels.width[0])


def _single(
    inputs: BaseEstimator, outputs: BaseEstimator, dtype: Any
) -> tuple[str, bytes]:
    maps = [channel_map(inputs, "inputs")]
    if outputs is not None:
        maps.append(channel_map(outputs, "outputs"))
    kind, body = _alike(maps, dtype)
    return kind, numbers("?", outputs is not None) + body


def _several(
    inputs: BaseEstimator, outputs: BaseEstimator, dtype: Any
) -> tuple[str, bytes]:
    sides, counts = zip(_side(inputs, "inputs"), _side(outputs, "outputs"), strict=True)
    maps = [one for side in sides for one in side.values()]
    ranges = {shared_range([one]) for one in maps}
    gapless = all(
        len(side) == count and all(at < count for at in side)
        for side, count in zip(sides, counts, strict=True)
    )
    if sides[0] and gapless and len(ranges) == 1:
        kind, body = _alike(maps, dtype)
        head = numbers("?ii", bool(sides[1]), len(sides[0]), len(sides[1]) or -1)
        return f"MULTI_{kind}", head + body

    stats = iter(_stored(maps, [shared_range([one]) for one in maps], dtype))
    entries = [{at: next(stats) for at in side} for side in sides]
    by_index = [
        numbers("i", len(side))
        + b"".join(numbers("ii", at, one.tag) + field(one) for at, one in side.items())
        for field in (_arrays, _range)
        for side in entries
    ]
    no_global_strategies = numbers("ii", NONE, NONE)
    return "MULTI_HYBRID", b"".join(
        [*by_index[:2], no_global_strategies, *by_index[2:]]
    )


def _side(transformer: BaseEstimator, name: str) -> tuple[dict[int, ChannelMap], Any]:
    """The map of each scaled array, and the number of arrays if it is known."""
    if transformer is None:
        return {}, 0
    if not takes_several(transformer):
        return {0: channel_map(transformer, name)}, 1
    count = getattr(transformer, "n_features_in_", None)
    return maps_by_position(transformer, name), count


def _alike(maps: Sequence[ChannelMap], dtype: Any) -> tuple[str, bytes]:
    """The type and the statistics of a normalizer with one strategy for all."""
    ends = shared_range(maps)
    stats = _stored(maps, [ends] * len(maps), dtype)
    kind = "STANDARDIZE" if ends is None else "MIN_MAX"
    return kind, _range(stats[0]) + b"".join(map(_arrays, stats))


def _stored(
    maps: Sequence[ChannelMap], ranges: Sequence[Range | None], dtype: Any
) -> list[Stats]:
    pairs = list(zip(maps, ranges, strict=True))
    if dtype is None:
        arrays = (array for one, ends in pairs for array in one.stats(ends)[:2])
        exact = all((array.astype(np.float32) == array).all() for array in arrays)
        dtype = np.float32 if exact else np.float64
    return [one.stored(ends, dtype) for one, ends in pairs]


def _range(stats: Stats) -> bytes:
    return b"" if stats.feature_range is None else numbers("2d", *stats.feature_range)


def _arrays(stats: Stats) -> bytes:
    return row_vector(stats.first) + row_vector(stats.second)
