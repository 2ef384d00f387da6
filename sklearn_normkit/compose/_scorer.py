"""A scorer that does not lose the mask."""

import functools
from collections.abc import Callable

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import several
from sklearn_normkit._inputs.alignment import by_samples
from sklearn_normkit._inputs.arrangements import labelled_in
from sklearn_normkit._saving import Versioned
from sklearn_normkit.compose._samples import take_samples
from sklearn_normkit.compose._steps import steps_of
from sklearn_normkit.compose.regressor._arranging import Arranged
from sklearn_normkit.compose.regressor._regressor import NormalizedRegressor
from sklearn_normkit.compose.regressor._targets import (
    as_table,
    find_present,
)

_RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function")
# A scoring function of the user's own may call these as well.
_OTHER_METHODS = ("score", "score_samples", "transform")


class masked_scorer(Versioned):
    """A scorer that passes the routed ``mask`` on to the estimator.

    scikit-learn's own scorers predict without it, which is an error after a masked
    fit. This one needs ``sklearn.set_config(enable_metadata_routing=True)``, and
    raises otherwise. It also takes ``target_mask``, and leaves out the rows whose
    targets are all absent, however marked. A partly absent row is an error.

    Parameters
    ----------
    scoring : str or scorer
        A name such as "r2", or the result of :func:`~sklearn.metrics.make_scorer`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn import config_context
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_normkit import masked_scorer
    >>> X = np.arange(4.0)[:, None]
    >>> model = LinearRegression().fit(X, [0, 2, 4, 6])
    >>> with config_context(enable_metadata_routing=True):
    ...     r2 = masked_scorer("r2")
    ...     score = r2(model, X, [0, 2, 4, -999], target_mask=[1, 1, 1, 0])
    >>> round(score, 6)
    1.0
    """

    def __init__(self, scoring: str | Callable[..., float]) -> None:
        if not (isinstance(scoring, str) or callable(scoring)):
            raise TypeError(
                f"scoring must be the name of a scorer, or one, got {scoring!r}."
            )
        get_scorer(scoring)  # refuses an unknown name
        self._scoring = scoring
        self._requests: dict[str, bool | str | None] = {
            "mask": True,
            "target_mask": True,
        }

    def __call__(
        self,
        estimator: BaseEstimator,
        X: Array,
        y: Array = None,
        *,
        mask: Array = None,
        target_mask: Array = None,
        **params: Array,
    ) -> float:
        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "masked_scorer needs metadata routing, without which no mask reaches "
                "it. Call sklearn.set_config(enable_metadata_routing=True) first."
            )
        scorer: Callable[..., float] = get_scorer(self._scoring)
        if y is None:
            return scorer(_Masked(estimator, mask, None), X, y, **params)
        if isinstance(y, list) and any(map(np.ma.isMaskedArray, y)):
            y = np.ma.stack(y)
        *_, last = None, *steps_of(estimator)
        if isinstance(last, NormalizedRegressor):
            y, target_mask = last._arranged_targets(X, y, target_mask)
            presence = last._reader.presence(X, y, target_mask)
        else:
            y, target_mask = Arranged([], []).targets(y, target_mask, X, None)
            presence = find_present(y, target_mask)
        rows = presence.usable_rows(False, "Hide such rows whole, or use scoring=None.")
        if rows is not None and not len(rows):
            raise ValueError("Nothing to score: every target is absent.")
        take = functools.partial(take_samples, rows=rows, samples=len(presence.table))
        y = take(y)
        order = None
        if several.kind_of(y) or np.ndim(y) > 2:
            order, y = y, as_table(y, y)
        elif isinstance(y, np.ma.MaskedArray):
            y = y.data
        elif rows is not None and getattr(y, "dtype", None) == np.dtype(object):
            y = y.tolist()  # without their nulls, the labels may have a plain dtype
        samples = labelled_in(X)
        params = {k: take(by_samples(v, samples, k)) for k, v in params.items()}
        return scorer(_Masked(estimator, take(mask), order), take(X), y, **params)

    def set_score_request(self, **requests: bool | str | None) -> "masked_scorer":
        """Say which other metadata the metric wants, such as ``sample_weight=True``.

        Parameters
        ----------
        **requests
            As for scikit-learn's scorers.

        Returns
        -------
        self : masked_scorer
        """
        self._requests = self._requests | requests
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """The metadata that this scorer asks for.

        Returns
        -------
        routing : MetadataRequest
        """
        inner = get_routing_for_object(get_scorer(self._scoring)).score.requests
        routing = MetadataRequest(owner=repr(self))
        for name, alias in {"sample_weight": None, **inner, **self._requests}.items():
            routing.score.add_request(param=name, alias=alias)
        return routing

    def __repr__(self) -> str:
        return f"masked_scorer({self._scoring!r})"


class _Masked:
    """An estimator whose predictions all get one mask, and come out as tables."""

    def __init__(self, estimator: BaseEstimator, mask: Array, targets: Array) -> None:
        # A search predicts with its best estimator, but passes it no metadata.
        while hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        self._estimator = estimator
        self._options = {} if mask is None else {"mask": mask}
        self._targets = targets

    def __getattr__(self, name: str) -> object:
        attribute = getattr(self._estimator, name)
        if name in _OTHER_METHODS:
            return functools.partial(attribute, **self._options)
        if name not in _RESPONSES:
            return attribute

        @functools.wraps(attribute)
        def respond(X: Array, **options: Array) -> Array:
            result = attribute(X, **self._options, **options)
            return result if self._targets is None else as_table(result, self._targets)

        return respond

    def __sklearn_tags__(self) -> Tags:
        return self._estimator.__sklearn_tags__()
