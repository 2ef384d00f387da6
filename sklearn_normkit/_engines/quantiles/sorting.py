"""The first pass by sorting, which serves any data in any array library.

The sort runs on the data's device, and only the knots come home.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from sklearn_normkit._engines import compiled, devices
from sklearn_normkit._engines.batch import Box, fold
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.quantiles.knots import (
    CUTS,
    KNOTS,
    MOST_KNOTS,
    SHARES,
    WORST,
)
from sklearn_normkit._engines.quantiles.reader import STRIP, Reader
from sklearn_normkit._engines.quantiles.summary import Quantiles
from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit._math.ranks import rank_unit


class Infinite(Exception):
    """A value that counts is infinite. Which channels hold one is yet to be found."""


def summaries(reader: Reader, channels: np.ndarray) -> Iterator[Quantiles]:
    """The summaries of these channels, given in order, a few channels at a time."""
    size, threads = reader.blocking(copies=True)
    # A short channel's knots take more room than its entries. Of a long one, each
    # block must be long, or merging would cost more than sorting.
    width = max(
        size // (reader.length + 5 * min(reader.length, MOST_KNOTS)), STRIP // 4
    )
    tasks = []
    for span in reader.spans(width):
        first, last = channels.searchsorted([span.start, span.stop])
        if len(chosen := channels[first:last]):
            if reader.batch.padding is None:
                span = slice(int(chosen[0]), int(chosen[-1]) + 1)
            boxes = reader.boxes(span, size, together=True)
            tasks += [(first, box, chosen - span.start) for box in boxes]

    def run(task: tuple[int, Box, np.ndarray]) -> tuple[int, Quantiles]:
        first, box, chosen = task
        values, weight = reader.read(box)
        if compiled.kernels is not None and reader.on_host:
            return first, _compiled(values, weight, chosen)
        return first, _portable(*lines(values, weight, chosen))

    results = ordered_map(run, tasks, threads if reader.batch.size > size else 1)
    for _, parts in itertools.groupby(results, lambda result: result[0]):
        yield fold(Quantiles.merge, (part for _, part in parts))


def lines(
    values: Array, weight: Array | None, chosen: np.ndarray | None = None
) -> tuple[Array, Array | None]:
    """A block and its weights, each with one row for each (chosen) channel."""
    xp, shape = devices.namespace(values), values.shape
    if xp is np and shape[1] > 4 > shape[2]:
        values = np.ascontiguousarray(values)  # to be turned in cache, twice as fast

    def by_channel(array: Array) -> Array:
        array = xp.permute_dims(xp.broadcast_to(array, shape), (1, 0, 2))
        if chosen is not None and len(chosen) < shape[1]:
            array = xp.take(array, _indices(chosen, array), axis=0)
        return xp.reshape(array, (array.shape[0], -1))

    return by_channel(values), None if weight is None else by_channel(weight)


def _compiled(
    x: np.ndarray, weight: np.ndarray | None, chosen: np.ndarray
) -> Quantiles:
    if x.shape[2] < STRIP:
        x = np.ascontiguousarray(x)  # so that each channel is picked out of the cache
    length = x.shape[0] * x.shape[2]
    knots = np.empty((len(chosen), 5, min(length, MOST_KNOTS) + 1))
    scratch = np.empty((2 if weight is None else 4, length))
    out = np.empty((2, len(chosen)))
    if not compiled.kernels.knots_of_entries(
        x, weight, chosen, SHARES, scratch, knots, out
    ):
        raise Infinite
    return Quantiles.of(knots, *out)


@np.errstate(all="ignore")
def _portable(values: Array, weight: Array | None) -> Quantiles:
    """The summary of each row, whose knots have exact ranks."""
    if values.shape[1] <= KNOTS:  # all would come home anyway
        values = devices.to_host(values)
        weight = None if weight is None else devices.to_host(weight).astype(np.float64)
    xp, (rows, length) = devices.namespace(values), values.shape
    values = np.array(values, order="C") if xp is np else values
    absent = xp.isnan(values)
    count = np.full(rows, length)
    if xp.any(absent):
        count -= devices.to_host(xp.count_nonzero(absent, axis=1))
        values = xp.where(absent, math.inf, values)
    unit, upto = np.ones(rows), None
    if weight is not None:
        unit, weight = _in_units(xp, weight, absent)
        order = xp.argsort(values, axis=1, stable=False)
        values = xp.take_along_axis(values, order, axis=1)
        upto = xp.cumulative_sum(xp.take_along_axis(weight, order, axis=1), axis=1)
    elif xp is np:
        values.sort()
    else:
        values = xp.sort(values, axis=1, stable=False)
    start, end = _chosen_runs(values, count, upto)
    value = _gather(values, end).astype(np.float64)
    if np.isinf(value[count > 0]).any():
        raise Infinite
    return Quantiles.from_ranks(value, *_ranks_of_runs(start, end, upto), unit)


def _chosen_runs(
    values: Array, count: np.ndarray, upto: Array | None
) -> tuple[np.ndarray, np.ndarray]:
    """The first and last places of the runs of equal values that become knots, among
    the first ``count`` entries of each sorted row: all of them, if there is room."""
    xp, (rows, length) = devices.namespace(values), values.shape
    ends = xp.ones((rows, 1), dtype=xp.bool, device=devices.device(values))
    ends = xp.concat([values[:, :-1] != values[:, 1:], ends], axis=1)
    ends = xp.nonzero(xp.reshape(ends, (-1,)))[0]
    offset, last = np.arange(rows)[:, None] * length, np.maximum(count - 1, 0)[:, None]
    outermost = _search(ends, offset + last * [0, 1])
    first_run, last_run = outermost[:, :1], outermost[:, 1:]
    runs = last_run - first_run + 1
    run = np.minimum(first_run + np.arange(min(runs.max(), KNOTS)), last_run)
    if runs.max() > KNOTS:
        place = (SHARES * last).astype(int) if upto is None else _places(upto)
        place[:, :1], place[:, -1:] = 0, last
        spaced = _search(ends, offset + _refined(values, np.clip(place, 0, last)))
        run = np.where(runs > KNOTS, spaced, run)
    start = np.where(run > 0, _take(ends, np.maximum(run - 1, 0)) + 1, 0)
    return start - offset, _take(ends, run) - offset


def _ranks_of_runs(
    start: np.ndarray, end: np.ndarray, upto: Array | None
) -> tuple[np.ndarray, np.ndarray]:
    """The weight below each run, and up to its end."""
    if upto is None:
        return start, end + 1
    below = np.where(start > 0, _gather(upto, np.maximum(start - 1, 0)), 0)
    return below, _gather(upto, end)


def _gather(array: Array, places: np.ndarray) -> np.ndarray:
    """Some entries of each row, brought home."""
    return _take(array, places + np.arange(len(places))[:, None] * array.shape[1])


def _refined(values: Array, place: np.ndarray) -> np.ndarray:
    """These places, and more where the values leap. Interpolating across the edge of a
    cluster, or of the outliers, would be off by all the weight between two knots."""
    width = np.diff(_gather(values, place).astype(np.float64))
    leap = np.log(width[:, 1:-1] / np.minimum(width[:, :-2], width[:, 2:]))
    harm = np.where(leap > 0, leap, 0) * np.diff(SHARES)[1:-1]
    worst = 1 + np.argpartition(-harm, WORST)[:, :WORST]
    low, high = (
        np.take_along_axis(place, at, 1)[..., None] for at in (worst, worst + 1)
    )
    cuts = low + (high - low) * np.arange(1, CUTS + 1) // (CUTS + 1)
    return np.sort(np.hstack([place, cuts.reshape(len(place), -1)]))


def _places(upto: Array) -> np.ndarray:
    """Where each row's running weight passes each of the knots' shares."""
    xp, (rows, length) = devices.namespace(upto), upto.shape
    row = np.arange(rows)[:, None]
    shares = upto / xp.where(upto[:, -1:] > 0, upto[:, -1:], 1.0)
    # Stacked so that one search serves all rows. Rounding only moves a knot a little.
    shares += devices.move(2.0 * row, upto, upto.dtype)
    flat = _search(xp.reshape(shares, (-1,)), 2 * row + SHARES)
    return np.asarray(flat - row * length)


def _in_units(xp: Any, weight: Array, absent: Array) -> tuple[np.ndarray, Array]:
    """Each row's unit, and its weights in that unit, with 0 for what is absent."""
    lightest = devices.to_host(xp.min(xp.where(absent, 1.0, weight), axis=1))
    weight = xp.where(absent, 0.0, weight)
    unit = rank_unit(lightest, devices.to_host(xp.max(weight, axis=1)))
    divisor = devices.move(unit[:, None], weight, weight.dtype)
    # XLA would multiply by the reciprocal of a divisor that it broadcasts itself.
    return unit.astype(np.float64), weight / xp.broadcast_to(divisor, weight.shape)


def _search(ordered: Array, keys: np.ndarray) -> np.ndarray:
    there = devices.move(keys.ravel(), ordered, ordered.dtype)
    found = devices.namespace(ordered).searchsorted(ordered, there)
    return devices.to_host(found).reshape(keys.shape)


def _take(array: Array, flat: np.ndarray) -> np.ndarray:
    xp = devices.namespace(array)
    found = xp.take(xp.reshape(array, (-1,)), _indices(flat.ravel(), array))
    return devices.to_host(found).reshape(flat.shape)


def _indices(indices: np.ndarray, like: Array) -> Array:
    if not devices.is_foreign(like):
        return indices
    xp = devices.namespace(like)
    wide = devices.is_tensor(like) or devices.widest_float(like) != xp.float32
    return devices.move(indices.astype(np.int64 if wide else np.int32), like)
