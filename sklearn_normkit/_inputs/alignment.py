"""Masks, weights, targets and inputs, lined up with X by their labels.

A DataArray beside a DataArray is matched by name. Any other pair goes by position, once
the labels that both sides have are known to agree.
"""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, frames, labels, names
from sklearn_normkit._inputs.coordinates import is_data_array
from sklearn_normkit._inputs.labels import Labels

_BY_POSITION = "or pass a plain array to go by position."


def labels_along(X: Array, axis: int) -> Labels:
    """Those of the rows or the columns of any container; None if it has none."""
    if is_data_array(X):
        return X.indexes.get(X.dims[axis]) if axis < X.ndim else None
    if axis == 0:
        return X.index if frames.is_a(X, "pandas", "DataFrame", "Series") else None
    table = X._meta if frames.is_dask_frame(X) else X
    return frames.all_labels(table) if axis == 1 and frames.is_frame(table) else None


def matched(
    array: Array, X: Array, name: str, shared: Sequence[Hashable] | None = None
) -> Array:
    """A DataArray with X's labels in X's order, on all or the ``shared`` dimensions."""
    if extra := [dim for dim in array.dims if dim not in X.dims]:
        raise ValueError(
            f"{name} has the dimension {extra[0]!r}, which is not among {X.dims}."
        )
    for dim in array.dims:
        if shared is None or dim in shared:
            array = _taken_along(array, dim, X.indexes.get(dim), name)
    return array


def mask_beside(mask: Array, X: Array, name: str = "mask") -> Array:
    """The mask in a form that applies to X by position."""
    if mask is None or mask is True:
        return mask
    if is_data_array(mask) and is_data_array(X):
        return _spread_over(mask, X, name)
    rows, own_rows = _row_labels(X, mask)
    # A frame made from an array of booleans is numbered, whatever the index of X.
    if not _is_made_from_array(own_rows, rows):
        _check_rows(rows, own_rows, "X", name)
    if _has_two_axes(mask) and _has_two_axes(X):
        labels.check_same_order(
            labels_along(X, 1),
            labels_along(mask, 1),
            f"{name} has the columns of X in another order, or other columns",
            f"Select those of X, as with {name}[X.columns], {_BY_POSITION}",
        )
    return mask


def weight_beside(weight: Array, X: Array) -> Array:
    """Weights go by position, as in scikit-learn, unless they are a DataArray."""
    if is_data_array(weight) and is_data_array(X):
        return _spread_over(weight, X, "sample_weight")
    return by_samples(weight, X, "sample_weight")


def by_samples(array: Array, X: Array, name: str) -> Array:
    """A DataArray with the samples of X first and in order; anything else as it is."""
    if not (is_data_array(array) and array.ndim):
        return array
    if is_data_array(X) and X.dims[0] in array.dims:
        array = array if array.dims[0] == X.dims[0] else array.transpose(X.dims[0], ...)
    elif is_data_array(X) and coordinates.are_different(X.dims[0], array.dims[0]):
        raise ValueError(
            f"{name} has the dimensions {array.dims}, but the samples of X lie along "
            f"{X.dims[0]!r}. Rename its dimension, {_BY_POSITION}"
        )
    order = sample_order(array, X, name)
    return array if order is None else array.isel({array.dims[0]: order})


def sample_order(array: Array, X: Array, name: str) -> np.ndarray | None:
    """The rows of ``array`` that belong to those of X; None if they go by position."""
    found, wanted = _row_labels(array, X)
    if found is None or wanted is None or labels.are_equal(found, wanted):
        return None
    if is_data_array(array) and is_data_array(X):
        return labels.order_for(found, wanted, name, f"the dimension {X.dims[0]!r}")
    if labels.is_numbering(found, wanted):
        return None
    return labels.order_for(found, wanted, name, "the index")


def check_same_samples(inputs: Mapping[Hashable, Array]) -> None:
    """Raise unless several inputs, which go together by position, agree in labels."""
    labelled = [
        (f"input {key!r}", value)
        for key, value in inputs.items()
        if is_data_array(value) or labels_along(value, 0) is not None
    ]
    for at, (name, value) in enumerate(labelled[1:]):
        other, before = labelled[at]
        if is_data_array(value) and is_data_array(before):
            coordinates.check_unmoved(value.dims[:1], before.dims, name, other)
            coordinates.check_unmoved(before.dims[:1], value.dims, other, name)
    indexed = [pair for pair in labelled if labels_along(pair[1], 0) is not None]
    for name, value in indexed[1:]:
        other, first = indexed[0]
        _check_rows(labels_along(first, 0), labels_along(value, 0), other, name)


def check_samples_alike(samples: Sequence[Array], name: str) -> None:
    """Raise unless the samples in a list, which are joined by position, have their
    labels in one order."""
    first = samples[0]
    if frames.is_frame(first):
        for frame in samples:
            names.check_same(frames.labels(first), frames.labels(frame))
    elif is_data_array(first) or frames.is_a(first, "pandas", "Series"):
        for at, sample in enumerate(samples):
            _check_sample(sample, first, f"Sample {at} of {name}")


def _has_two_axes(X: Array) -> bool:
    return frames.is_frame(X) or getattr(X, "ndim", 0) == 2


def _row_labels(first: Array, second: Array) -> tuple[Labels, Labels]:
    """Those of both. A Dask frame's index is computed only to meet one in memory."""
    own, others = labels_along(first, 0), labels_along(second, 0)
    if others is not None and frames.is_dask_frame(first):
        own = first.index.compute()
    elif own is not None and frames.is_dask_frame(second):
        others = second.index.compute()
    return own, others


def _check_rows(first: Labels, second: Labels, whose: str, other: str) -> None:
    labels.check_same_order(
        first,
        second,
        f"The row labels of {whose} and of {other} differ",
        f"Give both the same index, as with .loc or .reindex, {_BY_POSITION}",
    )


def _is_made_from_array(own: Labels, of_X: Labels) -> bool:
    if own is None or of_X is None or labels.are_equal(own, of_X):
        return False
    return labels.is_count(own) and not labels.is_reordering(own, of_X)


def _check_sample(sample: Array, first: Array, name: str) -> None:
    if is_data_array(sample) and is_data_array(first):
        coordinates.check_unmoved(sample.dims, first.dims, name, "sample 0")
    for axis in range(first.ndim):
        known, found = labels_along(first, axis), labels_along(sample, axis)
        if known is None or found is None or labels.are_equal(known, found):
            continue
        if labels.is_reordering(known, found):
            raise ValueError(
                f"{name} has the labels of sample 0 in another order, along axis "
                f"{axis}. Give all the samples one order."
            )


def _taken_along(array: Array, dim: Hashable, wanted: Labels, name: str) -> Array:
    what = f"the dimension {dim!r}"
    order = labels.order_for(array.indexes.get(dim), wanted, name, what)
    return array if order is None else array.isel({dim: order})


def _spread_over(array: Array, X: Array, name: str) -> Array:
    """With all of X's dimensions in order, unless it has only the samples or none."""
    array = matched(array, X, name)
    if array.dims in ((), X.dims[:1]):
        return array
    missing = [dim for dim in X.dims if dim not in array.dims]
    bare = array.drop_vars([dim for dim in missing if dim in array.coords])
    return bare.expand_dims(missing).transpose(*X.dims)
