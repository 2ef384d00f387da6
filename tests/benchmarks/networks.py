"""to_torch beside bare arithmetic, and initialize_module beside torch.nn.init."""

import math

import torch
from torch import nn

from sklearn_normkit import StandardizeStrategy, initialize_module, to_torch

from measure import MIB, Workload
from targets import normal, some_rows


def init_loop(model):
    for name, parameter in model.named_parameters():
        if "norm" in name:
            continue
        if "bias" in name:
            nn.init.zeros_(parameter)
        elif "weight_hh" in name:
            for gate in parameter.detach().chunk(4):
                nn.init.orthogonal_(gate)
        else:
            nn.init.kaiming_normal_(parameter)


def row(name, model, **target):
    def ours():
        initialize_module(model, random_state=0)

    def root_mean_squares(_):
        return [
            p.detach().float().square().mean().sqrt().item() for p in model.parameters()
        ]

    count = sum(parameter.numel() for parameter in model.parameters())
    largest = max(parameter.nbytes for parameter in model.parameters())
    size = f"{count / 1e6:.0f}M parameters, the largest {largest / MIB:.1f} MiB"
    return Workload(
        f"initialize_module, {name}, {size}",
        ours,
        {"nn.init loop": lambda: init_loop(model)},
        tolerance=1e-2,
        compared=root_mean_squares,
        **target,
    )


def stack(make, scale):
    """As many layers as hold 100 million parameters, times ``scale``."""
    each = sum(parameter.numel() for parameter in make().parameters())
    return nn.ModuleList(make() for _ in range(math.ceil(1e8 * scale / each)))


def compiled(shape):
    x = torch.from_numpy(normal(shape))
    scaler = StandardizeStrategy().fit(x)
    mean, std = (
        torch.tensor(part, dtype=x.dtype).reshape(-1, *[1] * (x.ndim - 2))
        for part in (scaler.mean_, scaler.scale_)
    )
    options = {"fullgraph": True, "dynamic": False}
    ours = torch.compile(to_torch(scaler), **options)
    bare = torch.compile(lambda x: (x - mean) / std, **options)
    return Workload(
        f"Compiled module, {' x '.join(map(str, shape))}",
        lambda: ours(x),
        {"(x - mean) / std": lambda: bare(x)},
        must=1 / 1.5,
        aim=1 / 1.5,
        compared=some_rows,
    )


def workloads(options):
    torch.manual_seed(0)
    for rest in ((64,), (3, 224, 224), (13, 29)):
        yield compiled((max(int(2**26 * options.scale) // math.prod(rest), 2), *rest))
    for name, make in {
        "transformer": lambda: nn.TransformerEncoderLayer(1024, 16, 4096),
        "wide layers": lambda: nn.Linear(4096, 4096),
        "wide layers in bfloat16": lambda: nn.Linear(4096, 4096).bfloat16(),
        "small convolutions": lambda: nn.Conv2d(128, 128, 3),
        "LSTM": lambda: nn.LSTM(1024, 1024),
    }.items():
        yield row(name, stack(make, options.scale), must=1, aim=1)
