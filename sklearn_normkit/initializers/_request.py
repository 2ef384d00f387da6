"""One validated call of an initializer: the shape, its fans, and ways to fill it."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_normkit.initializers._precision import Precision
from sklearn_normkit.initializers._sampling import Draw, Randomness, Source, sample
from sklearn_normkit.initializers._truncated import draw_truncated

LAYOUTS = (
    "layout='out_in' for (out, in, *kernel), as in torch, or layout='in_out' for "
    "(*kernel, in, out), as in scikit-learn, JAX and Keras"
)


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
    """What an initializer is asked for. Its methods give the finished host array."""

    owner: str
    shape: tuple[int, ...]
    layout: str | None  # None where it was not given and cannot be assumed
    randomness: Randomness
    precision: Precision

    def axes(self) -> tuple[int, int, tuple[int, ...]]:
        """The numbers of inputs and of outputs, and the kernel's shape."""
        self.require_matrix()
        if self.layout is None:
            raise ValueError(
                f"{self.owner} must know which axes of the torch shape {self.shape} "
                f"are inputs and outputs. Pass {LAYOUTS}."
            )
        if self.layout == "out_in":
            return self.shape[1], self.shape[0], self.shape[2:]
        return self.shape[-2], self.shape[-1], self.shape[:-2]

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

    def exactly(self, values: Any) -> np.ndarray:
        """``values``, broadcast and rounded."""
        out = np.empty(self.shape, self.precision.holder)
        self.precision.store(np.asarray(values, np.float64), out)
        return out

    def sample(
        self, draw: Draw, bounds: tuple[float, float] | None = None
    ) -> np.ndarray:
        """Independent draws in C order, within ``bounds`` even after rounding."""
        size = math.prod(self.shape)
        values = sample(draw, size, self.randomness, self.precision, bounds)
        return values.reshape(self.shape)

    def uniform(self, low: float, high: float) -> np.ndarray:
        """Uniform draws, in the order of operations of NumPy and of ROOT."""
        return self.sample(
            lambda source, size: low + (high - low) * source.uniform(size), (low, high)
        )

    def normal(self, mean: float, std: float) -> np.ndarray:
        """Normal draws."""
        return self.sample(lambda source, size: source.normal(size) * std + mean)

    def truncated_normal(
        self, mean: float, std: float, lower: float, upper: float
    ) -> np.ndarray:
        """Normal draws from ``lower`` to ``upper`` times ``std`` off the mean."""
        if std == 0:
            return self.exactly(mean)

        def draw(source: Source, size: int) -> np.ndarray:
            values = draw_truncated(source, size, lower, upper)
            values *= std
            values += mean
            return values

        return self.sample(draw, (mean + lower * std, mean + upper * std))
