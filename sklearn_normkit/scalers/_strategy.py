"""How a scaler transforms, and the parameters that all scalers have."""

import math
from inspect import cleandoc
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import Tags

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import is_bool, is_integer, is_real, warn_lost_mask
from sklearn_normkit._engines import devices, transforms
from sklearn_normkit._engines.batch import Batch, Output
from sklearn_normkit._engines.compiled import apply_to_rows
from sklearn_normkit._inputs import frames, masks, names
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.containers import dask
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit._math import Affine
from sklearn_normkit.scalers._fitting import ScalerFitting

T = TypeVar("T")

_LARGEST = {
    "float16": (2 - 2**-10) * 2**15,
    "bfloat16": (2 - 2**-7) * 2**127,
    "float32": (2 - 2**-23) * 2**127,
}

_COMMON_PARAMETERS = """
    channel_axis : int or None, default=1
        Statistics are kept per index of this axis, over all the others. It may be
        negative, but is never axis 0. None keeps one statistic for everything.
    mask_value : float, default=None
        Positions where every channel equals this value are padding: they do not
        count, and become 0. Needs three or more axes.
    fill_value : float, default=None
        What every absent entry becomes. By default NaN stays NaN, a masked array
        keeps its mask, and what ``mask`` or ``mask_value`` hides becomes 0.
    min_divisor : float, default=0.0
        If positive, a floor on every divisor, in place of the rule that gives a
        constant channel the divisor 1. ND4J's rule is 1e-5.
    dtype : floating dtype, default=None
        The dtype of ``transform``'s result. By default floats keep theirs, and
        integers and booleans give float64.
    copy : bool, default=True
        If False, overwrite X where it is a writable NumPy or sparse array of the
        result's dtype."""

_COMMON_ATTRIBUTES = """
    n_samples_seen_ : ndarray of shape (n_channels,)
        The weight counted in each channel.
    n_features_in_ : int
        The number of channels. With ``channel_axis=None``, the width of 2-D data.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        The column names, if X had names that are all strings."""


def with_common_docs(cls: type[T]) -> type[T]:
    """Fill ``{parameters}`` and ``{attributes}`` into a scaler's docstring."""
    # Python 3.13 strips the indentation of docstrings, and earlier versions do not.
    cls.__doc__ = cleandoc(cls.__doc__ or "").format(
        parameters=cleandoc(_COMMON_PARAMETERS), attributes=cleandoc(_COMMON_ATTRIBUTES)
    )
    return cls


