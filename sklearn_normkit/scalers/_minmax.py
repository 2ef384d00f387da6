"""The strategy that scales each channel onto a fixed range."""

import math
from typing import Any, ClassVar, Self, TypeGuard

import numpy as np

from sklearn_normkit._base.parameters import BOOLEAN, Constraints, is_real
from sklearn_normkit._base.reports import read_only
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._math import Affine, Extrema
from sklearn_normkit._math.summary import Summary
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers._common_docs import with_common_docs
from sklearn_normkit.scalers._from_stats import (
    StatisticsLayout,
    read_layout,
    read_statistics,
)
from sklearn_normkit.scalers._rule import ScalingRule, range_ends
from sklearn_normkit.scalers._state import ScalerState
from sklearn_normkit.scalers._statistics import (
    ExtremaStatistics,
    Floats,
    QuantileStatistics,
)
from sklearn_normkit.scalers._strategy import Strategy


def _is_pair_of_reals(ends: object) -> TypeGuard[tuple[float, float]]:
    """Whether this is a tuple, a list or an array of two real numbers."""
    if isinstance(ends, np.ndarray):
        ends = ends.tolist()
    return isinstance(ends, tuple | list) and len(ends) == 2 and all(map(is_real, ends))


def _is_finite_range(ends: object) -> bool:
    """Whether this is a pair of finite numbers, of which the first is the smaller."""
    if not _is_pair_of_reals(ends):
        return False
    return -math.inf < float(ends[0]) < float(ends[1]) < math.inf


def is_percent_range(ends: object) -> bool:
    """Whether this is a pair of percentiles in ascending order, which may be equal."""
    return _is_pair_of_reals(ends) and 0 <= ends[0] <= ends[1] <= 100


def quantile_levels(percentiles: tuple[float, float]) -> tuple[float, float]:
    """Turn two percentiles into levels from 0 to 1."""
    low, high = percentiles
    return float(low) / 100, float(high) / 100


@with_common_docs
@read_only("data_min_", "data_max_", "data_range_", "scale_", "min_")
class MinMaxStrategy(Strategy):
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
    quantile_range : tuple of two floats, default=None
        Percentiles, such as (0.5, 99.5), that stand for the minimum and the maximum.
        They are found as in :class:`RobustStrategy`. Where they are equal, the minimum
        and the maximum serve after all.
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
    rank_error_ : ndarray of shape (n_channels,)
        Only with a ``quantile_range``: see :class:`RobustStrategy`.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import MinMaxStrategy
    >>> X = np.array([[[2.0, 4.0, 6.0, -999.0]]])
    >>> MinMaxStrategy((1, 2), mask_value=-999).fit_transform(X)
    array([[[1. , 1.5, 2. , 0. ]]])
    """

    # Pickles of format 1 lack this parameter, and get its default from here.
    quantile_range: tuple[float, float] | None = None

    data_min_: Floats
    data_max_: Floats
    data_range_: Floats
    scale_: Floats
    min_: Floats
    rank_error_: Floats

    _parameter_constraints: ClassVar[Constraints] = {
        "feature_range": [
            Rule(
                _is_finite_range,
                "two finite numbers (low, high), with low smaller than high",
            )
        ],
        "clip": BOOLEAN,
        "quantile_range": [
            Rule(
                lambda ends: (
                    ends is None or (is_percent_range(ends) and _is_finite_range(ends))
                ),
                "None, or two percentiles (low, high), with 0 <= low < high <= 100",
            )
        ],
    }

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        clip: bool = False,
        quantile_range: tuple[float, float] | None = None,
        channel_axis: ChannelAxis = 1,
        mask_value: float | None = None,
        fill_value: float | None = None,
        require_mask: bool = True,
        min_divisor: float = 0.0,
        dtype: object = None,
        copy: bool = True,
    ) -> None:
        self.feature_range = feature_range
        self.clip = clip
        self.quantile_range = quantile_range
        super().__init__(
            channel_axis=channel_axis,
            mask_value=mask_value,
            fill_value=fill_value,
            require_mask=require_mask,
            min_divisor=min_divisor,
            dtype=dtype,
            copy=copy,
        )

    @property
    def summary(self) -> str:  # type: ignore[override]
        """The kind of summary that it needs, which ``quantile_range`` decides."""
        return "extrema" if self.quantile_range is None else "quantiles"

    @classmethod
    def from_stats(cls, data_min: Array, data_max: Array, **params: Any) -> Self:
        """Make a scaler with fixed statistics, which fitting and ``clone`` both keep.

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
        layout = read_layout(data_min, data_max)
        low, high = read_statistics(data_min=data_min, data_max=data_max)
        if (low > high).any():
            raise ValueError(
                f"data_min must not exceed data_max, got {low} and {high}."
            )
        scaler = cls(**params)
        extrema = Extrema(weight=np.zeros_like(low), low=low, high=high)
        return scaler._set_state(scaler._make_fixed_state(extrema, layout))

    def _make_fixed_state(
        self, summary: Summary, layout: StatisticsLayout
    ) -> ScalerState:
        """Return the fitted state for the statistics given to ``from_stats``.

        This raises if ``quantile_range`` is set, since there is no data for quantiles.
        """
        if self.quantile_range is not None:
            raise ValueError(
                "A scaler made by from_stats has no data to take a quantile_range of. "
                "Give the percentiles' values as data_min and data_max instead."
            )
        return super()._make_fixed_state(summary, layout)

    def _set_state(self, state: ScalerState) -> Self:
        """Store a fitted state, and set public attributes such as ``scale_``."""
        if isinstance(state.summary, Extrema):
            # This fit has only minima and maxima. An earlier fit with a quantile_range
            # may have left rank_error_, which applies only to quantiles.
            self.__dict__.pop("rank_error_", None)
        return super()._set_state(state)

    def _quantile_levels(self) -> tuple[float, float] | None:
        """Return ``quantile_range`` as levels from 0 to 1, or None if it is None."""
        if self.quantile_range is None:
            return None
        return quantile_levels(self.quantile_range)

    def _scaling_rule(self) -> ScalingRule:
        """Return the rule that takes each channel's range onto ``feature_range``.

        The rule subtracts the low end of the range and divides by its width, but by no
        less than ``floor``. The range lies between the two quantiles at ``levels``, or
        between the minimum and the maximum if ``levels`` is None.
        """
        start, end = self.feature_range
        return ScalingRule(
            center="low",
            spread="range",
            floor=float(self.min_divisor),
            target=(float(start), float(end)),
            levels=self._quantile_levels(),
        )

    def _extra_attributes(
        self, stats: ExtremaStatistics | QuantileStatistics, affine: Affine
    ) -> dict[str, Floats]:
        """Return the fitted attributes that ``MinMaxScaler`` has."""
        low, high = range_ends(self._quantile_levels(), stats)
        source = affine.source
        target = affine.target
        # The map takes the data's range (source) onto feature_range (target). Each
        # width is stored multiplied by its unit, a power of two that prevents overflow.
        scale = target.width / source.width * (source.unit / target.unit)
        return {
            "data_min_": low,
            "data_max_": high,
            "data_range_": high - low,
            "scale_": scale,
            "min_": float(self.feature_range[0]) - low * scale,
        }

    def _add_clipping(self, affine: Affine) -> Affine:
        """Return the map, clipped to the fitted ``feature_range`` if ``clip`` is on."""
        if not self.clip:
            return affine
        return affine.with_clipping(affine.bounds)
