"""The container for SciPy's sparse matrices and arrays."""

from scipy.sparse import issparse

from sklearn_normkit._inputs.container import Container, ValuesAndHidden
from sklearn_normkit._inputs.numbers import check_dtype_kind


class SparseContainer(Container):
    """A sparse matrix or array of any format."""

    accepts = staticmethod(issparse)

    def _read_values(self) -> ValuesAndHidden:
        """Return ``(X, None)``, with X as CSR or CSC with sorted, distinct entries.

        The None stands for the ``numpy.ma`` mask, which sparse data never has.
        """
        X = self.X
        check_dtype_kind(X.dtype.kind, X.dtype, self.name)
        if X.ndim != 2:
            raise ValueError(
                f"Sparse {self.name} must have two axes, got shape {X.shape}."
            )
        if X.format not in ("csr", "csc"):
            X = X.tocsr()
        if not X.has_canonical_format:
            # sum_duplicates works in place, and must not change the user's matrix.
            X = X.copy()
            X.sum_duplicates()
        return X, None
