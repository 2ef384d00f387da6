"""Finding NaN and infinity in data, weights, gradients and fitted estimators."""

import dataclasses
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any, Literal

import narwhals as nw
import numpy as np
from scipy import sparse

from sklearn_normkit._engines import devices
from sklearn_normkit._inputs import MultiInput
from sklearn_normkit.compose import MultiInputHybrid

_PathsAndValues = Iterable[tuple[str, Any]]
"""Objects, each after the text that leads to it, such as ".coefs_[0]" or "['w']"."""


def any_nan(obj: Any) -> bool:
    """Whether there is a NaN anywhere in an array, container, network or estimator.

    It looks where :func:`find_nonfinite` does, and stops at the first NaN. As in
    clstm's ``anynan``, gradients count and infinity does not.

    Parameters
    ----------
    obj : object
        What to search.

    Returns
    -------
    found : bool
        True if a NaN was found.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import any_nan
    >>> any_nan({"w": np.array([1.0, np.nan])}), any_nan([np.inf])
    (True, False)
    """
    return any(_any_entry("isnan", array) for _, array in _find_arrays(obj))


def find_nonfinite(obj: Any) -> list[str]:
    """List the places that hold NaN or infinity.

    It looks through:

    - arrays of any library, each on its own device; sparse arrays; the fields of
      structured arrays; and the entries of masked arrays that are not masked;
    - the columns of frames, where a null among numbers counts as NaN;
    - mappings, lists, tuples and other collections, dataclasses and ``MultiInput``;
    - torch tensors with their gradients, and modules' parameters and buffers;
    - the learned attributes of estimators (stored, public, and ending in ``_``), a
      hybrid's members, and the estimators among their parameters. A parameter such as
      ``missing_values=nan`` is a setting, and is not reported.

    Any other object inside these is passed over. Dask collections are computed.

    Parameters
    ----------
    obj : object
        What to search: one of the above, a number, or an iterator, which is used up.

    Returns
    -------
    paths : list of str
        One for each array, column or number at fault, such as
        ``"steps[1][1].coefs_[2]"``. The path of ``obj`` itself is ``""``.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import find_nonfinite
    >>> find_nonfinite({"w": [np.ones(3), np.array([0, np.inf])], "loss": np.nan})
    ["['w'][1]", "['loss']"]
    """
    paths = []
    for path, array in _find_arrays(obj):
        if _any_entry("isnan", array) or _any_entry("isinf", array):
            paths.append(path.removeprefix("."))
    # Several arrays can have one path, as the blocks of a Dask array do.
    return list(dict.fromkeys(paths))


def _find_arrays(obj: Any) -> _PathsAndValues:
    """Return an iterator over ``(path, array)`` for all the numbers inside ``obj``.

    An object of a type that cannot be searched raises a TypeError, because finding
    nothing in it would be mistaken for finding it clean.
    """
    if isinstance(obj, Iterator):
        obj = list(obj)
    is_searchable = _extract_numbers(obj) is not None or _list_children(obj) is not None
    is_scalar = isinstance(obj, Number | np.generic | str | bytes | None)
    if not is_searchable and not is_scalar:
        raise TypeError(
            f"Cannot search an object of type {type(obj).__name__} for NaN. Pass an "
            "array, frame, container, torch module or estimator; for another object, "
            "vars(obj)."
        )
    return _walk_arrays(obj, path="", ancestor_ids=(), is_setting=False)


def _walk_arrays(
    obj: Any, path: str, ancestor_ids: tuple[int, ...], *, is_setting: bool
) -> _PathsAndValues:
    """Yield ``(path, array)`` for the numbers in ``obj`` and, recursively, below it.

    ``path`` is the text that leads to ``obj``, such as ".coefs_[0]". ``ancestor_ids``
    holds the ids of the enclosing objects, to detect cycles. ``is_setting`` means that
    ``obj`` is part of an estimator's hyperparameter, where NaN can be deliberate, as in
    ``missing_values=nan``. Then only the estimators inside it are searched.
    """
    if id(obj) in ancestor_ids:
        # The object contains itself, and is already being searched.
        return
    ancestor_ids = (*ancestor_ids, id(obj))

    if _is_estimator(obj) and not _is_torch_module(obj):
        for name, value in _get_stored_attributes(obj).items():
            if name.startswith("_"):
                continue
            # By scikit-learn's convention, the name of what was learned ends in "_".
            yield from _walk_arrays(
                value, f"{path}.{name}", ancestor_ids, is_setting=not name.endswith("_")
            )
        return

    # Within a hyperparameter, only containers are entered, because they may hold
    # estimators, as a pipeline's steps do.
    if is_setting and not isinstance(obj, list | tuple | dict):
        return
    numbers = _extract_numbers(obj)
    if numbers is not None:
        yield path, numbers
    children = _list_children(obj)
    if children is not None:
        for suffix, child in children:
            yield from _walk_arrays(
                child, path + suffix, ancestor_ids, is_setting=is_setting
            )


def _is_estimator(obj: Any) -> bool:
    """Return whether ``obj`` is an instance with ``get_params`` and attributes."""
    return hasattr(type(obj), "get_params") and hasattr(obj, "__dict__")


def _get_stored_attributes(estimator: Any) -> dict[str, Any]:
    """Return an estimator's instance attributes by name.

    Properties are left out, because reading one could warn or take long. The exception
    is the property through which a ``MultiInputHybrid`` shows its fitted transformers.
    """
    attributes: dict[str, Any] = vars(estimator)
    if isinstance(estimator, MultiInputHybrid) and estimator.__sklearn_is_fitted__():
        return attributes | {"named_transformers_": estimator.named_transformers_}
    return attributes


