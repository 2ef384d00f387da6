"""The base of every map that is not affine, such as a logarithm or a soft clip."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

Array = Any
"""An array of any library, or a stand-in that records operations for an export."""
Namespace = Any
"""The module, such as NumPy or torch, whose functions apply to such an array."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ElementwiseMap:
    """A function of each entry by itself, and its inverse.

    A subclass writes ``forward`` and ``inverse`` once, with operators and the
    elementwise functions of ``xp``. It must not branch on values; ``xp.where`` serves
    for that. The same code then runs on NumPy, on devices, in torch and in ONNX.
    """

    parameters: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    """Shape (n_parameters, n_channels), or (n_parameters, 1) if all channels share
    them. Each row reaches the two methods as an array that broadcasts to x."""
    is_inverted: bool = False
    """Whether ``apply`` runs ``inverse`` in the place of ``forward``."""

    def forward(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        """Return the function of x, given one array for each row of parameters."""
        raise NotImplementedError

    def inverse(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        """Return the values that ``forward`` maps to x under the same parameters."""
        raise NotImplementedError

    def apply(self, xp: Namespace, x: Array, *parameters: Array) -> Array:
        """Run ``forward``, or ``inverse`` if this map came from ``inverted``."""
        if self.is_inverted:
            return self.inverse(xp, x, *parameters)
        return self.forward(xp, x, *parameters)

    def inverted(self) -> Self:
        """Return the map that undoes this one."""
        return replace(self, is_inverted=not self.is_inverted)

    @property
    def is_shared(self) -> bool:
        """Whether one set of parameters serves every channel."""
        return bool(self.parameters.shape[1] == 1)

    def take(self, channels: slice | np.ndarray | list[int]) -> Self:
        """Return this elementwise function for some channels, by slice or by indices.

        ``parameters`` has a column for each channel, or one that all share
        (``is_shared``).
        """
        if self.is_shared:
            return self
        return replace(self, parameters=self.parameters[:, channels])
