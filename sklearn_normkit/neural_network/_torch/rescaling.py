"""LSUV in one pass: each layer is rescaled just before it first runs."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils import parametrize

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.probing import main_output, probe
from sklearn_normkit.neural_network._torch.roles import AFFINE
from sklearn_normkit.neural_network._torch.weights import Hooked, Weight


def rescale(module: nn.Module, X: Any, rules: dict[Weight, LSUV]) -> set[Weight]:
    """Give each weight's output the spread that its rule wants; return those that did.

    The others belong to a layer that X does not reach or vary in, or to one whose
    output is not in proportion to its weight.
    """
    by_name = {name: weight for weight in rules for name in weight.names}
    paths = {
        layer: f"{path}." if path else "" for path, layer in module.named_modules()
    }
    pending, rescaled = dict(rules), set()

    def take(layer: nn.Module, attribute: str) -> Weight | None:
        weight = by_name.get(paths[layer] + attribute)
        return weight if weight in pending else None

    def apply(weight: Weight, outputs: list[_Output]) -> None:
        if all(signal.numel() for signal, _ in outputs):
            rule = pending.pop(weight)
            if _multiply(weight, [_factor(weight, rule, *out) for out in outputs]):
                rescaled.add(weight)

    def project(layer: nn.MultiheadAttention, inputs: list[torch.Tensor]) -> None:
        bias = layer.in_proj_bias
        biases = [None] * 3 if bias is None else bias.chunk(3)
        if weight := take(layer, "in_proj_weight"):
            parts = zip(inputs, weight.read().chunk(3), biases, strict=True)
            apply(weight, [(x @ W.T, b) for x, W, b in parts])
        for letter, x, b in zip("qkv", inputs, biases, strict=True):
            if weight := take(layer, f"{letter}_proj_weight"):
                apply(weight, [(x @ weight.read().T, b)])

    def before(layer: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        last = layer
        if isinstance(layer, nn.MultiheadAttention):
            last = layer.out_proj  # which is never called, so its own hook is idle
            # A subclass's own arguments need not be the query, key and value.
            if type(layer).forward is nn.MultiheadAttention.forward:
                names = ("query", "key", "value")[len(args) :]
                project(layer, [*args[:3], *(kwargs[name] for name in names)])
        if weight := take(last, "weight"):
            apply(weight, [_output(partial(layer.forward, *args, **kwargs), last)])

    with ExitStack() as stack:
        for layer in paths:
            if isinstance(layer, (*AFFINE, nn.MultiheadAttention)):
                hook = layer.register_forward_pre_hook(before, with_kwargs=True)
                stack.enter_context(hook)
        probe(module, X)
    if len(pending) == len(rules):
        raise ValueError(
            "LSUV has nothing to rescale: X reached no linear, convolution or "
            "attention layer that has this rule. Is X empty?"
        )
    for weight in rescaled:
        if isinstance(weight, Hooked):
            weight.refresh()
    return rescaled


_Output = tuple[torch.Tensor, torch.Tensor | None]
"""What a weight contributes, with units on the last axis, and the bias added to it."""


def _output(forward: Callable[[], Any], layer: nn.Module) -> _Output:
    # Subtracting the bias afterwards would lose a signal that is far smaller.
    with parametrize.cached():
        bias = None if layer.bias is None else layer.bias.clone()
        try:
            if bias is not None:
                layer.bias.zero_()
            signal = main_output(forward())
        finally:
            if bias is not None:
                layer.bias.copy_(bias)
    return signal.movedim(-1 - len(getattr(layer, "kernel_size", ())), -1), bias


def _factor(
    weight: Weight, rule: LSUV, signal: torch.Tensor, bias: torch.Tensor | None
) -> float:
    if not signal.isfinite().all():
        raise ValueError(
            f"LSUV found NaN or infinity in the output of {weight.names[0]!r}. Check "
            "that X is finite, and scale it first."
        )
    units = signal.shape[-1]
    # A subclass of a layer may reshape its output, and then the units are unknown.
    known = bias is not None and bias.shape == (units,)
    offsets = to_host(bias) if known else np.zeros(units)
    return rule._factor(to_host(signal.reshape(-1, units)), offsets, None)


def _multiply(weight: Weight, factors: list[float]) -> bool:
    """Scale equal parts of a weight, and tell whether that changed it as asked."""
    values = weight.read()
    parts = zip(values.cpu().double().chunk(len(factors)), factors, strict=True)
    scaled = torch.cat([part * factor for part, factor in parts])
    wanted = torch.empty_like(values).copy_(scaled)
    if not wanted.isfinite().all():
        raise ValueError(
            f"LSUV would make {weight.names[0]!r} overflow {wanted.dtype}, because its "
            "input is so small. Scale X first."
        )
    if all(factor == 1 for factor in factors):
        return False
    weight.write(wanted.clone())
    # A constraint, such as spectral norm, may undo it.
    return bool((weight.read() - wanted).abs().max() <= 0.02 * wanted.abs().max())
