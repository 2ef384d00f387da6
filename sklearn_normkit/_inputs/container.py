"""What the estimators need of any container, and the finding of X's own kind."""

from collections.abc import Callable, Hashable, Iterator, MappingView, Sequence
from typing import ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar, cast

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates
from sklearn_normkit._inputs.alignment import check_samples_alike
from sklearn_normkit._inputs.axes import Axes, ChannelAxis, Channels, Dims, Kept
from sklearn_normkit._inputs.columns import Columns
from sklearn_normkit._inputs.coordinates import Coords
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.numbers import RAGGED, real_numbers, refuse_kind
from sklearn_normkit._inputs.several import MultiInput, is_dataset

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Numbers = tuple[Array, np.ndarray | None]
"""An array of any library, a CSR or CSC matrix, or something that is sliced like an
array; and the ``numpy.ma`` mask over it, if it has one."""

Piece = tuple["Container", Data]

Mapper = Callable[["Container", Array, Channels], Array]
"""From a chunk, its mask, and the channels that it holds, to the chunk's result."""


class Pending(Protocol[T_co]):
    """A result that a lazy container has yet to compute."""

    def compute(self) -> T_co: ...


class Reduction(NamedTuple, Generic[T]):
    """How to learn from data that may come in chunks."""

    of_chunk: Callable[["Container", Data], T]
    merge: Callable[[T, T], T]
    side_by_side: Callable[[Sequence[T]], T] | None = None
    """Joins the results of runs of channels. None if a chunk needs them all."""
    take: Callable[[T, np.ndarray], T] | None = None
    """Puts the channels of a result in another order. It comes with the above."""

    def joined(self, parts: Sequence[T], channels: Sequence[Channels]) -> T:
        """One result from those of all the boxes of channels, in C order."""
        if len(parts) == 1:
            return parts[0]
        assert self.side_by_side is not None
        assert self.take is not None
        whole = self.side_by_side(parts)
        numbers = [box for box in channels if not isinstance(box, slice)]
        return self.take(whole, np.argsort(np.concat(numbers))) if numbers else whole


