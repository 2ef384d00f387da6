"""Another library's transformer as a member, or a Pipeline of any."""

import copy
import math
import re
import sys
from dataclasses import replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit import _sklearn
from sklearn_normkit._base.parameters import is_integer
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._base.transformer import Transformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, lost_mask, masks, several
from sklearn_normkit._inputs.alignment import by_samples, mask_beside
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import WEIGHT, Metadata
from sklearn_normkit.compose._samples import take_metadata, take_samples
from sklearn_normkit.compose._steps import (
    Call,
    calls_of,
    channel_axis_of,
    first_step,
    is_all_ours,
    learners,
    learns,
    other_axis,
    requires_mask,
    steps_of,
)
from sklearn_normkit.compose._weights import fit_with_weights
from sklearn_normkit.compose.members import _tables
from sklearn_normkit.compose.members._members import Member, Subset, with_mask
from sklearn_normkit.scalers import Strategy


class ForeignMember(Member):
    """Each step gets a copy of the part in a form that it takes."""

    @property
    def has_data(self) -> bool:
        try:
            for step in learners(self.transformer):
                check_is_fitted(step)
        except NotFittedError:
            return False
        return True

    def check_learned(self) -> None:
        if not self.has_data:
            raise ValueError(
                f"{self} has nothing to fit: every value is masked or has a weight of "
                "zero."
            )
        with self.named_in_errors():
            for step in learners(self.transformer):
                if isinstance(step, StreamingTransformer):
                    step._check_learned()

    def check_partner(self, other: Member) -> None:
        mine, theirs = (_without_learner(m.transformer) for m in (self, other))
        if mine != theirs:
            raise ValueError(
                f"Cannot merge {self}: the steps that learn nothing differ, or are in "
                f"another order. One has {mine}, the other {theirs}."
            )

    def merged(self, other: Member) -> Self:
        merged = copy.deepcopy((self if self.has_data else other).transformer)
        if self.has_data and other.has_data:
            pairs = zip(learners(merged), learners(other.transformer), strict=True)
            with self.named_in_errors():
                for mine, theirs in pairs:
                    mine.__dict__ = vars(mine.merge(theirs))
        return replace(self, transformer=merged, masked=self.masked or other.masked)

    def check_mask(self, offered: Metadata) -> None:
        """Raise if a mask hid something in fitting, and none is on offer now."""
        needed = self.masked and requires_mask(self.transformer)
        lost_mask.check_mask(offered.get("mask"), needed, str(self))

    def dask_error(self) -> TypeError:
        return TypeError(
            f"Dask input works with this package's scalers only, not with {self}. "
            "Compute the data first, or use a Strategy, such as StandardizeStrategy."
        )

    def _learn(
        self, method: str, part: Array, y: Array, offered: Metadata
    ) -> tuple[Self, Array]:
        data, given = self._read(devices.detached(part), offered)
        samples, mask = several.samples_in(part), given.get("mask")
        if samples == 0 or (self.learns and _is_void(part, mask, given.get(WEIGHT))):
            if method == "partial_fit":
                return self, None
            raise ValueError(f"{self} has nothing to fit: every value is masked.")
        hid = masks.is_given(mask) and masks.hides(mask)
        hid = hid and not all(map(_reads_masks, steps_of(self.transformer)))
        transformer = copy.deepcopy(self.transformer)
        member = replace(self, transformer=transformer, masked=self.masked or hid)

        # Where it exists, fit_transform may differ on purpose, as TargetEncoder's does.
        fit = "fit" if method == "fit_transform" and _has_gradient(part) else method
        with _tables.checking_no_inverse(transformer, data, mask):
            result = member._run(fit, data, y, given)
        member._check_order()
        if fit == "fit_transform":
            return member, self._like(result, part)
        if method == "fit_transform":
            return member, member._apply("transform", part, with_mask(offered), None)
        return member, member.tried_out(part, offered) if member.has_data else None

    def tried_out(self, part: Array, offered: Metadata) -> Array:
        """The transform of enough rows to show its layout. A function may make its
        columns from the values at hand, and so needs them all."""
        part, samples = devices.detached(part), several.samples_in(part)
        rows: slice | np.ndarray = slice(2)
        weight: Array = offered.get(WEIGHT)
        if np.shape(weight) == (samples,):
            # An encoder may not know the categories in rows of no weight.
            counted = np.flatnonzero(devices.to_host(weight))[:2]
            rows = counted if len(counted) else rows
        head = take_samples(part, rows, samples)
        few = with_mask(take_metadata(offered, rows, samples))
        result = self._apply("transform", head, few, None)
        same = getattr(result, "shape", 0) == getattr(head, "shape", 0)
        same = same and frames.labels(result) in (None, frames.labels(head))
        if same or hasattr(self.transformer, "get_feature_names_out"):
            return result
        return self._apply("transform", part, with_mask(offered), None)

    def _apply(
        self, method: str, part: Array, offered: Metadata, subset: Subset | None
    ) -> Array:
        if method == "transform":
            self.check_mask(offered)
        data, offered = self._read(part, offered)
        if _has_gradient(part) and not devices.is_foreign(data):
            raise ValueError(
                f"{self} would cut the tensor's gradient. Detach it first, or use one "
                "of this package's scalers."
            )
        if subset is not None:
            return self._like(self._invert_subset(data, offered, subset), part)
        result = self._run(method, data, None, offered)
        if (
            method != "transform"
            and frames.is_frame(part)
            and not frames.is_pandas(part)
        ):
            result = _with_null_for_rare(first_step(self.transformer), result)
        return self._like(result, part)

    def _read(self, part: Array, offered: Metadata) -> tuple[Array, Metadata]:
        """A copy of the part, since the transformer may have been told to work in
        place; and its weights and masks, lined up with it."""
        if devices.is_dask(part):
            raise self.dask_error()
        if several.kind_of(part):
            raise TypeError(
                f"{self} takes one array, but got several. Give each its own clone "
                "with MultiInputHybrid(remainder=...)."
            )
        if isinstance(part, np.ndarray):
            data = part.copy("K") if np.ma.isMaskedArray(part) else np.array(part)
        elif not devices.is_foreign(part):
            data = copy.deepcopy(part)
        elif self._works_on_devices():
            data = devices.copied(part)
        else:
            data = np.array(devices.to_host(part))
        found = dict(offered)
        if WEIGHT in found:
            found[WEIGHT] = devices.move(by_samples(found[WEIGHT], part, WEIGHT), data)
        for name in found.keys() & _routing.mask_names(self.transformer):
            if masks.is_given(found[name]) and hasattr(data, "shape"):
                found[name] = mask_beside(found[name], part, name)
                shape = tuple(data.shape)
                found[name] = masks.read_mask(
                    found[name], shape, self._axis(data), data
                )
        return data, found

    def _works_on_devices(self) -> bool:
        dispatch = _sklearn.current_config()["array_api_dispatch"]
        return bool(dispatch and get_tags(self.transformer).array_api_support)

    def _axis(self, X: Array) -> int:
        """Where X has its channels."""
        shape, model = tuple(X.shape), self.transformer
        given = self.channel_axis if len(shape) > 2 else 1
        if len(shape) <= 2 or is_all_ours(model):
            own = channel_axis_of(first_step(model))
            return Axes.of(shape, own if is_integer(own) else given).columns
        axis = Axes.of(shape, given).columns
        # 1 is where the table has them. Any other value was meant for the N-D data.
        if (own := other_axis(model, 1, axis, axis - len(shape))) is not None:
            raise ValueError(
                f"{self} has a step with channel_axis={own}, but gets the data of "
                f"shape {shape} as a table of the channels on axis {axis}. Make it a "
                "member of a MultiInputHybrid with that step's channel_axis."
            )
        return axis

    def _run(self, method: str, X: Array, y: Array, offered: Metadata) -> Array:
        """All the steps' calls. They see N-D data as one table, unless ours among
        them can have it whole."""
        model = self.transformer

        def run(X: Array, y: Array, offered: Metadata) -> Array:
            calls = calls_of(model, method, offered)
            table = frames.is_frame(X) or (type(X) is np.ndarray and X.ndim == 2)
            simple = table and not offered and method in ("fit", "fit_transform")
            if simple and isinstance(model, Pipeline):  # with its cache and callbacks
                calls = [Call(model, method, offered)]
            mask = offered.get("mask")
            for call in calls:
                share = {**call.offered, **_routing.given(mask=mask)}
                call = call._replace(offered=share)
                if WEIGHT in share and "fit" in call.method:
                    result = fit_with_weights(self._call, call, X, y, self.title)
                else:
                    result = self._call(call, X, y)
                if call.has_result:
                    X, mask = result, _tables.mask_after(mask, X, result)
            return None if method in ("fit", "partial_fit") else X

        # A function gets an array as it is, and would warn that it returns no frame.
        bare = isinstance(
            first_step(model), FunctionTransformer
        ) and not frames.is_frame(X)
        try:
            with config_context(transform_output="default" if bare else None):
                if getattr(X, "ndim", 0) > 2 and not self._stays_whole(X):
                    return _tables.on_table(
                        run, X, self._needed(y), offered, self._axis(X)
                    )
                result = run(X, y, offered)
            if result is not None:
                _tables.check_rows(result, several.samples_in(X))
        except _tables.ChangedRows as error:
            raise self.changed_rows(str(error)) from None
        return result

    def _stays_whole(self, X: Array) -> bool:
        steps = list(steps_of(self.transformer))
        others = [step for step in steps if not isinstance(step, Transformer)]
        if not others:
            return True
        axis = self._axis(X)
        return (
            len(others) < len(steps)
            and not any(map(learns, others))
            and other_axis(self.transformer, axis, axis - X.ndim) is None
        )

    def _needed(self, y: Array) -> Array:
        steps = steps_of(self.transformer)
        return y if any(get_tags(step).target_tags.required for step in steps) else None

    def _call(self, call: Call, X: Array, y: Array) -> Array:
        step = call.step
        if call.method == "inverse_transform":
            if isinstance(step, SimpleImputer) and not step.add_indicator:
                return X  # nothing tells which values were filled in
            check_has_inverse(step, self.title)

        def run(X: Array, y: Array, offered: Metadata) -> Array:
            if _reads_masks(step):
                return call._replace(offered=offered)(X, y)
            rest = {name: value for name, value in offered.items() if name != "mask"}
            who = f"{type(step).__name__} in {self.title}"
            X = _as_expected(step, call.method, X)
            return _tables.through_nan(
                call._replace(offered=rest), X, y, offered.get("mask"), who
            )

        if getattr(X, "ndim", 0) > 2 and not is_all_ours(step):
            return _tables.on_table(run, X, None, call.offered, self._axis(X))
        return run(X, y, call.offered)

    def _like(self, result: Array, part: Array) -> Array:
        """A result on the part's device, and sparse or a frame only if the part is."""
        if issparse(result) and issparse(part):
            return result
        if frames.is_series(result):
            result = nw.from_native(result, series_only=True).to_frame().to_native()
        if frames.is_frame(result) and frames.is_frame(part):
            before, after = frames.labels(part) or [], frames.labels(result) or []
            fitted = list(getattr(self.transformer, "feature_names_in_", before))
            if after not in (before, fitted) and set(after) == set(before):
                raise self._reordered()
            return result
        if isinstance(result, list) and len({np.shape(item) for item in result}) > 1:
            return result  # sequences that have lost their padding
        result = _tables.dense(result)
        result = result[:, None] if result.ndim == 1 else result
        return devices.move(result, part) if devices.is_foreign(part) else result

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

    def _invert_subset(self, data: Array, offered: Metadata, subset: Subset) -> Array:
        """Zeros stand in for the columns that are not there."""
        if not all(map(_keeps_columns_apart, steps_of(self.transformer))):
            raise self.inseparable()
        axis = self._axis(data)
        held: Array = (*[slice(None)] * axis, subset.channels)
        shape = (*data.shape[:axis], subset.width, *data.shape[axis + 1 :])

        def widened(narrow: Array, blank: Array) -> Array:
            blank[held] = narrow if np.ma.isMA(narrow) else devices.to_host(narrow)
            return devices.move(blank, data) if devices.is_foreign(data) else blank

        values = as_array(data)
        zeros = np.ma.zeros if np.ma.isMA(values) else np.zeros
        dtype = np.result_type(devices.to_host(values[:0, ...]), 0.0)
        found = dict(offered)
        for name in found.keys() & _routing.mask_names(self.transformer):
            if masks.is_given(found[name]):
                found[name] = widened(found[name], np.ones(shape, bool))
        wide = widened(values, zeros(shape, dtype))
        result = _tables.dense(self._run("inverse_transform", wide, None, found))
        return (result if np.ma.isMA(result) else devices.to_host(result))[held]


