"""What another library's estimator needs: a table, with NaN for what is hidden."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from scipy.sparse import issparse
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit.compose._routing import Metadata, all_in
from sklearn_normkit.compose._samples import is_per_sample
from sklearn_normkit.compose._steps import Call, learns

Run = Callable[[Array, Array, Metadata], Array]
"""From X, y and their metadata to a result; or to None, if it only learns."""


def on_table(run: Run, X: Array, y: Array, offered: Metadata, axis: int) -> Array:
    """``run`` on N-D data as (positions, channels). The result has X's axes again."""
    X = as_array(X) if is_data_array(X) else X
    shape = tuple(X.shape)
    positions = (*shape[:axis], *shape[axis + 1 :])
    samples = np.repeat(np.arange(shape[0]), math.prod(positions[1:]))

    def unrolled(value: Array) -> Array:
        if getattr(value, "ndim", 0) == len(shape):
            xp = devices.namespace(value)
            value = value if value is X else xp.broadcast_to(value, shape)
            return xp.reshape(xp.moveaxis(value, axis, -1), (-1, shape[axis]))
        return per_row(value)

    def per_row(value: Array) -> Array:
        fits = is_per_sample(value, shape[0])
        return several.take_rows(value, samples) if fits else value

    result = run(unrolled(X), per_row(y), {k: unrolled(v) for k, v in offered.items()})
    if result is None:
        return None
    result = dense(result)
    check_rows(result, len(samples))
    xp, width = devices.namespace(result), math.prod(result.shape[1:])
    return xp.moveaxis(xp.reshape(result, (*positions, width)), -1, axis)


def dense(result: Array) -> Array:
    """A result as an array of its own library, or else of NumPy."""
    if issparse(result):
        return result.toarray()
    return result if devices.is_foreign(result) else np.asanyarray(result)


def check_rows(result: Array, rows: int) -> None:
    shape = (len(result),) if isinstance(result, list) else tuple(np.shape(result))
    if shape[:1] != (rows,):
        raise ChangedRows(f"turned {rows} rows into the shape {shape}")


class ChangedRows(ValueError):
    """What a member did. It adds its own name."""


def shown_by(X: Array, mask: Array) -> Array:
    """Where neither the mask nor ``numpy.ma`` hides X; None if that is everywhere."""
    keep = mask if masks.is_given(mask) and masks.hides(mask) else None
    if keep is not None:
        keep = devices.namespace(keep).astype(keep, devices.namespace(keep).bool)
    if np.ma.is_masked(X) if isinstance(X, np.ma.MaskedArray) else False:
        return ~X.mask if keep is None else keep & ~X.mask
    return keep


def mask_after(mask: Array, X: Array, result: Array) -> Array:
    """The mask of a result. In one of another shape, only whole rows stay hidden."""
    shape = tuple(getattr(result, "shape", ()))
    if not masks.is_given(mask) or shape == tuple(X.shape):
        return mask
    xp = devices.namespace(mask)
    rows = xp.any(xp.astype(mask, xp.bool), axis=tuple(range(1, mask.ndim)))
    return xp.reshape(rows, (-1, *[1] * (len(shape) - 1)))


def through_nan(call: Call, X: Array, y: Array, mask: Array, who: str) -> Array:
    """Make a call to a step that knows no masks, and hide its result as X was."""
    masked, shown = isinstance(X, np.ma.MaskedArray), shown_by(X, mask)
    if shown is None:
        result = _in_order(call(X.data if masked else X, y), X)
        wrap = masked and call.has_result
        return np.ma.MaskedArray(dense(result), False) if wrap else result
    allows_nan, stateless = (
        get_tags(call.step).input_tags.allow_nan,
        not learns(call.step),
    )
    if not (allows_nan or stateless):
        raise ValueError(
            f"A mask hides some values from {who}, which does not allow NaN and so "
            "cannot leave them out. Use one of this package's scalers."
        )
    values = _with_nan(X.data if masked else X, shown)
    data = frames.frame_like(values, X) if frames.is_frame(X) else values
    result = _stateless(call, data, y, values, shown) if stateless else call(data, y)
    if not call.has_result:
        return None
    check_rows(result, X.shape[0])
    result = _in_order(result, X)
    array = dense(result)
    xp = devices.namespace(array)
    array = array[:, None] if array.ndim == 1 else array
    shown = devices.move(shown, array)
    keep = mask_after(shown, X, array)
    if stateless and devices.is_floating(array) and devices.is_floating(values):
        real = mask_after(~xp.isnan(devices.move(values, array)), X, array)
        touched = xp.any(~shown, axis=tuple(range(1, shown.ndim)))
        touched = xp.reshape(touched, (-1, *[1] * (array.ndim - 1)))
        if keep is shown and xp.any(xp.isnan(array) & real & touched):
            raise ValueError(
                f"{who} gets hidden entries as NaN, and turned a visible one into NaN, "
                "so it mixes the entries of a row. Fill the hidden ones first, with "
                "fill_value."
            )
    array = xp.where(keep, array, 0)
    if masked:
        hidden = ~mask_after(~np.ma.getmaskarray(X), X, array)
        return np.ma.MaskedArray(array, np.broadcast_to(hidden, array.shape).copy())
    return frames.frame_like(array, result) if frames.is_frame(result) else array


def _in_order(result: Array, X: Array) -> Array:
    """A pandas result whose index is X's in another order, in X's order again. A
    RangeIndex from 0 is what a new frame gets, and says nothing of the rows."""
    if not (frames.is_pandas(X) and hasattr(result, "iloc")) or len(result) != len(X):
        return result
    found, fresh = result.index, sys.modules["pandas"].RangeIndex(len(X))
    if found.equals(X.index) or (type(found) is type(fresh) and found.equals(fresh)):
        return result
    if not (found.is_unique and X.index.is_unique and found.nlevels == X.index.nlevels):
        return result
    order = found.get_indexer(X.index)
    return result if (order < 0).any() else result.iloc[order]


def _with_nan(X: Array, shown: Array) -> Array:
    try:
        array = as_array(X)
    except ValueError:  # text, whose NaN is None
        return np.where(shown, np.asarray(X, dtype=object), np.array(None))
    xp = devices.namespace(array)
    if not devices.is_floating(array):
        array = xp.astype(array, devices.widest_float(array))
    return xp.where(shown, array, math.nan)


def _stateless(call: Call, X: Array, y: Array, values: Array, shown: Array) -> Array:
    """The call, without a check that only our own NaN would fail."""
    xp = devices.namespace(values)
    finite = devices.is_floating(values) and xp.all(xp.isfinite(values) | ~shown)
    with config_context(assume_finite=True if finite else None):
        return call(X, y)


@contextmanager
def checking_no_inverse(model: BaseEstimator, X: Array, mask: Array) -> Iterator[None]:
    """While ``model`` is fitted on X. FunctionTransformer's check of its inverse would
    warn of hidden entries, and refuses any frame but pandas'."""
    odd = shown_by(X, mask) is not None or (
        frames.is_frame(X) and not frames.is_pandas(X)
    )
    steps = (
        [s for s in all_in(model) if isinstance(s, FunctionTransformer)] if odd else []
    )
    checking = [step for step in steps if step.check_inverse]
    try:
        for step in checking:
            step.check_inverse = False
        yield
    finally:
        for step in checking:
            step.check_inverse = True
