"""Finding NaN and infinity in data, weights, gradients and fitted estimators."""

import dataclasses
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse

from sklearn_normkit._engines import devices
from sklearn_normkit._inputs import MultiInput
from sklearn_normkit.compose import MultiInputHybrid

_Parts = Iterable[tuple[str, Any]]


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
    return any(_holds(values, "isnan") for _, values in _search(obj))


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
    found = (
        path.removeprefix(".")
        for path, values in _search(obj)
        if _holds(values, "isnan") or _holds(values, "isinf")
    )
    return list(dict.fromkeys(found))


def _search(obj: Any) -> _Parts:
    if isinstance(obj, Iterator):
        obj = list(obj)
    passed_over = _numbers(obj) is None and _parts(obj) is None
    if passed_over and not isinstance(obj, Number | np.generic | str | bytes | None):
        raise TypeError(
            f"Cannot search an object of type {type(obj).__name__} for NaN. Pass an "
            "array, frame, container, torch module or estimator; for another object, "
            "vars(obj)."
        )
    return _walk(obj, "", (), learned=True)


def _walk(obj: Any, path: str, above: tuple[int, ...], learned: bool) -> _Parts:
    """Each plain array under ``obj``, with its path; none from mere parameters."""
    if id(obj) in above:
        return
    above = (*above, id(obj))
    if _is_estimator(obj) and not _is_module(obj):
        for name, value in _attributes(obj).items():
            if not name.startswith("_"):
                yield from _walk(value, f"{path}.{name}", above, name.endswith("_"))
        return
    if not learned and not isinstance(obj, list | tuple | dict):
        return
    if (values := _numbers(obj)) is not None:
        yield path, values
    for step, part in _parts(obj) or ():
        yield from _walk(part, path + step, above, learned)


def _is_estimator(obj: Any) -> bool:
    return hasattr(type(obj), "get_params") and hasattr(obj, "__dict__")


def _attributes(estimator: Any) -> dict[str, Any]:
    """What it stores. Other properties than the hybrid's could warn or take long."""
    found: dict[str, Any] = vars(estimator)
    if isinstance(estimator, MultiInputHybrid) and estimator.__sklearn_is_fitted__():
        return found | {"named_transformers_": estimator.named_transformers_}
    return found


def _is_module(obj: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(obj, torch.nn.Module)


def _numbers(obj: Any) -> Any:
    """The numbers that ``obj`` itself stores, as a dense array; None if it is none."""
    if isinstance(obj, float | complex | np.inexact):
        return np.asarray(obj)
    if sparse.issparse(obj):
        return obj.tocoo().data
    if isinstance(obj, np.ndarray):
        if obj.dtype.names or obj.dtype == object:
            return None
        return obj.compressed() if isinstance(obj, np.ma.MaskedArray) else obj
    if devices.is_tensor(obj):
        torch = sys.modules["torch"]
        if torch.nn.parameter.is_lazy(obj) or obj.is_meta:
            return np.empty(0)
        if obj.layout != torch.strided:
            return obj.detach().to_sparse().coalesce().values()
    return obj if devices.is_foreign(obj) else None


def _holds(values: Any, test: str) -> bool:
    xp = devices.namespace(values)
    if xp is np:
        inexact = values.dtype.kind in "fc" or "float" in values.dtype.name
    else:
        inexact = xp.isdtype(values.dtype, ("real floating", "complex floating"))
    return inexact and bool(xp.any(getattr(xp, test)(values)))


def _parts(obj: Any) -> _Parts | None:
    """What ``obj`` contains, each with its step of the path; None if it cannot."""
    if isinstance(obj, str | bytes | bytearray | range | Number | np.generic | None):
        return None
    if devices.is_tensor(obj):
        return [(".grad", obj.grad)] if obj.is_leaf or obj.retains_grad else ()
    if _is_module(obj):
        named = [*obj.named_parameters(), *obj.named_buffers()]
        return [(f".{name}", tensor) for name, tensor in named]
    # Before mappings, since a DOK matrix is a dict.
    if sparse.issparse(obj) or devices.is_foreign(obj) or _is_estimator(obj):
        return ()
    if isinstance(obj, np.ndarray):
        return _array_parts(obj)
    if devices.is_dask(obj):
        blocks = obj.to_delayed()
        return (("", block.compute()) for block in getattr(blocks, "flat", blocks))
    if isinstance(obj, MultiInput):
        return [(".inputs", obj.inputs)]
    if isinstance(obj, Mapping):
        return ((f"[{key!r}]", value) for key, value in obj.items())
    if (columns := _columns(obj)) is not None:
        return columns
    if dataclasses.is_dataclass(obj) and not isinstance(obj, type):
        return [(f".{f.name}", getattr(obj, f.name)) for f in dataclasses.fields(obj)]
    if isinstance(obj, Collection):
        return ((f"[{index}]", item) for index, item in enumerate(obj))
    return None


def _array_parts(array: np.ndarray) -> _Parts:
    for name in array.dtype.names or ():
        yield f"[{name!r}]", array[name]
    if array.dtype == object:
        for index, item in np.ma.ndenumerate(array):
            # A loose number is reported as its array is; an inner array by index.
            step = str(list(index)) if index and not isinstance(item, Number) else ""
            yield step, item


def _columns(obj: Any) -> _Parts | None:
    """A frame's series, or a series' array; None for anything else."""
    if nw.dependencies.is_pandas_like_dataframe(obj):
        # Unlike narwhals, this allows repeated names.
        return ((f"[{name!r}]", series) for name, series in obj.items())
    table = nw.from_native(obj, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(table, nw.DataFrame):
        return ((f"[{c.name!r}]", c.to_native()) for c in table.iter_columns())
    if not isinstance(table, nw.Series):
        return None
    if table.dtype in (nw.String, nw.Boolean):
        return ()
    values = table.to_numpy()
    # pandas spells missing text as NaN.
    textual = table.dtype in (nw.Categorical, nw.Enum) and values.dtype == object
    return () if textual else [("", values)]
