"""One transformer on one part of the data, whichever library it is from.

Whatever the transformer takes and returns, the result here has the part's shape and
container, and the part itself is never changed.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sklearn_normkit import _dask, _sklearn
from sklearn_normkit._engines import devices
from sklearn_normkit._estimator import Transformer, warn_lost_mask
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit._streaming import StreamingTransformer
from sklearn_normkit.compose._splitters import take_channels


class Member(NamedTuple):
    """A transformer in its place. Learning gives a new one, and leaves this as it is."""

    transformer: Any
    title: str
    """How errors name it, such as "the group 'age'"."""
    channel_axis: int = 1
    """Where N-D data has its channels, for a transformer that takes only tables."""
    masked: bool = False
    """Whether a mask hid something from another library's transformer in fitting."""

    @property
    def is_ours(self) -> bool:
        return isinstance(self.transformer, StreamingTransformer)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"Raised by {self}.")
            raise

    def __str__(self) -> str:
        return f"{type(self.transformer).__name__} in {self.title}"

    def learn(
        self, method: str, part: Any, y: Any, weight: Any, mask: Any
    ) -> tuple["Member", Any]:
        """Call "fit", "partial_fit" or "fit_transform" on a copy; only the last has a
        result. For a Dask part, "partial_fit" gives a member that holds a task."""
        table = _as_table(part)
        if not self.is_ours:
            return _Foreign(self, table, mask).learn(method, part, y, weight)
        with self.named_in_errors():
            twin = self._not_in_place()
            if _dask.within(table) and method == "partial_fit":
                task = twin._learn_lazily(table, weight, mask)
                return self._replace(transformer=task), None
            result = getattr(twin, method)(table, y, sample_weight=weight, mask=mask)
        learned = self.transformer._copy()
        learned._adopt(twin)
        result = _like(result, part, table) if method == "fit_transform" else None
        return self._replace(transformer=learned), result

    def require_ours_for_dask(self) -> None:
        if not self.is_ours:
            raise TypeError(
                f"Dask input works with this package's scalers only, not with {self}. "
                "Compute the data first, or use StandardizeStrategy or MinMaxStrategy."
            )

    def check_learned(self) -> None:
        with self.named_in_errors():
            if self.is_ours:
                self.transformer._check_learned()
            else:
                check_is_fitted(self.transformer)

    def apply(
        self, method: str, part: Any, mask: Any, channels: Any = None, width: int = 0
    ) -> Any:
        """Call "transform" or "inverse_transform". The part may hold only ``channels``
        of the ``width`` that were fitted."""
        table = _as_table(part)
        if not self.is_ours:
            if self.masked and mask is None and method == "transform":
                warn_lost_mask(str(self))
            return _Foreign(self, table, mask).apply(method, part, channels, width)
        options = {} if channels is None else {"channels": channels}
        with self.named_in_errors():
            result = getattr(self._not_in_place(), method)(table, mask=mask, **options)
        return _like(result, part, table)

    def _not_in_place(self) -> Any:
        """Our transformer, set to write neither into the part nor into a frame."""
        twin = self.transformer._copy().set_output(transform="default")
        if not getattr(twin, "copy", True):
            twin.copy = True
        return twin


