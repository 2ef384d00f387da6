"""The strategy that scales each channel to a largest magnitude of 1."""

from typing import Any, ClassVar, Self

import numpy as np

from sklearn_normkit._base.parameters import BOOLEAN, Constraints
from sklearn_normkit._base.reports import read_only
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.axes import ChannelAxis
from sklearn_normkit._math import Affine, Extrema
from sklearn_normkit.scalers._common_docs import with_common_docs
from sklearn_normkit.scalers._from_stats import read_layout, read_statistics
from sklearn_normkit.scalers._maps import to_center_and_divisor
from sklearn_normkit.scalers._rule import ScalingRule, largest_magnitude
from sklearn_normkit.scalers._statistics import ExtremaStatistics, Floats
from sklearn_normkit.scalers._strategy import Strategy


@with_common_docs
@read_only("max_abs_", "scale_")
class MaxAbsStrategy(Strategy):
    """Divide each channel by its largest magnitude, which keeps 0 at 0.

    On ordinary tables, dense or sparse, this is
    :class:`~sklearn.preprocessing.MaxAbsScaler`. It also takes N-D data and weights,
    and leaves absent values out.

    Parameters
    ----------
    clip : bool, default=False
        Clip transformed values to [-1, 1]. ``fill_value`` is not clipped.
    {parameters}

    Attributes
    ----------
    max_abs_ : ndarray of shape (n_channels,)
    scale_ : ndarray of shape (n_channels,)
        The divisor: ``max_abs_``, or 1 for a channel of zeros.
    {attributes}

    Examples
    --------
    >>> from sklearn_normkit import MaxAbsStrategy
    >>> MaxAbsStrategy().fit_transform([[[-8, 0, 2]]])
    array([[[-1.  ,  0.  ,  0.25]]])
    """

    summary = "extrema"
    centers = False

    max_abs_: Floats
    scale_: Floats

    _parameter_constraints: ClassVar[Constraints] = {"clip": BOOLEAN}

    def __init__(
        self,
        *,
        clip: bool = False,
        channel_axis: ChannelAxis = 1,
        mask_value: float | None = None,
        fill_value: float | None = None,
        require_mask: bool = True,
        min_divisor: float = 0.0,
        dtype: object = None,
        copy: bool = True,
    ) -> None:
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
    def from_stats(cls, max_abs: Array, **params: Any) -> Self:
        """Make a scaler with fixed statistics, which fitting and ``clone`` both keep.

        Parameters
        ----------
        max_abs : array-like of shape (n_channels,) or float
            The magnitude that maps to 1; 0 marks a channel of zeros.
        **params
            The constructor's parameters.

        Returns
        -------
        scaler : MaxAbsStrategy
            Ready to transform.
        """
        layout = read_layout(max_abs)
        (high,) = read_statistics(max_abs=max_abs)
        if (high < 0).any():
            raise ValueError(f"max_abs must not be negative, got {high}.")
        scaler = cls(**params)
        extrema = Extrema(weight=np.zeros_like(high), low=-high, high=high)
        return scaler._set_state(scaler._make_fixed_state(extrema, layout))

    def _scaling_rule(self) -> ScalingRule:
        floor = float(self.min_divisor)
        return ScalingRule(center="zero", spread="magnitude", floor=floor)

    def _extra_attributes(
        self, stats: ExtremaStatistics, affine: Affine
    ) -> dict[str, Floats]:
        """Return the fitted attributes that ``MaxAbsScaler`` has."""
        _, divisor = to_center_and_divisor(affine)
        return {"max_abs_": largest_magnitude(stats), "scale_": divisor}

    def _add_clipping(self, affine: Affine) -> Affine:
        """Return the map, clipped to [-1, 1] if ``clip`` is set."""
        if not self.clip:
            return affine
        return affine.with_clipping((-1.0, 1.0))
