"""The public ``initialize_module``, which validates its arguments without torch."""

import math
import sys
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias, cast

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.initializers._base import Initializer
from sklearn_normkit.initializers._sampling import RandomStateLike, resolve_random_state
from sklearn_normkit.neural_network._layers import LayerRule, resolve_rule_name
from sklearn_normkit.neural_network._lsuv import LSUV

if TYPE_CHECKING:
    from torch import nn

RuleLike: TypeAlias = Initializer | LSUV | str | None


def initialize_module(
    module: "nn.Module",
    *,
    weight: RuleLike = "he_normal",
    bias: Initializer | str | None = "zeros",
    recurrent: Initializer | str | None = "orthogonal",
    embedding: Initializer | str | None = None,
    forget_bias: float | None = None,
    overrides: Mapping[str, RuleLike] | None = None,
    X: Array = None,
    random_state: RandomStateLike = None,
) -> dict[str, Initializer | LSUV | None]:
    """Initialize the parameters of a torch module in place, each by its role.

    A rule is an initializer, its name in snake case, or None, which leaves those
    parameters as they are. Each gate of a recurrent layer, each projection of an
    attention layer and each group of a convolution is drawn as a layer of its own.
    Norm layers, and parameters of other layers, change only through ``overrides``.

    A weight that several layers share is drawn once, by the ``embedding`` rule if any
    of them is an embedding. A weight that is computed from parameters, as under weight
    norm, is set by changing those parameters. Every parameter that changes loses its
    gradient. If an error is raised, no weight has changed.

    Parameters
    ----------
    module : torch.nn.Module
        The network.
    weight : initializer, LSUV, str or None, default="he_normal"
        For linear, convolution and attention layers, and for the input and projection
        weights of recurrent layers. ``"lsuv"`` draws orthogonal weights, then rescales
        all but a recurrent layer's until each output has variance 1 on X.
    bias : initializer, str or None, default="zeros"
        For the biases of those layers.
    recurrent : initializer, str or None, default="orthogonal"
        For the hidden-to-hidden weights of recurrent layers and cells.
    embedding : initializer, str or None, default=None
        For embeddings. The padding row is set to 0.
    forget_bias : float, default=None
        The sum of the two biases of each LSTM's forget gate. It is set last, and
        replaces what any rule drew, except in a bias that ``overrides`` maps to None.
    overrides : dict of str to rule, default=None
        Glob patterns of whole parameter names, such as ``"head.*"``, and their rules.
        The last that matches wins, and one that matches nothing is an error.
    X : tensor, array, tuple or dict, default=None
        A batch for LSUV. A tuple holds positional arguments and a dict keywords.
        The layers' train or eval modes and running statistics are left as they were.
    random_state : int, RandomState, Generator, ClstmRandom, RootRandom or None
        The same seed gives the same model, though each layer gets different draws. None
        is fresh randomness. To follow ``torch.manual_seed``, pass
        ``torch.default_generator``.

    Returns
    -------
    rules : dict of str to initializer, LSUV or None
        For each name in ``module.named_parameters()``, the rule that it got. A weight
        that LSUV could not rescale has ``Orthogonal()``.

    Examples
    --------
    >>> from torch import nn
    >>> from sklearn_normkit import initialize_module
    >>> net = nn.Sequential(nn.Linear(200, 50), nn.LayerNorm(50), nn.Linear(50, 1))
    >>> rules = initialize_module(net, overrides={"2.*": "zeros"}, random_state=0)
    >>> rules["0.weight"], rules["1.weight"], rules["2.weight"]
    (HeNormal(), None, Zeros())
    >>> print(f"{net[0].weight.std().item():.2f}")
    0.10
    """
    check_is_module(module)
    rules_by_kind = {
        "weight": _check_rule(weight, "weight"),
        "bias": _check_rule(bias, "bias"),
        "recurrent": _check_rule(recurrent, "recurrent"),
        "embedding": _check_rule(embedding, "embedding"),
    }
    rules_by_pattern = _check_overrides(overrides)
    if forget_bias is not None and not (
        isinstance(forget_bias, Real) and math.isfinite(forget_bias)
    ):
        raise ValueError(
            f"forget_bias must be a finite number or None, got {forget_bias!r}."
        )

    # This imports torch, which is optional.
    from sklearn_normkit.neural_network._torch.initializing import initialize_weights

    generator = resolve_random_state(random_state)
    return initialize_weights(
        module, rules_by_kind, rules_by_pattern, forget_bias, X, generator
    )


def check_is_module(module: object) -> None:
    """Refuse anything but a torch module, without importing torch."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise TypeError(
            f"module must be a torch.nn.Module, got {type(module).__name__}. For one "
            "tensor, use an initializer's fill; for an MLP of scikit-learn's kind, "
            "weight_init and LayerSignalDisplay.from_estimator."
        )


def _check_overrides(
    overrides: Mapping[str, RuleLike] | None,
) -> dict[str, Initializer | LSUV | None]:
    """Return the validated rule for each pattern of parameter names, in order."""
    if overrides is None:
        return {}
    if not isinstance(overrides, Mapping) or not all(
        isinstance(pattern, str) for pattern in overrides
    ):
        raise TypeError(
            "overrides must be a dict from patterns of parameter names to "
            f"initializers, such as {{'head.*': 'zeros'}}; got {overrides!r}."
        )
    return {
        pattern: _check_rule(rule, f"The override {pattern!r}")
        for pattern, rule in overrides.items()
    }


def _check_rule(setting: object, label: str) -> Initializer | LSUV | None:
    """Return the validated initializer that a user passed or named, or None for None.

    Error messages begin with ``label``, which says where the user passed it.
    """
    rule = resolve_rule_name(cast(LayerRule, setting), label)
    if rule is None:
        return None
    if not isinstance(rule, Initializer | LSUV):
        raise TypeError(
            f"{label} must be an initializer, such as HeNormal() or Constant(0.1), its "
            f"name, or None; got {setting!r}."
        )
    rule._validate_params()
    return rule
