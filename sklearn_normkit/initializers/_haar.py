"""Uniformly random matrices with orthonormal rows or columns.

LAPACK is called directly because it works in place, where ``numpy.linalg.qr`` holds
several copies of the matrix.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs, lapack

from sklearn_normkit.initializers._precision import PRECISIONS, Precision
from sklearn_normkit.initializers._sampling import (
    QuickGenerator,
    Randomness,
    in_blocks,
    sample,
)

_FLOAT64 = PRECISIONS["float64"]


def random_orthogonal(
    rows: int, columns: int, randomness: Randomness, precision: Precision
) -> np.ndarray:
    """The Q of a normal matrix's QR decomposition, or of its transpose's if wide."""
    long, short = max(rows, columns), min(rows, columns)
    work = int(lapack.dgeqrf_lwork(long, short)[0])
    if isinstance(randomness, QuickGenerator):
        q = np.empty((short, long), np.promote_types(precision.holder, np.float32))
        in_blocks(
            lambda block, quick: quick.normal_into(block, 1), q.ravel(), randomness
        )
        q = q.T
        strengths, diagonal = _independent_reflections(q)
    else:
        q = np.empty((rows, columns))
        sample(lambda source, n: source.normal(n), q.ravel(), randomness, _FLOAT64)
        q = np.asfortranarray(q if rows >= columns else q.T)
        q, strengths, *_ = lapack.dgeqrf(q, work, overwrite_a=True)
        diagonal = np.diagonal(q)
    # QR picks the signs by a convention, which would bias the distribution.
    signs = np.copysign(1, diagonal)
    q = np.asarray(get_lapack_funcs("orgqr", [q])(q, strengths, work, True)[0])
    q *= signs
    return q if rows >= columns else q.T


def _independent_reflections(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn the columns into Householder vectors; give their factors and R's diagonal.

    A reflected normal column is normal again, so the decomposition need not reflect
    the later columns, which is most of its work (Stewart, 1980).
    """
    for index in range(1, normal.shape[1]):
        normal[:index, index] = 0
    first = np.diagonal(normal).astype(np.float64)
    lengths = np.sqrt(np.einsum("ij,ij->j", normal, normal, dtype=np.float64))
    # The last column of a square matrix is one draw, which may be exactly 0.
    diagonal = -np.copysign(np.maximum(lengths, 1e-30), first)
    normal /= (first - diagonal).astype(normal.dtype)
    strengths = np.where(lengths > 0, 1 - first / diagonal, 0)
    return strengths.astype(normal.dtype), diagonal
