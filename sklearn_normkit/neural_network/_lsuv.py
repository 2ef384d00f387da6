"""Layer-sequential unit-variance initialization."""

import math
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._base.parameters import AtomicSetParamsMixin
from sklearn_normkit._saving import Versioned
from sklearn_normkit._sklearn import Interval


class LSUV(Versioned, AtomicSetParamsMixin, BaseEstimator):
    """Orthogonal weights, rescaled layer by layer on the training data.

    A ``weight_init`` for :class:`MLPClassifier` and :class:`MLPRegressor`, and a
    ``weight`` for :func:`initialize_module`; it needs data, so it cannot be called on
    a shape. From the first layer to the last, the weights W are multiplied by the
    factor that gives ``h @ W + b``, over all samples and units, the standard deviation
    ``std``. The paper finds it by iteration; here it is solved for. Neither torch nor
    Keras has a counterpart.

    An MLP's data are those of the first ``fit`` or ``partial_fit``, with their sample
    weights, before early stopping sets any aside. Biases are left as ``bias_init``
    drew them; if they alone spread as far as ``std``, ``h @ W`` is given that spread.
    A layer where ``h @ W`` does not vary stays orthogonal.

    Parameters
    ----------
    std : float, default=1
        The standard deviation of each layer before its activation function.

    References
    ----------
    Mishkin and Matas, "All you need is a good init", 2016.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_normkit import LSUV, MLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> mlp = MLPClassifier(weight_init=LSUV(), learning_rate_init=1e-9, random_state=0)
    >>> _ = mlp.partial_fit(X, y, classes=[0, 1, 2])
    >>> print(f"{(X @ mlp.coefs_[0] + mlp.intercepts_[0]).std():.3f}")
    1.000
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "std": [Interval(Real, 0, None, closed="neither")]
    }

    def __init__(self, std: float = 1) -> None:
        self.std = std

    def _solve_factor(
        self, signal: np.ndarray, bias: np.ndarray, sample_weight: np.ndarray | None
    ) -> float:
        """Return the factor for which ``factor * signal + bias`` has std ``self.std``.

        ``signal`` is a layer's output without its bias, of shape
        ``(n_samples, n_units)``, and ``bias`` has shape ``(n_units,)``. The standard
        deviation is over all entries. If the signal does not vary, the factor is 1.
        """
        self._validate_params()
        peak = float(max(signal.max(), -signal.min()))
        if not math.isfinite(peak):
            raise ValueError(
                f"LSUV cannot measure activations that overflow {signal.dtype}. Scale "
                "X first."
            )
        if peak == 0:
            return 1.0

        # Dividing by the largest magnitude keeps squares from overflowing or vanishing.
        deviations = np.divide(signal, peak, dtype=np.float64)
        column_means = np.average(deviations, axis=0, weights=sample_weight)
        deviations -= column_means.mean()
        mean_square_per_sample = np.square(deviations, out=deviations).mean(axis=1)
        variance = np.average(mean_square_per_sample, weights=sample_weight)
        rounding_noise = 4 * np.finfo(signal.dtype).eps
        if math.sqrt(variance) <= rounding_noise:
            return 1.0

        # With the bias divided by self.std, the target variance is 1. Expanding
        # var(a * signal / peak + bias) = 1 gives a quadratic equation in a:
        # variance * a**2 + 2 * covariance * a = missing_variance.
        bias_deviations = (bias - bias.mean(dtype=np.float64)) / float(self.std)
        missing_variance = 1 - np.mean(bias_deviations**2)
        covariance = np.mean(column_means * bias_deviations)
        if missing_variance <= 0:
            # The bias alone already reaches the target std, so it is ignored, and the
            # signal alone is scaled to the target.
            missing_variance = 1.0
            covariance = 0.0
        discriminant = covariance**2 + variance * missing_variance
        root = (math.sqrt(discriminant) - covariance) / variance
        # The positive root is converted back from the two scalings above.
        return float(root) * float(self.std) / peak
