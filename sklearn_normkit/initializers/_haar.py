"""Uniformly random matrices with orthonormal rows or columns.

LAPACK is called directly because it works in place, where ``numpy.linalg.qr`` holds
several copies of the matrix.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs, lapack

from sklearn_normkit.initializers._precision import PRECISIONS, Precision
from sklearn_normkit.initializers._sampling import (
    AnyGenerator,
    BoxMullerGenerator,
    RandomSource,
    fill_in_blocks,
    fill_with_draws,
)


class _Reflections(NamedTuple):
    """A tall matrix's QR decomposition as Householder reflections, in LAPACK's form."""

    vectors: np.ndarray
    """A Fortran-ordered matrix with one vector in each column, below the diagonal."""
    factors: np.ndarray
    """LAPACK's ``tau``. The reflection by a vector v is ``I - factor * v v^T``."""
    r_diagonal: np.ndarray


def draw_orthogonal(
    n_rows: int, n_columns: int, generator: AnyGenerator, precision: Precision
) -> np.ndarray:
    """Return a uniformly random matrix with orthonormal columns, or rows if it is wide.

    It is the Q of the QR decomposition of a matrix of normal draws, in float64. A
    ``BoxMullerGenerator`` takes a faster way to the same distribution, which works in
    float32 unless ``precision``, the weights' final format, is float64.
    """
    # The decomposition needs a tall matrix, so a wide one is transposed at the end.
    long_side = max(n_rows, n_columns)
    short_side = min(n_rows, n_columns)
    work_size = int(lapack.dgeqrf_lwork(long_side, short_side)[0])
    if isinstance(generator, BoxMullerGenerator):
        dtype = np.promote_types(precision.host_dtype, np.float32)
        reflections = _draw_reflections(long_side, short_side, generator, dtype)
    else:
        reflections = _decompose_normal_matrix(n_rows, n_columns, generator, work_size)

    # Q is uniformly distributed only if its columns are flipped to make R's diagonal
    # positive. The signs are read now, since orgqr may overwrite that diagonal.
    signs = np.copysign(1, reflections.r_diagonal)
    # LAPACK's orgqr forms Q from the Householder reflections.
    multiply_reflections = get_lapack_funcs("orgqr", [reflections.vectors])
    product, *_ = multiply_reflections(
        reflections.vectors, reflections.factors, work_size, overwrite_a=True
    )
    q = np.asarray(product)
    q *= signs
    if n_rows < n_columns:
        return q.T
    return q


def _decompose_normal_matrix(
    n_rows: int, n_columns: int, generator: AnyGenerator, work_size: int
) -> _Reflections:
    """Draw a float64 standard normal matrix, and return its QR decomposition.

    Q is in LAPACK's form, as Householder reflections. A wide matrix is transposed
    first. ``work_size`` is LAPACK's ``lwork``.
    """

    def draw(source: RandomSource, size: int) -> np.ndarray:
        return source.normal(size)

    matrix = np.empty((n_rows, n_columns))
    fill_with_draws(draw, matrix.ravel(), generator, PRECISIONS["float64"])
    if n_rows < n_columns:
        matrix = matrix.T
    matrix = np.asfortranarray(matrix)
    vectors, factors, *_ = lapack.dgeqrf(matrix, work_size, overwrite_a=True)
    return _Reflections(vectors, factors, r_diagonal=np.diagonal(vectors))


def _draw_reflections(
    n_rows: int, n_columns: int, generator: BoxMullerGenerator, dtype: np.dtype
) -> _Reflections:
    """Draw the QR decomposition of a tall normal matrix, without decomposing one.

    QR makes a Householder reflection from each column, and applies it to the later
    columns. A reflected normal column is normal again, so that second step, which is
    most of the work, can be left out (Stewart, 1980).
    """

    def fill_block(block: np.ndarray, block_generator: BoxMullerGenerator) -> None:
        block_generator.fill_normal(block, std=1)

    # Filling the transpose gives the Fortran order that LAPACK works on in place.
    transpose = np.empty((n_columns, n_rows), dtype)
    fill_in_blocks(fill_block, transpose.ravel(), generator)
    vectors = transpose.T
    # A reflection is made from the part of its column on and below the diagonal.
    for column in range(1, n_columns):
        vectors[:column, column] = 0

    # The reflection turns that part into (r, 0, ..., 0), where r is R's diagonal entry
    # and abs(r) is the part's norm. r gets the sign opposite to the leading entry's, so
    # that subtracting the two loses no digits.
    leading_entries = np.diagonal(vectors).astype(np.float64)
    norms = np.sqrt(np.einsum("ij,ij->j", vectors, vectors, dtype=np.float64))
    # The floor prevents 0 / 0: a square matrix's last part is one draw, which may be 0.
    r_diagonal = -np.copysign(np.maximum(norms, 1e-30), leading_entries)

    # LAPACK takes the leading entry of each Householder vector to be 1.
    vectors /= (leading_entries - r_diagonal).astype(dtype)
    # These are LAPACK's tau, in the reflection I - tau * v v^T.
    factors = np.where(norms > 0, 1 - leading_entries / r_diagonal, 0)
    return _Reflections(vectors, factors.astype(dtype), r_diagonal)
