"""A fitted model as an ONNX graph."""

import copy
from importlib.util import find_spec

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import frames, several
from sklearn_normkit.interop.onnx import _example, _runtime
from sklearn_normkit.interop.onnx._graph import Outputs, Proto, cannot_export
from sklearn_normkit.interop.onnx._refusals import check_exportable
from sklearn_normkit.interop.onnx._steps import outputs


def to_onnx(model: BaseEstimator, X: Array, *, check: bool = True) -> Proto:
    """Export a fitted model, to be run without Python. It needs the ``onnx`` extra.

    The scalers compute in float64 and round once, as they do here, so a runtime gives
    the same numbers. Steps from other libraries are converted by skl2onnx.

    Parameters
    ----------
    model : fitted estimator
        A strategy, ``PerSample``, a hybrid on one array or table, ``Flatten``, an MLP
        or a ``NormalizedRegressor``; alone, or anywhere inside a Pipeline, a search or
        an ensemble that skl2onnx converts.
    X : array-like or data frame
        An example, which gives the dtype and the axes of the graph's input "X". The
        sample axis stays free, and so does any other that the model takes at any
        length, such as time. A frame with text gives one input for each column, under
        the column's name and in the shape (n_samples, 1).
    check : bool, default=True
        Run the graph on X in onnxruntime, and compare its results with the model's.

    Returns
    -------
    graph : onnx.ModelProto
        A classifier has the outputs "label" and "probabilities"; a transformer or a
        regressor has "variable", in the shape of ``transform`` or ``predict``.

    Raises
    ------
    ValueError
        Naming the step that cannot be exported, such as ``PadSequences``,
        ``PerGroup``, one that takes several inputs or a separate mask, or one that
        skl2onnx cannot convert. With ``check``, also if the graph's results for X
        differ from the model's by more than rounding.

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
    example = _example.read(model, X)
    # The model goes first, so that it checks X as it always does.
    result = _result(model, example.X)
    graph, x = example.start()
    ends = outputs(graph, model, x)
    if is_regressor(model):
        ends["variable"] = graph.rows(ends["variable"], result.shape[1:])
    exported = graph.finish(type(model).__name__, ends)
    if check:
        expected = _expected(model, example.X, result, ends)
        _runtime.compare(model, exported, example.feeds, expected)
    return exported


def _result(model: BaseEstimator, X: Array) -> Array:
    """That of ``predict``, or else of ``transform``. A neighbor search has neither."""
    method = getattr(model, "predict", None) or getattr(model, "transform", None)
    result = method and method(copy.deepcopy(X))  # which copy=False would overwrite
    if several.kind_of(result):
        raise cannot_export(model, "it gives several arrays, and the graph one.")
    return result


def _expected(
    model: BaseEstimator, X: Array, result: Array, ends: Outputs
) -> dict[str, np.ndarray]:
    """The model's own values for those outputs that it has a method for."""
    if result is None:
        return {}
    if "variable_0" in ends:
        return dict(zip(ends, _example.columns_of(result), strict=True))
    if frames.is_frame(result):
        result = np.hstack(_example.columns_of(result))
    expected = {next(iter(ends)): _runtime.dense(result)}
    if "probabilities" in ends and hasattr(model, "predict_proba"):
        expected["probabilities"] = _runtime.dense(
            model.predict_proba(copy.deepcopy(X))
        )
    return expected