def _reads_masks(step: BaseEstimator) -> bool:
    """Whether masks are left to the step, rather than turned into NaN for it."""
    if isinstance(step, Transformer):
        return _routing.takes(step, "transform", "mask")
    return bool(_routing.requests_for(step, "mask"))


def _keeps_columns_apart(step: BaseEstimator) -> bool:
    func = getattr(step, "inverse_func", None)
    return isinstance(step, OneToOneFeatureMixin | Strategy) or isinstance(
        func, np.ufunc
    )


def _as_expected(step: BaseEstimator, method: str, X: Array) -> Array:
    """A text vectorizer takes one column, and some inverses warn of missing names."""
    if len(getattr(X, "shape", ())) != 2:
        return X
    if method != "inverse_transform":
        tags = get_tags(first_step(step) or step).input_tags
        flat = X.shape[1] == 1 and not tags.two_d_array and (tags.string or tags.dict)
        return np.asarray(X)[:, 0] if flat else X
    *_, last = None, *steps_of(step)
    names = getattr(last, "feature_names_in_", ())
    library = sys.modules.get("pandas") or sys.modules.get("polars")
    if library and type(X) is np.ndarray and X.shape[1] == len(names):
        return nw.from_numpy(X, list(names), backend=library).to_native()
    return X


def _with_null_for_rare(encoder: BaseEstimator, result: Array) -> Array:
    """An encoder's inverse has a text for its rare categories, which a typed column of
    anything but text cannot hold."""
    categories = getattr(encoder, "categories_", None)
    if categories is None or getattr(result, "dtype", None) != np.dtype(object):
        return result
    for at, known in enumerate(categories):
        if not any(isinstance(category, str) for category in known):
            result[result[:, at] == "infrequent_sklearn", at] = None
    return result


