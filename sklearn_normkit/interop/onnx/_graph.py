"""An ONNX graph under construction, and the tensors that flow through it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from sklearn_normkit._extras import require
from sklearn_normkit._version import __version__

# Left to itself, onnx stamps its newest versions, which onnxruntime often lags behind.
OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8

PREFIX = "normkit_"
"""Starts the name of every node and value that is made here."""

TEXT = np.dtype(object)

Proto = Any
"""One of onnx's messages."""
Shape = tuple[int | str | None, ...]


class Tensor(NamedTuple):
    name: str
    dtype: np.dtype
    shape: Shape
    """Lengths; an axis of the input is a name, and an unknown length is None."""
    sequence: bool = False
    """Whether it is a list of such tensors, as some classifiers' probabilities are."""


Table = list[Tensor]
"""Columns of shape (samples, 1), which stay apart because their types differ."""
Value = Tensor | Table
Data = Value | dict[Hashable, Value]
"""What flows between steps: one value, or several inputs by name or position."""
Outputs = dict[str, Tensor]


class ExportError(ValueError):
    """It names the step, and so passes unchanged through the steps around that."""


def cannot_export(title: str, reason: str) -> ExportError:
    return ExportError(f"Cannot export {title} to ONNX: {reason}")


def single(x: Data) -> Value:
    """Return x, which must not be several inputs."""
    if isinstance(x, dict):
        raise ExportError(
            f"Cannot export to ONNX: X holds several inputs, {list(x)}, but they reach "
            "a step that takes one. Join them with Flatten."
        )
    return x


def has_text(x: Value) -> bool:
    return any(part.dtype == TEXT for part in (x if isinstance(x, list) else [x]))


