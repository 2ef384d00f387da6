"""Sequences as users hold them, read into one form that can be padded."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, nan_for_masked
from sklearn_normkit._inputs.coordinates import Coords, along, is_data_array, places


class Ragged(NamedTuple):
    """Sequences, as 3-D pieces that each hold one or more of equal length."""

    pieces: list[Array]
    time_axis: int
    flat: bool
    """Whether they came without a channel axis."""
    width: int | None = None
    """The width of the table that they came in, if they did."""
    labels: list[Any] | None = None
    """The columns of that table; or the channels, if each sequence was a frame."""
    coords: Coords | None = None
    """The dimension of the channels, if they came as DataArrays."""

    @property
    def like(self) -> Array:
        return self.pieces[0]

    @property
    def channels(self) -> int:
        return int(self.like.shape[3 - self.time_axis])

    @property
    def lengths(self) -> list[int]:
        return [p.shape[self.time_axis] for p in self.pieces for _ in range(p.shape[0])]

    def padded(self, length: int, value: float, at_end: bool) -> Array:
        """All the sequences in one array, cut or padded to ``length``."""
        dtype, value = self._dtype_holding(value)
        if devices.is_foreign(self.like):
            rows = [
                self._extended(p, length, value, dtype, at_end) for p in self.pieces
            ]
            return devices.namespace(self.like).concat(rows)
        masked = any(isinstance(piece, np.ma.MaskedArray) for piece in self.pieces)
        shape = [sum(piece.shape[0] for piece in self.pieces), self.channels]
        shape.insert(self.time_axis, length)
        out: Any = np.full(shape, value, dtype)
        out = np.ma.MaskedArray(out, np.ones(shape, bool)) if masked else out
        row = 0
        for piece in self.pieces:
            piece = piece[self._steps(piece, length, at_end)]
            target = self._steps(out, piece.shape[self.time_axis], at_end)
            out[(slice(row, row + len(piece)), *target[1:])] = piece
            row += len(piece)
        return out

    def _extended(
        self, piece: Array, length: int, value: float, dtype: Any, at_end: bool
    ) -> Array:
        """One piece at ``length``, without the writes that JAX and autograd forbid."""
        xp = devices.namespace(piece)
        piece = xp.astype(piece[self._steps(piece, length, at_end)], dtype, copy=False)
        shape = list(piece.shape)
        shape[self.time_axis] = length - shape[self.time_axis]
        gap = xp.full(tuple(shape), value, dtype=dtype, device=devices.device(piece))
        return xp.concat([piece, gap] if at_end else [gap, piece], axis=self.time_axis)

    def _steps(self, array: Array, most: int, at_end: bool) -> tuple[slice, ...]:
        """The index of the first ``most`` steps of ``array``, or of the last."""
        steps = array.shape[self.time_axis]
        kept = min(steps, most)
        box = [slice(None)] * 3
        if kept < steps:
            box[self.time_axis] = slice(kept) if at_end else slice(steps - kept, None)
        return tuple(box)

    def _dtype_holding(self, value: float) -> tuple[Any, Any]:
        """The sequences' own dtype if it can hold ``value``; and ``value`` for it."""
        xp = devices.namespace(self.like)
        # An empty list has no dtype of its own, and must not widen the others'.
        filled = [piece for piece in self.pieces if piece.shape[self.time_axis]]
        dtype = several.common_dtype(filled or self.pieces)
        probe = xp.empty(0, dtype=dtype, device=devices.device(self.like))
        stored = masks.padding_value(value, probe)
        if stored is None:
            return devices.widest_float(self.like), float(value)
        if np.isinf(stored) and not np.isinf(value):
            raise ValueError(
                f"pad_value={value} does not fit in the sequences' {dtype}."
            )
        return dtype, stored


def read_sequences(X: Any, time_axis: int, channels: int = 1) -> Ragged:
    """Read X; ``channels`` is what an empty list is taken to have."""
    items = _items(X)
    if items is None:
        array = as_array(X)
        Axes.of(array.shape, 1)
        if array.ndim > 3:
            raise ValueError(
                f"X has shape {tuple(array.shape)}, but a sequence has one or two axes."
            )
        if array.ndim == 3:
            return Ragged([array], time_axis, False, coords=along(X, [3 - time_axis]))
        piece = _as_3d(array, time_axis)
        return Ragged([piece], time_axis, True, array.shape[1], frames.labels(X))
    if not items:
        return Ragged([np.empty((0, channels, channels))], time_axis, False)

    pieces, flat = [], True
    for number, item in enumerate(items):
        array = as_array(item, f"Sequence {number}")
        if array.ndim not in (1, 2):
            raise ValueError(
                f"Sequence {number} has shape {tuple(array.shape)}, but must have one "
                "or two axes. Reshape your data, or put a single sequence in a list."
            )
        flat &= array.ndim == 1
        piece = _as_3d(array[None, ...], time_axis)
        pieces.append(piece)
        found, first = piece.shape[3 - time_axis], pieces[0].shape[3 - time_axis]
        if found != first or found == 0:
            raise ValueError(
                f"Sequence {number} has {found} channels, and sequence 0 has {first}; "
                "all must have the same number, at least 1. Use channel_axis=1 for "
                "(channels, time) and channel_axis=-1 for (time, channels)."
            )
    like = next(filter(devices.is_foreign, pieces), None)
    if like is not None:
        pieces = [devices.move(nan_for_masked(piece), like) for piece in pieces]
    labels = _shared_columns(items) if time_axis == 1 else None
    coords = None
    if is_data_array(items[0]) and items[0].ndim == 2:
        coords = along(items[0], [2 - time_axis])
        for item in filter(is_data_array, items):
            found = along(item, [2 - time_axis]) if item.ndim == 2 else None
            places(coords, found, (first,), by_name=False)
    return Ragged(pieces, time_axis, flat, labels=labels, coords=coords)


def _items(X: Any) -> list[Any] | None:
    """The sequences in a list, or in a 1-D container of objects."""
    if isinstance(X, list | tuple):
        return list(X)
    if frames.is_series(X):
        return list(nw.from_native(X, series_only=True).to_list())
    if isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype == object:
        return list(X)
    return None


def _as_3d(array: Array, time_axis: int) -> Array:
    if array.ndim == 3:
        return array
    return array[:, None, :] if time_axis == 2 else array[:, :, None]


def _shared_columns(items: list[Any]) -> list[Any] | None:
    """The columns of the sequences that are frames, which must all have the same."""
    first = None
    for number, labels in enumerate(map(frames.labels, items)):
        first = first or labels
        if labels not in (None, first):
            raise ValueError(
                f"Sequence {number} has the columns {labels}, but an earlier one has "
                f"{first}. Give all the same columns, in the same order."
            )
    return first
