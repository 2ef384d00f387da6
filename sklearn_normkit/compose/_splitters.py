"""One splitter for each kind of container: it cuts X into parts, and joins results.

A part is addressed by ``where``: a list of channel positions, or an input's key.
"""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.names import brief
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit.compose._selectors import Selection

Results = Sequence[tuple[Any, Any]]
"""Pairs of ``where`` and what replaces that part."""


def split(X: Any, mask: Any, channel_axis: int, keep_frames: bool = True) -> "Splitter":
    inputs = several.inputs_of(X)
    if inputs is not None:
        return InputSplitter(X, inputs, mask)
    if keep_frames and frames.is_frame(X):
        kind = PandasSplitter if frames.is_pandas(X) else NarwhalsSplitter
        return kind(X, mask, channel_axis)
    return ArraySplitter(X, mask, channel_axis)


class Splitter:
    X: Any
    samples: int
    selection: Selection
    labels: list[Any] | None = None
    """The column labels, if X came as a frame."""
    keys: list[Any] | None = None
    """The keys, if X is several inputs."""
    like: Any = None
    """An array in X's library and on its device."""

    def parts(self, positions: list[int]) -> list[Any]:
        """The ``where`` of each member that a group of these positions needs."""
        raise NotImplementedError

    def take(self, where: Any) -> tuple[Any, Any]:
        """A part of X, and its mask."""
        raise NotImplementedError

    def join(self, results: Results) -> Any:
        """X with these parts replaced."""
        raise NotImplementedError


class ChannelSplitter(Splitter):
    """What tables and N-D arrays share: one mask, sliced along one axis."""

    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.X, self.shape = X, tuple(X.shape)
        self.samples = self.shape[0] if self.shape else 0
        self.axis = resolve_axis(channel_axis, self.shape) or 1
        noun = "column" if len(self.shape) == 2 else "channel"
        self.selection = Selection(self.shape[self.axis], self.labels, noun)
        keep = masks.read_mask(mask, self.shape, self.axis, self.like)
        self.mask = mask if keep is None else keep

    def parts(self, positions: list[int]) -> list[Any]:
        return [positions] if positions else []

    def take(self, where: list[int]) -> tuple[Any, Any]:
        mask = self.mask
        if masks.is_given(mask) and mask.shape[self.axis] > 1:
            mask = take_channels(mask, where, self.axis)
        return self._take(where), mask

    def _take(self, where: list[int]) -> Any:
        raise NotImplementedError

    def _rest(self, results: Results) -> tuple[list[int], np.ndarray]:
        """The untouched channels; and how to order the results followed by them."""
        touched = [at for where, _ in results for at in where]
        rest = sorted(set(range(self.selection.count)).difference(touched))
        return rest, np.argsort(touched + rest)


class ArraySplitter(ChannelSplitter):
    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        self.like = as_array(X)
        super().__init__(self.like, mask, channel_axis)

    def _take(self, where: list[int]) -> Array:
        return take_channels(self.X, where, self.axis)

    def join(self, results: Results) -> Array:
        rest, order = self._rest(results)
        pieces = [*results, (rest, self._take(rest))] if rest else results
        xp, arrays = devices.namespace(self.X), [array for _, array in pieces]
        floats = [array for array in arrays if devices.is_floating(array)]
        if floats and len(floats) < len(arrays):
            dtype = devices.widest_float(self.X)
            if rest and not devices.is_floating(self.X):
                _check_exact(arrays[-1], dtype)
        else:
            dtype = xp.result_type(*{array.dtype for array in arrays})
        if xp is not np:
            joined = xp.concat([xp.astype(a, dtype) for a in arrays], axis=self.axis)
            return take_channels(joined, order.tolist(), self.axis)
        out: Any = np.empty(self.shape, dtype)
        if any(isinstance(array, np.ma.MaskedArray) for array in arrays):
            out = np.ma.MaskedArray(out, np.zeros(self.shape, bool))
        for where, array in pieces:
            index = (slice(None),) * self.axis + (_as_slice(where) or where,)
            out[index] = array
            if isinstance(array, np.ma.MaskedArray):
                out.data[index] = array.data
        return out