class Graph:
    """Each named axis of the inputs stays free, unless a step asks for its length."""

    def __init__(self, inputs: Sequence[Tensor], lengths: Mapping[str, int]) -> None:
        self.onnx = require("onnx", extra="onnx", needed_by="to_onnx")
        self._inputs, self._example = inputs, lengths
        self._fixed: dict[object, int] = {}
        self._nodes: list[Proto] = []
        self._constants: list[Proto] = []
        self._functions: list[Proto] = []
        self._opsets = {"": OPSETS[""]}

    def fix_length(self, tensor: Tensor, axis: int) -> int | None:
        """The length of an axis, if known, which from now on is the example's."""
        length = tensor.shape[axis]
        if isinstance(length, str):
            return self._fixed.setdefault(length, self._example[length])
        return length

    def op(
        self, kind: str, *operands: object, n_outputs: Any = 1, **attributes: object
    ) -> str:
        """Add a node, and return the name of its first output. Each operand is the name
        of a value, or else a constant."""
        inputs = [
            operand if isinstance(operand, str) else self.add_constant(operand)
            for operand in operands
        ]
        name = f"{PREFIX}{kind}_{len(self._nodes)}"
        outputs = [name, *[f"{name}_{index}" for index in range(1, n_outputs)]]
        node = self.onnx.helper.make_node(kind, inputs, outputs, name, **attributes)
        self._opsets.setdefault(node.domain, OPSETS[node.domain])
        self._nodes.append(node)
        return name

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        dtype = np.dtype(dtype)
        if tensor.dtype == dtype:
            return tensor
        name = self.op("Cast", tensor.name, to=self._type(dtype))
        return Tensor(name, dtype, tensor.shape)

    def reshape_samples(self, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The same values, with this shape for each sample."""
        name = self.op("Reshape", tensor.name, [-1, *shape])
        return Tensor(name, tensor.dtype, (tensor.shape[0], *shape))

    def take(self, x: Value, channels: list[int], axis: int = 1) -> Value:
        if isinstance(x, list):
            return [x[at] for at in channels]
        self.fix_length(x, axis)
        name = self.op("Gather", x.name, channels, axis=axis)
        shape = (*x.shape[:axis], len(channels), *x.shape[axis + 1 :])
        return Tensor(name, x.dtype, shape)

    def as_columns(self, x: Value) -> Table:
        if isinstance(x, list):
            return x
        width = self.fix_length(x, 1)
        if width is None:
            raise ExportError("Cannot export to ONNX: a step hides its result's width.")
        return [self.as_tensor(self.take(x, [at])) for at in range(width)]

    def as_tensor(self, x: Value, axis: int = 1) -> Tensor:
        """The parts side by side. They are all numbers, or all text."""
        if not isinstance(x, list):
            return x
        if any(part.dtype.kind not in "biufO" for part in x):
            names = [part.name for part in x if part.dtype.kind not in "biufO"]
            raise _untyped(names)
        if len(x) == 1:
            return x[0]
        dtype = np.result_type(*(part.dtype for part in x))
        lengths = [self.fix_length(part, axis) for part in x]
        shape = list(x[0].shape)
        shape[axis] = None if None in lengths else sum(filter(None, lengths))
        names = [self.cast(part, dtype).name for part in x]
        return Tensor(self.op("Concat", *names, axis=axis), dtype, tuple(shape))

    def join(self, parts: Sequence[Value], axis: int = 1) -> Value:
        """The parts side by side: one tensor, unless there is text among them."""
        if any(map(has_text, parts)):
            return [column for part in parts for column in self.as_columns(part)]
        return self.as_tensor([self.as_tensor(part) for part in parts], axis)

    def inline(self, model: Proto, inputs: Sequence[Tensor]) -> Outputs:
        """Feed a whole model, and return its outputs by name."""
        prefix = f"{PREFIX}step_{len(self._nodes)}_"
        graph = self.onnx.compose.add_prefix_graph(model.graph, prefix)
        self._nodes += [
            self.onnx.helper.make_node("Identity", [x.name], [theirs.name])
            for x, theirs in zip(inputs, graph.input, strict=True)
        ]
        self._nodes += graph.node
        self._constants += graph.initializer
        self._functions += [f for f in model.functions if f not in self._functions]
        for opset in model.opset_import:
            self._opsets.setdefault(
                opset.domain, OPSETS.get(opset.domain, opset.version)
            )
        outputs = {}
        for output in graph.output:
            sequence = output.type.HasField("sequence_type")
            held = output.type.sequence_type.elem_type if sequence else output.type
            kind = held.tensor_type
            lengths = [dim.dim_value or None for dim in kind.shape.dim]
            dtype = self.onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
            outputs[output.name.removeprefix(prefix)] = Tensor(
                output.name, dtype, (inputs[0].shape[0], *lengths[1:]), sequence
            )
        return outputs

    def finish(self, name: str, outputs: Outputs) -> Proto:
        helper = self.onnx.helper
        nodes = self._nodes + [
            helper.make_node("Identity", [t.name], [n]) for n, t in outputs.items()
        ]
        untyped = {x.name for x in self._inputs if x.dtype.kind not in "biufO"}
        if used := untyped & {name for node in nodes for name in node.input}:
            raise _untyped(sorted(used))
        graph = helper.make_graph(
            nodes,
            name,
            [self._declare(x.name, x) for x in self._inputs if x.name not in untyped],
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

    def _declare(self, name: str, tensor: Tensor) -> Proto:
        helper, kind = self.onnx.helper, self._type(tensor.dtype)
        if tensor.sequence:
            return helper.make_tensor_sequence_value_info(name, kind, None)
        shape = [self._fixed.get(length, length) for length in tensor.shape]
        return helper.make_tensor_value_info(name, kind, shape)

    def add_constant(self, values: object) -> str:
        array = np.asarray(values, getattr(values, "dtype", np.int64))
        name = f"{PREFIX}constant_{len(self._constants)}"
        self._constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def _type(self, dtype: np.dtype) -> int:
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype))


def _untyped(names: list[str]) -> ExportError:
    return ExportError(
        f"Cannot export the columns {names} to ONNX: they hold neither numbers nor "
        "text. Convert them, or let the model drop them."
    )
