"""LSUV in one forward pass, where each layer is rescaled just before it first runs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.probing import (
    extract_main_output,
    run_forward_hooks,
)
from sklearn_normkit.neural_network._torch.roles import LINEAR_LAYERS
from sklearn_normkit.neural_network._torch.weights import (
    HookedWeight,
    Weight,
    join_name,
)

# A weight counts as rescaled if it is off by at most this share of its largest entry.
_TOLERANCE = 0.02


class _Output(NamedTuple):
    """A layer's output, split into the two terms that it is the sum of."""

    signal: torch.Tensor
    """The term that is proportional to the weight, with the units on its last axis."""
    bias: torch.Tensor | None


def apply_lsuv(module: nn.Module, X: Any, rules: dict[Weight, LSUV]) -> set[Weight]:
    """Rescale weights in place, so that each layer's output on X has its rule's std.

    The result is the set of weights for which that worked. The others belong to a layer
    that X does not reach or vary in, or whose output is not proportional to its weight.
    """
    rescaler = _Rescaler(module, rules)
    with ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, (*LINEAR_LAYERS, nn.MultiheadAttention)):
                handle = layer.register_forward_pre_hook(
                    rescaler.rescale_layer, with_kwargs=True
                )
                stack.enter_context(handle)
        run_forward_hooks(module, X)

    if len(rescaler.pending_rules) == len(rules):
        raise ValueError(
            "LSUV has nothing to rescale: X reached no linear, convolution or "
            "attention layer that has this rule. Is X empty?"
        )
    for weight in rescaler.rescaled_weights:
        if isinstance(weight, HookedWeight):
            # The pass ended by putting back the tensor that the hook computed before.
            weight.recompute()
    return rescaler.rescaled_weights


