"""The engine for NumPy arrays: Cython kernels, run over blocks by Python threads."""

from sklearn_normkit._engines.compiled import blocking, reading
from sklearn_normkit._engines.compiled.applying import apply, apply_to_rows
from sklearn_normkit._engines.compiled.summarizing import (
    extrema,
    moments_of_rows,
    shifted_sums,
)
from sklearn_normkit._engines.kernels import loading
from sklearn_normkit._engines.protocol import Traits

__all__ = [
    "TRAITS",
    "apply",
    "apply_to_rows",
    "blocking",
    "extrema",
    "moments_of_rows",
    "reading",
    "shifted_sums",
]

# The kernels multiply each value by its weight, and 0 times infinity is NaN.
TRAITS = Traits(exposes_weightless_infinity=True)

# Aliases for callers outside the engines.
kernels = loading.kernels
DIRECT_BLOCK = blocking.DIRECT_BLOCK
STAGED_BLOCK = blocking.STAGED_BLOCK
readable = reading.readable
