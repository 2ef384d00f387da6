"""A polars LazyFrame, which polars' streaming engine hands over a batch at a time."""

import sys
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from sklearn_normkit._engines.batch import fold
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.threads import single_threaded
from sklearn_normkit._extras import check_version
from sklearn_normkit._inputs import frames, masks
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, Kept
from sklearn_normkit._inputs.container import (
    Container,
    Numbers,
    Reduction,
    as_array,
    recognize,
)
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.frames import Frame

T = TypeVar("T")

# Entries in a batch. Each column of each batch costs a call, so batches are tall.
BATCH = 1 << 23
_ROW = "sklearn_normkit row"


class LazyFrame(Container):
    lazy, tabular = True, False

    @staticmethod
    def holds(X: object) -> bool:
        return frames.is_a(X, "polars", "LazyFrame")

    @property
    def head(self) -> Frame:
        return self._head

    @cached_property
    def _head(self) -> Frame:
        return self.X.collect_schema().to_frame()

    @property
    def labels(self) -> list[Hashable] | None:
        return frames.labels(self.head)

    @property
    def ndim(self) -> int:
        return 2

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        """Found without reading numbers, since a key or a date may be among them."""
        return Axes.of(self.head.shape, channel_axis)

    def reduce(self, how: Reduction[T], data: Data, axes: Axes) -> T:
        check_version(
            "polars",
            (1, 37),
            "Fitting a LazyFrame",
            "An older one may end the scan at a bad value, and report no error.",
        )
        mask_beside(data.mask, self.head)
        mask, weight = self._beside(data.mask, data.weight)
        if np.ndim(weight):
            masks.check_weight_shape(tuple(weight.shape), self._height)
            weight = masks.without_rounding(weight)

        def of_batch(batch: Frame, start: int) -> T:
            cut = (_rows(array, start, len(batch)) for array in (weight, mask))
            return how.of_chunk(recognize(batch, self.name), Data(batch, None, *cut))

        def results() -> Iterator[T]:
            start, rows = 0, max(BATCH // max(self.head.width, 32), 1)
            for batch in self.X.collect_batches(chunk_size=rows, engine="streaming"):
                yield of_batch(batch, start)
                start += len(batch)
            if not start:
                yield of_batch(self.head, 0)

        with single_threaded():  # polars is reading on all the cores
            return fold(how.merge, results())

    def map_samples(
        self, function: Callable[..., Array], mask: Array, axis: Kept, *beside: Array
    ) -> Array:
        mask_beside(mask, self.head)
        others = self._beside(mask, *beside)
        counted = any(map(np.ndim, others))

        def run(batch: Frame) -> Frame:
            start = 0
            if counted:
                start, batch = batch[_ROW].min() or 0, batch.drop(_ROW)
            cut = (_rows(array, start, len(batch)) for array in others)
            with single_threaded():
                result = function(recognize(batch), *cut)
            if frames.is_frame(result):
                return result
            return sys.modules["polars"].from_numpy(result, batch.columns, orient="row")

        X = self.X.with_row_index(_ROW) if counted else self.X
        return X.map_batches(
            run,
            schema=run(X.collect_schema().to_frame()).schema,
            streamable=True,
            predicate_pushdown=False,  # a later filter means the scaled values
            projection_pushdown=False,
            slice_pushdown=True,
        )

    def _read(self) -> Numbers:
        return recognize(self.head, self.name).numbers

    @cached_property
    def _height(self) -> int:
        count = self.X.select(sys.modules["polars"].len())
        return int(count.collect(engine="streaming").item())

    def _beside(self, *arrays: Array) -> list[Array]:
        """Arrays in memory, with a row for each of X's or one for all."""
        found = [
            as_array(array, "An array beside a LazyFrame")
            if masks.is_given(array)
            else array
            for array in arrays
        ]
        for array in filter(np.ndim, found):
            masks.check_samples(tuple(array.shape), self._height)
        return found


def _rows(array: Array, start: int, count: int) -> Array:
    if not np.ndim(array) or (array.shape[0] == 1 and array.ndim > 1):
        return array
    return array[start : start + count, ...]
