"""One transformer on one part of the data.

Whatever the transformer takes and returns, the result here has the part's rows and
container, and the part itself is never changed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from inspect import signature
from typing import NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, several
from sklearn_normkit._inputs.container import Pending, as_array
from sklearn_normkit._inputs.containers import dask
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.integers import as_objects_if_rounded
from sklearn_normkit._inputs.names import Positions
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, Metadata
from sklearn_normkit.compose._steps import learners
from sklearn_normkit.scalers import Strategy

# What a member is told not to do, whatever its own settings.
_SETTINGS = ("copy", "_sklearn_output_config")


class Subset(NamedTuple):
    """Some of the ``width`` channels that a member was fitted on."""

    channels: list[int]
    width: int


@dataclass(frozen=True)
class Member:
    """A transformer in its place. Learning gives a new one, and changes nothing."""

    transformer: BaseEstimator
    title: str
    """How errors name the place, such as "the group 'age'"."""
    channel_axis: int
    """Where N-D data has its channels, for a transformer that takes only tables."""
    masked: bool
    """Whether a mask hid something from another library's transformer in fitting."""

    def __str__(self) -> str:
        return f"{type(self.transformer).__name__} in {self.title}"

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"Raised by {self}.")
            raise

    def learn(
        self, method: str, part: Array, y: Array, offered: Metadata
    ) -> tuple[Self, Array]:
        """Call "fit", "partial_fit" or "fit_transform". Only the last has all the
        result; the others may have its first rows, to show the layout."""
        with self.named_in_errors():
            table, flat = _as_table(part)
            member, result = self._learn(method, table, y, offered)
            if method != "fit_transform":
                return member, result
            return member, member._laid_out(result, part, flat)

    def apply(
        self, method: str, part: Array, offered: Metadata, subset: Subset | None = None
    ) -> Array:
        """Call "transform" or "inverse_transform"; the latter may get a subset."""
        with self.named_in_errors():
            table, flat = _as_table(part)
            result = self._apply(method, table, offered, subset)
            return self._laid_out(result, part, flat, method == "transform")

    def changed_rows(self, what: str) -> ValueError:
        return ValueError(
            f"{self} {what}, but must give one row for each that it gets. Select or "
            "add rows before this step."
        )

    def inseparable(self) -> ValueError:
        return ValueError(
            f"{self} may mix its columns, so it can invert only all of them together. "
            "Add the others to X and to channels."
        )

    @property
    def learns(self) -> bool:
        return bool(learners(self.transformer))

    @property
    def has_data(self) -> bool:
        """Whether some batch had anything to learn from."""
        raise NotImplementedError

    def check_learned(self) -> None:
        """Raise or warn if all the data has come, and it was not enough."""
        raise NotImplementedError

    def check_partner(self, other: "Member") -> None:
        """Raise if the two can be seen not to merge."""

    def merged(self, other: "Member") -> Self:
        raise NotImplementedError

    def _laid_out(
        self, result: Array, part: Array, flat: bool, forward: bool = True
    ) -> Array:
        """The result on ``_as_table(part)``, in the part's own container."""
        if frames.is_frame(part):
            if isinstance(self, OwnMember) and frames.is_frame(result):
                return result  # a hybrid or a scope, which has named its columns
            labels = frames.all_labels(part)
            if forward and all(isinstance(label, str) for label in labels):
                # One that finds its columns by name gives them in the fitted order.
                labels = list(getattr(self.transformer, "feature_names_in_", labels))
            fits = result.shape == (len(part), len(labels))
            return frames.frame_like(result, part, labels) if fits else result
        if not flat or tuple(result.shape[1:]) != (1,):
            return result
        if frames.is_dask_frame(part):
            return result[result.columns[0]].rename(part.name)
        return as_series(result[:, 0], part)

    def _learn(
        self, method: str, part: Array, y: Array, offered: Metadata
    ) -> tuple[Self, Array]:
        raise NotImplementedError

    def _apply(
        self, method: str, part: Array, offered: Metadata, subset: Subset | None
    ) -> Array:
        raise NotImplementedError


