"""A plot of what a transformer does to each channel."""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.inspection._channel_values import channels
from sklearn_normkit.inspection._figure import AS_TYPED, pyplot

Axes = Any
"""matplotlib's: one, or two of them."""

_QUANTILES = (0, 0.25, 0.5, 0.75, 1)
_MOST_LABELS = 30
_LONGEST_LABEL = 32


class ChannelDisplay:
    """Where the values of each channel lie, before and after a transformer.

    Each channel is a row: a thin line spans its range, a bar its middle half, and a
    dot marks its median. Absent values are left out on both sides, however filled.
    So are text, and the channels that a hybrid passes through, drops or encodes.

    Make one with :meth:`from_estimator`. It needs the ``plot`` extra.

    Parameters
    ----------
    before, after : array-like of shape (n_channels, 5)
        Each channel's minimum, three quartiles and maximum; NaN if it has no numbers.
    names : sequence of str, default=None
        The name of each channel. By default, its index.

    Attributes
    ----------
    ranges_, bars_ : list of two matplotlib LineCollection
        The thin lines and the bars, before and after.
    medians_ : list of two matplotlib Line2D
        The dots, before and after.
    axes_ : ndarray of two matplotlib Axes
        The axes that hold them.
    figure_ : matplotlib Figure
        The figure that holds the axes.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_normkit import ChannelDisplay, MinMaxStrategy
    >>> X = load_iris().data
    >>> display = ChannelDisplay.from_estimator(MinMaxStrategy().fit(X), X)
    >>> display.before[:, -1], display.after[:, -1]
    (array([7.9, 4.4, 6.9, 2.5]), array([1., 1., 1., 1.]))
    """

    def __init__(
        self, *, before: Array, after: Array, names: Sequence[str] | None = None
    ) -> None:
        self.before = before
        self.after = after
        self.names = names

    @classmethod
    def from_estimator(
        cls,
        transformer: BaseEstimator,
        X: Array,
        *,
        mask: Array = None,
        ax: Axes = None,
    ) -> Self:
        """Transform X, and plot both.

        Parameters
        ----------
        transformer : fitted transformer
            A scaler, a hybrid, or any other that keeps each channel in its place.
        X : array-like, data frame or several inputs
            The data, which are not changed.
        mask : array-like, container of them, or True, default=None
            True or 1 keeps, as in the transformer's ``transform``.
        ax : matplotlib Axes, or two of them, default=None
            Where to plot. A single one is split in two.

        Returns
        -------
        display : ChannelDisplay
            The measurements and the plot.
        """
        rows = [
            (name, _quantiles(before), _quantiles(after))
            for name, before, after, _ in channels(transformer, X, mask)
        ]
        names, before, after = zip(*rows, strict=True)
        display = cls(before=np.array(before), after=np.array(after), names=list(names))
        return display.plot(ax)

    def plot(self, ax: Axes = None) -> Self:
        """Draw the stored measurements.

        Parameters
        ----------
        ax : matplotlib Axes, or two of them, default=None
            Where to plot. By default, in a new figure.

        Returns
        -------
        display : ChannelDisplay
            This display.
        """
        count = len(self.before)
        self.axes_ = _two_axes(pyplot(self), ax, count)
        self.figure_ = self.axes_[0].figure
        self.ranges_, self.bars_, self.medians_ = [], [], []
        rows = np.arange(count)
        sides = {"Before": self.before, "After": self.after}
        for at, (title, quantiles) in enumerate(sides.items()):
            side, color = self.axes_[at], f"C{at}"
            low, first, median, third, high = np.transpose(quantiles)
            points_per_row = side.bbox.height * 72 / self.figure_.dpi / count
            bar = min(max(0.6 * points_per_row, 1.0), 8.0)
            thin = {"color": color, "linewidth": min(bar / 2, 1.2), "alpha": 0.6}
            self.ranges_.append(side.hlines(rows, low, high, **thin))
            self.bars_.append(side.hlines(rows, first, third, color, linewidth=bar))
            dots = {"markersize": max(bar / 2, 1.0), "markeredgewidth": 0}
            self.medians_ += side.plot(median, rows, "ko", **dots)
            side.set(title=title, xlabel="Range, middle half and median")
            side.set_ylim(count - 0.5 + count / 100, -0.5 - count / 100)
        self._name_rows(rows[:: math.ceil(count / _MOST_LABELS)])
        return self

    def _name_rows(self, rows: np.ndarray) -> None:
        names = [str(row if self.names is None else self.names[row]) for row in rows]
        left, right = self.axes_
        right.set_yticks(rows)
        right.tick_params(labelleft=False)
        left.set_yticks(rows, [_shortened(name) for name in names], **AS_TYPED)
        left.set_ylabel("Channel")


def _quantiles(values: np.ndarray) -> np.ndarray:
    finite = values[np.isfinite(values)].astype(np.float64)
    return np.quantile(finite if finite.size else np.nan, _QUANTILES)


def _shortened(name: str) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    half = _LONGEST_LABEL // 2
    return name if len(name) <= _LONGEST_LABEL else f"{name[:half]}…{name[1 - half :]}"


def _two_axes(plt: ModuleType, ax: Axes, count: int) -> np.ndarray:
    if ax is None:
        size = (8, min(1.6 + 0.2 * count, 7.6))
        return np.asarray(plt.subplots(1, 2, figsize=size, layout="constrained")[1])
    axes = np.ravel(np.asarray(ax, dtype=object))
    if len(axes) not in (1, 2) or not all(isinstance(one, plt.Axes) for one in axes):
        raise ValueError(f"ax must be one matplotlib Axes or two, got {ax!r}.")
    if len(axes) == 2:
        return axes
    axes[0].set_axis_off()
    return np.array([axes[0].inset_axes([x, 0, 0.47, 1]) for x in (0, 0.53)])
