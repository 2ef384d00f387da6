"""Check every weight's rule, and only then draw."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn

from sklearn_normkit.initializers import Constant, Uniform
from sklearn_normkit.initializers._sampling import Randomness, branches
from sklearn_normkit.initializers._streams import Stream
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.choosing import Rule, choose_rules
from sklearn_normkit.neural_network._torch.drawing import _draw_all, _naming, _plan
from sklearn_normkit.neural_network._torch.rescaling import rescale
from sklearn_normkit.neural_network._torch.temporary import restoring, seeded
from sklearn_normkit.neural_network._torch.weights import (
    Weight,
    check_module,
    find_weights,
    is_dense,
)


def initialize(
    module: nn.Module,
    by_kind: Mapping[str, Rule | None],
    overrides: Mapping[str, Rule | None],
    forget_bias: float | None,
    X: Any,
    randomness: Randomness,
) -> dict[str, Rule | None]:
    """The work of ``initialize_module``, whose arguments are checked by now."""
    check_module(module)
    weights = find_weights(module)
    rules, protected = choose_rules(weights, by_kind, overrides)
    adaptive = {w: rule for w, rule in rules.items() if isinstance(rule, LSUV)}
    if adaptive and X is None:
        raise ValueError(
            "LSUV rescales on data. Pass a batch of the module's input as X."
        )
    gates = [
        weight
        for weight in weights
        if forget_bias is not None
        and weight.role.forget_share is not None
        and weight not in protected
    ]
    changed = list(dict.fromkeys([*rules, *gates]))
    # Computed weights can fail in writing, so they go first, with a copy to put back.
    # A step that can fail after that needs a copy of everything.
    computed = [weight for weight in changed if weight.is_computed]
    late = adaptive or any(weight.is_computed for weight in gates)
    at_risk = changed if late else computed
    owners = {layer for weight in computed for layer in weight.layer.modules()}

    branch = branches(randomness, quick=True)
    seed = 0
    if not isinstance(randomness, Stream):  # whose every draw is accounted for
        seed = int(Uniform(0, 2**32)((), random_state=branch(len(weights))))
    with (
        torch.no_grad(),
        seeded(module, seed) if at_risk else nullcontext(),
        restoring((p for w in at_risk for p in w.parameters), owners, always=False),
    ):
        for weight in changed:
            with _naming(weight):
                _check_writable(weight)
        jobs = [
            _plan(weight, rules[weight], branch(position))
            for position, weight in enumerate(weights)
            if weight in rules
        ]
        forgetting = [_plan_forget_gate(weight, forget_bias or 0) for weight in gates]
        _draw_all(jobs, in_order=isinstance(randomness, Stream))
        for weight, value in zip(gates, forgetting, strict=True):
            values = weight.read().clone()
            values.chunk(4)[1].fill_(value)
            with _naming(weight):
                weight.write(values)
        rescaled = rescale(module, X, adaptive) if adaptive else set()

    torch.clear_autocast_cache()
    given: dict[nn.Parameter, Rule] = {}
    for weight, rule, *_ in jobs:
        final = adaptive[weight] if weight in rescaled else rule
        given.update(dict.fromkeys(weight.parameters, final))
    for weight in changed:
        for parameter in weight.parameters:
            parameter.grad = None
    return {name: given.get(parameter) for name, parameter in module.named_parameters()}


def _check_writable(weight: Weight) -> None:
    for parameter in weight.parameters:
        if not is_dense(parameter):
            raise ValueError(
                "It is sparse, sharded or quantized. Initialize the module before it "
                "is converted, or give this parameter the override None."
            )
        if parameter.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("It was made in inference mode, and is read-only outside.")


def _plan_forget_gate(weight: Weight, total: float) -> float:
    """This bias's share of the total, once it is known to fit the dtype."""
    with _naming(weight):
        share = Constant(total * (weight.role.forget_share or 0))
        return float(share((), like=weight.read()))
