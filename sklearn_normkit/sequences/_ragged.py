"""Sequences as users hold them, read into one form that can be padded."""

from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.reading import resolve_axis


class Ragged(NamedTuple):
    """Sequences, as 3-D pieces that each hold one or more of equal length."""

    pieces: list[Array]
    time_axis: int
    flat: bool
    """Whether they came without a channel axis."""
    width: int | None = None
    """The width of the table that they came in, if they did."""

    @property
    def like(self) -> Array:
        return self.pieces[0]

    @property
    def channels(self) -> int:
        return self.like.shape[3 - self.time_axis]

    @property
    def lengths(self) -> list[int]:
        return [p.shape[self.time_axis] for p in self.pieces for _ in range(p.shape[0])]

    def padded(self, length: int, value: float, at_end: bool) -> Array:
        """All the sequences in one array, cut or padded to ``length``."""
        xp, where = devices.namespace(self.like), devices.device(self.like)
        dtype, value = self._dtype_holding(value)
        masked = any(isinstance(piece, np.ma.MaskedArray) for piece in self.pieces)
        shape = [sum(piece.shape[0] for piece in self.pieces), self.channels]
        shape.insert(self.time_axis, length)
        if xp is not np:
            rows = []
            for piece in self.pieces:
                piece = xp.astype(piece[self._steps(piece, length, at_end)], dtype)
                gap = list(piece.shape)
                gap[self.time_axis] = length - gap[self.time_axis]
                parts = [piece, xp.full(tuple(gap), value, dtype=dtype, device=where)]
                rows.append(
                    xp.concat(parts[:: 1 if at_end else -1], axis=self.time_axis)
                )
            return xp.concat(rows)

        out: Any = np.full(shape, value, dtype)
        out = np.ma.MaskedArray(out, np.ones(shape, bool)) if masked else out
        row = 0
        for piece in self.pieces:
            piece = piece[self._steps(piece, length, at_end)]
            target = self._steps(out, piece.shape[self.time_axis], at_end)
            out[(slice(row, row + len(piece)), *target[1:])] = piece
            row += len(piece)
        return out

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
        dtype = xp.result_type(*{piece.dtype for piece in self.pieces})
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
        resolve_axis(1, tuple(array.shape))
        if array.ndim > 3:
            raise ValueError(
                f"X has shape {tuple(array.shape)}, but a sequence has one or two axes."
            )
        if array.ndim == 3:
            return Ragged([array], time_axis, False)
        return Ragged([_as_3d(array, time_axis)], time_axis, True, array.shape[1])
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
        pieces.append(
            devices.move(piece, pieces[0]) if _astray(piece, pieces) else piece
        )
        found, first = piece.shape[3 - time_axis], pieces[0].shape[3 - time_axis]
        if found != first or found == 0:
            raise ValueError(
                f"Sequence {number} has {found} channels, and sequence 0 has {first}; "
                "all must have the same number, at least 1. Use channel_axis=1 for "
                "(channels, time) and channel_axis=-1 for (time, channels)."
            )
    _check_columns(items)
    return Ragged(pieces, time_axis, flat)


def _items(X: Any) -> list[Any] | None:
    """The sequences in a list, or in a 1-D container of objects."""
    if isinstance(X, list | tuple):
        return list(X)
    if frames.is_series(X) or (
        isinstance(X, np.ndarray) and X.shape and X.dtype == object
    ):
        return list(X) if len(X.shape) == 1 else None
    return None


def _as_3d(array: Array, time_axis: int) -> Array:
    if array.ndim == 3:
        return array
    return array[:, None, :] if time_axis == 2 else array[:, :, None]


def _astray(piece: Array, pieces: list[Array]) -> bool:
    """Whether ``piece`` lives elsewhere than the first one does."""
    return bool(pieces) and (devices.is_foreign(piece) or devices.is_foreign(pieces[0]))


def _check_columns(items: list[Any]) -> None:
    first = frames.labels(items[0])
    for number, item in enumerate(items if first else ()):
        if frames.labels(item) not in (None, first):
            raise ValueError(
                f"Sequence {number} has the columns {frames.labels(item)}, but the "
                f"first has {first}. Give all the same columns, in the same order."
            )
