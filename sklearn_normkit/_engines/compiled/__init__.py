"""The engine for NumPy arrays: Cython kernels, run over blocks by Python threads."""

from sklearn_normkit._engines.compiled import blocking, reading
from sklearn_normkit._engines.compiled.applying import apply, apply_to_rows
from sklearn_normkit._engines.compiled.summarizing import (
    extrema,
    shifted_sums,
    table_moments,
)
from sklearn_normkit._engines.protocol import Traits

__all__ = [
    "TRAITS",
    "apply",
    "apply_to_rows",
    "blocking",
    "extrema",
    "reading",
    "shifted_sums",
    "table_moments",
]

# The kernels multiply each value by its weight, and 0 times infinity is NaN.
TRAITS = Traits(exposes_weightless_infinity=True)
