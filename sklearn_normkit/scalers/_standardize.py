"""Zero mean and unit variance."""

from typing import Any, Self

import numpy as np
from sklearn.utils import Tags

from sklearn_normkit._base.estimator import is_bool, is_real
from sklearn_normkit._engines import summaries
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._math import Affine, Frame, Moments
from sklearn_normkit.scalers._given import given_labels, given_statistics
from sklearn_normkit.scalers._strategy import Scaler, with_common_docs

# A spread this small, relative to the mean, is only the mean's own rounding.
_NOISE = 4 * np.finfo(np.float64).eps


@with_common_docs
class StandardizeStrategy(Scaler):
    """Scale each channel to zero mean and unit variance: ``(x - mean_) / scale_``.

    On ordinary tables this is :class:`~sklearn.preprocessing.StandardScaler`. It also
    takes N-D data, leaves absent values out, and is accurate at any magnitude.

    Parameters
    ----------
    with_mean : bool, default=True
        Subtract the mean. Must be False for sparse data.
    with_std : bool, default=True
        Divide by the standard deviation.
    ddof : float, default=0
        The variance divides by the weight counted, less this.
    {parameters}

    Attributes
    ----------
    mean_ : ndarray of shape (n_channels,) or None
        None if neither ``with_mean`` nor ``with_std`` is set.
    var_ : ndarray of shape (n_channels,) or None
        None without ``with_std``. It may overflow where ``scale_`` does not, and is 0
        where the weight counted is at most ``ddof``.
    scale_ : ndarray of shape (n_channels,) or None
        The divisor: the standard deviation, or 1 for a constant channel.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_normkit import StandardizeStrategy
    >>> X = np.array([[[1.0, 3.0, np.nan], [10.0, 30.0, np.nan]]])
    >>> StandardizeStrategy(fill_value=0).fit_transform(X)
    array([[[-1.,  1.,  0.],
            [-1.,  1.,  0.]]])
    """

    _summary_type = Moments

    mean_: Any
    var_: Any
    scale_: Any

    def __init__(
        self,
        *,
        with_mean: bool = True,
        with_std: bool = True,
        ddof: float = 0,
        channel_axis: int | None = 1,
        mask_value: float | None = None,
        fill_value: float | None = None,
        min_divisor: float = 0.0,
        dtype: Any = None,
        copy: bool = True,
    ) -> None:
        self.with_mean = with_mean
        self.with_std = with_std
        self.ddof = ddof
        super().__init__(channel_axis, mask_value, fill_value, min_divisor, dtype, copy)

    @classmethod
    def from_stats(cls, mean: Any, std: Any, **params: Any) -> Self:
        """A scaler with fixed statistics, which fitting and ``clone`` both keep.

        Parameters
        ----------
        mean, std : array-like of shape (n_channels,) or float
            ``std`` is used as it is, whatever ``ddof``; 0 marks a constant channel.
        **params
            The constructor's parameters.

        Returns
        -------
        scaler : StandardizeStrategy
            Ready to transform.
        """
        labels = given_labels(mean, std)
        mean, std = given_statistics(mean=mean, std=std)
        if (std < 0).any():
            raise ValueError(f"std must not be negative, got {std}.")
        return cls._from_summary(Moments.given(mean, std), labels, params)

    def _summarize(self, batch: Batch) -> Moments:
        return summaries.moments(batch)

    def _derive(
        self, summary: Moments, known: np.ndarray
    ) -> tuple[Affine, dict[str, Any]]:
        mean, variance, exponent = summary.mean, summary.variance, summary.exponent
        if self.ddof and not self._fixed:
            spare = summary.weight - self.ddof
            variance = np.where(spare > 0, variance * (summary.weight / spare), 0.0)
        if np.count_nonzero(known) < len(known):
            mean, variance = np.where(known, [mean, variance], np.nan)

        # The divisor stays in two parts, since it can overflow where its use does not.
        width = np.sqrt(variance)
        std = np.ldexp(width, exponent)
        if not self.with_std:
            replaced, divisor = known, 1.0
        elif self.min_divisor > 0:
            replaced, divisor = std < self.min_divisor, float(self.min_divisor)
        else:
            noise = 0.0 if self._fixed else _NOISE * np.abs(mean)
            replaced, divisor = std <= noise, 1.0
        power = exponent
        if np.count_nonzero(replaced):
            width, power = (
                np.where(replaced, divisor, width),
                np.where(replaced, 0, power),
            )
            std = np.ldexp(width, power)

        source = Frame.around(mean if self.with_mean else 0.0, width, power)
        return Affine.of(source, Frame(), len(mean)), {
            "mean_": mean if self.with_mean or self.with_std else None,
            "var_": np.ldexp(variance, 2 * exponent) if self.with_std else None,
            "scale_": std if self.with_std else None,
        }

    def _refuse_sparse(self) -> None:
        fitted = self.__dict__.get("_affine")
        if self.with_mean or (fitted and np.nan_to_num(fitted.source.origin).any()):
            raise ValueError(
                "Centering would make sparse X dense. Fit with with_mean=False, or "
                "pass a dense array."
            )

    def _check_params(self) -> None:
        super()._check_params()
        self._require(is_bool(self.with_mean), "with_mean", "True or False")
        self._require(is_bool(self.with_std), "with_std", "True or False")
        valid = is_real(self.ddof) and 0 <= self.ddof < np.inf
        self._require(valid, "ddof", "a finite number, 0 or more")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags
