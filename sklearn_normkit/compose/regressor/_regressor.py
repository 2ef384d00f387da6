"""A regressor that trains on scaled data and answers in original units."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, Self

from sklearn import clone
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter

from sklearn_normkit._base.estimator import Estimator
from sklearn_normkit._base.parameters import Constraints, is_bool, is_integer
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import lost_mask
from sklearn_normkit._inputs.data import Data
from sklearn_normkit._inputs.streams import Unpack, for_each_batch, unpack_pair
from sklearn_normkit._saving import Saved
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._availability import if_parts_have
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._steps import requires_mask
from sklearn_normkit.compose._weights import must_lose_weightless
from sklearn_normkit.compose.members._adapters import as_member
from sklearn_normkit.compose.members._foreign import check_has_inverse
from sklearn_normkit.compose.regressor._arranging import Arranged
from sklearn_normkit.compose.regressor._by_input import (
    check_lender,
)
from sklearn_normkit.compose.regressor._delegation import delegate, takes
from sklearn_normkit.compose.regressor._reading import Reader
from sklearn_normkit.compose.regressor._rows import Prepare, Rows
from sklearn_normkit.compose.regressor._training import Parts, Targets
from sklearn_normkit.compose.regressor._validation import Validation

_MASKS = {"mask": True, "target_mask": True}
_LEARNING = {"fit": ("fit_transform",), "partial_fit": ("partial_fit", "transform")}


def _estimator_with(*methods: str) -> list[Rule]:
    def test(part: object) -> bool:
        usable = all(hasattr(part, method) for method in methods)
        return part is None or (usable and not isinstance(part, type))

    return [Rule(test, f"an estimator with {', '.join(methods)}")]


class NormalizedRegressor(MetaEstimatorMixin, RegressorMixin, Estimator[Targets]):
    """Train a regressor on scaled inputs and targets, and predict in original units.

    A row whose targets are all absent is left out of ``fit`` and ``score``. One with
    only some absent is an error, unless the regressor's ``fit`` takes ``target_mask``.

    Parameters
    ----------
    regressor : estimator, default=None
        Cloned before fitting. None means ``LinearRegression()``. scikit-learn's
        regressors, and any tagged ``multi_output``, get N-D targets and several targets
        flattened into one table. Others get them as they came.
    input_transformer : transformer, default=None
        Scales X. None leaves it as it is.
    target_transformer : transformer with an inverse, or "input", default=None
        Scales y. None leaves it as it is. A ``PerGroup`` reads its key from X. "input"
        gives y the statistics that scale the same sample of X, without clipping it;
        ``input_transformer`` is then a strategy, a ``PerSample`` or a ``PerGroup``.
    target_channels : int, str or list of them, default=None
        With "input", the channels of X that y holds, in order, if not all. y has the
        axes of X; or the shape (n_samples,) or (n_samples, horizon) for one channel; or
        (n_samples, n_channels).
    scale_validation : bool, default=None
        What to do with a validation set among the keywords of ``fit``: ``X_val`` and
        ``y_val``, ``eval_set``, or ``eval_X`` and ``eval_y``. True scales it as the
        training data is, and False says that it is scaled already. With None, it is an
        error. Its absent values must be marked inside it, as with NaN.

    Attributes
    ----------
    regressor_ : estimator
    input_transformer_ : transformer or None
    target_transformer_ : transformer, "input" or None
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
    _parameter_constraints: ClassVar[Constraints] = {
        "regressor": _estimator_with("fit", "predict"),
        "input_transformer": _estimator_with("fit", "transform"),
        "target_transformer": [
            *_estimator_with("fit", "transform", "inverse_transform"),
            Rule(lambda part: isinstance(part, str) and part == "input", "'input'"),
        ],
        "scale_validation": [
            Rule(lambda value: value is None or is_bool(value), "True, False or None")
        ],
    }

    regressor_: BaseEstimator
    input_transformer_: BaseEstimator
    target_transformer_: BaseEstimator
    target_channels: Array = None  # which format 1 does not hold
    scale_validation: bool | None = None  # which formats 1 and 2 do not hold

    def __init__(
        self,
        regressor: BaseEstimator = None,
        *,
        input_transformer: BaseEstimator = None,
        target_transformer: BaseEstimator = None,
        target_channels: Sequence[int | str] | int | str | None = None,
        scale_validation: bool | None = None,
    ) -> None:
        self.regressor = regressor
        self.input_transformer = input_transformer
        self.target_transformer = target_transformer
        self.target_channels = target_channels
        self.scale_validation = scale_validation

    def fit(
        self,
        X: Array,
        y: Array,
        sample_weight: Array = None,
        *,
        mask: Array = None,
        target_mask: Array = None,
        **params: Array,
    ) -> Self:
        """Fit both transformers, then the regressor on what they give.

        Parameters
        ----------
        X : whatever the input transformer, or else the regressor, takes
        y : array-like of one or more axes, or MultiInput
        sample_weight : array-like of shape (n_samples,), default=None
            For all three parts. Of those that take no weights, an encoder or a
            transformer that learns from y sees each row of positive weight once. Any
            other gets its rows repeated, which needs whole weights that add up to at
            most 100 times the number of rows, or to 10,000.
        mask : array-like, container of them, or True, default=None
            For the input transformer, and for the regressor if it takes one.
        target_mask : array-like, container of them, or True, default=None
            True or 1 where y holds a target.
        **params
            Passed on to the regressor; with metadata routing on, to each part that
            requests them. Those with one entry per sample lose the rows that y does.

        Returns
        -------
        self : NormalizedRegressor
        """
        with self._fitting(X, y):
            parts = self._new_parts()
            rows = self._read(
                parts, "fit", X, y, sample_weight, mask, target_mask, **params
            )
            if not rows.empty:
                parts, X, y = parts.measured("fit_transform", rows)
                parts = parts.trained("fit", rows, X, y)
            return self._take(parts)

    @if_parts_have("partial_fit")
    def partial_fit(
        self,
        X: Array,
        y: Array,
        sample_weight: Array = None,
        *,
        mask: Array = None,
        target_mask: Array = None,
        **params: Array,
    ) -> Self:
        """Update both transformers with a batch, then train on it.

        The scales drift while their statistics settle; :meth:`fit_batches` avoids it.

        Parameters
        ----------
        X, y, sample_weight, mask, target_mask, **params
            As in :meth:`fit`.

        Returns
        -------
        self : NormalizedRegressor
        """
        with self._fitting(X, y):
            parts = self._new_parts() if self._state is None else self._parts()
            rows = self._read(
                parts, "partial_fit", X, y, sample_weight, mask, target_mask, **params
            )
            if rows.empty:
                return self
            parts = parts._replace(regressor=copy.deepcopy(parts.regressor))
            parts = parts.measured("partial_fit", rows)[0]
            return self._take(parts.trained("partial_fit", rows, *parts.scaled(rows)))

    @if_parts_have("partial_fit")
    def fit_batches(
        self,
        batches: Iterable[Array] | Callable[[], Iterable[Array]],
        *,
        epochs: int = 1,
        unpack: Unpack | None = None,
        progress: bool = False,
    ) -> Self:
        """Fit both transformers in one pass over a stream, and train in the next.

        Parameters
        ----------
        batches : re-iterable, or function
            Of ``(X, y)``, such as a list or a torch ``DataLoader``; or a function that
            returns them anew at each call, as a generator function does.
        epochs : int, default=1
            The number of passes to train in.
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
                "only once. Pass a list, or a function that returns the batches."
            )
        if not (is_integer(epochs) and epochs >= 1):
            raise ValueError(f"epochs must be an integer, 1 or more, got {epochs!r}.")

        parts: Parts

        def read(learn: Callable[..., None]) -> None:
            anew = callable(batches) and not isinstance(batches, Iterable)
            stream: Array = batches
            for_each_batch(
                learn, stream() if anew else stream, unpack or unpack_pair, progress
            )

        def measure(**batch: Array) -> None:
            nonlocal parts
            if not (rows := self._read(parts, "partial_fit", **batch)).empty:
                parts = parts.measured("partial_fit", rows)[0]

        def train(**batch: Array) -> None:
            nonlocal parts
            if not (rows := self._read(parts, "partial_fit", **batch)).empty:
                parts = parts.trained("partial_fit", rows, *parts.scaled(rows))

        with self._fitting(None, None):
            parts = self._new_parts()
            for step in parts.own_learners:
                step._check_can_stream()
            read(measure)
            for member in filter(None, (parts.input, parts.target)):
                member.check_learned()
            for _ in range(epochs):
                read(train)
            for step in parts.own_learners:
                step._mark_finished(True)
            return self._take(parts)

    def predict(
        self, X: Array, *, mask: Array = None, return_std: bool = False, **params: Array
    ) -> Array:
        """Predict, in the units and the layout of y.

        Parameters
        ----------
        X : as in :meth:`fit`
        mask : array-like, container of them, or True, default=None
        return_std : bool, default=False
            Also return the regressor's standard deviation, in original units. The
            target transformer must be affine.
        **params
            Passed on to the regressor; with metadata routing on, to each part that
            requests them.

        Returns
        -------
        y : array, or the fitted kind of container
        std : the same, if ``return_std``
        """
        parts = self._parts()
        if parts.arranged is not None:
            X, mask = parts.arranged.inputs(X, mask, self.input_transformer_)
        self._reader.check_input(X)
        _routing.check_requested(self, "predict", params)
        options = params | parts.mask_argument("predict", mask)
        routed = params if _routing.is_on() else {}
        revert = functools.partial(parts.reverted, X=X, mask=mask, routed=routed)
        if parts.input:
            X = parts.input.apply("transform", X, routed | _routing.given(mask=mask))
        if not return_std:
            scaled = delegate(parts.regressor, "predict", X, None, options)
            return revert(scaled, spread=False)
        options["return_std"] = True
        mean, std = delegate(parts.regressor, "predict", X, None, options)
        return revert(mean, spread=False), revert(std, spread=True)

    def score(
        self,
        X: Array,
        y: Array,
        sample_weight: Array = None,
        *,
        mask: Array = None,
        target_mask: Array = None,
        **params: Array,
    ) -> float:
        """R² in original units, averaged over the targets, without the absent ones.

        Parameters
        ----------
        X, y, sample_weight, mask, target_mask
            As in :meth:`fit`.
        **params
            As in :meth:`predict`.

        Returns
        -------
        score : float
        """
        rows = self._read(
            self._parts(), "score", X, y, sample_weight, mask, target_mask, **params
        )
        parts = (self.input_transformer_, self.target_transformer_)
        needed = self._fitted().masked and all(map(requires_mask, parts))
        lost_mask.check_mask(target_mask, needed, self._name, "target_mask")
        if rows.empty:
            raise ValueError(
                "Nothing to score: every target is absent or has zero weight."
            )
        return rows.r2(self.predict(rows.X, mask=rows.mask, **rows.params))

    def get_metadata_routing(self) -> MetadataRouter:
        """The metadata that it and its parts ask for.

        Returns
        -------
        routing : MetadataRouter
        """

        def calls(predicting: str) -> _routing.Calls:
            return dict.fromkeys(("predict", "score"), (predicting,))

        own = {"fit": ("fit",), "partial_fit": ("partial_fit",)}
        parts = {
            "regressor": (self._regressor, {**own, **calls("predict")}),
            "input_transformer": (
                self.input_transformer,
                {**_LEARNING, **calls("transform")},
            ),
            "target_transformer": (
                self._titled_parts()["target_transformer"],
                {**_LEARNING, **calls("inverse_transform")},
            ),
        }
        return _routing.router_of(self, parts)

    @property
    def _regressor(self) -> BaseEstimator:
        return LinearRegression() if self.regressor is None else self.regressor

    def _titled_parts(self) -> dict[str, BaseEstimator]:
        return {
            "regressor": self._regressor,
            "input_transformer": self.input_transformer,
            "target_transformer": None if self._by_input else self.target_transformer,
        }

    @property
    def _by_input(self) -> bool:
        return isinstance(self.target_transformer, str)

    @property
    def _reader(self) -> Reader:
        return Reader(
            self.input_transformer, self.target_transformer, self.target_channels
        )

    def _arranged_targets(
        self, X: Array, y: Array, target_mask: Array
    ) -> tuple[Array, Array]:
        """y and its mask in the order of the predictions for X, for a scorer."""
        arranged = self._parts().arranged
        assert arranged is not None
        self._fitted().check(y)
        return arranged.targets(y, target_mask, X, self.input_transformer_)

    def _new_parts(self) -> Parts:
        if self._by_input:
            check_lender(self.input_transformer)
        elif self.target_channels is not None:
            raise ValueError('target_channels needs target_transformer="input".')
        check_has_inverse(self.target_transformer, "target_transformer")
        regressor, first = clone([self._regressor, self.input_transformer], safe=False)
        return self._as_parts(
            regressor, first, clone(self.target_transformer, safe=False), None
        )

    def _parts(self) -> Parts:
        targets = self._fitted()
        return self._as_parts(
            self.regressor_, self.input_transformer_, self.target_transformer_, targets
        )

    def _as_parts(
        self,
        regressor: BaseEstimator,
        first: BaseEstimator,
        second: BaseEstimator,
        targets: Targets | None,
    ) -> Parts:
        masked, channels, arranged = False, copy.deepcopy(self.target_channels), None
        if targets is not None:
            masked, channels = targets.schema.masked, targets.channels
            arranged = Arranged(
                targets.schema.arrangements or [], targets.arrangements or []
            )
        by_input, of_input, of_target = isinstance(second, str), None, None
        if first is not None:
            of_input = as_member(first, "input_transformer", masked=masked)
        if second is not None and not by_input:
            of_target = as_member(second, "target_transformer")
        return Parts(
            regressor, of_input, of_target, targets, by_input, channels, arranged
        )

    def _take(self, parts: Parts) -> Self:
        if parts.targets is None:
            raise ValueError(
                f"{self._name} has nothing to fit: there are no samples, or every "
                "target is absent (NaN or masked) or has a weight of zero."
            )
        first = parts.input.transformer if parts.input else parts.regressor
        schema = parts.targets.schema._replace(
            width=getattr(first, "n_features_in_", None),
            feature_names=getattr(first, "feature_names_in_", None),
            masked=parts.input is not None and parts.input.masked,
        )
        reports = {
            "regressor_": parts.regressor,
            "input_transformer_": parts.input and parts.input.transformer,
            "target_transformer_": "input"
            if parts.by_input
            else parts.target and parts.target.transformer,
        }
        return self._assign(parts.targets._replace(schema=schema), reports)

    def _read(
        self,
        parts: Parts,
        method: str,
        X: Array,
        y: Array = None,
        sample_weight: Array = None,
        mask: Array = None,
        target_mask: Array = None,
        **params: Array,
    ) -> Rows:
        """The rows that the regressor's ``method`` can use."""
        if y is None:
            raise ValueError(
                f"{self._name} requires y to be passed, but the target y is None."
            )
        _routing.check_requested(self, method, params)
        validation = Validation.among(params, parts.regressor)
        params = {
            k: v for k, v in params.items() if k not in validation.keywords.values()
        }
        arranged = parts.arranged or Arranged.of(X, y, self.input_transformer)
        learning = "fit" if method == "score" else method
        sifted = sample_weight is not None and method != "score"
        rows = self._reader.rows(
            Data(X, y, sample_weight, mask),
            target_mask,
            params,
            arranged,
            partial_ok=takes(parts.regressor, learning, "target_mask"),
            weightless_ok=not (
                sifted and must_lose_weightless(*self._titled_parts().values())
            ),
        )
        if parts.targets is not None:
            parts.targets.check(rows.y)
        return rows._replace(validation=self._validating(validation, parts, rows))

    def _validating(
        self, validation: Validation, parts: Parts, training: Rows
    ) -> Callable[[Prepare], dict[str, Array]]:
        """What becomes of the validation sets, once the scales are known."""
        if not validation.data_keywords:
            return validation.unchanged
        if self.scale_validation is None and (parts.input or parts.target):
            raise validation.undecided()
        if not self.scale_validation:
            return validation.unchanged
        validation.check_reaches_last_step(parts.regressor)

        def read(X: Array, y: Array, beside: Metadata) -> Rows:
            return self._reader.rows(Data(X, y), None, beside, training.arranged)

        return functools.partial(validation.scaled, read, isinstance(training.y, tuple))

    def _loaded(self, fields: Saved) -> Targets:
        return Targets(**fields)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inner = get_tags(self._regressor)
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
