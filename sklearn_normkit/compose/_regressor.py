"""A regressor that trains on scaled data and answers in original units."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn import clone
from sklearn.base import MetaEstimatorMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, get_tags

from sklearn_normkit._engines import devices
from sklearn_normkit._estimator import Estimator
from sklearn_normkit._inputs import frames, masks, names, several
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit._inputs.streams import Unpack, for_each_batch, unpack_pair
from sklearn_normkit._streaming import supports
from sklearn_normkit.compose._delegation import takes, wants_table, weight_arguments
from sklearn_normkit.compose._members import Member
from sklearn_normkit.compose._reverting import reverter
from sklearn_normkit.compose._targets import (
    Presence,
    as_table,
    find_present,
    map_targets,
    take_samples,
)
from sklearn_normkit.sequences import Flatten

_MASKS = {"mask": True, "target_mask": True}


class _Rows(NamedTuple):
    """The rows of one call that have targets."""

    X: Any
    y: Any
    weight: Any
    mask: Any
    target_mask: Any
    presence: Presence

    @property
    def empty(self) -> bool:
        weightless = self.weight is not None and not self.weight.any()
        return weightless or len(self.presence.table) == 0


class NormalizedRegressor(MetaEstimatorMixin, RegressorMixin, Estimator):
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
    feature_names_in_ : ndarray of shape (n_features_in_,)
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
    _private_state = ("_flatten", "_target_names")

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
            rows = self._read(X, y, sample_weight, mask, target_mask)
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

        The scales drift while their statistics settle. :meth:`fit_batches` avoids that.

        Parameters
        ----------
        X, y, sample_weight, mask, target_mask
            As in :meth:`fit`.

        Returns
        -------
        self : NormalizedRegressor
        """
        with self._fitting(X, y, reset=False):
            rows = self._read(X, y, sample_weight, mask, target_mask)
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
                f"batches is read twice, but a {type(batches).__name__} can be read only "
                "once. Pass a list, or an object whose __iter__ starts again."
            )

        def measure(**batch: Any) -> None:
            if not (rows := self._read(**batch)).empty:
                self._learn_scales("partial_fit", rows)

        def train(**batch: Any) -> None:
            if not (rows := self._read(**batch)).empty:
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
        self._refuse_1d(X)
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
        rows = self._read(X, y, sample_weight, mask, target_mask)
        if rows.empty:
            raise ValueError(
                "Nothing to score: every target is absent or has zero weight."
            )
        guess = as_table(self.predict(rows.X, mask=rows.mask), rows.y)
        truth = as_table(rows.y, rows.y)
        present, weight = rows.presence.table, rows.weight
        if present.all():
            return float(r2_score(truth, guess, sample_weight=weight))
        scores = [
            r2_score(
                truth[on, at],
                guess[on, at],
                sample_weight=None if weight is None else weight[on],
            )
            for at, on in enumerate(present.T)
            if on.sum() > 1  # R² is undefined on fewer
        ]
        return float(np.mean(scores))

    def _start(self) -> None:
        self.regressor_ = clone(self.regressor)
        self.input_transformer_ = clone(self.input_transformer, safe=False)
        self.target_transformer_ = clone(self.target_transformer, safe=False)

    def _member(self, role: str) -> Member | None:
        transformer = getattr(self, f"{role}_transformer_")
        if transformer is None:
            return None
        masked = role == "input" and self._needs_mask
        return Member(transformer, f"{role}_transformer", masked=masked)

    def _read(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        mask: Any = None,
        target_mask: Any = None,
    ) -> _Rows:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = map_targets(lambda _, t: t if frames.is_frame(t) else as_array(t, "y"), y)
        labels = names.feature_names(frames.labels(y))
        names.check_same(self.__dict__.get("_target_names"), labels)
        presence = find_present(y, target_mask, self.target_transformer)
        samples = len(presence.table)
        self._refuse_1d(X)
        found = several.samples_in(X)
        if found != samples:
            raise ValueError(f"X has {found} samples, but y has {samples}.")
        if sample_weight is not None:
            sample_weight = masks.read_weights(sample_weight, samples, None).values
        rows = presence.usable_rows(
            takes(self.regressor, "fit", "target_mask"),
            "Hide such rows whole, or use a regressor whose fit takes target_mask.",
        )
        data = (
            take_samples(part, rows, samples)
            for part in (X, y, sample_weight, mask, target_mask)
        )
        return _Rows(*data, presence=presence.take(rows))  # type: ignore[misc]

    def _refuse_1d(self, X: Any) -> None:
        """A member would take 1-D data for one channel, which suits y but not X."""
        if self.input_transformer is not None and not several.kind_of(X):
            resolve_axis(None, tuple((X if hasattr(X, "shape") else as_array(X)).shape))

    def _learn_scales(self, method: str, rows: _Rows) -> tuple[Any, Any]:
        X, y = rows.X, rows.y
        if member := self._member("input"):
            member, X = member.learn(method, X, y, rows.weight, rows.mask)
            self.input_transformer_, self._needs_mask = (
                member.transformer,
                member.masked,
            )
        if member := self._member("target"):
            member, y = member.learn(
                method, y, None, rows.weight, _or_true(rows.target_mask)
            )
            self.target_transformer_ = member.transformer
        return X, y

    def _scaled(self, rows: _Rows) -> tuple[Any, Any]:
        X, y = rows.X, rows.y
        if member := self._member("input"):
            X = member.apply("transform", X, _or_true(rows.mask))
        if member := self._member("target"):
            y = member.apply("transform", y, _or_true(rows.target_mask))
        return X, y

    def _train(self, method: str, rows: _Rows, X: Any, y: Any) -> None:
        present = rows.presence.present
        y = map_targets(lambda key, target: _zeroed(target, present[key]), y)
        options = weight_arguments(self.regressor_, method, rows.weight)
        options |= self._mask_argument(method, rows.mask)
        plain = None in present and present[None].ndim <= 2
        if not self._has_data:
            labels = names.feature_names(frames.labels(rows.y))
            self._target_names = None if labels is None else labels.tolist()
            flat = not plain and wants_table(self.regressor_)
            self._flatten = (
                Flatten().set_output(transform="default").fit(y) if flat else None
            )

        partial = not rows.presence.table.all()
        if partial or (
            masks.is_given(rows.target_mask)
            and takes(self.regressor_, method, "target_mask")
        ):
            if self._flatten is not None:
                options["target_mask"] = rows.presence.table
            elif rows.presence.only_masked:
                options["target_mask"] = rows.target_mask
            else:
                options["target_mask"] = map_targets(lambda key, _: present[key], y)
        y = y if self._flatten is None else self._flatten.transform(y)
        getattr(self.regressor_, method)(X, y, **options)

        first = (
            self.regressor_
            if self.input_transformer_ is None
            else self.input_transformer_
        )
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(first, name):
                setattr(self, name, getattr(first, name))
        self._record_home(None)

    def _mask_argument(self, method: str, mask: Any) -> dict[str, Any]:
        if mask is not None and takes(self.regressor_, method, "mask"):
            return {"mask": mask}
        if masks.is_given(mask) and self.input_transformer_ is None:
            raise ValueError(
                "mask was given, but no part takes it: there is no input_transformer, "
                f"and {type(self.regressor_).__name__}.{method} has no such argument."
            )
        return {}

    def _revert(self, scaled: Any, *, spread: bool) -> Any:
        if self._flatten is not None:
            table = as_array(scaled)
            scaled = self._flatten.inverse_transform(
                table[:, None] if table.ndim == 1 else table
            )
        if member := self._member("target"):
            member = member._replace(transformer=reverter(member.transformer, spread))
            scaled = member.apply("inverse_transform", scaled, None)
        return scaled

    def _check_trained(self) -> None:
        if not self._has_data:
            raise ValueError(
                f"{type(self).__name__} has nothing to fit: there are no samples, or "
                "every target is absent (NaN or masked) or has a weight of zero."
            )

    def _check_params(self) -> None:
        for name, methods in (
            ("regressor", ("fit", "predict")),
            ("input_transformer", ("fit", "transform")),
            ("target_transformer", ("fit", "transform", "inverse_transform")),
        ):
            part = getattr(self, name)
            usable = not isinstance(part, type) and all(
                hasattr(part, m) for m in methods
            )
            optional = part is None and name != "regressor"
            self._require(
                usable or optional, name, f"an estimator with {', '.join(methods)}"
            )

    def _supports(self, method: str) -> bool:
        parts = (self.regressor, self.input_transformer, self.target_transformer)
        return all(part is None or hasattr(part, method) for part in parts)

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


def _or_true(mask: Any) -> Any:
    return True if mask is None else mask


def _zeroed(target: Any, present: np.ndarray) -> Any:
    """A plain array, with 0 for each absent target."""
    array = as_array(target, "y")
    array = array.data if isinstance(array, np.ma.MaskedArray) else array
    if present.all():
        return array
    return devices.namespace(array).where(devices.move(present, array), array, 0)