class _Rescaler:
    """A forward pre-hook that applies LSUV, and the record of what it has done."""

    def __init__(self, module: nn.Module, rules: dict[Weight, LSUV]) -> None:
        # A weight leaves pending_rules once its output has been measured.
        self.pending_rules = dict(rules)
        self.rescaled_weights: set[Weight] = set()
        self._layer_names = {layer: name for name, layer in module.named_modules()}
        self._weights_by_name = {
            name: weight for weight in rules for name in weight.names
        }

    def rescale_layer(
        self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """Rescale a layer's pending weights, on the arguments of its coming call."""
        output_layer = layer
        if isinstance(layer, nn.MultiheadAttention):
            # Attention uses out_proj's weight but never calls it, so its hook is idle.
            output_layer = layer.out_proj
            # A subclass's own arguments need not be the query, key and value.
            if type(layer).forward is nn.MultiheadAttention.forward:
                keywords = ("query", "key", "value")[len(args) :]
                inputs = [*args[:3], *(kwargs[keyword] for keyword in keywords)]
                self._rescale_input_projections(layer, inputs)

        weight = self._find_pending_weight(output_layer, "weight")
        if weight is not None:
            # Calling forward, and not the layer, keeps this hook from running again.
            forward = partial(layer.forward, *args, **kwargs)
            self._rescale_weight(weight, [_compute_output(forward, output_layer)])

    def _rescale_input_projections(
        self, layer: nn.MultiheadAttention, inputs: list[torch.Tensor]
    ) -> None:
        """Rescale the weights that project an attention layer's three ``inputs``.

        Those are the query, the key and the value. torch stacks their weights in one
        tensor if all have the same width, and otherwise keeps three.
        """
        biases = (None, None, None)
        if layer.in_proj_bias is not None:
            biases = layer.in_proj_bias.chunk(3)

        stacked_weight = self._find_pending_weight(layer, "in_proj_weight")
        if stacked_weight is not None:
            matrices = stacked_weight.read().chunk(3)
            outputs = [
                _Output(x @ matrix.T, bias)
                for x, matrix, bias in zip(inputs, matrices, biases, strict=True)
            ]
            self._rescale_weight(stacked_weight, outputs)

        attributes = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
        for attribute, x, bias in zip(attributes, inputs, biases, strict=True):
            weight = self._find_pending_weight(layer, attribute)
            if weight is not None:
                self._rescale_weight(weight, [_Output(x @ weight.read().T, bias)])

    def _find_pending_weight(self, layer: nn.Module, attribute: str) -> Weight | None:
        """Return the layer's named weight if LSUV has yet to rescale it, else None."""
        name = join_name(self._layer_names[layer], attribute)
        weight = self._weights_by_name.get(name)
        if weight in self.pending_rules:
            return weight
        return None

    def _rescale_weight(self, weight: Weight, outputs: list[_Output]) -> None:
        """Multiply a weight so that its outputs get the std that its LSUV rule wants.

        ``outputs`` has one entry for each equal part of the weight along axis 0.
        """
        if any(output.signal.numel() == 0 for output in outputs):
            # The weight stays pending, since a later call may bring it samples.
            return
        rule = self.pending_rules.pop(weight)
        factors = [_compute_factor(weight, rule, output) for output in outputs]
        if _multiply_weight(weight, factors):
            self.rescaled_weights.add(weight)


def _compute_output(forward: Callable[[], Any], layer: nn.Module) -> _Output:
    """Run ``forward`` with the layer's bias at 0, and return that signal and the bias.

    Subtracting the bias afterwards would lose a signal that is far smaller than it.
    """
    # Without the cache, a parametrized bias would be computed anew at each access.
    with parametrize.cached():
        if layer.bias is None:
            bias = None
            signal = extract_main_output(forward())
        else:
            bias = layer.bias.clone()
            try:
                layer.bias.zero_()
                signal = extract_main_output(forward())
            finally:
                layer.bias.copy_(bias)
    # A convolution's units are its channels, which come before the spatial axes.
    n_spatial_axes = len(getattr(layer, "kernel_size", ()))
    return _Output(signal.movedim(-1 - n_spatial_axes, -1), bias)


def _compute_factor(weight: Weight, rule: LSUV, output: _Output) -> float:
    """Return the factor for ``weight`` that gives its output the std ``rule.std``."""
    signal, bias = output
    if not signal.isfinite().all():
        raise ValueError(
            f"LSUV found NaN or infinity in the output of {weight.names[0]!r}. Check "
            "that X is finite, and scale it first."
        )
    n_units = signal.shape[-1]
    # A subclass of a layer may reshape its output, and then the bias cannot be matched
    # to the units, so it is left out.
    host_bias = np.zeros(n_units)
    if bias is not None and bias.shape == (n_units,):
        host_bias = to_host(bias)
    host_signal = to_host(signal.reshape(-1, n_units))
    return rule._solve_factor(host_signal, host_bias, sample_weight=None)


def _multiply_weight(weight: Weight, factors: list[float]) -> bool:
    """Multiply equal parts of a weight, along axis 0, each by its own factor.

    The result tells whether the weight changed as asked. It is False if every factor is
    1, or if a constraint, such as spectral norm, undoes the change.
    """
    values = weight.read()
    # A factor need not fit the weight's dtype, and some devices have no float64.
    parts = values.cpu().double().chunk(len(factors))
    scaled_parts = [part * factor for part, factor in zip(parts, factors, strict=True)]
    target = torch.empty_like(values).copy_(torch.cat(scaled_parts))
    if not target.isfinite().all():
        raise ValueError(
            f"LSUV would make {weight.names[0]!r} overflow {target.dtype}, because its "
            "input is so small. Scale X first."
        )
    if all(factor == 1 for factor in factors):
        return False

    # A parametrization may keep the tensor that it is given, and change it.
    weight.write(target.clone())
    largest_error = (weight.read() - target).abs().max()
    return bool(largest_error <= _TOLERANCE * target.abs().max())
