"""The engine for CSR and CSC matrices, whose implicit zeros count as data."""

from sklearn_normkit._engines.protocol import Traits
from sklearn_normkit._engines.sparse.applying import apply
from sklearn_normkit._engines.sparse.summarizing import (
    extrema,
    shifted_sums,
    zero_shift,
)

__all__ = ["TRAITS", "apply", "extrema", "shifted_sums"]

TRAITS = Traits(first_shift=zero_shift, reports_stored_weight=True)
