"""Passing a batch through a module without leaving a trace on it."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList

from sklearn_normkit._engines.devices import to_host
from sklearn_normkit.neural_network._torch.roles import AFFINE, EMBEDDINGS, RECURRENT
from sklearn_normkit.neural_network._torch.temporary import in_mode, restoring, seeded
from sklearn_normkit.neural_network._torch.weights import check_module

Measure = TypeVar("Measure")


def probe(module: nn.Module, X: Any) -> None:
    """Call the module on X for the sake of its hooks, with dropout off.

    Batch norm stays in its mode: in training it scales by the batch, whereas its new
    running statistics would scale nothing.
    """
    layers = list(module.modules())
    # With max_norm, looking a row up shortens it in place.
    shortened = [
        parameter
        for layer in layers
        if isinstance(layer, EMBEDDINGS) and layer.max_norm is not None
        for parameter in layer.parameters()
    ]
    # A parametrization's buffers are part of a weight, which a hook may have set.
    chains = [layer for layer in layers if isinstance(layer, ParametrizationList)]
    others = set(layers).difference(*(chain.modules() for chain in chains))
    steady = (layer for layer in layers if not hasattr(layer, "running_mean"))
    with (
        torch.no_grad(),
        restoring(shortened, others, always=True),
        in_mode(steady, training=False),
        ExitStack() as stack,
    ):
        # Fused transformer kernels, and compiled code, may go around hooks.
        fused = torch.backends.mha
        stack.callback(fused.set_fastpath_enabled, fused.get_fastpath_enabled())
        fused.set_fastpath_enabled(False)
        # Autocast would go on with its copy of a weight that a hook has changed.
        caching = torch.is_autocast_cache_enabled()
        stack.callback(torch.set_autocast_cache_enabled, caching)
        torch.set_autocast_cache_enabled(False)
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))

        if isinstance(X, Mapping):
            module(**{key: _argument(value, module) for key, value in X.items()})
        else:
            module(*(_argument(x, module) for x in (X if type(X) is tuple else (X,))))


def _argument(value: Any, module: nn.Module) -> Any:
    """A copy, since a layer may work in place. An array becomes a tensor that fits."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    if not hasattr(value, "__array__"):
        return value
    tensor = torch.from_numpy(np.array(to_host(value), order="C"))
    floats = (p for p in module.parameters() if p.is_floating_point())
    like = next(floats, torch.empty(0))
    return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)


def main_output(output: Any) -> torch.Tensor:
    """A layer's result without its state, attention weights or packing."""
    while isinstance(output, tuple):
        output = output[0]
    return output


def measure_layers(
    module: nn.Module, X: Any, measure: Callable[[np.ndarray], Measure]
) -> list[tuple[str, Measure]]:
    """For each call of a layer, its name and a measure of its output's sample rows."""
    check_module(module)
    names = {layer: name for name, layer in module.named_modules()}
    found = []

    def hook(layer: nn.Module, _: object, output: Any) -> None:
        values = main_output(output)
        if not values.numel():
            return  # such as an expert that got no sample
        if values.ndim == 3 and not getattr(layer, "batch_first", True):
            values = values.transpose(0, 1)
        rows = to_host(torch.atleast_2d(values).flatten(1))
        found.append((names[layer], measure(rows)))

    with ExitStack() as stack, seeded(module, 0):
        for layer in names:
            if isinstance(layer, (*AFFINE, *RECURRENT, nn.MultiheadAttention)):
                stack.enter_context(layer.register_forward_hook(hook))
        probe(module, X)
    return found
