"""The dimensions of a DataArray and their labels, held to those of the fit."""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, labels
from sklearn_normkit._inputs.axes import Shape

Coords = dict[Hashable, np.ndarray | None]
"""Some dimensions in order, each with its labels if it has any."""

ROWS, COLUMNS = "the rows of a frame", "the columns of a frame"
"""What stands for the names that the dimensions of a frame lack."""


def is_data_array(X: object) -> bool:
    return frames.is_a(X, "xarray", "DataArray")


def labels_of(X: Array, dims: Sequence[Hashable]) -> Coords:
    """These dimensions' labels, as arrays that can be saved without xarray."""
    indexes = X.indexes
    return {dim: _savable(indexes[dim]) if dim in indexes else None for dim in dims}


def along(X: Array, axes: Sequence[int]) -> Coords | None:
    """The labels of these axes, if X is a DataArray."""
    if not (axes and is_data_array(X)):
        return None
    return labels_of(X, [X.dims[axis] for axis in axes])


def of_sample(sample: Array, axes: Sequence[int]) -> Coords | None:
    """Those of one sample, whose ``axes`` are counted as in a batch. A series is a
    row of a table, and a frame has its columns on the sample's second axis."""
    if frames.is_a(sample, "pandas", "Series") and tuple(axes) == (1,):
        return {COLUMNS: _savable(sample.index)}
    if frames.is_frame(sample) and tuple(axes) == (2,):
        return {COLUMNS: _columns(sample)}
    return along(sample, [axis - 1 for axis in axes])


def are_different(first: Hashable, second: Hashable) -> bool:
    """Whether two dimensions have different names. xarray calls an unnamed one
    "dim_0" or the like, which says nothing."""
    return first != second and not any(
        dim in (ROWS, COLUMNS) or re.fullmatch(r"dim_\d+", str(dim))
        for dim in (first, second)
    )


def places(
    fitted: Coords | None, found: Coords | None, lengths: Shape, by_name: bool
) -> np.ndarray | None:
    """For each channel that was found, its number in the fit; None if nothing has
    moved. Only dimensions that are asked for ``by_name`` may have moved labels."""
    if fitted is None or found is None:
        return None
    if any(map(are_different, fitted, found)):
        raise ValueError(
            f"The channels were fitted along {tuple(fitted)}, but channel_axis now "
            f"means {tuple(found)}. Transpose or rename the dimensions, or name them "
            "in channel_axis in the fitted order."
        )
    orders = [
        _order_along(dim, known, found[dim], length, by_name)
        for dim, known, length in zip(found, fitted.values(), lengths, strict=False)
    ]
    if all((np.diff(order) > 0).all() for order in orders):
        return None
    return np.ravel(np.ravel_multi_index(np.ix_(*orders), lengths))


def in_fitted_order(result: Array, fitted: Coords | None) -> Array:
    """A DataArray whose channels are known to be the fitted ones, in their order."""
    if fitted is None or not is_data_array(result):
        return result
    for dim, found in labels_of(result, list(fitted)).items():
        order = labels.order_for(found, fitted[dim], "X", f"the dimension {dim!r}")
        result = result if order is None else result.isel({dim: order})
    return result


def arrangement_of(X: Array) -> Coords:
    """The dimensions of a DataArray or a frame, with all labels but the samples'."""
    if frames.is_frame(X):
        return {ROWS: None, COLUMNS: _columns(X)}
    return {X.dims[0]: None} | labels_of(X, X.dims[1:])


