"""A median of 0 and an interquartile range of 1."""

from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import ndtri

from sklearn_normkit._base.parameters import BOOLEAN, Constraints
from sklearn_normkit._base.reports import read_only
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._math import Affine, Moments
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers._common_docs import with_common_docs
from sklearn_normkit.scalers._from_stats import given_labels, given_statistics
from sklearn_normkit.scalers._maps import center_and_divisor_of
from sklearn_normkit.scalers._minmax import is_percent_range, quantile_levels
from sklearn_normkit.scalers._rule import ScalingRule
from sklearn_normkit.scalers._standardize import CLIP
from sklearn_normkit.scalers._statistics import (
    Floats,
    MomentStatistics,
    QuantileStatistics,
)
from sklearn_normkit.scalers._strategy import Strategy

_Stats = QuantileStatistics | MomentStatistics


@with_common_docs
@read_only("scale_")
class RobustStrategy(Strategy):
    """Subtract each channel's median, and divide by its interquartile range.

    On ordinary tables this is :class:`~sklearn.preprocessing.RobustScaler`. It also
    takes N-D data and weights, leaves absent values out, and streams. ``fit`` is exact.
    ``partial_fit``, ``fit_batches``, ``merge`` and Dask input estimate the quantiles
    from a summary of at most 64 kB a channel.

    Parameters
    ----------
    with_centering : bool, default=True
        Subtract the median. Sparse data needs False.
    with_scaling : bool, default=True
        Divide by the distance between the two percentiles.
    quantile_range : tuple of two floats, default=(25.0, 75.0)
        Those percentiles, from 0 to 100. Where they are equal, the distance is the
        median distance from the median, among the values that differ from it.
    unit_variance : bool, default=False
        Adjust the divisor so that normal data gets a variance of 1.
    clip : float, default=None
        A number c clips transformed values to [-c, c]. ``fill_value`` is not clipped.
    {parameters}

    Attributes
    ----------
    scale_ : ndarray of shape (n_channels,) or None
        The divisor. None if ``with_scaling`` is False.
    rank_error_ : ndarray of shape (n_channels,)
        A guaranteed bound e: the estimate of quantile q lies between the exact
        quantiles q - e and q + e. It is 0 where the statistics are exact.
    {attributes}

    Examples
    --------
    >>> from sklearn_normkit import RobustStrategy
    >>> RobustStrategy(clip=5).fit_transform([[[1, 2, 3, 4, 9000]]])
    array([[[-1. , -0.5,  0. ,  0.5,  5. ]]])
    """

    summary = "quantiles"

    scale_: Floats
    rank_error_: Floats

    _parameter_constraints: ClassVar[Constraints] = {
        "with_centering": BOOLEAN,
        "with_scaling": BOOLEAN,
        "quantile_range": [
            Rule(
                is_percent_range,
                "two percentiles (low, high), with 0 <= low <= high <= 100",
            )
        ],
        "unit_variance": BOOLEAN,
        "clip": CLIP,
    }

    def __init__(
        self,
        *,
        with_centering: bool = True,
        with_scaling: bool = True,
        quantile_range: tuple[float, float] = (25.0, 75.0),
        unit_variance: bool = False,
        clip: float | None = None,
        channel_axis: ChannelAxis = 1,
        mask_value: float | None = None,
        fill_value: float | None = None,
        require_mask: bool = True,
        min_divisor: float = 0.0,
        dtype: object = None,
        copy: bool = True,
    ) -> None:
        self.with_centering = with_centering
        self.with_scaling = with_scaling
        self.quantile_range = quantile_range
        self.unit_variance = unit_variance
        self.clip = clip
        super().__init__(
            channel_axis=channel_axis,
            mask_value=mask_value,
            fill_value=fill_value,
            require_mask=require_mask,
            min_divisor=min_divisor,
            dtype=dtype,
            copy=copy,
        )

    @classmethod
    def from_stats(cls, center: Array, scale: Array, **params: Any) -> Self:
        """A scaler with fixed statistics, which fitting and ``clone`` both keep.

        Parameters
        ----------
        center, scale : array-like of shape (n_channels,) or float
            ``scale`` is used as it is, whatever ``quantile_range`` and
            ``unit_variance``; 0 marks a constant channel.
        **params
            The constructor's parameters.

        Returns
        -------
        scaler : RobustStrategy
            Ready to transform.
        """
        labels = given_labels(center, scale)
        center, scale = given_statistics(center=center, scale=scale)
        if (scale < 0).any():
            raise ValueError(f"scale must not be negative, got {scale}.")
        scaler = cls(**params)
        # No summary of quantiles would hold these two exactly, but moments do.
        return scaler._take(scaler._fixed(Moments.given(center, scale), labels))

    @property
    def centers(self) -> bool:  # type: ignore[override]
        """Whether it subtracts a center, and so refuses sparse data."""
        return self.with_centering

    def _check_params(self) -> None:
        super()._check_params()
        low, high = self.quantile_range
        if self.unit_variance and self.with_scaling and not 0 < low < high < 100:
            raise ValueError(
                "unit_variance=True needs a quantile_range with 0 < low < high < 100, "
                f"over which normal data has a finite spread. Got {(low, high)}."
            )

    def _scaling_rule(self) -> ScalingRule:
        rule = ScalingRule(
            center="median" if self.with_centering else "zero",
            spread="none",
            floor=float(self.min_divisor),
        )
        if not self.with_scaling:
            return rule
        low, high = quantile_levels(self.quantile_range)
        normal_range = 1.0
        if self.unit_variance:
            normal_range = float(ndtri(high) - ndtri(low))
        return rule._replace(
            spread="interquantile", levels=(low, high), normal_range=normal_range
        )

    def _own_reports(self, stats: _Stats, affine: Affine) -> dict[str, Floats | None]:
        divisor = center_and_divisor_of(affine)[1]
        reports = {"scale_": divisor if self.with_scaling else None}
        if isinstance(stats, MomentStatistics):
            reports["rank_error_"] = np.zeros_like(divisor)
        return reports

    def _clipped(self, affine: Affine) -> Affine:
        if self.clip is None:
            return affine
        return affine.clipping((-float(self.clip), float(self.clip)))

    def _sparse_error(self) -> Exception:
        return ValueError(
            "Centering would make sparse X dense. Fit with with_centering=False, or "
            "pass a dense array."
        )
