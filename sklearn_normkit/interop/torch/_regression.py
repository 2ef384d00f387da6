"""A fitted ``NormalizedRegressor`` as a module."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.names import channel_indices
from sklearn_normkit.compose import NormalizedRegressor
from sklearn_normkit.interop.torch._flatten import Flattener
from sklearn_normkit.interop.torch._per_sample import SampleScaler
from sklearn_normkit.interop.torch._scaler import Scaler
from sklearn_normkit.interop.torch._step import Inputs, Step, mask_for
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._scaling import Scaling


class Regression(Step):
    """Scales x, predicts, and answers in the original units, in float32 or wider."""

    def __init__(
        self, model: NormalizedRegressor, scale: Step, regressor: Step, target: Step
    ) -> None:
        """``target`` is idle if the targets take the statistics of the input."""
        super().__init__(model)
        targets, lender = model._fitted(), model.input_transformer_
        by_input = isinstance(model.target_transformer_, str)
        if by_input and isinstance(lender, Strategy):
            target = _lent(lender, model)
        self.input_transformer, self.regressor = scale, regressor
        self.flatten = None if targets.flatten is None else Flattener(targets.flatten)
        self.target_transformer = target
        self.takes_mask = scale.takes_mask or regressor.takes_mask
        self._widened = targets.widened
        self._by_sample = by_input and isinstance(scale, SampleScaler)
        self._channels = None
        if self._by_sample and targets.channels is not None:
            channels = np.atleast_1d(targets.channels)
            self._channels = [int(channel) for channel in channels]
        reverting: nn.Module = scale if self._by_sample else target
        for part in reverting.modules():
            if isinstance(part, Scaler | SampleScaler):
                part.hide_no_nan()

    def forward(self, x: Inputs, mask: Inputs = None) -> Inputs:
        """As ``predict``. Several targets come as a tuple or a dict."""
        if not self.takes_mask:
            self._refuse(mask)
        if isinstance(x, Tensor) and x.ndim == 1:  # one row, as under vmap
            return self(x[None], mask[None] if isinstance(mask, Tensor) else mask)[0]
        scale = self.input_transformer
        y = self.regressor(
            scale(x, mask_for(scale, mask)), mask_for(self.regressor, mask)
        )
        y = y.to(torch.promote_types(y.dtype, torch.float32))
        if self.flatten is not None:
            y = self.flatten.inverse(y[:, None] if y.ndim == 1 else y)
        if self._by_sample:
            return scale.revert(y, x, reference_mask=mask, channels=self._channels)
        y = self.target_transformer.inverse(y)
        return y[:, 0] if self._widened else y


def _lent(strategy: Strategy, model: NormalizedRegressor) -> Scaler:
    """A scaler of the targets, with the statistics of their channels in the input."""
    (state, own), targets = strategy._fitted_scaling(), model._fitted()
    scaling = Scaling(own.affine, own.channel_axis, None, None, None)
    if targets.channels is not None and not state.pooled:
        width, names = state.schema.width or 1, state.schema.feature_names
        scaling = scaling.take(channel_indices(targets.channels, width, names))
    if targets.flatten is None:  # y has one axis or two
        width = scaling.affine.table.shape[1]
        axis, schema = (None, Schema()) if width == 1 else (1, Schema(width))
        return Scaler(strategy, replace(scaling, channel_axis=axis), schema)
    axes = Axes.of((1, *targets.flatten._fitted().shapes[None]), own.channel_axis)
    schema = Schema(axes.width, channel_shape=axes.channel_shape)
    return Scaler(strategy, scaling, schema)
