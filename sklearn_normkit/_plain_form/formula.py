"""A user's NumPy code, recorded once as plain data that any export can evaluate."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_normkit._math.elementwise import Array, ElementwiseMap, Namespace
from sklearn_normkit._plain_form.symbolic import SymbolicArray

ADVICE = (
    "Write it with operators, np.where and elementwise functions such as np.log, "
    "np.sqrt and np.maximum."
)
"""How a message about code that cannot be recorded ends."""

# These go by operator, since torch.equal compares whole tensors.
_COMPARISONS = {
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}


class Input(NamedTuple):
    name: Hashable


class Constant(NamedTuple):
    value: object
    """A float, or nested lists of floats."""
    is_float64: bool
    """Whether NumPy widens a float32 array that meets it. A Python number does not."""


class Call(NamedTuple):
    function: str
    operands: tuple[int, ...]
    """The positions of the earlier instructions whose results it takes."""


Instruction = Input | Constant | Call


class Formula(NamedTuple):
    """Instructions to run in order, and the positions of those that give the result."""

    instructions: tuple[Instruction, ...]
    outputs: tuple[int, ...]

    @property
    def input_names(self) -> list[Hashable]:
        return [item.name for item in self.instructions if isinstance(item, Input)]

    @property
    def gives_float64(self) -> bool:
        """Whether a constant makes NumPy compute in float64, whatever the input."""
        constants = [item for item in self.instructions if isinstance(item, Constant)]
        return any(constant.is_float64 for constant in constants)

    def evaluate(
        self, xp: Namespace, inputs: Mapping[Hashable, Array], like: Array
    ) -> list[Array]:
        """Return the outputs. Constants get the dtype and the device of ``like``."""
        results: list[Array] = []
        for instruction in self.instructions:
            if isinstance(instruction, Input):
                results.append(inputs[instruction.name])
            elif isinstance(instruction, Constant):
                results.append(_as_array(xp, instruction.value, like))
            else:
                name = instruction.function
                function = _COMPARISONS.get(name) or getattr(xp, name)
                results.append(function(*[results[i] for i in instruction.operands]))
        return [results[position] for position in self.outputs]


def _as_array(xp: Namespace, value: object, like: Array) -> Array:
    if isinstance(value, float):
        return xp.full((), value, dtype=like.dtype, device=like.device)
    return xp.asarray(value, dtype=like.dtype, device=like.device)


class Recorder:
    """Hands out symbolic inputs, and makes a formula of what is computed from them."""

    def __init__(self) -> None:
        self._instructions: list[Instruction] = []

    def input(self, name: Hashable) -> "Symbol":
        return self._append(Input(name))

    def call(self, function: str, operands: Sequence[Array]) -> "Symbol":
        positions = tuple(self._position_of(operand) for operand in operands)
        return self._append(Call(function, positions))

    def finish(self, outputs: Sequence[Array]) -> Formula:
        """Return the formula that computes these symbols or numbers."""
        positions = tuple(self._position_of(output) for output in outputs)
        return Formula(tuple(self._instructions), positions)

    def _position_of(self, operand: Array) -> int:
        """Return the instruction that gives the operand; a number gets a new one."""
        if not isinstance(operand, Symbol):
            numbers = np.asarray(operand).astype(np.float64, casting="same_kind")
            is_float64 = (np.float32(0) + operand).dtype == np.float64
            operand = self._append(Constant(numbers.tolist(), is_float64))
        return int(operand.position)

    def _append(self, instruction: Instruction) -> "Symbol":
        self._instructions.append(instruction)
        return Symbol(self, len(self._instructions) - 1)


class Symbol(SymbolicArray):
    """Stands for the result of one instruction while a user's code is recorded."""

    def __init__(self, recorder: Recorder, position: int) -> None:
        self.recorder = recorder
        self.position = position

    def record(self, function: str, operands: Sequence[Array]) -> "Symbol":
        return self.recorder.call(function, operands)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaMap(ElementwiseMap):
    """A map whose two directions were recorded from functions of one input, "x"."""

    formula: Formula
    inverse_formula: Formula | None

    @property
    def gives_float64(self) -> bool:
        """Whether the direction that ``apply`` takes widens its input."""
        formula = self.inverse_formula if self.is_inverted else self.formula
        return formula is not None and formula.gives_float64

    def forward(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        return self.formula.evaluate(xp, {"x": x}, like=x)[0]

    def inverse(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        assert self.inverse_formula is not None
        return self.inverse_formula.evaluate(xp, {"x": x}, like=x)[0]