class PandasSplitter(ChannelSplitter):
    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        super().__init__(X, mask, channel_axis)

    def _take(self, where: list[int]) -> Any:
        return self.X.iloc[:, _as_slice(where) or where]

    def join(self, results: Results) -> Any:
        rest, order = self._rest(results)
        # Joined by position: a duplicated index could not be aligned.
        pieces = [part for _, part in results] + [self._take(rest)] * bool(rest)
        pieces = [piece.reset_index(drop=True) for piece in pieces]
        joined = nw.get_native_namespace(self.X).concat(pieces, axis=1)
        joined = joined.iloc[:, _as_slice(order.tolist()) or order]
        joined.index, joined.columns = self.X.index, self.X.columns
        return joined


class NarwhalsSplitter(ChannelSplitter):
    """polars frames and Arrow tables."""

    def __init__(self, X: Any, mask: Any, channel_axis: int) -> None:
        self.labels = frames.labels(X)
        self._columns = list(nw.from_native(X).iter_columns())
        super().__init__(X, mask, channel_axis)

    def _take(self, where: list[int]) -> Any:
        return self._frame([self._columns[at] for at in where])

    def join(self, results: Results) -> Any:
        columns = list(self._columns)
        for where, part in results:
            for at, column in zip(
                where, nw.from_native(part).iter_columns(), strict=True
            ):
                columns[at] = column
        return self._frame(columns)

    def _frame(self, columns: list[Any]) -> Any:
        return nw.from_dict({column.name: column for column in columns}).to_native()


class InputSplitter(Splitter):
    """A dict, a tuple, a MultiInput or a structured array."""

    def __init__(self, X: Any, inputs: dict[Any, Any], mask: Any) -> None:
        self.X, self._inputs, self.keys = X, inputs, list(inputs)
        self.samples = several.count_samples(inputs)
        self.selection = Selection(len(inputs), self.keys, "input", keyed=True)
        self.like = next(filter(devices.is_foreign, inputs.values()), None)
        self._masks = masks_by_input(mask, self.keys)

    def parts(self, positions: list[int]) -> list[Any]:
        return [self.selection.label(at) for at in positions]

    def take(self, where: Any) -> tuple[Any, Any]:
        return self._inputs[where], self._masks.get(where)

    def join(self, results: Results) -> Any:
        inputs = self._inputs | dict(results)
        if hasattr(self.X, "_make"):  # a named tuple
            return self.X._make(inputs.values())
        return several.build(several.kind_of(self.X), inputs)


def masks_by_input(mask: Any, keys: list[Any], name: str = "mask") -> dict[Any, Any]:
    """The mask of each input that has one."""
    found = several.inputs_of(mask, name)
    if found is None:
        if masks.is_given(mask) and np.ndim(mask) != 1:
            raise ValueError(
                f"There are several inputs, {brief(keys)}, so {name} must be the same "
                "kind of container, with an array for each input that needs one; or "
                "have shape (n_samples,)."
            )
        return dict.fromkeys(keys, mask)
    if several.kind_of(mask) == "tuple" and len(found) == len(keys):
        return dict(zip(keys, found.values(), strict=True))
    known = set(keys)
    if unknown := [key for key in found if key not in known]:
        raise ValueError(
            f"{name} has the entries {unknown}, but the inputs are {brief(keys)}."
        )
    return found


def take_channels(array: Array, where: list[int], axis: int) -> Array:
    """Some channels of an array; a view if they are evenly spaced."""
    if (steps := _as_slice(where)) is not None:
        return array[(*(slice(None),) * axis, steps, ...)]
    xp = devices.namespace(array)
    return xp.take(array, xp.asarray(where, device=devices.device(array)), axis=axis)


def _as_slice(where: list[int]) -> slice | None:
    step = where[1] - where[0] if len(where) > 1 else 1
    if step > 0 and where == list(range(where[0], where[-1] + 1, step)):
        return slice(where[0], where[-1] + 1, step)
    return None


def _check_exact(integers: Array, dtype: Any) -> None:
    xp = devices.namespace(integers)
    with np.errstate(invalid="ignore"):
        back = xp.astype(xp.astype(integers, dtype), integers.dtype)
    if xp.any(back != integers):
        raise ValueError(
            "The untouched columns hold integers that a floating-point result would "
            "round. Pass a data frame or several inputs, which keep their own dtypes."
        )
