"""SciPy's sparse matrices and arrays."""

from scipy.sparse import issparse

from sklearn_normkit._inputs.container import Container, Numbers
from sklearn_normkit._inputs.numbers import refuse_kind


class Sparse(Container):
    holds = staticmethod(issparse)

    def _read(self) -> Numbers:
        X = self.X
        refuse_kind(X.dtype.kind, X.dtype, self.name)
        if X.ndim != 2:
            raise ValueError(
                f"Sparse {self.name} must have two axes, got shape {X.shape}."
            )
        if X.format not in ("csr", "csc"):
            X = X.tocsr()
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        return X, None
