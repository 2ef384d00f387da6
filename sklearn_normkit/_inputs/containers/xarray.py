"""xarray's DataArray, whose data is in memory, in Dask or on disk."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TypeVar

import numpy as np

from sklearn_normkit._engines.batch import Box
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, masks
from sklearn_normkit._inputs.alignment import mask_beside, matched
from sklearn_normkit._inputs.axes import (
    Axes,
    ChannelAxis,
    Channels,
    Dims,
    Kept,
    names_in,
)
from sklearn_normkit._inputs.container import (
    Container,
    Mapper,
    Numbers,
    Pending,
    Piece,
    Reduction,
    recognize,
)
from sklearn_normkit._inputs.containers.disk import Stored
from sklearn_normkit._inputs.coordinates import Coords, is_data_array, labels_of
from sklearn_normkit._inputs.data import Data

T = TypeVar("T")

_ADDED = "one sample"


class ByNumber(Container):
    """With a numbered ``channel_axis``, its labels must stand as in the fit."""

    holds = staticmethod(is_data_array)

    @cached_property
    def _inner(self) -> Container:
        return recognize(_data(self.X, self._order), self.name).naming(self.dims)

    @property
    def _order(self) -> tuple[Hashable, ...]:
        return self.dims or tuple(self.X.dims)

    @property
    def like(self) -> Array:
        return self._inner.like

    def along(self, channel_axis: ChannelAxis) -> Container:
        names = names_in(channel_axis)
        return ByName(self.X, names, self.name) if names else self

    @property
    def order(self) -> Dims:
        return self._order

    def as_fitted(self, dims: Dims) -> Container:
        coordinates.check_unmoved(self._order, dims or (), self.name, "the fit")
        return self

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        return self._inner.axes(channel_axis)

    def coords(self, axes: Axes) -> Coords | None:
        return labels_of(self.X, [self._order[axis] for axis in axes.all_kept]) or None

    def in_one_piece(self, data: Data, axes: Axes) -> Piece | None:
        return self._inner.in_one_piece(self._unwrapped(data), axes)

    def reduce(self, how: Reduction[T], data: Data, axes: Axes) -> T | Pending[T]:
        dims = self.dims

        def of_chunk(chunk: Container, data: Data) -> T:
            return how.of_chunk(chunk.naming(dims), data)

        named = how._replace(of_chunk=of_chunk)
        return self._inner.reduce(named, self._unwrapped(data), axes)

    def _unwrapped(self, data: Data) -> Data:
        weight = self._beside(data.weight, "sample_weight")
        return Data(self._inner.X, None, weight, self._beside(data.mask, "mask"))

    def _beside(self, array: Array, name: str) -> Array:
        if not is_data_array(array):
            return mask_beside(array, self.X) if name == "mask" else array
        array = matched(array, self.X, name)
        per_sample = array.dims in ((), self._order[:1])
        return _data(array, array.dims if per_sample else self._order)


class ByName(ByNumber):
    """Its axes are found by name. The first that is not kept holds the samples, unless
    a fit knows better, and stands first in every chunk."""

    tabular = False
    may_be_one_sample = False

    def __init__(self, X: Array, kept: tuple[str, ...], name: str) -> None:
        super().__init__(X, name)
        if missing := [dim for dim in kept if dim not in X.dims]:
            raise ValueError(
                f"channel_axis names the dimension {missing[0]!r}, but {name} has only "
                f"{tuple(X.dims)}. If selecting one label dropped it, select a list of "
                "one."
            )
        samples = next((dim for dim in X.dims if dim not in kept), _ADDED)
        self.dims = (samples, *(dim for dim in X.dims if dim != samples))
        self.lazy = X.chunks is not None or _is_stored(X)
        self._kept = kept

    def as_fitted(self, dims: Dims) -> Container:
        if dims is None:
            return self
        if dims[0] not in self._order:
            raise ValueError(
                f"The samples lay along {dims[0]!r} in the fit, but {self.name} has "
                f"the dimensions {tuple(self.X.dims)}. If selecting one sample dropped "
                "it, select a list of one."
            )
        own = [dim for dim in self._order if dim != _ADDED or dim == dims[0]]
        twin = ByName(self.X, self._kept, self.name)
        same = set(own) == set(dims)
        twin.dims = dims if same else (dims[0], *(d for d in own if d != dims[0]))
        return twin

    def map(
        self, function: Mapper, mask: Array, axis: Kept, *, split_channels: bool
    ) -> Array:
        dims = self.dims

        def run(chunk: Container, keep: Array, channels: Channels) -> Array:
            return function(chunk.naming(dims), keep, channels)

        mask = self._beside(mask, "mask")
        source = self._mapped()
        return self._wrap(source.map(run, mask, axis, split_channels=split_channels))

    def map_samples(
        self, function: Callable[..., Array], mask: Array, axis: Kept, *beside: Array
    ) -> Array:
        dims = self.dims

        def run(chunk: Container, *others: Array) -> Array:
            return function(chunk.naming(dims), *others)

        shared = (self._order[0], *self._kept)  # the others may have their own labels
        others = [self._beside(array, "An array beside X", shared) for array in beside]
        mask = self._beside(mask, "mask")
        return self._wrap(self._mapped().map_samples(run, mask, axis, *others))

    def _read(self) -> Numbers:
        return self._inner.numbers

    def _mapped(self) -> Container:
        """What is on disk is left there, if Dask can keep the result lazy."""
        X = self.X
        if not (_is_stored(X) and find_spec("dask")):
            return self._inner
        return recognize(_data(X.chunk("auto"), self._order), self.name)

    def _wrap(self, result: Array) -> Array:
        """Without attributes and encoding, whose units and packing no longer hold."""
        X, dims = self.X, self._order
        if dims[0] == _ADDED:
            result, dims = result[0, ...], dims[1:]
        return type(X)(result, X.coords, dims, X.name, {}).transpose(*X.dims)

    def _beside(
        self, array: Array, name: str, shared: Sequence[Hashable] | None = None
    ) -> Array:
        """An array that goes with X, in the order of the chunks' axes."""
        if is_data_array(array):
            return _data(matched(array, self.X, name, shared), self._order)
        if name == "mask":
            mask_beside(array, self.X)
        if self._order == tuple(self.X.dims) or not masks.is_given(array):
            return array
        source = recognize(array, name)
        if source.ndim == 0:
            return array
        if source.ndim != self.X.ndim:
            raise ValueError(
                f"{name} has no dimension names, and the first dimension of X, "
                f"{self.X.dims[0]!r}, does not hold samples. Pass it as a DataArray."
            )
        array = array if source.lazy else masks.plain(array, name)
        return _data(type(self.X)(array, dims=self.X.dims), self._order)


def _is_stored(X: Array) -> bool:
    # xarray has no public way to ask, and reads all of a variable whose data is got.
    return X.chunks is None and not getattr(X.variable, "_in_memory", True)


def _data(X: Array, dims: Sequence[Hashable]) -> Array:
    """X's data, unread, with these dimensions; one that X lacks has length 1."""
    return _Variable(X, dims) if _is_stored(X) else X.variable.set_dims(dims).data


class _Variable(Stored):
    """xarray's own lazy transpose would index every entry, so each block is turned."""

    def __init__(self, X: Array, dims: Sequence[Hashable]) -> None:
        self._variable, self._dims = X.variable, tuple(dims)
        self.shape = tuple(X.sizes.get(dim, 1) for dim in dims)
        self.dtype = X.dtype
        chunks = X.encoding.get("preferred_chunks") or {}
        known = all(isinstance(chunks.get(dim), int) for dim in X.dims)
        self.chunks = tuple(chunks.get(dim, 1) for dim in dims) if known else None

    def __getitem__(self, box: Box) -> np.ndarray:
        cuts = dict(zip(self._dims, np.index_exp[box], strict=False))
        part = self._variable.isel(cuts, missing_dims="ignore").compute()
        return np.asarray(part.set_dims(self._dims).data)