class _Foreign:
    """A call to another library's transformer, which takes tables without masks."""

    def __init__(self, member: Member, part: Any, mask: Any) -> None:
        if devices.is_dask(part):
            member.require_ours_for_dask()
        self.member, self.part, self.mask = member, part, mask
        self.axis = resolve_axis(
            member.channel_axis if len(part.shape) > 2 else 1, tuple(part.shape)
        )
        tags = get_tags(member.transformer)
        data = part
        dispatch = _sklearn.current_config()["array_api_dispatch"]
        if devices.is_foreign(part) and not (dispatch and tags.array_api_support):
            data = devices.to_host(part)
        with member.named_in_errors():
            self.keep = masks.read_mask(mask, tuple(part.shape), self.axis, data)
        self.hid = masks.hides(self.keep)
        if self.hid or (isinstance(part, np.ma.MaskedArray) and part.mask.any()):
            if not tags.input_tags.allow_nan:
                raise ValueError(
                    f"A mask hides some values from {member}, which does not allow NaN "
                    "and so cannot leave them out. Use one of this package's scalers."
                )
            data = self._with_nan(data)
        elif isinstance(data, np.ndarray) or devices.is_foreign(data):
            data = devices.copied(
                np.ma.getdata(data) if isinstance(data, np.ndarray) else data
            )
        else:
            data = copy.deepcopy(data)
        self.shape = tuple(data.shape)
        # Our own N-D steps, such as Flatten, see the part whole.
        self.unrolled = len(self.shape) > 2 and not isinstance(
            member.transformer, Transformer
        )
        if self.unrolled:
            xp = devices.namespace(data)
            data = xp.reshape(
                xp.moveaxis(data, self.axis, -1), (-1, self.shape[self.axis])
            )
        self.data = data

    def learn(self, method: str, part: Any, y: Any, weight: Any) -> tuple[Member, Any]:
        member = self.member._replace(masked=self.member.masked or self.hid)
        transformer, options = member.transformer, {}
        if weight is not None:
            if not has_fit_parameter(transformer, "sample_weight"):
                raise ValueError(
                    f"sample_weight was given, but {member} takes none, and would "
                    "count every sample alike."
                )
            options["sample_weight"] = self._per_position(
                devices.move(weight, self.data)
            )
        if method == "partial_fit" and self._is_void(weight):
            return member, None
        y = (
            self._per_position(y)
            if get_tags(transformer).target_tags.required
            else (None if self.unrolled else y)
        )
        with member.named_in_errors():
            transformer = copy.deepcopy(transformer)
            member = member._replace(transformer=transformer)
            if method == "fit_transform" and hasattr(transformer, method):
                result = transformer.fit_transform(self.data, y, **options)
            else:
                # The fit may write into its input, and two rows will show the shape.
                rows = slice(
                    None if method == "fit_transform" else min(2, self.data.shape[0])
                )
                probe = copy.deepcopy(several.take_rows(self.data, rows))
                getattr(transformer, method.removesuffix("_transform"))(
                    self.data, y, **options
                )
                result = transformer.transform(probe)
                self.data = probe
        self._check_shape(result)
        return member, self._restored(
            result, part
        ) if method == "fit_transform" else None

    def apply(
        self, method: str, part: Any, channels: Any = None, width: int = 0
    ) -> Any:
        if getattr(part, "requires_grad", False) and not devices.is_foreign(self.data):
            raise ValueError(
                f"{self.member} would cut the tensor's gradient. Detach it first, or "
                "use one of this package's scalers."
            )
        data = self.data if channels is None else self._widened(channels, width)
        with self.member.named_in_errors():
            result = getattr(self.member.transformer, method)(data)
        if channels is not None:
            result = take_channels(as_array(result), channels, 1)
        self._check_shape(result)
        return self._restored(result, part)

    def _widened(self, channels: list[int], width: int) -> np.ndarray:
        """Some columns, with zeros standing in for the others of the fit."""
        if not isinstance(self.member.transformer, OneToOneFeatureMixin):
            raise ValueError(
                f"{self.member} may mix its columns, so it can invert only all of them "
                "together. Add the others to X and to channels."
            )
        data = devices.to_host(as_array(self.data))
        wide = np.zeros((len(data), width), np.result_type(data, 0.0))
        wide[:, channels] = data
        return wide

    def _with_nan(self, data: Any) -> Any:
        array = as_array(data)
        xp = devices.namespace(array)
        if not devices.is_floating(array):
            array = xp.astype(array, devices.widest_float(array))
        if isinstance(array, np.ma.MaskedArray):
            array = array.filled(math.nan)
        if self.keep is not None:
            array = xp.where(xp.astype(self.keep, xp.bool), array, math.nan)
        return frames.frame_like(array, data) if frames.is_frame(data) else array

    def _is_void(self, weight: Any) -> bool:
        """Whether the batch has nothing to learn from, which scikit-learn would refuse."""
        xp = devices.namespace(self.keep)
        return (
            math.prod(self.shape) == 0
            or (weight is not None and not devices.to_host(weight).any())
            or (self.keep is not None and not xp.any(self.keep))
            or (isinstance(self.part, np.ma.MaskedArray) and self.part.count() == 0)
        )

    def _per_position(self, values: Any) -> Any:
        if values is None or not self.unrolled:
            return values
        repeats = self.data.shape[0] // max(self.shape[0], 1)
        return several.take_rows(values, np.repeat(np.arange(self.shape[0]), repeats))

    def _check_shape(self, result: Any) -> None:
        found, given = tuple(np.shape(result)), tuple(self.data.shape)
        if found != given:
            raise ValueError(
                f"{self.member} turned the shape {given} into {found}, but must keep "
                "it, so that each result returns to its place. Put a step that changes "
                "the shape after this one, in a Pipeline."
            )

    def _restored(self, result: Any, part: Any) -> Any:
        if issparse(result) and not issparse(self.part):
            result = result.toarray()
        if frames.is_frame(result) and (self.hid or not frames.is_frame(self.part)):
            result = result.to_numpy()
        xp = devices.namespace(result)
        if self.unrolled:
            shape = [
                *self.shape[: self.axis],
                *self.shape[self.axis + 1 :],
                self.shape[self.axis],
            ]
            result = xp.moveaxis(xp.reshape(result, tuple(shape)), -1, self.axis)
        if self.hid:
            result = xp.where(xp.astype(self.keep, xp.bool), result, 0)
        if isinstance(self.part, np.ma.MaskedArray):
            hidden = np.ma.getmaskarray(self.part).copy()
            result = np.ma.MaskedArray(np.where(hidden, 0, result), hidden)
        if devices.is_foreign(self.part):
            result = devices.move(result, self.part)
        return _like(result, part, self.part)


def _as_table(part: Any) -> Any:
    """The part with two or more axes: a 1-D input is one channel."""
    if several.kind_of(part) is not None:
        return part
    if _dask.is_frame(part):
        return part.to_frame() if part.ndim == 1 else part
    if frames.is_series(part):
        series = nw.from_native(part, series_only=True)
        numeric = series.dtype.is_numeric() or series.dtype == nw.Boolean
        part = as_array(part) if numeric else series.to_numpy()
    elif not hasattr(part, "shape"):
        part = as_array(part)
    return part[:, None] if len(part.shape) == 1 else part


def _like(result: Any, part: Any, table: Any) -> Any:
    """The result of ``_as_table(part)``, laid out as the part was."""
    if frames.is_frame(part):
        return frames.frame_like(result, part)
    if table is part or len(getattr(part, "shape", None) or np.asarray(part).shape) > 1:
        return result
    return result[result.columns[0]] if _dask.is_frame(result) else result[:, 0]
