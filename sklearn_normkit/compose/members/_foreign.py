"""Another library's transformer as a member. It takes tables, and knows no masks."""

import copy
import math
import sys
from dataclasses import replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from sklearn_normkit import _sklearn
from sklearn_normkit._base.schema import warn_lost_mask
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array, nan_for_masked
from sklearn_normkit._inputs.data import Data
from sklearn_normkit.compose._steps import first_step, is_all_ours, other_axis, steps_of
from sklearn_normkit.compose.members._members import Member, Subset, or_true
from sklearn_normkit.scalers import Strategy


class ForeignMember(Member):
    """It sees each part as a ``_Table``, and must return one of the same shape."""

    @property
    def has_data(self) -> bool:
        try:
            check_is_fitted(self.transformer)
        except NotFittedError:
            return False
        return True

    def check_learned(self) -> None:
        if not self.has_data:
            raise ValueError(
                f"{self} has nothing to fit: every value is masked or has a weight of "
                "zero."
            )

    def merged(self, other: Member) -> Self:
        if not (self.has_data and other.has_data):
            merged = copy.deepcopy((self if self.has_data else other).transformer)
        else:
            with self.named_in_errors():
                merged = self.transformer.merge(other.transformer)
        return replace(self, transformer=merged, masked=self.masked or other.masked)

    def dask_error(self) -> TypeError:
        return TypeError(
            f"Dask input works with this package's scalers only, not with {self}. "
            "Compute the data first, or use a Strategy, such as StandardizeStrategy."
        )

    def _learn(self, method: str, data: Data) -> tuple[Self, Array]:
        part, y, weight, mask = data
        table = _Table(self, devices.detached(part), mask)
        options = self._weight_option(table, weight)
        if table.is_void(weight):
            if method == "partial_fit":
                return self, None
            raise ValueError(f"{self} has nothing to fit: every value is masked.")
        transformer = copy.deepcopy(self.transformer)
        member = replace(self, transformer=transformer, masked=self.masked or table.hid)
        if table.unrolled:
            supervised = y is not None and get_tags(transformer).target_tags.required
            y = table.per_row(y) if supervised else None

        # Where it exists, fit_transform may differ on purpose, as TargetEncoder's does.
        at_once = method == "fit_transform" and hasattr(transformer, method)
        if at_once and not _has_gradient(part):
            result = transformer.fit_transform(table.data, y, **options)
            self._check_layout(result, table.data)
            member._check_order()
            return member, table.restore(result)
        head = copy.deepcopy(several.take_rows(table.data, slice(2)))
        fit = transformer.partial_fit if method == "partial_fit" else transformer.fit
        fit(table.data, y, **options)
        member._check_order()
        if method == "fit_transform":
            return member, member._apply("transform", part, or_true(mask), None)
        self._check_layout(transformer.transform(head), head)
        return member, None

    def _apply(
        self, method: str, part: Array, mask: Array, subset: Subset | None
    ) -> Array:
        table = _Table(self, part, mask)
        if _has_gradient(part) and not devices.is_foreign(table.data):
            raise ValueError(
                f"{self} would cut the tensor's gradient. Detach it first, or use one "
                "of this package's scalers."
            )
        if method == "transform":
            if self.masked and mask is None:
                warn_lost_mask(str(self))
            result = self.transformer.transform(table.data)
        elif subset is None:
            result = self._invert(table.data)
        else:
            result = self._invert_subset(table.data, subset, table.data_axis)
        self._check_layout(result, table.data)
        return table.restore(result)

    def _invert(self, data: Array) -> Array:
        """Predictions come without names, of which some inverses would warn."""
        *_, last = None, *steps_of(self.transformer)
        names = getattr(last, "feature_names_in_", ())
        library = sys.modules.get("pandas") or sys.modules.get("polars")
        if library and isinstance(data, np.ndarray) and data.shape[1] == len(names):
            data = nw.from_numpy(data, list(names), backend=library).to_native()
        return self.transformer.inverse_transform(data)

    def _invert_subset(self, data: Array, subset: Subset, axis: int) -> Array:
        """Zeros stand in for the columns that are not there."""
        steps = steps_of(self.transformer)
        if not all(isinstance(step, OneToOneFeatureMixin | Strategy) for step in steps):
            raise ValueError(
                f"{self} may mix its columns, so it can invert only all of them "
                "together. Add the others to X and to channels."
            )
        values = devices.to_host(as_array(data))
        shape = (*values.shape[:axis], subset.width, *values.shape[axis + 1 :])
        wide = np.zeros(shape, np.result_type(values, 0.0))
        held: Array = (*[slice(None)] * axis, subset.channels)
        wide[held] = values
        result = self._invert(devices.move(wide, data))
        return devices.to_host(result)[held]

    def _weight_option(self, table: "_Table", weight: Array) -> dict[str, Array]:
        if weight is None:
            return {}
        if not has_fit_parameter(self.transformer, "sample_weight"):
            raise ValueError(
                f"sample_weight was given, but {self} takes none, and would count "
                "every sample alike."
            )
        return {"sample_weight": table.per_row(devices.move(weight, table.data))}

    def _check_order(self) -> None:
        """A ColumnTransformer, for one, keeps the shape but moves the columns."""
        try:
            given = list(_sklearn.check_feature_names_in(self.transformer))
            found = self.transformer.get_feature_names_out()
        except (AttributeError, ValueError):  # it has no names to tell by
            return
        known = set(given)
        found = [n if n in known else str(n).partition("__")[2] for n in found]
        if found != given and sorted(found) == sorted(given):
            raise self._reordered()

    def _reordered(self) -> ValueError:
        return ValueError(
            f"{self} reorders its columns, so its results would return to the wrong "
            "places. Give each of its parts a group of its own."
        )

    def _check_layout(self, result: Array, data: Array) -> None:
        found, given = tuple(np.shape(result)), tuple(data.shape)
        if found != given:
            raise ValueError(
                f"{self} turned the shape {given} into {found}, but must keep it, so "
                "that each result returns to its place. Put a step that changes the "
                "shape after this one, in a Pipeline."
            )
        if frames.is_frame(result) and (before := frames.labels(data)):
            after = frames.labels(result) or []
            if after != before and set(after) == set(before):
                raise self._reordered()


