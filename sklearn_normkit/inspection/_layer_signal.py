"""A plot of how far the signal gets through an untrained network."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.inspection._figure import LITERAL_TEXT, import_pyplot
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

    # Older pickles lack this attribute.
    layer_names: Sequence[str] | None = None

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
        layers = initial_activations(mlp, X)
        stds = [_compute_stds(activations) for activations in layers]
        std, signal_std = np.transpose(stds)
        if name is None:
            name = _describe_weight_init(getattr(mlp, "weight_init", None))
        display = cls(std=std, signal_std=signal_std, name=name)
        return display.plot(ax)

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
        # This imports torch, which is optional.
        from sklearn_normkit.neural_network._torch.probing import measure_layers

        measurements = measure_layers(module, X, _compute_stds)
        if not measurements:
            raise ValueError(
                f"X reached no linear, convolution, recurrent or attention layer of "
                f"this {type(module).__name__}, so there is nothing to plot."
            )
        std, signal_std = np.transpose([stds for _, stds in measurements])
        layer_names = [layer_name for layer_name, _ in measurements]
        display = cls(
            std=std, signal_std=signal_std, name=name, layer_names=layer_names
        )
        return display.plot(ax)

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
        plt = import_pyplot(self)
        if ax is None:
            _, ax = plt.subplots(layout="constrained")
        layers = np.arange(1, len(self.std) + 1)
        (self.line_,) = ax.plot(layers, self.std, "o-", markersize=4, label=self.name)
        (self.signal_line_,) = ax.plot(
            layers, self.signal_std, ".:", markersize=4, color=self.line_.get_color()
        )
        # A logarithmic axis needs at least one value that it can show.
        if np.any(np.isfinite(self.std) & np.greater(self.std, 0)):
            ax.set_yscale("log")
        ax.xaxis.set_major_locator(plt.MaxNLocator(integer=True, min_n_ticks=1))
        if self.layer_names is None:
            ax.set_xlabel("Hidden layer")
        else:
            # A torch module's output layer is plotted too.
            ax.set_xlabel("Layer")
        ax.set_ylabel("Std of activations (dotted: the part due to the input)")
        if self.name is not None:
            _add_to_legend(ax, self.line_)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


def _compute_stds(activations: np.ndarray) -> tuple[float, float]:
    """Return the overall std of a layer's activations, and the part due to its input.

    ``activations`` has the shape ``(n_samples, n_neurons)``. The second std is taken
    after subtracting each column's mean, so it ignores constant offsets such as biases.
    Both are infinite if any entry is not finite.
    """
    peak = float(np.abs(activations).max())
    if not np.isfinite(peak):
        return np.inf, np.inf
    if peak == 0:
        return 0.0, 0.0
    # Dividing by the largest magnitude keeps squares from overflowing or vanishing.
    scaled = np.divide(activations, peak, dtype=np.float64)
    # Subtracting the first row gives a constant column a variance of exactly 0.
    mean_column_variance = (scaled - scaled[0]).var(axis=0).mean()
    return peak * scaled.std(), peak * np.sqrt(mean_column_variance)


def _describe_weight_init(weight_init: object) -> str:
    """Return a label of at most two short lines for an MLP's ``weight_init``."""
    if weight_init is None:
        return "built-in"
    if isinstance(weight_init, list | tuple):
        return "per layer"
    # A function is shown by its name, since its repr holds an address.
    text = getattr(weight_init, "__name__", None)
    if not text:
        text = str(weight_init)
    single_line = " ".join(text.split())
    return textwrap.fill(single_line, width=40, max_lines=2, placeholder=" ...")


def _add_to_legend(ax: Any, new_line: Any) -> None:
    """Rebuild the legend of ``ax`` with ``new_line`` added, and all labels as typed.

    Left to itself, matplotlib would read "$x$" as maths, and leave out "_private".
    """
    shown_labels = set()
    old_legend = ax.get_legend()
    if old_legend is not None:
        shown_labels = {text.get_text() for text in old_legend.get_texts()}

    # matplotlib's own list lacks lines whose label begins with "_", so the lines that
    # are already in the legend are found by their labels.
    lines = [
        line
        for line in ax.get_lines()
        if line is new_line or line.get_label() in shown_labels
    ]
    default_handles, _ = ax.get_legend_handles_labels()
    handles = lines + [handle for handle in default_handles if handle not in lines]

    # The labels start blank and are set afterwards, so that matplotlib drops none.
    legend = ax.legend(handles, [""] * len(handles))
    for text, handle in zip(legend.get_texts(), handles, strict=True):
        text.set(text=handle.get_label(), **LITERAL_TEXT)
