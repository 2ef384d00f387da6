"""Plots of channels and layers, and a search for NaN in data and models."""

from sklearn_normkit.inspection._channels import ChannelDisplay
from sklearn_normkit.inspection._layer_signal import LayerSignalDisplay
from sklearn_normkit.inspection._nonfinite import any_nan, find_nonfinite

__all__ = ["ChannelDisplay", "LayerSignalDisplay", "any_nan", "find_nonfinite"]