def _is_torch_module(obj: Any) -> bool:
    """Return whether ``obj`` is a ``torch.nn.Module``, without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(obj, torch.nn.Module)


def _extract_numbers(obj: Any) -> Any:
    """Return the entries that an array or a float stores, as a dense array.

    The array stays in its library and on its device. Masked entries are left out. The
    result is None for any other object, and for arrays of objects or of records.
    """
    if isinstance(obj, float | complex | np.inexact):
        return np.asarray(obj)
    if sparse.issparse(obj):
        return obj.tocoo().data
    if isinstance(obj, np.ndarray):
        if obj.dtype.names or obj.dtype == object:
            return None
        if isinstance(obj, np.ma.MaskedArray):
            return obj.compressed()
        return obj
    if devices.is_tensor(obj):
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(obj) or obj.is_meta:
            # These tensors have no values yet.
            return np.empty(0)
        if obj.layout != torch.strided:
            # The tensor is sparse. Converting to COO gives its stored entries.
            return obj.detach().to_sparse().coalesce().values()
    if devices.is_non_numpy(obj):
        # This is a dense array of another library, such as torch, JAX or CuPy.
        return obj
    return None


def _any_entry(test_name: Literal["isnan", "isinf"], array: Any) -> bool:
    """Return whether the named test is true for any entry of an array of any library.

    An array that is neither floating nor complex gives False.
    """
    xp = devices.namespace(array)
    if xp is np:
        # Checking the dtype's name also finds extension types, such as bfloat16.
        is_inexact = array.dtype.kind in "fc" or "float" in array.dtype.name
    else:
        is_inexact = xp.isdtype(array.dtype, ("real floating", "complex floating"))
    if not is_inexact:
        return False
    test = getattr(xp, test_name)
    return bool(xp.any(test(array)))


def _list_children(obj: Any) -> _PathsAndValues | None:
    """Return ``(path suffix, child)`` for each object directly inside ``obj``.

    A suffix is the text that leads from ``obj`` to the child, such as ".grad" or "[0]".
    The result is empty for a known type without children, and None for a scalar or an
    unknown type.
    """
    if isinstance(obj, str | bytes | bytearray | range | Number | np.generic | None):
        return None
    if devices.is_tensor(obj):
        # Only these tensors store a gradient, and torch warns if another is asked.
        if obj.is_leaf or obj.retains_grad:
            return [(".grad", obj.grad)]
        return ()
    if _is_torch_module(obj):
        named_tensors = [*obj.named_parameters(), *obj.named_buffers()]
        return [(f".{name}", tensor) for name, tensor in named_tensors]
    # Sparse matrices and other libraries' arrays hold only numbers, and _walk_arrays
    # enters estimators itself. This test must precede the one for mappings, since a
    # sparse DOK matrix is a dict.
    if sparse.issparse(obj) or devices.is_non_numpy(obj) or _is_estimator(obj):
        return ()
    if isinstance(obj, np.ndarray):
        return _list_fields_and_objects(obj)
    if devices.is_dask(obj):
        # A Dask array gives an ndarray of blocks, and a Dask frame a list. They are
        # computed one at a time, and all are reported under the path of obj.
        blocks = obj.to_delayed()
        return (("", block.compute()) for block in getattr(blocks, "flat", blocks))
    if isinstance(obj, MultiInput):
        return [(".inputs", obj.inputs)]
    if isinstance(obj, Mapping):
        return ((f"[{key!r}]", value) for key, value in obj.items())
    frame_children = _list_frame_children(obj)
    if frame_children is not None:
        return frame_children
    if dataclasses.is_dataclass(obj) and not isinstance(obj, type):
        names = [field.name for field in dataclasses.fields(obj)]
        return [(f".{name}", getattr(obj, name)) for name in names]
    if isinstance(obj, Collection):
        return ((f"[{index}]", item) for index, item in enumerate(obj))
    return None


def _list_fields_and_objects(array: np.ndarray) -> _PathsAndValues:
    """Yield ``(path suffix, child)`` for a structured array or an array of objects.

    The children are its fields or its unmasked entries. Other arrays have none.
    """
    if array.dtype.names:
        for name in array.dtype.names:
            yield f"[{name!r}]", array[name]
    if array.dtype == object:
        for index, item in np.ma.ndenumerate(array):
            # A number is reported under its array's path, as in an array of floats.
            # Anything else, such as an inner array, is reported with its index.
            if array.ndim == 0 or isinstance(item, Number):
                yield "", item
            else:
                yield str(list(index)), item


def _list_frame_children(obj: Any) -> _PathsAndValues | None:
    """Return ``(path suffix, child)`` for a data frame's columns, or a series' array.

    A suffix is the text that leads to the child, such as "['age']". A series of text or
    booleans has no children. An object that is no frame or series gives None.
    """
    if nw.dependencies.is_pandas_like_dataframe(obj):
        # pandas is read directly, because narwhals refuses repeated column names.
        return ((f"[{name!r}]", series) for name, series in obj.items())
    wrapped = nw.from_native(obj, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(wrapped, nw.DataFrame):
        columns = wrapped.iter_columns()
        return ((f"[{column.name!r}]", column.to_native()) for column in columns)
    if not isinstance(wrapped, nw.Series):
        return None

    if wrapped.dtype in (nw.String, nw.Boolean):
        return ()
    values = wrapped.to_numpy()
    if wrapped.dtype in (nw.Categorical, nw.Enum) and values.dtype == object:
        # pandas gives NaN for a missing text category, which is not a numerical error.
        return ()
    return [("", values)]
