"""A fitted model as an ONNX graph."""

import copy
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.base import is_regressor

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import frames, names, several
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.interop.onnx._graph import Graph, cannot_export
from sklearn_normkit.interop.onnx._steps import check_exportable, outputs


def to_onnx(model: Any, X: Any) -> Any:
    """Export a fitted model, to be run without Python. It needs the ``onnx`` extra.

    The scalers compute in float64 and round once, as they do here, so a runtime gives
    the same numbers. Steps from other libraries are converted by skl2onnx.

    Parameters
    ----------
    model : fitted estimator
        A scaler, a hybrid on one array or table, ``Flatten``, an MLP, a
        ``NormalizedRegressor``, or a Pipeline or search with any of them.
    X : array-like or numeric data frame
        An example, which gives the dtype and the axes of the graph's input "X". The
        sample axis stays free, and so does any other that the model takes at any
        length, such as time.

    Returns
    -------
    graph : onnx.ModelProto
        A classifier has the outputs "label" and "probabilities"; a transformer or a
        regressor has "variable", in the shape of ``transform`` or ``predict``.

    Raises
    ------
    ValueError
        Naming the step that cannot be exported: ``PadSequences``, one that takes
        several inputs or a separate mask, or one that skl2onnx cannot convert.

    Examples
    --------
    >>> import numpy as np
    >>> from onnxruntime import InferenceSession
    >>> from sklearn_normkit import MinMaxStrategy, to_onnx
    >>> X = np.array([[[2.0, 4.0, 6.0]]])
    >>> graph = to_onnx(MinMaxStrategy(fill_value=-1).fit(X), X)
    >>> session = InferenceSession(graph.SerializeToString())
    >>> session.run(None, {"X": np.array([[[3.0, np.nan]]])})
    [array([[[ 0.25, -1.  ]]])]
    """
    # skl2onnx lags behind scikit-learn, and may then fail on import. Our own steps do
    # without it, so here it only has to be installed.
    if find_spec("skl2onnx") is None:
        require("skl2onnx", extra="onnx", needed_by="to_onnx")
    check_exportable(model)
    graph = Graph(_example(model, X))
    expected = _try_out(model, X)
    results = outputs(graph, model, graph.input)
    if is_regressor(model):
        results["variable"] = graph.rows(results["variable"], expected.shape[1:])
    return graph.finish(type(model).__name__, results)


def _example(model: Any, X: Any) -> np.ndarray:
    if several.kind_of(X):
        raise cannot_export(model, "X holds several inputs, and the graph has one.")
    array = as_array(X)
    if isinstance(array, np.ma.MaskedArray):
        raise cannot_export(
            model, "a tensor has no mask. Mark the absent values of X with NaN."
        )
    Axes.of(array.shape)
    if array.shape[0] == 0:
        raise ValueError("X has no samples, but to_onnx needs one as an example.")
    return to_host(array[:1, ...])


def _try_out(model: Any, X: Any) -> Any:
    """The model's own result for one sample, so that it checks X as it always does."""
    first = several.take_rows(X, slice(1)) if frames.is_frame(X) else _example(model, X)
    method = model.predict if hasattr(model, "predict") else model.transform
    # A ColumnTransformer finds its columns by name, but the graph by position.
    fitted = getattr(model, "feature_names_in_", None)
    names.check_same(fitted, names.feature_names(frames.labels(X)))
    result = method(copy.deepcopy(first))
    if several.kind_of(result):
        raise cannot_export(model, "it gives several arrays, and the graph one.")
    return result
