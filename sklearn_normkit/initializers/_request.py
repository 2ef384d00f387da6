"""One validated call of an initializer: the shape, its fans, and ways to fill it."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit.initializers._precision import Precision
from sklearn_normkit.initializers._sampling import (
    Draw,
    QuickGenerator,
    Randomness,
    Source,
    in_blocks,
    sample,
)
from sklearn_normkit.initializers._truncated import draw_truncated

LAYOUTS = (
    "layout='out_in' for (out, in, *kernel), as in torch, or layout='in_out' for "
    "(*kernel, in, out), as in scikit-learn, JAX and Keras"
)

Writer: TypeAlias = Callable[[np.ndarray], None]
"""Draws weights into a C-ordered host array. Whatever could fail was tried before."""

# In standard deviations. No generator of 64-bit numbers gets this far.
_NORMAL_REACH = 64


def check_shape(shape: Any) -> tuple[int, ...]:
    """``shape`` as a tuple of known lengths."""
    if getattr(shape, "ndim", 0) > 1:
        raise TypeError(
            f"shape must be a tuple of lengths, got an array of shape "
            f"{tuple(shape.shape)}. To overwrite an array, use fill(array, layout=...)."
        )
    lengths = tuple(shape) if np.iterable(shape) else (shape,)
    try:
        known = tuple(-1 if n is None else operator.index(n) for n in lengths)
    except TypeError:
        raise TypeError(
            f"shape must be an integer or a tuple of integers, got {shape!r}."
        ) from None
    if any(length < 0 for length in known):
        raise ValueError(
            f"shape {shape!r} has an undetermined length. Every length must be known, "
            "and 0 or more."
        )
    return known


@dataclass(frozen=True)
class Request:
    """What an initializer is asked for. Its methods check it, and give a writer."""

    owner: str
    shape: tuple[int, ...]
    layout: str | None  # None where it was not given and cannot be assumed
    randomness: Randomness
    precision: Precision
    # Two more facts that a torch layer knows of its "out_in" weight.
    stacked: int = 1  # axis 0 holds this many separate maps: gates, or groups
    transposed: bool = False  # each map is (in, out, *kernel)

    def axes(self) -> tuple[int, int, tuple[int, ...]]:
        """The numbers of inputs and of outputs of one map, and the kernel's shape."""
        self.require_matrix()
        if self.layout is None:
            raise ValueError(
                f"{self.owner} must know which axes of the torch shape {self.shape} "
                f"are inputs and outputs. Pass {LAYOUTS}."
            )
        if self.layout == "in_out":
            return self.shape[-2], self.shape[-1], self.shape[:-2]
        first, second = self.shape[0] // self.stacked, self.shape[1]
        inputs, outputs = (first, second) if self.transposed else (second, first)
        return inputs, outputs, self.shape[2:]

    def fans(self) -> tuple[int, int]:
        """The number of weights that reach one output, and that leave one input."""
        inputs, outputs, kernel = self.axes()
        return inputs * math.prod(kernel), outputs * math.prod(kernel)

    def require_matrix(self) -> None:
        """Refuse a shape that has no inputs and outputs."""
        if len(self.shape) < 2:
            raise ValueError(
                f"{self.owner} needs a shape with at least two axes, for inputs and "
                f"outputs; got {self.shape}. For a bias, use Zeros, Constant, Normal "
                "or Uniform."
            )

    def array(self, write: Writer) -> np.ndarray:
        """What ``write`` draws, in a new array."""
        values = np.empty(self.shape, self.precision.holder)
        write(values)
        return values

    def ahead(self, write: Writer) -> Writer:
        """Run ``write`` now, and give a writer of what it drew."""
        values = self.array(write)
        return lambda out: self.precision.store(values, out)

    def checked(self, write: Writer, reach: float) -> Writer:
        """``write``, run ahead of time if weights of size ``reach`` might overflow."""
        return write if self.precision.holds(reach) else self.ahead(write)

    def exactly(self, values: ArrayLike) -> Writer:
        """``values``, broadcast and rounded."""
        exact = np.asarray(values, np.float64)
        return self.checked(
            lambda out: self.precision.store(exact, out), np.abs(exact).max(initial=0)
        )

    def sample(
        self, draw: Draw, reach: float, bounds: tuple[float, float] | None = None
    ) -> Writer:
        """Independent draws in C order, within ``bounds`` even after rounding."""
        limits = None if bounds is None else self.precision.inside(*bounds)

        def write(out: np.ndarray) -> None:
            sample(draw, out.reshape(-1), self.randomness, self.precision, limits)

        return self.checked(write, reach)

    def uniform(self, low: float, high: float) -> Writer:
        """Uniform draws, in the order of operations of NumPy and of ROOT."""
        return self.sample(
            lambda source, size: _stretch(source.uniform(size), high - low, low),
            max(-low, high),
            (low, high),
        )

    def normal(self, mean: float, std: float) -> Writer:
        """Normal draws."""
        reach = abs(mean) + std * _NORMAL_REACH
        quick = isinstance(self.randomness, QuickGenerator)
        narrow = self.precision.name != "float64" and self.precision.holds(reach)
        if quick and narrow and mean == 0:
            # With no float64 in between, it takes half the time.
            def fill(block: np.ndarray, generator: QuickGenerator) -> None:
                direct = self.precision.name == "float32"
                values = block if direct else np.empty(block.size, np.float32)
                generator.normal_into(values, std)
                if not direct:
                    self.precision.store(values, block)

            return lambda out: in_blocks(fill, out.reshape(-1), self.randomness)
        return self.sample(
            lambda source, size: _stretch(source.normal(size), std, mean), reach
        )

    def truncated_normal(
        self, mean: float, std: float, lower: float, upper: float
    ) -> Writer:
        """Normal draws from ``lower`` to ``upper`` times ``std`` off the mean."""
        if std == 0:
            return self.exactly(mean)

        def draw(source: Source, size: int) -> np.ndarray:
            return _stretch(draw_truncated(source, size, lower, upper), std, mean)

        reach = abs(mean) + std * (max(lower, -upper, 0) + _NORMAL_REACH)
        return self.sample(draw, reach, (mean + lower * std, mean + upper * std))


def _stretch(values: np.ndarray, scale: float, shift: float) -> np.ndarray:
    values *= scale
    values += shift
    return values