def _is_void(part: Array, mask: Array, weight: Array) -> bool:
    """Whether there is nothing to learn from, which scikit-learn would refuse."""
    return (
        math.prod(getattr(part, "shape", ())) == 0
        or (weight is not None and not devices.to_host(weight).any())
        or (masks.is_given(mask) and not devices.namespace(mask).any(mask))
        or (isinstance(part, np.ma.MaskedArray) and part.count() == 0)
    )


def _without_learner(model: BaseEstimator) -> list[str]:
    """The steps in words, less the addresses of functions, which pickling changes."""
    texts = ("..." if learns(step) else repr(step) for step in steps_of(model))
    return [re.sub(r" at 0x\w+", "", text) for text in texts]


def _has_gradient(part: Array) -> bool:
    return devices.is_tensor(part) and part.requires_grad


def check_has_inverse(model: BaseEstimator, title: str) -> None:
    """Without an ``inverse_func``, a FunctionTransformer's inverse changes nothing."""
    for step in steps_of(model):
        if (
            isinstance(step, FunctionTransformer)
            and step.func
            and not step.inverse_func
        ):
            raise ValueError(
                f"FunctionTransformer in {title} has no inverse_func, so its func "
                "cannot be undone. Give it one; if nothing needs undoing, give it a "
                "function that returns its argument."
            )
