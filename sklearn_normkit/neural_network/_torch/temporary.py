"""Context managers that put the state of torch or of a module back afterwards."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn


@contextmanager
def seeded(module: nn.Module, seed: int) -> Iterator[None]:
    """Seed torch's global generators for a while, then put their states back."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        torch.default_generator.manual_seed(seed)
        for device in {parameter.device for parameter in module.parameters()}:
            if device.type != "cpu":
                library = torch.get_device_module(device)
                stack.callback(
                    library.set_rng_state, library.get_rng_state(device), device
                )
                state = torch.Generator(device).manual_seed(seed).get_state()
                library.set_rng_state(state, device)
        yield


@contextmanager
def in_mode(layers: Iterable[nn.Module], *, training: bool) -> Iterator[None]:
    """Set the layers' flags for a while, without what an overridden ``train`` does."""
    with ExitStack() as stack:
        for layer in layers:
            stack.callback(setattr, layer, "training", layer.training)
            layer.training = training
        yield


@contextmanager
def restoring(
    parameters: Iterable[nn.Parameter], layers: Iterable[nn.Module], *, always: bool
) -> Iterator[None]:
    """Put back these parameters, and the layers' other tensors, at least on failure."""
    bound = [
        (layer, name, tensor)
        for layer in layers
        for name, tensor in (*layer.named_buffers(recurse=False), *vars(layer).items())
        if isinstance(tensor, torch.Tensor)
    ]
    buffers = [tensor for layer, name, tensor in bound if name not in vars(layer)]
    saved = {t: t.detach().to("cpu", copy=True) for t in {*parameters, *buffers}}
    failed = True
    try:
        yield
        failed = False
    finally:
        if always or failed:
            for layer, name, tensor in bound:
                setattr(layer, name, tensor)
            for tensor, values in saved.items():
                # An expanded buffer cannot be written to, and so has not changed.
                if tensor.layout == torch.strided and 0 not in tensor.stride():
                    tensor.data.copy_(values)