def restored(X: Array, fitted: Coords, name: str, strict: bool) -> Array:
    """A DataArray in the ``fitted`` arrangement; X itself if nothing has to move.

    If ``strict``, other names or labels than the fit's are an error, unless they
    belong to a window that has moved on.
    """
    if X.dims != tuple(fitted) and set(X.dims) == set(fitted):
        X = X.transpose(*fitted)
    check_unmoved(X.dims, tuple(fitted), name, "the fit")
    if strict and any(map(are_different, X.dims[1:], list(fitted)[1:])):
        raise _other_dimensions(X.dims, tuple(fitted), name, "the fit")
    for dim, known in zip(X.dims[1:], list(fitted.values())[1:], strict=False):
        found = None if known is None else labels_of(X, [dim])[dim]
        if known is None or found is None or labels.are_equal(known, found):
            continue
        if labels.is_reordering(known, found):
            what = f"the dimension {dim!r}"
            X = X.isel({dim: labels.order_for(found, known, name, what)})
        elif strict and not _has_moved_on(known, X.indexes[dim]):
            raise _other_labels(dim, known, found)
    return X


def check_frame(X: Array, fitted: Coords, strict: bool) -> None:
    """As ``restored``, for a frame, which is refused rather than reordered."""
    known = list(fitted.values())[-1]
    found = frames.all_labels(X)
    if len(fitted) != 2 or known is None or len(known) != len(found) or not found:
        return
    # scikit-learn's estimators compare feature names, or find their columns by them.
    if COLUMNS in fitted and isinstance(known[0], str) and isinstance(found[0], str):
        return
    columns = _columns(X)
    strict = strict and not (frames.is_pandas(X) and _has_moved_on(known, X.columns))
    if strict or labels.is_reordering(known, columns):
        problem = "The columns of X differ from those of the fit"
        way_out = "Select the fitted ones, in the same order."
        labels.check_same_order(known, columns, problem, way_out)


def check_unmoved(
    found: Sequence[Hashable], known: Sequence[Hashable], name: str, other: str
) -> None:
    """Raise if a dimension that both have stands in different places."""
    if any(dim in known and known.index(dim) != at for at, dim in enumerate(found)):
        raise _other_dimensions(found, known, name, other)


def _order_along(
    dim: Hashable,
    known: np.ndarray | None,
    found: np.ndarray | None,
    length: int,
    by_name: bool,
) -> np.ndarray:
    if known is None or found is None or labels.are_equal(known, found):
        return np.arange(length)
    order = labels.positions(known, found)
    if not np.array_equal(np.sort(order), np.arange(len(known))):
        raise _other_labels(dim, known, found)
    if not by_name:
        raise ValueError(
            f"The labels of {dim!r} are in another order than in the fit, but a "
            "numbered channel_axis goes by position. Put them in the fitted order; or, "
            f"for a strategy, set channel_axis={dim!r} to match them by label."
        )
    return order


def _other_labels(dim: Hashable, known: np.ndarray, found: np.ndarray) -> ValueError:
    return ValueError(
        f"The labels of the dimension {dim!r} differ from those of the fit: "
        f"{labels.difference(known, found)}. Select the fitted labels, or fit again; "
        f"to go by position, drop them with drop_vars({dim!r})."
    )


def _other_dimensions(
    found: Sequence[Hashable], known: Sequence[Hashable], name: str, other: str
) -> ValueError:
    return ValueError(
        f"{name} has the dimensions {tuple(found)}, but {other} has {tuple(known)}. "
        "Transpose or rename them to agree."
    )


def _has_moved_on(known: np.ndarray, index: Array) -> bool:
    """Whether other labels look like those of a later window: they are dates, or the
    known numbers with one amount added to each."""
    if hasattr(index[0], "year") or isinstance(index[0], np.datetime64):
        return True
    found = np.asarray(index)
    if len(found) != len(known) or not {found.dtype.kind, known.dtype.kind} <= set(
        "iuf"
    ):
        return False
    shifts = found.astype(np.float64) - known
    return bool(np.allclose(shifts, shifts[0], rtol=1e-9, atol=0))


def _columns(frame: Array) -> np.ndarray:
    return _savable(
        frame.columns
        if frames.is_pandas(frame)
        else np.array(frames.all_labels(frame), object)
    )


def _savable(index: Array) -> np.ndarray:
    found = np.array(index)
    if found.dtype != object:
        return found
    plain = (x if type(x) in (str, int, float) else str(x) for x in found)
    return np.fromiter(plain, object)