class Container:
    """X in one kind of container. A subclass is one more kind, which ``recognize``
    tries; this class reads the arrays of any library, and nested lists."""

    kinds: ClassVar[list[type["Container"]]] = []

    lazy: bool = False
    """Whether results are left to be computed later, in X's own kind of container."""

    tabular: ClassVar[bool] = True
    """Whether a 2-D result is a table in memory, to which ``set_output`` applies."""

    ragged: ClassVar[bool] = False
    """Whether the samples differ in shape, so that there are no ``numbers``."""

    dims: Dims = None

    def __init_subclass__(cls) -> None:
        if "holds" in vars(cls):
            Container.kinds.append(cls)

    def __init__(self, X: Array, name: str = "X") -> None:
        self.X, self.name = X, name
        self._numbers: Numbers | None = None

    @staticmethod
    def holds(X: object, /) -> bool:
        """Whether X is of this kind. It must not import an optional library."""
        raise NotImplementedError

    @property
    def head(self) -> Array:
        """X; or, if it is lazy, none of its samples, on which to check a call."""
        return self.X

    @property
    def labels(self) -> list[Hashable] | None:
        """The names of the columns, if they have any."""
        return None

    @property
    def numbers(self) -> Numbers:
        """Those of ``head``, not copied if possible."""
        if self._numbers is None:
            self._numbers = self._read()
        return self._numbers

    @property
    def values(self) -> Array:
        return self.numbers[0]

    @property
    def like(self) -> Array:
        """An array in X's library and on its device, had without reading much."""
        return self.values

    @property
    def ndim(self) -> int:
        return int(self.like.ndim)

    @property
    def may_be_one_sample(self) -> bool:
        """Whether its first axis can be anything but samples, as rows cannot."""
        return self.labels is None and not issparse(self.X)

    def along(self, channel_axis: ChannelAxis) -> "Container":
        """X as an estimator with this ``channel_axis`` reads it."""
        return self

    def naming(self, dims: Dims) -> Self:
        """A chunk of an array whose axes are found by these names."""
        self.dims = dims
        return self

    def axes(self, channel_axis: ChannelAxis) -> Axes:
        return Axes.of(self.values.shape, channel_axis, self.dims)

    @property
    def order(self) -> Dims:
        """The names of its axes, in the order in which it is read."""
        return None

    def as_fitted(self, dims: Dims) -> "Container":
        """X, read in the ``order`` of a fit; or an error, if it cannot be."""
        return self

    def coords(self, axes: Axes) -> Coords | None:
        """The names and the labels of the kept axes, if they have any."""
        listed = isinstance(self.X, list | tuple) or self.ragged
        if not (listed and len(self.X)):
            return None
        return coordinates.of_sample(self.X[0], axes.all_kept)

    def in_one_piece(self, data: Data, axes: Axes) -> "Piece | None":
        """All the data, in the form that is quickest to read again; None if lazy."""
        return None if self.lazy else (self, data)

    def reduce(self, how: Reduction[T], data: Data, axes: Axes) -> T | Pending[T]:
        """What all of X teaches. ``data`` has its weights and its mask."""
        return how.of_chunk(self, data)

    def map(
        self, function: Mapper, mask: Array, axis: Kept, *, split_channels: bool
    ) -> Array:
        """``function`` on all of X, whose channels are on ``axis``."""
        if not (self.lazy or self.ragged):
            return function(self, mask, slice(None))
        return self.map_samples(
            lambda X, keep: function(X, keep, slice(None)), mask, axis
        )

    def map_samples(
        self, function: Callable[..., Array], mask: Array, axis: Kept, *beside: Array
    ) -> Array:
        """``function(chunk, mask, *beside)`` on chunks that hold whole samples.

        Each of ``beside`` is None, True, or has X's samples and any other axes. It
        reaches the function in memory, cut as X is.
        """
        beside = tuple(a.compute() if devices.is_dask(a) else a for a in beside)
        if not any(recognize(array).ragged for array in beside):
            return function(self, mask, *beside)
        results = each_sample(function, as_array(self.X, self.name), mask, *beside)
        if any(isinstance(result, np.ma.MaskedArray) for result in results):
            return np.ma.concatenate(results)
        return devices.namespace(results[0]).concat(results)

    def _read(self) -> Numbers:
        X, name = self.X, self.name
        if type(X) is np.ndarray:
            return real_numbers(X, name), None
        if isinstance(X, np.ma.MaskedArray):
            return _unmasked(X, name)
        if type(X) is not list and devices.is_foreign(X):
            if devices.dtype_name(X.dtype).startswith("complex"):
                refuse_kind("c", X.dtype, name)
            return X, None
        _refuse_other(X, name)
        try:
            array = _stacked(X)
        except ValueError as error:
            raise ValueError(RAGGED.format(name=name)) from error
        return Container(array, name).numbers


def recognize(X: Array, name: str = "X") -> Container:
    """X with the reader of its kind."""
    if type(X) is np.ndarray and X.dtype.kind != "O":
        return Container(X, name)
    for kind in _kinds_for(X):
        if kind.holds(X):
            return kind(X, name)
    return Container(X, name)


def _kinds_for(X: object) -> list[type[Container]]:
    """Those worth asking. A row to serve comes as a list, and should not wait."""
    if type(X) is list:
        return [kind for kind in Container.kinds if kind.ragged]
    return Container.kinds


def each_sample(function: Callable[..., T], X: Array, *beside: Array) -> list[T]:
    """``function(sample, *beside)`` on each sample, as a batch of one."""
    count = len(X) if hasattr(X, "__len__") else X.shape[0]
    cut = (_samples(array, count) for array in (X, *beside))
    return [function(recognize(x), *rest) for x, *rest in zip(*cut, strict=True)]


