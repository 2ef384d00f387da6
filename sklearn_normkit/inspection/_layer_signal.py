"""A plot of how far the signal gets through an untrained network."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.inspection._figure import AS_TYPED, pyplot
from sklearn_normkit.neural_network._module import check_is_module
from sklearn_normkit.neural_network._preview import initial_activations

if TYPE_CHECKING:
    from torch import nn


class LayerSignalDisplay:
    """The spread of a network's activations, layer by layer, at initialization.

    A level line is a good start. One that falls or rises by orders of magnitude means
    vanishing or exploding activations. Random biases can hold the overall spread up
    while the input fades away, so a dotted line shows the part due to the input.

    Make one with :meth:`from_estimator` or :meth:`from_module`. It needs the ``plot``
    extra.

    Parameters
    ----------
    std : array-like of shape (n_hidden_layers,)
        The standard deviation of each layer's activations, over samples and units.
    signal_std : array-like of shape (n_hidden_layers,)
        The same, with each unit's mean taken away first.
    name : str, default=None
        The label in the legend. None gives no entry.
    layer_names : list of str, default=None
        For a torch module, the name of the layer behind each entry of ``std``.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The line of ``std``.
    signal_line_ : matplotlib Line2D
        The line of ``signal_std``.
    ax_ : matplotlib Axes
        The axes that hold them.
    figure_ : matplotlib Figure
        The figure that holds the axes.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_normkit import LayerSignalDisplay, MLPClassifier
    >>> X = load_digits().data / 16
    >>> mlp = MLPClassifier((32,) * 10, random_state=0)
    >>> built_in = LayerSignalDisplay.from_estimator(mlp, X)
    >>> mlp = mlp.set_params(weight_init="lsuv")
    >>> lsuv = LayerSignalDisplay.from_estimator(mlp, X, ax=built_in.ax_)
    >>> print(lsuv.signal_std[-1] > 10 * built_in.signal_std[-1])
    True
    """

    layer_names: Sequence[str] | None = None  # for pickles that lack it

    def __init__(
        self,
        *,
        std: Array,
        signal_std: Array,
        name: str | None = None,
        layer_names: Sequence[str] | None = None,
    ) -> None:
        self.std = std
        self.signal_std = signal_std
        self.name = name
        self.layer_names = layer_names

    @classmethod
    def from_estimator(
        cls, mlp: BaseEstimator, X: Array, *, ax: Any = None, name: str | None = None
    ) -> Self:
        """Pass X through the hidden layers that ``mlp.fit`` would start from, and plot.

        Parameters
        ----------
        mlp : MLPClassifier or MLPRegressor
            Of sklearn-normkit or scikit-learn. Only its parameters are used, so it
            need not be fitted, and it is not changed.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The data, scaled as the network will get them.
        ax : matplotlib Axes, default=None
            Where to plot. Pass the same axes again to compare initializers.
        name : str, default=None
            The label in the legend. By default it describes ``weight_init``.

        Returns
        -------
        display : LayerSignalDisplay
            The measurements and the plot.
        """
        spreads = np.array([_spreads(layer) for layer in initial_activations(mlp, X)])
        if name is None:
            name = _describe(getattr(mlp, "weight_init", None))
        return cls(std=spreads[:, 0], signal_std=spreads[:, 1], name=name).plot(ax)

    @classmethod
    def from_module(
        cls, module: "nn.Module", X: Array, *, ax: Any = None, name: str | None = None
    ) -> Self:
        """Pass X through a torch module as it is now, and plot.

        Each call of a linear, convolution, recurrent or attention layer gives one
        point: the spread of its output, before any activation function that follows.

        Parameters
        ----------
        module : torch.nn.Module
            It runs with dropout off and batch norm in its present mode, and is not
            changed.
        X : tensor, array, tuple or dict
            A batch of its input. A tuple holds positional arguments and a dict
            keywords.
        ax : matplotlib Axes, default=None
            Where to plot. Pass the same axes again to compare initializers.
        name : str, default=None
            The label in the legend. None gives no entry.

        Returns
        -------
        display : LayerSignalDisplay
            The measurements and the plot.

        Examples
        --------
        >>> import torch
        >>> from torch import nn
        >>> from sklearn_normkit import LayerSignalDisplay, initialize_module
        >>> net = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 3))
        >>> X = torch.rand(100, 5)
        >>> _ = initialize_module(net, weight="lsuv", X=X)
        >>> display = LayerSignalDisplay.from_module(net, X)
        >>> display.layer_names, display.std.round(3)
        (['0', '2'], array([1., 1.]))
        """
        check_is_module(module)
        from sklearn_normkit.neural_network._torch.probing import measure_layers

        measured = measure_layers(module, X, _spreads)
        if not measured:
            raise ValueError(
                f"X reached no linear, convolution, recurrent or attention layer of "
                f"this {type(module).__name__}, so there is nothing to plot."
            )
        std, signal_std = np.transpose([spreads for _, spreads in measured])
        names = [layer for layer, _ in measured]
        return cls(std=std, signal_std=signal_std, name=name, layer_names=names).plot(
            ax
        )

    def plot(self, ax: Any = None) -> Self:
        """Draw the stored measurements.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to plot. By default, in a new figure.

        Returns
        -------
        display : LayerSignalDisplay
            This display.
        """
        plt = pyplot(self)
        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        layers = np.arange(1, len(self.std) + 1)
        (self.line_,) = ax.plot(layers, self.std, "o-", markersize=4, label=self.name)
        (self.signal_line_,) = ax.plot(
            layers, self.signal_std, ".:", markersize=4, color=self.line_.get_color()
        )
        if np.any(np.isfinite(self.std) & np.greater(self.std, 0)):
            ax.set_yscale("log")
        ax.xaxis.set_major_locator(plt.MaxNLocator(integer=True, min_n_ticks=1))
        ax.set_xlabel("Hidden layer" if self.layer_names is None else "Layer")
        ax.set_ylabel("Std of activations (dotted: the part due to the input)")
        if self.name is not None:
            _add_to_legend(ax, self.line_)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _spreads(activations: np.ndarray) -> tuple[float, float]:
    peak = float(np.abs(activations).max())
    if not np.isfinite(peak):
        return np.inf, np.inf
    scaled = np.divide(activations, peak or 1.0, dtype=np.float64)
    # Without the first row, a unit that never varies is exactly 0.
    within_units = (scaled - scaled[0]).var(axis=0).mean()
    return peak * scaled.std(), peak * np.sqrt(within_units)


def _describe(weight_init: object) -> str:
    if weight_init is None:
        return "built-in"
    if isinstance(weight_init, list | tuple):
        return "per layer"
    text = getattr(weight_init, "__name__", None) or str(weight_init)
    return textwrap.fill(" ".join(text.split()), 40, max_lines=2, placeholder=" ...")


def _add_to_legend(ax: Any, line: Any) -> None:
    """List ``line`` too, with labels shown as typed, even "$x$" or "_private"."""
    handles, _ = ax.get_legend_handles_labels()
    texts = ax.get_legend().get_texts() if ax.get_legend() else []
    shown = {text.get_text() for text in texts}
    lines = [old for old in ax.get_lines() if old is line or old.get_label() in shown]
    handles = lines + [handle for handle in handles if handle not in lines]
    legend = ax.legend(handles, [""] * len(handles))
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), **AS_TYPED)
