"""A regressor that trains on scaled data and answers in original units."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Self

from sklearn.base import MetaEstimatorMixin, RegressorMixin
from sklearn.utils import Tags, get_tags

from sklearn_normkit._base.streaming import supports
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.streams import Unpack, for_each_batch, unpack_pair
from sklearn_normkit.compose._adapters import as_member
from sklearn_normkit.compose._regressor_fitting import RegressorFitting
from sklearn_normkit.compose._reverting import reverter

_MASKS = {"mask": True, "target_mask": True}


class NormalizedRegressor(MetaEstimatorMixin, RegressorMixin, RegressorFitting):
    """Train a regressor on scaled inputs and targets, and predict in original units.

    A row whose targets are all absent is left out of ``fit`` and ``score``. One with
    only some absent is an error, unless the regressor's ``fit`` takes ``target_mask``.

    Parameters
    ----------
    regressor : estimator
        Cloned before fitting. scikit-learn's regressors, and any tagged
        ``multi_output``, get N-D targets and several targets flattened into one table.
        Others get them as they came.
    input_transformer : scaler or MultiInputHybrid, default=None
        Scales X. None leaves it as it is.
    target_transformer : scaler or MultiInputHybrid, default=None
        Scales y. None leaves it as it is.

    Attributes
    ----------
    regressor_ : estimator
    input_transformer_ : transformer or None
    target_transformer_ : transformer or None
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        If X had names that are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_normkit import NormalizedRegressor, StandardizeStrategy
    >>> model = NormalizedRegressor(
    ...     LinearRegression(), target_transformer=StandardizeStrategy()
    ... )
    >>> model.fit([[1], [2], [3]], [1000, np.nan, 3000]).predict([[4]]).round()
    array([4000.])
    """

    __metadata_request__fit: ClassVar = _MASKS
    __metadata_request__partial_fit: ClassVar = _MASKS
    __metadata_request__score: ClassVar = _MASKS
    __metadata_request__predict: ClassVar = {"mask": True}

    def __init__(
        self,
        regressor: Any,
        *,
        input_transformer: Any = None,
        target_transformer: Any = None,
    ) -> None:
        self.regressor = regressor
        self.input_transformer = input_transformer
        self.target_transformer = target_transformer

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        mask: Any = None,
        target_mask: Any = None,
    ) -> Self:
        """Fit both transformers, then the regressor on what they give.

        Parameters
        ----------
        X : whatever the input transformer, or else the regressor, takes
        y : array-like of one or more axes, or MultiInput
        sample_weight : array-like of shape (n_samples,), default=None
            For all three parts.
        mask : array-like, container of them, or True, default=None
            For the input transformer, and for the regressor if it takes one.
        target_mask : array-like, container of them, or True, default=None
            True or 1 where y holds a target.

        Returns
        -------
        self : NormalizedRegressor
        """
        with self._fitting(X, y, reset=True):
            self._start()
            rows = self._read("fit", X, y, sample_weight, mask, target_mask)
            if not rows.empty:
                self._train("fit", rows, *self._learn_scales("fit_transform", rows))
            self._check_trained()
        return self

    @supports("partial_fit")
    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        mask: Any = None,
        target_mask: Any = None,
    ) -> Self:
        """Update both transformers with a batch, then train on it.

        The scales drift while their statistics settle; :meth:`fit_batches` avoids it.

        Parameters
        ----------
        X, y, sample_weight, mask, target_mask
            As in :meth:`fit`.

        Returns
        -------
        self : NormalizedRegressor
        """
        with self._fitting(X, y, reset=False):
            rows = self._read("partial_fit", X, y, sample_weight, mask, target_mask)
            if rows.empty:
                return self
            if self._has_data:
                self.regressor_ = copy.deepcopy(self.regressor_)
            else:
                self._start()
            self._learn_scales("partial_fit", rows)
            self._train("partial_fit", rows, *self._scaled(rows))
        return self

    @supports("partial_fit")
    def fit_batches(
        self,
        batches: Iterable[Any],
        *,
        unpack: Unpack | None = None,
        progress: bool = False,
    ) -> Self:
        """Fit both transformers in one pass over a stream, and train in a second.

        Parameters
        ----------
        batches : re-iterable
            Of ``(X, y)``, such as a list or a torch ``DataLoader``; not a generator.
        unpack : callable, default=None
            Turns a batch into a dict of :meth:`partial_fit`'s keyword arguments.
        progress : bool, default=False
            Show a progress bar for each pass. Needs the ``progress`` extra.

        Returns
        -------
        self : NormalizedRegressor
        """
        if isinstance(batches, Iterator):
            raise TypeError(
                f"batches is read twice, but a {type(batches).__name__} can be read "
                "only once. Pass a list, or an object whose __iter__ starts again."
            )

        def measure(**batch: Any) -> None:
            if not (rows := self._read("partial_fit", **batch)).empty:
                self._learn_scales("partial_fit", rows)

        def train(**batch: Any) -> None:
            if not (rows := self._read("partial_fit", **batch)).empty:
                self._train("partial_fit", rows, *self._scaled(rows))

        with self._fitting(None, None, reset=True):
            self._start()
            for_each_batch(measure, batches, unpack or unpack_pair, progress)
            for role in ("input", "target"):
                if member := self._member(role):
                    member.check_learned()
            for_each_batch(train, batches, unpack or unpack_pair, progress)
            self._check_trained()
        return self

    def predict(self, X: Any, *, mask: Any = None, return_std: bool = False) -> Any:
        """Predict, in the units and the layout of y.

        Parameters
        ----------
        X : as in :meth:`fit`
        mask : array-like, container of them, or True, default=None
        return_std : bool, default=False
            Also return the regressor's standard deviation, in original units. The
            target transformer must be affine.

        Returns
        -------
        y : array, or the fitted kind of container
        std : the same, if ``return_std``
        """
        self._check_fitted()
        self._check_input(X)
        options = self._mask_argument("predict", mask)
        if member := self._member("input"):
            X = member.apply("transform", X, mask)
        if not return_std:
            return self._revert(self.regressor_.predict(X, **options), spread=False)
        mean, std = self.regressor_.predict(X, return_std=True, **options)
        return self._revert(mean, spread=False), self._revert(std, spread=True)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        mask: Any = None,
        target_mask: Any = None,
    ) -> float:
        """R² in original units, averaged over the targets, without the absent ones.

        Parameters
        ----------
        X, y, sample_weight, mask, target_mask
            As in :meth:`fit`.

        Returns
        -------
        score : float
        """
        self._check_fitted()
        rows = self._read("fit", X, y, sample_weight, mask, target_mask)
        if rows.empty:
            raise ValueError(
                "Nothing to score: every target is absent or has zero weight."
            )
        return rows.r2(self.predict(rows.X, mask=rows.mask))

    def _revert(self, scaled: Any, *, spread: bool) -> Any:
        if self._flatten is not None:
            table = as_array(scaled)
            table = table[:, None] if table.ndim == 1 else table
            scaled = self._flatten.inverse_transform(table)
        if self.target_transformer_ is None:
            return scaled
        twin = reverter(self.target_transformer_, spread)
        member = as_member(twin, "target_transformer")
        return member.apply("inverse_transform", scaled, None)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self.regressor)
        tags.target_tags.multi_output = inner.target_tags.multi_output
        tags.regressor_tags.poor_score = getattr(
            inner.regressor_tags, "poor_score", False
        )
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        if self.input_transformer is not None:
            first = get_tags(self.input_transformer).input_tags
            fills = getattr(self.input_transformer, "fill_value", None) is not None
            tags.input_tags.sparse &= first.sparse
            tags.input_tags.allow_nan = first.allow_nan and (
                inner.input_tags.allow_nan or fills
            )
        return tags