class Scaler(ScalerFitting):
    """Base class of the scalers."""

    def __init__(
        self,
        channel_axis: int | None,
        mask_value: float | None,
        fill_value: float | None,
        min_divisor: float,
        dtype: Any,
        copy: bool,
    ) -> None:
        self.channel_axis = channel_axis
        self.mask_value = mask_value
        self.fill_value = fill_value
        self.min_divisor = min_divisor
        self.dtype = dtype
        self.copy = copy

    def transform(self, X: Any, *, mask: Any = None) -> Any:
        """Scale each channel of X.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            With the fitted channels. Its other axes may differ from the fit's.
        mask : array-like or True, default=None
            As in :meth:`fit`. True says that nothing is hidden.

        Returns
        -------
        X_new : array of X's shape, library and device
            A frame gives a NumPy array, unless ``set_output`` says otherwise. A Dask
            collection gives a lazy one.
        """
        if type(X) is np.ndarray and self._is_simple(mask):
            fill = math.nan if self.fill_value is None else self.fill_value
            result = apply_to_rows(X, self._forward(), fill)
            if result is not None:
                return result

        self._check_fitted()
        self._check_params()
        local = dask.stand_in(X) if devices.is_dask(X) else X
        batch = self._read(local, mask if local is X else None, self.mask_value)
        self._check_home(batch.values, "transform")
        if self._has_data:
            self._check_labels(frames.labels(local))
        else:  # fixed statistics have no feature names until fitted
            self._check_order(frames.labels(local))
        self._check_channels(batch)
        if mask is None and self._needs_mask:
            warn_lost_mask(type(self).__name__)
        if local is not X:
            return self._map_lazily(
                X, mask, self.mask_value, self._forward(), self.dtype
            )
        return self._as_requested(self._map(batch, self._forward(), self.dtype), X)

    def inverse_transform(
        self, X: Any, *, mask: Any = None, channels: Any = None, dtype: Any = None
    ) -> Any:
        """Undo the scaling.

        Scaled padding cannot be told from data, so ``mask_value`` is not looked for.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            Scaled data. It may be 1-D if it holds a single channel.
        mask : array-like or True, default=None
            As in :meth:`fit`.
        channels : int, str or list of them, default=None
            The channels that X holds, in order, if it does not hold them all.
        dtype : dtype, default=None
            The dtype of the result. An integer dtype rounds and clips.

        Returns
        -------
        X_original : array of X's shape, library and device
            A frame gives a frame if ``set_output`` asks for one.
        """
        self._check_fitted()
        self._check_params()
        if dtype is not None and _dtype_kind(dtype) not in ("float", "integer"):
            raise ValueError(
                f"dtype must be a floating or integer dtype, got {dtype!r}."
            )
        affine, chosen = self._affine.inverse(), None
        fitted = self.__dict__.get("feature_names_in_")
        if channels is not None:
            chosen = names.channel_indices(channels, self.n_features_in_, fitted)
            fitted = None if fitted is None else fitted[chosen]
            affine = affine if self.channel_axis is None else affine.take(chosen)

        local = dask.stand_in(X) if devices.is_dask(X) else X
        found = names.feature_names(labels := frames.labels(local))
        names.check_same(fitted, found)
        if chosen is None:
            self._check_order(labels)
        local, flat = self._as_column(local, affine)
        batch = self._read(local, None if devices.is_dask(X) else mask, None)
        self._check_home(batch.values, "inverse_transform")
        if chosen is not None:
            hint = f" They are those of channels={channels!r}."
            self._check_width(self._width_of(batch) or len(chosen), len(chosen), hint)
        elif not flat:
            self._check_channels(batch)

        if devices.is_dask(X):
            return self._map_lazily(X, mask, None, affine, dtype)
        result = self._map(batch, affine, dtype, chosen)
        if flat:
            return result[flat]
        if labels is None:
            return result
        if found is None:
            found = self.get_feature_names_out()[
                slice(None) if chosen is None else chosen
            ]
        return self._as_requested(result, X, found)

    def _forward(self) -> Affine:
        return self._affine

    def _is_simple(self, mask: Any) -> bool:
        """Whether a plain table needs nothing but the arithmetic."""
        state = self.__dict__
        return (
            "_affine" in state
            and (mask is True or (mask is None and not self._needs_mask))
            and "feature_names_in_" not in state
            and self.channel_axis in (1, -1)
            and not self._pooled
            and self.mask_value is None
            and (self.fill_value is None or is_real(self.fill_value))
            and self.dtype is None
            and self.copy
            and (self._home is None or type(self._home) is np.ndarray)
            and _sklearn.output_setting(self) == "default"
        )

    def _map(self, batch: Batch, affine: Affine, dtype: Any, chosen: Any = None) -> Any:
        values, fill = batch.values, self.fill_value
        if dtype is None:
            dtype = values.dtype
            if not devices.is_floating(values):
                dtype = devices.widest_float(values)
        output = Output(devices.dtype_name(dtype), 0.0, math.nan)
        if fill is not None:
            _check_fill(fill, output.dtype, batch)
            output = output._replace(hidden_fill=float(fill), nan_fill=float(fill))
        if self.channel_axis is None:
            affine = affine.take(np.zeros(batch.channels, int))
        if issparse(values):
            batch.values = values.tocsr()
        # Making a frame of the result could still fail, and X must then be intact.
        in_place = not self.copy and _sklearn.output_setting(self) == "default"
        with self._explaining_infinity(batch, chosen):
            result = transforms.apply(batch, affine, output, in_place)
        if batch.hidden is None or fill is not None:
            return result
        return np.ma.MaskedArray(result, batch.hidden.copy())

    def _map_lazily(
        self, X: Any, mask: Any, padding: Any, affine: Affine, dtype: Any
    ) -> Any:
        twin = self._copy()  # later fits must not reach a graph that has yet to run
        twin.copy = True  # nor may a task overwrite the chunk that it is given

        def run(chunk: Any, keep: Any, span: slice) -> Any:
            part = affine.take(span)
            chunk, flat = twin._as_column(chunk, part)
            result = twin._map(twin._read(chunk, keep, padding), part, dtype)
            return result[flat] if flat else result

        empty = dask.stand_in(X)
        axis = resolve_axis(self.channel_axis, empty.shape) if empty.ndim > 1 else None
        meta = run(empty, None, slice(None))
        return dask.map_chunks(run, X, mask, axis, meta, split_channels=padding is None)

    def _as_column(self, X: Any, affine: Affine) -> tuple[Any, tuple[Any, ...]]:
        """1-D data of a single channel with the axes that a scaler needs, and the
        index that removes them again; other data as it is, and no index."""
        if affine.table.shape[1] > 1 or frames.is_frame(X) or issparse(X):
            return X, ()
        X = as_array(X)
        if X.ndim != 1:
            return X, ()
        extra = abs(self.channel_axis or 1)
        return X[(slice(None), *[None] * extra)], (slice(None), *[0] * extra)

    def _check_params(self) -> None:
        axis, floor = self.channel_axis, self.min_divisor
        self._require(
            axis is None or (is_integer(axis) and axis != 0),
            "channel_axis",
            "None, or an integer other than 0, the axis of the samples",
        )
        for name in ("mask_value", "fill_value"):
            value = getattr(self, name)
            self._require(value is None or is_real(value), name, "a number or None")
        self._require(
            is_real(floor) and 0 <= floor < math.inf,
            "min_divisor",
            "a finite number, 0 or more",
        )
        self._require(
            self.dtype is None or _dtype_kind(self.dtype) == "float",
            "dtype",
            "a floating dtype or None",
        )
        self._require(is_bool(self.copy), "copy", "True or False")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self.dtype is not None and _dtype_kind(self.dtype) == "float":
            tags.transformer_tags.preserves_dtype = [devices.dtype_name(self.dtype)]
        return tags


def _dtype_kind(dtype: Any) -> str | None:
    try:
        name = devices.dtype_name(dtype)
    except (TypeError, ValueError):
        return None
    if name.startswith(("float", "bfloat")):
        return "float"
    return "integer" if name.startswith(("int", "uint")) else None


def _check_fill(fill: float, dtype: str, batch: Batch) -> None:
    if _LARGEST.get(dtype, math.inf) < abs(fill) < math.inf:
        raise ValueError(f"fill_value={fill} does not fit in the result's {dtype}.")
    if fill != 0 and issparse(batch.values) and masks.hides(batch.keep):
        raise ValueError(
            f"Filling the masked entries with fill_value={fill} would make sparse X "
            "dense. Use fill_value=0, or pass a dense array."
        )
