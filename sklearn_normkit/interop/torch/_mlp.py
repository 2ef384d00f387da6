"""A fitted MLP as trainable layers."""

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import Tensor, nn

from sklearn_normkit._base.schema import check_width
from sklearn_normkit.interop.torch._step import Step
from sklearn_normkit.interop.torch._tensors import Mask, floating_dtype, shape_of

_ACTIVATIONS = {
    "identity": nn.Identity,
    "logistic": nn.Sigmoid,
    "tanh": nn.Tanh,
    "relu": nn.ReLU,
}


class Network(Step):
    """The layers take their input in their own dtype, and answer in that of x."""

    takes_mask = False

    def __init__(self, mlp: BaseEstimator) -> None:
        super().__init__(mlp)
        layers = []
        for coef, bias in zip(mlp.coefs_, mlp.intercepts_, strict=True):
            layers += [_linear(coef, bias), _ACTIVATIONS[mlp.activation]()]
        self.layers = nn.Sequential(*layers[:-1])
        self.output_activation = str(mlp.out_activation_)
        self._width, self._single = len(mlp.coefs_[0]), int(mlp.n_outputs_) == 1

    def _scores(self, x: Tensor, mask: Mask) -> Tensor:
        self._refuse(mask)
        if len(shape := shape_of(x)) not in (1, 2):
            raise ValueError(
                f"{self.owner} takes a table, but x has shape {shape}. Put Flatten "
                "before it."
            )
        check_width(shape[-1], self._width, self.owner)
        weights = next(self.layers.parameters(), x)
        return self.layers(x.to(weights.dtype)).to(floating_dtype(x))


class Classifier(Network):
    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``predict_proba``."""
        logits = self.logits(x, mask)
        exclusive = self._single or self.output_activation == "softmax"
        return logits.softmax(-1) if exclusive else logits.sigmoid()

    def logits(self, x: Tensor, mask: Mask = None) -> Tensor:
        """One column for each of the probabilities, which are their softmax; or, with
        several labels to a sample, their sigmoid."""
        scores = self._scores(x, mask)
        if self._single:
            return torch.cat([torch.zeros_like(scores), scores], -1)
        return scores


class Regressor(Network):
    def forward(self, x: Tensor, mask: Mask = None) -> Tensor:
        """As ``predict``."""
        y = self._scores(x, mask)
        y = y.exp() if self.output_activation == "exp" else y
        return y[..., 0] if self._single else y


def _linear(coef: np.ndarray, bias: np.ndarray) -> nn.Linear:
    # Drawing weights would advance torch's global generator.
    layer = nn.utils.skip_init(nn.Linear, *coef.shape)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor(coef.T))
        layer.bias.copy_(torch.tensor(bias))
    return layer
