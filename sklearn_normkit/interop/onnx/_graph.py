"""An ONNX graph under construction, and the tensors that flow through it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._extras import require
from sklearn_normkit._version import __version__

# Left to itself, onnx stamps its newest versions, which onnxruntime often lags behind.
OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8

Shape = tuple[int | str | None, ...]


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: Shape
    """Lengths; an axis of the input is a name, and an unknown length is None."""


def cannot_export(step: Any, reason: str) -> ValueError:
    return ValueError(f"Cannot export {type(step).__name__} to ONNX: {reason}")


class Graph:
    """Each axis of the input stays free, unless a step asks for its length."""

    def __init__(self, example: np.ndarray) -> None:
        self.onnx = require("onnx", extra="onnx", needed_by="to_onnx")
        axes = ("samples", *(f"axis_{at}" for at in range(1, example.ndim)))
        self.input = Tensor("X", example.dtype.newbyteorder("="), axes)
        self._example = dict(zip(axes, example.shape, strict=True))
        self._fixed: dict[Any, int] = {}
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._functions: list[Any] = []
        self._opsets = {"": OPSETS[""]}

    def length(self, tensor: Tensor, axis: int) -> Any:
        """The length of an axis, if known, which from now on is the example's."""
        length = tensor.shape[axis]
        if isinstance(length, str):
            return self._fixed.setdefault(length, self._example[length])
        return length

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and name its result. Operands are names, or constants."""
        inputs = [o if isinstance(o, str) else self._constant(o) for o in operands]
        name = f"{kind}_{len(self._nodes)}"
        node = self.onnx.helper.make_node(kind, inputs, [name], name, **attributes)
        self._nodes.append(node)
        return name

    def cast(self, tensor: Tensor, dtype: Any) -> Tensor:
        dtype = np.dtype(dtype)
        if tensor.dtype == dtype:
            return tensor
        name = self.op("Cast", tensor.name, to=self._type(dtype))
        return Tensor(name, dtype, tensor.shape)

    def rows(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The same values, with this shape for each sample."""
        name = self.op("Reshape", tensor.name, [-1, *shape])
        return Tensor(name, tensor.dtype, (tensor.shape[0], *shape))

    def take(self, tensor: Tensor, channels: list[int], axis: int) -> Tensor:
        self.length(tensor, axis)
        name = self.op("Gather", tensor.name, channels, axis=axis)
        shape = (*tensor.shape[:axis], len(channels), *tensor.shape[axis + 1 :])
        return Tensor(name, tensor.dtype, shape)

    def concat(self, parts: Sequence[Tensor], axis: int, dtype: Any) -> Tensor:
        lengths = [self.length(part, axis) for part in parts]
        shape = list(parts[0].shape)
        shape[axis] = None if None in lengths else sum(lengths)
        names = [self.cast(part, dtype).name for part in parts]
        return Tensor(self.op("Concat", *names, axis=axis), dtype, tuple(shape))

    def inline(self, model: Any, x: Tensor) -> dict[str, Tensor]:
        """Feed ``x`` to a whole model of one input, and return its outputs by name."""
        prefix = f"step_{len(self._nodes)}_"
        graph = self.onnx.compose.add_prefix_graph(model.graph, prefix)
        feed = self.onnx.helper.make_node("Identity", [x.name], [graph.input[0].name])
        self._nodes += [feed, *graph.node]
        self._constants += graph.initializer
        self._functions += [f for f in model.functions if f not in self._functions]
        for opset in model.opset_import:
            self._opsets.setdefault(
                opset.domain, OPSETS.get(opset.domain, opset.version)
            )
        outputs = {}
        for output in graph.output:
            kind = output.type.tensor_type
            lengths = [dim.dim_value or None for dim in kind.shape.dim]
            dtype = self.onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            outputs[output.name.removeprefix(prefix)] = Tensor(
                output.name, dtype, (x.shape[0], *lengths[1:])
            )
        return outputs

    def finish(self, name: str, outputs: dict[str, Tensor]) -> Any:
        helper = self.onnx.helper
        ends = [helper.make_node("Identity", [t.name], [n]) for n, t in outputs.items()]
        graph = helper.make_graph(
            self._nodes + ends,
            name,
            [self._declare(self.input.name, self.input)],
            [self._declare(*output) for output in outputs.items()],
            self._constants,
        )
        return helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*pair) for pair in self._opsets.items()],
            functions=self._functions,
            producer_name="sklearn-normkit",
            producer_version=__version__,
        )

    def _declare(self, name: str, tensor: Tensor) -> Any:
        shape = [self._fixed.get(length, length) for length in tensor.shape]
        kind = self._type(tensor.dtype)
        return self.onnx.helper.make_tensor_value_info(name, kind, shape)

    def _constant(self, values: np.ndarray | Sequence[int]) -> str:
        array = np.asarray(values, getattr(values, "dtype", np.int64))
        name = f"constant_{len(self._constants)}"
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _type(self, dtype: np.dtype) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(dtype)