def _samples(array: Array, count: int) -> list[Array]:
    if array is None or array is True or array is np.True_:
        return [array] * count
    if isinstance(array, list | tuple) or recognize(array).ragged:
        found = [as_array(item, f"Sample {at}") for at, item in enumerate(array)]
    else:
        array = as_array(array.compute() if devices.is_dask(array) else array)
        found = [array[at, ...] for at in range(array.shape[0] if array.ndim else 0)]
        found *= count if len(found) == 1 else 1
    if len(found) != count:
        raise ValueError(
            f"X has {count} samples, but a mask or another array that goes with it "
            f"has {len(found)}. Give one entry for each sample."
        )
    return [sample[None, ...] for sample in found]


def computed(result: T | Pending[T]) -> T:
    return cast(T, result.compute() if hasattr(result, "compute") else result)


def as_array(X: Array, name: str = "X") -> Array:
    """X as an in-memory dense array of real numbers. A masked array stays one."""
    source = recognize(X, name)
    if issparse(X):
        raise TypeError(
            f"Sparse data was passed for {name}, but dense data is required. Convert "
            "it with .toarray()."
        )
    if source.lazy:
        raise _not_in_memory(X, name)
    values, hidden = source.numbers
    if isinstance(values, Columns):
        values = values[:, :]
    return values if hidden is None else np.ma.MaskedArray(values, hidden)


def nan_for_masked(array: Array) -> Array:
    """A masked array as a plain one with NaN; any other array as it is."""
    if isinstance(array, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(array), np.nan, array.data)
    return array


def _not_in_memory(X: object, name: str) -> TypeError:
    return TypeError(
        f"{name} must be an array or a frame in memory, got {type(X).__name__}."
    )


def _refuse_other(X: object, name: str) -> None:
    """Raise for what ``np.asarray`` would take, and misread."""
    if isinstance(X, dict | MultiInput) or is_dataset(X):
        raise TypeError(
            f"{name} is a {type(X).__name__} of several inputs, but one array is "
            "expected. Scale each with MultiInputHybrid, or join them with Flatten."
        )
    devices.refuse_other_gpu_data(X, name)
    if isinstance(X, str | Iterator | MappingView | None) or hasattr(X, "collect"):
        raise _not_in_memory(X, name)
    if isinstance(X, list | tuple) and X and type(X[0]) is not list:
        check_samples_alike(X, name)
    if isinstance(X, list | tuple) and X and _all_foreign(X):
        devices.check_same_device(X, f"The arrays in {name}")


def _all_foreign(items: Sequence[Array]) -> bool:
    return type(items[0]) is not list and all(map(devices.is_foreign, items))


def _stacked(X: Array) -> Array:
    """A nested list as one array. ``np.asarray`` would drop masks and devices."""
    if isinstance(X, list | tuple) and X:
        first = X[0][0] if isinstance(X[0], list | tuple) and X[0] else 0
        if type(first) not in (float, int) and np.ndim(first):
            X = [_stacked(item) for item in X]
        if any(isinstance(item, np.ma.MaskedArray) for item in X):
            return np.ma.stack(X)
        if _all_foreign(X):
            if len({tuple(item.shape) for item in X}) > 1:
                raise ValueError("The shapes differ.")
            return devices.namespace(X[0]).stack(list(X))
    array = np.asanyarray(X)  # which keeps the mask that X's own conversion may give
    return array if isinstance(array, np.ma.MaskedArray) else np.asarray(array)


def _unmasked(X: Array, name: str) -> Numbers:
    values = np.asarray(X.filled(0) if X.dtype == object else X.data)
    hidden: Array = np.ma.getmask(X)
    if hidden is np.ma.nomask:
        hidden = np.broadcast_to(False, X.shape)
    return real_numbers(values, name), np.asarray(hidden)
