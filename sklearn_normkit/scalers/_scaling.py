"""What a transform does, as a value that needs no estimator."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices, map_sequence, transforms
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.compiled import apply_to_rows
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.summaries import InfinityError
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.axes import ChannelAxis, Channels, axes_to_add, count_kept
from sklearn_normkit._inputs.container import Container, as_array, recognize
from sklearn_normkit._inputs.folding import unfolded
from sklearn_normkit._inputs.integers import LargeIntegers
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit._inputs.reading import read_batch
from sklearn_normkit._math import Affine
from sklearn_normkit._math.elementwise import ElementwiseMap

ChannelNames = Sequence[object] | None
"""What a message calls each channel. None without a channel axis."""

_LARGEST = {
    "float16": (2 - 2**-10) * 2**15,
    "bfloat16": (2 - 2**-7) * 2**127,
    "float32": (2 - 2**-23) * 2**127,
}


Direction = Literal["transform", "revert", "targets", "predictions", "spread"]
"""What is being scaled. The last three are a regressor's: the targets that it learns,
its predictions, and their standard deviation. Those are never clipped, filled, cast or
taken for padding."""


@dataclass(frozen=True, slots=True)
class Scaling:
    """A sequence of maps, the axes that they run along, and what is absent.

    The values go through the maps ``before``, then ``affine``, then the maps ``after``.
    """

    affine: Affine
    channel_axis: ChannelAxis
    mask_value: float | None = None
    fill_value: float | None = None
    dtype: object = None
    """Of the result. None keeps floats, and gives the widest float for others."""
    names: ChannelNames = None
    checks_integers: bool = False
    """Whether rounding a large integer could matter, so that no shortcut may do it."""
    before: tuple[ElementwiseMap, ...] = ()
    after: tuple[ElementwiseMap, ...] = ()

    @property
    def n_channels(self) -> int:
        return int(self.affine.table.shape[1])

    @property
    def is_affine(self) -> bool:
        """Whether the affine map is the only one."""
        return not (self.before or self.after)

    def inverse(self, dtype: object = None) -> Self:
        """Return the scaling that undoes this one, with a result of this dtype."""
        return replace(
            self,
            before=tuple(map.inverted() for map in reversed(self.after)),
            affine=self.affine.inverse(),
            after=tuple(map.inverted() for map in reversed(self.before)),
            mask_value=None,  # Scaled padding cannot be told from data.
            dtype=dtype,
        )

    def for_targets(self) -> Self:
        """Return the scaling with its maps alone. A regressor's targets are never
        clipped, filled, cast or taken for padding."""
        return replace(
            self,
            affine=self.affine.without_clipping(),
            mask_value=None,
            fill_value=None,
            dtype=None,
            names=None,
        )

    def without_offsets(self) -> Self:
        """Return the scaling of a spread, such as a standard deviation."""
        if not self.is_affine:
            raise ValueError("return_std needs an affine target transformer.")
        return replace(self, affine=self.affine.linear())

    def take(self, channels: Channels | list[int] | None) -> Self:
        """Return the scaling of an array with only these channels; None is all."""
        if self.channel_axis is None or channels is None:
            return self
        if isinstance(channels, slice) and channels == slice(None):
            return self
        return replace(
            self,
            before=tuple(map.take(channels) for map in self.before),
            affine=self.affine.take(channels),
            after=tuple(map.take(channels) for map in self.after),
            names=_take_names(self.names, channels),
        )

    def output(self, values: Array) -> Output:
        """The dtype and the fills of the result for an array like ``values``."""
        dtype, fill = self.dtype, self.fill_value
        if dtype is None:
            floating = devices.is_floating(values)
            dtype = values.dtype if floating else devices.widest_float(values)
        name = devices.dtype_name(dtype)
        if fill is None:
            return Output(name, 0.0, math.nan)
        if _LARGEST.get(name, math.inf) < abs(fill) < math.inf:
            raise ValueError(f"fill_value={fill} does not fit in the result's {name}.")
        return Output(name, float(fill), float(fill))

    def apply(self, source: Container, mask: Array, in_place: bool = False) -> Array:
        """The result for all of X, which is 1-D only if it is a single channel."""
        # A task must not overwrite its chunk, nor a sample change if the next fails.
        in_place &= not (source.lazy or source.ragged)

        def of_chunk(chunk: Container, keep: Array, channels: Channels) -> Array:
            return self.take(channels)._apply(chunk, keep, in_place)

        kept = source.axes(self.channel_axis).all_kept if source.ndim > 1 else None
        return source.map(of_chunk, mask, kept, split_channels=self.mask_value is None)

    def apply_to_rows(self, X: np.ndarray) -> np.ndarray | None:
        """The shortcut for serving a plain table. None unless ``apply`` would do
        nothing but the arithmetic, and have nothing to say."""
        plain = self.mask_value is self.dtype is None and not self.checks_integers
        if plain and self.is_affine and self.channel_axis in (1, -1):
            fill = self.fill_value
            return apply_to_rows(X, self.affine, math.nan if fill is None else fill)
        return None

    def apply_to_batch(
        self,
        batch: Batch,
        output: Output,
        in_place: bool = False,
        out: np.ndarray | None = None,
    ) -> Array:
        """Return the mapped values of a batch that has this scaling's channels.

        They may overwrite the batch if ``in_place`` is set, and go into ``out`` if that
        is given.
        """
        if self.is_affine:
            return transforms.apply(batch, self.affine, output, in_place, out)
        result = map_sequence.apply(batch, self.before, self.affine, self.after, output)
        if out is None:
            return result
        out[...] = result
        return out

    def _apply(self, source: Container, mask: Array, in_place: bool) -> Array:
        values, hidden = source.numbers
        plain = type(values) is np.ndarray and hidden is None and source.dims is None
        quick = plain and not (in_place or masks.is_given(mask))
        if quick and (result := self.apply_to_rows(values)) is not None:
            return result
        if values.ndim == 1:
            added = axes_to_add(self.channel_axis)
            column = recognize(as_array(source.X)[:, *[None] * added])
            return self._apply(column, mask, in_place)[:, *[0] * added]
        batch = read_batch(source, self.channel_axis, self.mask_value, mask)
        output = self.output(batch.values)
        LargeIntegers(source.X, values).check(self.affine)
        scaling = self
        if self.channel_axis is None:
            repeated = self.affine.take(np.zeros(batch.channels, int))
            scaling = replace(self, affine=repeated)
        if issparse(batch.values):
            if output.hidden_fill != 0 and masks.hides(batch.keep):
                raise ValueError(
                    f"Filling the masked entries with fill_value={self.fill_value} "
                    "would make sparse X dense. Use fill_value=0, or a dense array."
                )
            batch.values = batch.values.tocsr()
        with explaining_infinity(self.names):
            result = scaling.apply_to_batch(batch, output, in_place)
        if count_kept(self.channel_axis) > 1:
            result = unfolded(result, source.axes(self.channel_axis))
        if hidden is None or self.fill_value is not None:
            return result
        return np.ma.MaskedArray(result, hidden.copy())


def _take_names(names: ChannelNames, channels: Channels | list[int]) -> ChannelNames:
    if not names:
        return names
    if isinstance(channels, slice):
        return names[channels]
    return [names[index] for index in np.asarray(channels).tolist()]


@contextmanager
def explaining_infinity(names: ChannelNames) -> Iterator[None]:
    try:
        yield
    except InfinityError as error:
        where = ""
        if names is not None:
            where = f" in the channels {brief(names[at] for at in error.channels)}"
        raise ValueError(
            f"X contains infinity{where}. If those values are absent, replace them "
            "with NaN or hide them with a mask."
        ) from None
