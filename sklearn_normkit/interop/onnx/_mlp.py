"""An MLP as ONNX nodes.

skl2onnx's own converter stacks several regression targets into one column, knows no
Poisson loss, and cuts class labels to 32 bits.
"""

import numpy as np
from sklearn.base import BaseEstimator, is_regressor

from sklearn_normkit.interop.onnx._graph import Graph, Outputs, Tensor

_ACTIVATIONS = {
    "identity": "Identity",
    "logistic": "Sigmoid",
    "tanh": "Tanh",
    "relu": "Relu",
    "softmax": "Softmax",
    "exp": "Exp",
}


def predict(graph: Graph, mlp: BaseEstimator, x: Tensor) -> Outputs:
    """The outputs of a classifier or a regressor, by name."""
    graph.length(x, 1)
    dtype = np.result_type(x.dtype, mlp.coefs_[0])
    y = graph.cast(x, dtype).name
    activations = [mlp.activation] * (len(mlp.coefs_) - 1) + [mlp.out_activation_]
    for coef, bias, name in zip(mlp.coefs_, mlp.intercepts_, activations, strict=True):
        y = graph.op("Gemm", y, coef.astype(dtype), bias.astype(dtype))
        y = graph.op(_ACTIVATIONS[name], y)
    output = Tensor(y, dtype, (x.shape[0], mlp.n_outputs_))
    if is_regressor(mlp):
        return {"variable": output}
    return _classified(graph, mlp, output)


def _classified(graph: Graph, mlp: BaseEstimator, scores: Tensor) -> Outputs:
    samples, number = scores.shape[0], scores.dtype.type
    if mlp.out_activation_ == "softmax":
        index = graph.op("ArgMax", scores.name, axis=1, keepdims=0)
    else:
        above = graph.op("Greater", scores.name, number(0.5))
        chosen = graph.cast(Tensor(above, np.dtype(bool), scores.shape), np.int64)
        if mlp.n_outputs_ > 1:  # several labels for each sample
            return {"label": chosen, "probabilities": scores}
        index = graph.op("Reshape", chosen.name, [-1])
        rest = graph.op("Sub", number(1), scores.name)
        both = graph.op("Concat", rest, scores.name, axis=1)
        scores = Tensor(both, scores.dtype, (samples, 2))
    # With a single class, a score on either side means that class.
    classes = np.resize(mlp.classes_, max(len(mlp.classes_), 2))
    if classes.dtype.kind in "OUS":
        classes = classes.astype(str).astype(object)
    label = Tensor(graph.op("Gather", classes, index), classes.dtype, (samples,))
    return {"label": label, "probabilities": scores}