class _Table:
    """A copy of a part as (positions, channels), with NaN for what is hidden. For a
    member made of this package's steps alone, it keeps the part's shape."""

    def __init__(self, member: ForeignMember, part: Array, mask: Array) -> None:
        if devices.is_dask(part):
            raise member.dask_error()
        if several.kind_of(part):
            raise TypeError(
                f"{member} takes one array, but got several. Give each its own clone "
                "with MultiInputHybrid(remainder=...)."
            )
        self._part, self._shape = part, tuple(part.shape)
        self.unrolled = len(self._shape) > 2 and not is_all_ours(member.transformer)
        self._axis = self._channel_axis(member)
        tags = get_tags(member.transformer)
        dispatch = _sklearn.current_config()["array_api_dispatch"]
        data = part
        if devices.is_foreign(part) and not (dispatch and tags.array_api_support):
            data = devices.to_host(part)

        masks.check_column_order(mask, part)
        self._keep = masks.read_mask(mask, self._shape, self._axis, data)
        self.hid = masks.hides(self._keep)
        if not (self.hid or (_is_ma(part) and np.ma.is_masked(part))):
            data = _private_copy(data)
        elif tags.input_tags.allow_nan:
            data = self._with_nan(data)
        else:
            raise ValueError(
                f"A mask hides some values from {member}, which does not allow NaN "
                "and so cannot leave them out. Use one of this package's scalers."
            )

        if self.unrolled:
            xp = devices.namespace(data)
            channels = self._shape[self._axis]
            data = xp.reshape(xp.moveaxis(data, self._axis, -1), (-1, channels))
        self.data, self.data_axis = data, 1 if self.unrolled else self._axis

    def _channel_axis(self, member: ForeignMember) -> int:
        shape, transformer = self._shape, member.transformer
        given = member.channel_axis if len(shape) > 2 else 1
        if not self.unrolled:
            own = getattr(first_step(transformer), "channel_axis", None)
            return Axes.of(shape, given if own is None else own).columns
        axis = Axes.of(shape, given).columns
        # 1 is where the table has them. Array other value was meant for the N-D data.
        if (own := other_axis(transformer, 1, axis, axis - len(shape))) is not None:
            raise ValueError(
                f"{member} has a step with channel_axis={own}, but gets the data of "
                f"shape {shape} as a table of the channels on axis {axis}. Make it a "
                "member of a MultiInputHybrid with that step's channel_axis."
            )
        return axis

    def is_void(self, weight: Array) -> bool:
        """Whether there is nothing to learn from, which scikit-learn would refuse."""
        keep = self._keep
        return (
            math.prod(self._shape) == 0
            or (weight is not None and not devices.to_host(weight).any())
            or (keep is not None and not devices.namespace(keep).any(keep))
            or (_is_ma(self._part) and self._part.count() == 0)
        )

    def per_row(self, values: Array) -> Array:
        """One value per sample, repeated for each of the sample's positions."""
        if not self.unrolled:
            return values
        samples = self._shape[0]
        repeats = self.data.shape[0] // max(samples, 1)
        return several.take_rows(values, np.repeat(np.arange(samples), repeats))

    def restore(self, result: Array) -> Array:
        """The transformer's result with the part's shape, masks and device."""
        part = self._part
        if frames.is_frame(result) and frames.is_frame(part) and not self.hid:
            return result
        if issparse(result):
            if issparse(part):
                return result
            result = result.toarray()
        elif frames.is_frame(result) or not hasattr(result, "shape"):
            result = np.asarray(result)
        xp = devices.namespace(result)
        if self.unrolled:
            shape = list(self._shape)
            shape.append(shape.pop(self._axis))
            result = xp.moveaxis(xp.reshape(result, tuple(shape)), -1, self._axis)
        if self.hid:
            keep = xp.astype(devices.move(self._keep, result), xp.bool)
            result = xp.where(keep, result, 0)
        if _is_ma(part):
            hidden = np.ma.getmaskarray(part).copy()
            return np.ma.MaskedArray(np.where(hidden, 0, result), hidden)
        return devices.move(result, part) if devices.is_foreign(part) else result

    def _with_nan(self, data: Array) -> Array:
        array = nan_for_masked(as_array(data))
        xp = devices.namespace(array)
        if not devices.is_floating(array):
            array = xp.astype(array, devices.widest_float(array))
        if self._keep is not None:
            array = xp.where(xp.astype(self._keep, xp.bool), array, math.nan)
        return frames.frame_like(array, data) if frames.is_frame(data) else array


def _private_copy(data: Array) -> Array:
    """The transformer may have been told to work in place."""
    if isinstance(data, np.ndarray):
        return np.array(data)
    return devices.copied(data) if devices.is_foreign(data) else copy.deepcopy(data)


def _is_ma(part: Array) -> bool:
    return isinstance(part, np.ma.MaskedArray)


def _has_gradient(part: Array) -> bool:
    return devices.is_tensor(part) and part.requires_grad