class OwnMember(Member):
    """One of our scalers, or a hybrid: it takes N-D data, masks and Dask itself."""

    @property
    def has_data(self) -> bool:
        state = self.transformer._state
        return state is not None and bool(state.schema.has_data)

    def check_learned(self) -> None:
        with self.named_in_errors():
            self.transformer._check_learned()

    def check_partner(self, other: Member) -> None:
        with self.named_in_errors():
            self.transformer._check_partner(other.transformer)

    def merged(self, other: Member) -> Self:
        with self.named_in_errors():
            merged = self.transformer._merged(other.transformer)
        return replace(self, transformer=merged)

    def learn_lazily(
        self, part: Array, offered: Metadata, whole: bool
    ) -> BaseEstimator | Pending[BaseEstimator]:
        """The transformer once it has learned the part; for a lazy part, as a task."""
        method = "fit" if whole else "partial_fit"
        if overrides(self.transformer, "fit", "partial_fit"):
            return self.learn(method, part, None, offered)[0].transformer
        with self.named_in_errors():
            self._check_one_array(part)
            twin = self.transformer._copy()
            twin._check_params()
            got = _routing.arguments(twin, method, offered)
            data = Data(_as_table(part)[0], None, got.get(WEIGHT), got.get("mask"))
            return dask.after(twin._take, twin._learned(twin._state, data, whole=whole))

    def _learn(
        self, method: str, part: Array, y: Array, offered: Metadata
    ) -> tuple[Self, Array]:
        self._check_one_array(part)
        worker, given = self._worker(), vars(self.transformer)
        result = _routing.call(worker, method, Data(part, y).positional, offered)
        del worker._sklearn_output_config
        vars(worker).update({name: given[name] for name in _SETTINGS if name in given})
        result = result if method == "fit_transform" else None
        return replace(self, transformer=worker), result

    def _apply(
        self, method: str, part: Array, offered: Metadata, subset: Subset | None
    ) -> Array:
        self._check_one_array(part)
        worker = self.transformer
        if _sklearn.output_setting(worker) != "default" or not getattr(
            worker, "copy", True
        ):
            worker = self._worker()
        options = _routing.arguments(worker, method, offered)
        # One statistic for all of an N-D array has no channels to choose from.
        if subset is not None and worker._fitted().schema.width is not None:
            if "channels" not in signature(worker.inverse_transform).parameters:
                raise self.inseparable()
            options["channels"] = Positions(subset.channels)
        return getattr(worker, method)(part, **options)

    def _worker(self) -> BaseEstimator:
        """A twin that writes neither into the part nor into a container of its own."""
        worker = self.transformer._copy().set_output(transform="default")
        if isinstance(worker, Strategy):
            worker.copy = True
        return worker

    def _check_one_array(self, part: Array) -> None:
        """A scaler would stack a tuple's inputs as samples."""
        if isinstance(self.transformer, Strategy) and several.kind_of(part):
            raise TypeError(
                f"{self} scales one array, but got several. Give each its own clone "
                "with MultiInputHybrid(remainder=...)."
            )


def is_flat(part: Array) -> bool:
    """Whether the part has one axis."""
    return _as_table(part)[1]


def _as_table(part: Array) -> tuple[Array, bool]:
    """The part with two or more axes, and whether it had one: that is one channel."""
    if several.kind_of(part) or _is_ragged(part):
        return part, False
    if frames.is_dask_frame(part) and part.ndim == 1:
        return part.to_frame(), True
    if frames.is_series(part):
        series = nw.from_native(part, series_only=True)
        numeric = series.dtype.is_numeric() or series.dtype == nw.Boolean
        part = as_array(part) if numeric else series.to_numpy()
    elif isinstance(part, list) and part and isinstance(part[0], str):
        part = np.array(part, dtype=object)
    elif not hasattr(part, "shape") or (is_data_array(part) and part.ndim == 1):
        values = as_array(part)
        objects = as_objects_if_rounded(part, values)
        part = values if objects is None else objects
    return (part[:, None], True) if len(part.shape) == 1 else (part, False)


def _is_ragged(part: Array) -> bool:
    """Whether it holds arrays of unequal shapes, as sequences before padding."""
    boxed = isinstance(part, np.ndarray) and part.dtype == object and part.ndim == 1
    if not ((boxed or isinstance(part, list)) and len(part)):
        return False
    if not isinstance(part[0], list) and not getattr(part[0], "ndim", 0):
        return False
    return boxed or len({np.shape(item) for item in part}) > 1


def as_series(values: Array, like: Array) -> Array:
    """1-D values with the name and index of ``like``, if that is a series."""
    if not frames.is_series(like):
        return values
    if hasattr(like, "iloc"):
        return type(like)(values, index=like.index, name=like.name, copy=False)
    series = nw.from_native(like, series_only=True)
    values = values.tolist() if values.dtype == object else values
    return nw.new_series(series.name, values, backend=series.implementation).to_native()


def with_mask(offered: Metadata) -> Metadata:
    """The metadata for transforming data that was just fitted, and lost no mask."""
    return {"mask": True, **offered}
