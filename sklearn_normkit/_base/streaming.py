"""The fitting methods that the scalers and the hybrid share."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from sklearn.utils.metaestimators import available_if

from sklearn_normkit._base.estimator import Transformer
from sklearn_normkit._inputs import names
from sklearn_normkit._inputs.streams import Unpack, for_each_batch, unpack_pair


def supports(method: str) -> Callable[[Any], Any]:
    """Decorator: the method exists only if ``estimator._supports(method)``."""
    return available_if(lambda estimator: estimator._supports(method))


class StreamingTransformer(Transformer):
    """A transformer that can be fitted at once, in batches, or in parts to merge."""

    # A dropped mask gives wrong numbers and no error, so it is always requested.
    __metadata_request__fit: ClassVar = {"mask": True}
    __metadata_request__partial_fit: ClassVar = {"mask": True}
    __metadata_request__transform: ClassVar = {"mask": True}
    __metadata_request__inverse_transform: ClassVar = {"mask": True}

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, mask: Any = None
    ) -> Self:
        """Forget any earlier data, and learn from X.

        Parameters
        ----------
        X : array-like, data frame or Dask collection
            Two or more axes, samples first. NaN and masked entries do not count.
        y : array-like, default=None
            Ignored by the scalers. A hybrid hands it to its members.
        sample_weight : array-like of shape (n_samples,), default=None
            Finite and not negative.
        mask : array-like or True, default=None
            True or 1 where X counts. It has X's shape without the channel axis, or
            broadcasts to X with as many axes, or has shape (n_samples,).

        Returns
        -------
        self : estimator
            If the call raises, the estimator stays as it was.
        """
        with self._fitting(X, y, reset=True):
            self._learn(X, y, sample_weight, mask, "fit")
        return self

    @supports("partial_fit")
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, mask: Any = None
    ) -> Self:
        """Learn from one more batch. One with nothing to count changes nothing.

        Parameters
        ----------
        X, y, sample_weight, mask
            As in :meth:`fit`.

        Returns
        -------
        self : estimator
        """
        with self._fitting(X, y, reset=False):
            self._learn(X, y, sample_weight, mask, "partial_fit")
        return self

    @supports("partial_fit")
    def fit_batches(
        self,
        batches: Iterable[Any],
        *,
        unpack: Unpack | None = None,
        progress: bool = False,
    ) -> Self:
        """Forget any earlier data, and learn from a stream.

        Parameters
        ----------
        batches : iterable
            Of ``X``, ``(X,)`` or ``(X, y)``, as from a torch ``DataLoader``. A hybrid
            takes tuples and lists only through ``unpack``.
        unpack : callable, default=None
            Turns a batch into a dict of :meth:`partial_fit`'s keyword arguments.
        progress : bool, default=False
            Show a progress bar. Needs the ``progress`` extra.

        Returns
        -------
        self : estimator
        """

        def learn(
            X: Any, y: Any = None, sample_weight: Any = None, mask: Any = None
        ) -> None:
            self._learn(X, y, sample_weight, mask, "partial_fit")

        with self._fitting(None, None, reset=True):
            for_each_batch(learn, batches, unpack or self._unpack, progress)
            self._check_learned()
        return self

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, mask: Any = None
    ) -> Any:
        """Fit to X, then transform it under the same mask.

        Parameters
        ----------
        X, y, sample_weight, mask
            As in :meth:`fit`.

        Returns
        -------
        X_new
            As from :meth:`transform`.
        """
        with self._fitting(X, y, reset=True):
            return self._learn_and_transform(X, y, sample_weight, mask)

    @supports("merge")
    def merge(self, other: Self) -> Self:
        """A new estimator, as if fitted on the data of both. Neither is changed.

        Parameters
        ----------
        other : estimator
            Of the same class, with the same parameters and channels.

        Returns
        -------
        merged : estimator
        """
        self._check_partner(other)
        return self._merged(other)

    def transform(self, X: Any, *, mask: Any = None) -> Any:
        raise NotImplementedError

    def _learn(self, X: Any, y: Any, weight: Any, mask: Any, method: str) -> Any:
        """Add a batch to what is known. If ``method`` is "fit" it is the only one, and
        must be enough."""
        raise NotImplementedError

    def _check_learned(self) -> None:
        """Raise or warn if all the data has come, and it was not enough."""
        raise NotImplementedError

    def _check_partner(self, other: Any) -> None:
        if type(other) is not type(self):
            raise TypeError(
                f"A {type(self).__name__} merges only with another, got "
                f"{type(other).__name__}."
            )
        self._check_mergeable(other)

    def _check_mergeable(self, other: Self) -> None:
        raise NotImplementedError

    def _merged(self, other: Self) -> Self:
        raise NotImplementedError

    def _learn_lazily(self, X: Any, weight: Any, mask: Any) -> Any:
        """A Dask task whose result is a copy of this estimator that has learned X."""
        raise NotImplementedError

    def _learn_and_transform(self, X: Any, y: Any, weight: Any, mask: Any) -> Any:
        self._learn(X, y, weight, mask, "fit")
        return self.transform(X, mask=mask)

    def _unpack(self, batch: Any) -> dict[str, Any]:
        return unpack_pair(batch)

    def _supports(self, method: str) -> bool:
        return True

    def _join_labels(self, other: Self) -> None:
        """Check that two parts saw the same columns, and keep what either knows."""
        for key in ("feature_names_in_", "_labels"):
            names.check_same(self.__dict__.get(key), other.__dict__.get(key))
            if key in other.__dict__:
                self.__dict__[key] = other.__dict__[key]
        if other._needs_mask:
            self._needs_mask = True
