"""A fixed range."""

import math
from typing import Any, Self

import numpy as np

from sklearn_normkit._base.estimator import is_bool, is_real
from sklearn_normkit._engines import summaries
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._math import Affine, Extrema, Frame
from sklearn_normkit.scalers._given import given_labels, given_statistics
from sklearn_normkit.scalers._strategy import Scaler, with_common_docs


@with_common_docs
class MinMaxStrategy(Scaler):
    """Scale each channel so that its training values span ``feature_range``.

    On ordinary tables this is :class:`~sklearn.preprocessing.MinMaxScaler`. It also
    takes N-D data, leaves absent values out, and never rounds a training value to
    outside the range.

    Parameters
    ----------
    feature_range : tuple of two floats, default=(0, 1)
        Where the minimum and the maximum land. A constant channel goes to the first.
    clip : bool, default=False
        Clip transformed values to ``feature_range``. ``fill_value`` is not clipped.
    {parameters}

    Attributes
    ----------
    data_min_ : ndarray of shape (n_channels,)
    data_max_ : ndarray of shape (n_channels,)
    data_range_ : ndarray of shape (n_channels,)
        Their difference. It may overflow, which the transform does not.
    scale_ : ndarray of shape (n_channels,)
        The transform is ``x * scale_ + min_``, though computed more accurately.
    min_ : ndarray of shape (n_channels,)
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import MinMaxStrategy
    >>> X = np.array([[[2.0, 4.0, 6.0, -999.0]]])
    >>> MinMaxStrategy((1, 2), mask_value=-999).fit_transform(X)
    array([[[1. , 1.5, 2. , 0. ]]])
    """

    _summary_type = Extrema

    data_min_: Any
    data_max_: Any
    data_range_: Any
    scale_: Any
    min_: Any

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        clip: bool = False,
        channel_axis: int | None = 1,
        mask_value: float | None = None,
        fill_value: float | None = None,
        min_divisor: float = 0.0,
        dtype: Any = None,
        copy: bool = True,
    ) -> None:
        self.feature_range = feature_range
        self.clip = clip
        super().__init__(channel_axis, mask_value, fill_value, min_divisor, dtype, copy)

    @classmethod
    def from_stats(cls, data_min: Any, data_max: Any, **params: Any) -> Self:
        """A scaler with fixed statistics, which fitting and ``clone`` both keep.

        Parameters
        ----------
        data_min, data_max : array-like of shape (n_channels,) or float
            The values that map to the ends of ``feature_range``.
        **params
            The constructor's parameters.

        Returns
        -------
        scaler : MinMaxStrategy
            Ready to transform.
        """
        labels = given_labels(data_min, data_max)
        low, high = given_statistics(data_min=data_min, data_max=data_max)
        if (low > high).any():
            raise ValueError(
                f"data_min must not exceed data_max, got {low} and {high}."
            )
        return cls._from_summary(Extrema(np.zeros_like(low), low, high), labels, params)

    def _summarize(self, batch: Batch) -> Extrema:
        return summaries.extrema(batch)

    def _derive(
        self, summary: Extrema, known: np.ndarray
    ) -> tuple[Affine, dict[str, Any]]:
        low, high = np.where(known, [summary.low, summary.high], np.nan)
        spread = high - low
        source = Frame.between(low, high)
        narrow = spread < self.min_divisor if self.min_divisor > 0 else spread == 0
        if np.count_nonzero(narrow):
            widened = Frame.around(low, float(self.min_divisor or 1))
            pairs = zip(widened, source, strict=True)
            source = Frame(*(np.where(narrow, *pair) for pair in pairs))
        start, end = map(float, self.feature_range)
        target = Frame.between(start, end)
        scale = target.width / source.width * (source.unit / target.unit)
        return Affine.of(source, target, len(low), (start, end)), {
            "data_min_": low,
            "data_max_": high,
            "data_range_": spread,
            "scale_": scale,
            "min_": start - low * scale,
        }

    def _forward(self) -> Affine:
        # As in scikit-learn, clip can be changed without fitting again.
        return self._affine.clipping() if self.clip else self._affine

    def _refuse_sparse(self) -> None:
        raise TypeError(
            "MinMaxStrategy would make sparse X dense. Pass a dense array, or use "
            "StandardizeStrategy(with_mean=False) or scikit-learn's MaxAbsScaler."
        )

    def _check_params(self) -> None:
        super()._check_params()
        ends = self.feature_range
        self._require(
            isinstance(ends, tuple | list | np.ndarray)
            and len(ends) == 2
            and all(map(is_real, ends))
            and -math.inf < float(ends[0]) < float(ends[1]) < math.inf,
            "feature_range",
            "two finite numbers (low, high), with low smaller than high",
        )
        self._require(is_bool(self.clip), "clip", "True or False")
