"""The steps of ``initialize_module``, ordered so that an error changes no weight."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import torch
from torch import nn

from sklearn_normkit.initializers import Constant, Uniform
from sklearn_normkit.initializers._sampling import (
    AnyGenerator,
    BoxMullerGenerator,
    make_spawner,
)
from sklearn_normkit.initializers._streams import Stream
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.choosing import Rule, choose_rules
from sklearn_normkit.neural_network._torch.drawing import (
    naming_weight_in_errors,
    plan_draw,
    run_draws,
)
from sklearn_normkit.neural_network._torch.rescaling import apply_lsuv
from sklearn_normkit.neural_network._torch.roles import N_LSTM_GATES
from sklearn_normkit.neural_network._torch.temporary import (
    restoring_tensors,
    seeding_torch,
)
from sklearn_normkit.neural_network._torch.weights import (
    Weight,
    check_layers_are_accessible,
    find_weights,
    is_dense,
)

# torch stacks an LSTM's gates in the order input, forget, cell, output.
_FORGET_GATE_INDEX = 1


def initialize_weights(
    module: nn.Module,
    rules_by_kind: Mapping[str, Rule | None],
    overrides: Mapping[str, Rule | None],
    forget_bias: float | None,
    X: Any,
    generator: AnyGenerator,
) -> dict[str, Rule | None]:
    """Initialize a module in place, and return the rule that each parameter name got.

    The arguments are those of ``initialize_module``, already validated. A rule of None
    means no change. X is the batch for LSUV. If an error is raised, no weight changes.
    """
    check_layers_are_accessible(module)
    weights = find_weights(module)
    rules, exempt_weights = choose_rules(weights, rules_by_kind, overrides)
    lsuv_rules = {
        weight: rule for weight, rule in rules.items() if isinstance(rule, LSUV)
    }
    if lsuv_rules and X is None:
        raise ValueError(
            "LSUV rescales on data. Pass a batch of the module's input as X."
        )
    lstm_biases = []
    if forget_bias is not None:
        lstm_biases = _find_lstm_biases(weights, exempt_weights)
    changed_weights = list(dict.fromkeys([*rules, *lstm_biases]))

    # Writing a computed weight can fail, so those are drawn first, and only they need
    # a backup. But if a later step can fail too, every changed weight needs one.
    if lsuv_rules or any(bias.is_computed for bias in lstm_biases):
        weights_at_risk = changed_weights
    else:
        weights_at_risk = [weight for weight in changed_weights if weight.is_computed]

    # Each weight has its own child generator, and torch's seed comes from one more.
    spawn_child = make_spawner(generator, BoxMullerGenerator)
    torch_seed = _draw_torch_seed(spawn_child(len(weights)))
    with torch.no_grad(), ExitStack() as stack:
        if weights_at_risk:
            # Parametrizations and LSUV's forward pass may use torch's own generators.
            stack.enter_context(seeding_torch(module, torch_seed))
            stack.enter_context(_restoring_on_error(weights_at_risk))

        # Everything is checked before the first weight is overwritten.
        for weight in changed_weights:
            _check_writable(weight)
        draws = [
            plan_draw(weight, rules[weight], spawn_child(index))
            for index, weight in enumerate(weights)
            if weight in rules
        ]
        forget_values = {
            bias: _compute_forget_value(bias, forget_bias or 0) for bias in lstm_biases
        }

        run_draws(draws, in_order=isinstance(generator, Stream))
        for bias, value in forget_values.items():
            _fill_forget_gate(bias, value)
        # A weight that LSUV cannot rescale stays orthogonal, and is reported so.
        applied_rules: dict[Weight, Rule] = {
            draw.weight: draw.initializer for draw in draws
        }
        if lsuv_rules:
            for weight in apply_lsuv(module, X, lsuv_rules):
                applied_rules[weight] = lsuv_rules[weight]

    _discard_stale_state(changed_weights)
    return _key_by_parameter_name(module, applied_rules)


def _find_lstm_biases(
    weights: list[Weight], exempt_weights: set[Weight]
) -> list[Weight]:
    """Return the weights that hold the bias of a forget gate, except exempt ones."""
    return [
        weight
        for weight in weights
        if weight.role.forget_share is not None and weight not in exempt_weights
    ]


def _draw_torch_seed(generator: AnyGenerator) -> int:
    """Return a 32-bit seed for torch's global generators, drawn from ``generator``."""
    if isinstance(generator, Stream):
        # A stream reproduces another system's weights, so no draw of it can be spared.
        return 0
    return int(Uniform(0, 2**32)(shape=(), random_state=generator))


def _restoring_on_error(weights: list[Weight]) -> AbstractContextManager[None]:
    """Return a context manager that puts these weights back if its block raises."""
    parameters = []
    layers = set()
    for weight in weights:
        parameters.extend(weight.parameters)
        if weight.is_computed:
            # Writing it also changes buffers, such as spectral norm's singular vectors.
            layers.update(weight.layer.modules())
    return restoring_tensors(parameters, layers, only_on_error=True)


def _check_writable(weight: Weight) -> None:
    """Refuse a weight whose parameters cannot be overwritten in place."""
    with naming_weight_in_errors(weight):
        for parameter in weight.parameters:
            if not is_dense(parameter):
                raise ValueError(
                    "It is sparse, sharded or quantized. Initialize the module before "
                    "it is converted, or give this parameter the override None."
                )
            if parameter.is_inference() and not torch.is_inference_mode_enabled():
                raise ValueError(
                    "It was made in inference mode, and is read-only outside."
                )


def _compute_forget_value(bias: Weight, forget_bias: float) -> float:
    """Return the part of ``forget_bias`` that goes into one of an LSTM's two biases.

    It is rounded to the dtype of that bias, and raises a ValueError if it overflows.
    """
    share = bias.role.forget_share or 0
    with naming_weight_in_errors(bias):
        initializer = Constant(forget_bias * share)
        return float(initializer(shape=(), like=bias.read()))


def _fill_forget_gate(bias: Weight, value: float) -> None:
    """Set the forget gate's quarter of an LSTM's bias to ``value``."""
    # A computed bias can only be written as a whole, so a copy is edited.
    values = bias.read().clone()
    values.chunk(N_LSTM_GATES)[_FORGET_GATE_INDEX].fill_(value)
    with naming_weight_in_errors(bias):
        bias.write(values)


def _discard_stale_state(changed_weights: Iterable[Weight]) -> None:
    """Drop what torch derived from the old values: gradients and autocast's copies."""
    torch.clear_autocast_cache()
    for weight in changed_weights:
        for parameter in weight.parameters:
            parameter.grad = None


def _key_by_parameter_name(
    module: nn.Module, rules: Mapping[Weight, Rule]
) -> dict[str, Rule | None]:
    """Map each of the module's parameter names to its weight's rule, or to None."""
    rules_by_parameter = {}
    for weight, rule in rules.items():
        for parameter in weight.parameters:
            rules_by_parameter[parameter] = rule
    return {
        name: rules_by_parameter.get(parameter)
        for name, parameter in module.named_parameters()
    }
