"""A median of 0 and an interquartile range of 1."""

from typing import ClassVar

import numpy as np
from scipy.special import ndtri

from sklearn_normkit._base.parameters import BOOLEAN, Constraints
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._math import Affine, Frame
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers._common_docs import with_common_docs
from sklearn_normkit.scalers._maps import center_and_divisor_of
from sklearn_normkit.scalers._minmax import is_percent_range, shares_of
from sklearn_normkit.scalers._standardize import CLIP
from sklearn_normkit.scalers._statistics import Floats, QuantileStatistics
from sklearn_normkit.scalers._strategy import Strategy


@with_common_docs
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
        Those percentiles, from 0 to 100. Where they are equal, the distance is 1.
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
            min_divisor=min_divisor,
            dtype=dtype,
            copy=copy,
        )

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

    def _exact_affine(self, stats: QuantileStatistics) -> Affine:
        ends = shares_of(self.quantile_range) if self.with_scaling else []
        # Asked for together, they share one pass over the data.
        found = stats.quantile(ends + ([0.5] if self.with_centering else []))
        width, power = stats._where_known(np.ones_like(stats.weight)), np.array(0)
        if self.with_scaling:
            # In two parts, since the divisor can overflow where its use does not.
            low, high, floor = found[0], found[1], stats._min_divisor
            power = np.where(high - low > 2.0**900, 64, 0)
            width = np.ldexp(high, -power) - np.ldexp(low, -power)
            width[(width <= 0) & (floor == 0)] = 1.0
            if self.unit_variance:
                width /= ndtri(ends[1]) - ndtri(ends[0])
            width = np.maximum(width, np.ldexp(floor, -power))
        center = found[-1] if self.with_centering else 0.0
        return Affine.of(Frame.around(center, width, power), Frame(), len(width))

    def _own_reports(
        self, stats: QuantileStatistics, affine: Affine
    ) -> dict[str, Floats | None]:
        divisor = center_and_divisor_of(affine)[1]
        return {"scale_": divisor if self.with_scaling else None}

    def _clipped(self, affine: Affine) -> Affine:
        if self.clip is None:
            return affine
        return affine.clipping((-float(self.clip), float(self.clip)))

    def _sparse_error(self) -> Exception:
        return ValueError(
            "Centering would make sparse X dense. Fit with with_centering=False, or "
            "pass a dense array."
        )
