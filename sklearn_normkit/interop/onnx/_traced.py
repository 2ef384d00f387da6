"""NumPy code as ONNX nodes: an array whose operations are added to a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sklearn_normkit.interop.onnx._graph import Graph, Tensor

Operand = Any
"""A ``Traced``, a number or a NumPy array. NumPy's types know only the last two."""

_ARITHMETIC = {
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "negative": "Neg",
    "positive": "Identity",
    "absolute": "Abs",
    "fabs": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "floor": "Floor",
    "ceil": "Ceil",
    "sign": "Sign",
    "maximum": "Max",
    "minimum": "Min",
    # onnxruntime drops an Add or a Sub of a single number that is 0 in float32.
    "add": "Sum",
}
_TESTS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "isnan": "IsNaN",
}
_LOGIC = {
    **dict.fromkeys(["logical_and", "bitwise_and"], "And"),
    **dict.fromkeys(["logical_or", "bitwise_or"], "Or"),
    **dict.fromkeys(["logical_not", "invert"], "Not"),
}
_DERIVED: dict[str, Callable[..., Operand]] = {
    "subtract": lambda a, b: a + -b,
    "not_equal": lambda a, b: ~(a == b),
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1.0 / a,
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "clip": lambda a, low, high: np.minimum(
        a if low is None else np.maximum(a, low), np.inf if high is None else high
    ),
    "zeros_like": lambda a: 0.0,
    "ones_like": lambda a: 1.0,
    "full_like": lambda a, value: value,
}


class Traced(NDArrayOperatorsMixin):
    """Float64 or boolean values. What has no node here raises a TypeError."""

    def __init__(self, graph: Graph, name: str, dtype: type = np.float64) -> None:
        self.graph, self.name, self._dtype = graph, name, np.dtype(dtype)

    def node(self, kind: str, *constants: object) -> Self:
        """An operator on the numbers, such as a reduction along some axes."""
        return type(self)(self.graph, self.graph.op(kind, self.named(self), *constants))

    def named(self, value: Operand, dtype: type = np.float64) -> object:
        """Any operand as one of the graph's, in this dtype."""
        if isinstance(value, Traced):
            return self.graph.cast(Tensor(value.name, value._dtype, ()), dtype).name
        return np.asarray(value, dtype)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Operand, **options: object
    ) -> Operand:
        if options.get("out") is not None:  # as in a += 1, which then rebinds the name
            raise TypeError(f"np.{ufunc.__name__} would overwrite an array")
        if method != "__call__" or options:
            raise TypeError(f"this use of np.{ufunc.__name__} has no ONNX form")
        return self._call(ufunc.__name__, operands)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        operands: Sequence[Operand],
        options: Mapping[str, object],
    ) -> Operand:
        if options:
            raise TypeError(f"this use of np.{function.__name__} has no ONNX form")
        return self._call(function.__name__, operands)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("it needs the values of the statistics, which come later")

    def __bool__(self) -> NoReturn:
        self.__array__()

    def _call(self, name: str, operands: Sequence[Operand]) -> Operand:
        graph = self.graph
        if name in _DERIVED:
            return _DERIVED[name](*operands)
        if name in _LOGIC:
            given = [self.named(operand, np.bool_) for operand in operands]
            return Traced(graph, graph.op(_LOGIC[name], *given), np.bool_)
        if name == "where":
            test, *choices = operands
            given = [self.named(test, np.bool_), *map(self.named, choices)]
            return Traced(graph, graph.op("Where", *given))
        if name in _TESTS:
            test = graph.op(_TESTS[name], *map(self.named, operands))
            return Traced(graph, test, np.bool_)
        if name not in _ARITHMETIC:
            raise TypeError(f"np.{name} has no ONNX form")
        given = [self.named(operand) for operand in operands]
        if name in ("multiply", "divide"):
            if name == "multiply" and not isinstance(given[0], str):
                given.reverse()
            factor = given[1]
            # It also drops a single factor that is 1 in float32, such as 1 + 1e-9.
            if isinstance(factor, np.ndarray) and (abs(factor - 1) < 1e-6).all():
                half = np.full_like(factor, 0.5)
                given = [graph.op(_ARITHMETIC[name], given[0], half), factor * 2]
        return Traced(graph, graph.op(_ARITHMETIC[name], *given))
