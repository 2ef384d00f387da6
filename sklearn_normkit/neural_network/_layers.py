"""Turning ``weight_init`` and ``bias_init`` into the first values of each layer."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit import initializers
from sklearn_normkit.initializers._base import Initializer
from sklearn_normkit.initializers._structured import check_finite_array
from sklearn_normkit.neural_network._lsuv import LSUV

LayerRule = Initializer | LSUV | Callable[..., ArrayLike] | ArrayLike | None
"""How one layer's weights or biases start.

A string names an initializer, an array is the values, and None keeps the default.
"""
InitSetting = LayerRule | list[LayerRule] | tuple[LayerRule, ...]
"""A value of ``weight_init`` or ``bias_init``: one rule for all layers, or one each."""

_INITIALIZERS_BY_NAME: dict[str, Callable[[], Initializer | LSUV]] = {
    "clstm_init": initializers.ClstmInit,
    "fan_in_uniform": initializers.FanInUniform,
    "glorot_normal": initializers.GlorotNormal,
    "glorot_uniform": initializers.GlorotUniform,
    "he_normal": initializers.HeNormal,
    "he_uniform": initializers.HeUniform,
    "identity": initializers.Identity,
    "lecun_normal": initializers.LecunNormal,
    "lecun_uniform": initializers.LecunUniform,
    "lsuv": LSUV,
    "normal": initializers.Normal,
    "ones": initializers.Ones,
    "orthogonal": initializers.Orthogonal,
    "truncated_normal": initializers.TruncatedNormal,
    "uniform": initializers.Uniform,
    "variance_scaling": initializers.VarianceScaling,
    "zeros": initializers.Zeros,
}


def resolve_layer_rules(
    setting: InitSetting, parameter_name: str, n_layers: int
) -> list[LayerRule]:
    """Expand a ``weight_init`` or ``bias_init`` setting into one rule for each layer.

    Names are replaced by initializers. ``parameter_name`` is for error messages.
    """
    if not isinstance(setting, list | tuple):
        return [resolve_rule_name(setting, parameter_name)] * n_layers
    if len(setting) != n_layers:
        raise ValueError(
            f"{parameter_name} is a list of length {len(setting)}, but needs one entry "
            f"for each of the {n_layers} layers: {n_layers - 1} hidden, then the "
            "output."
        )
    return [
        resolve_rule_name(rule, f"{parameter_name} for layer {layer_index}")
        for layer_index, rule in enumerate(setting)
    ]


def resolve_rule_name(rule: LayerRule, label: str) -> LayerRule:
    """Return a new initializer for a name such as "he_normal", and other rules as is.

    A class is refused. Error messages begin with ``label``, which says where the user
    passed the rule.
    """
    if isinstance(rule, str):
        if rule not in _INITIALIZERS_BY_NAME:
            raise ValueError(
                f"{label} is the unknown name {rule!r}. Pass an initializer, such as "
                f"Constant(0.1), or one of: {', '.join(_INITIALIZERS_BY_NAME)}."
            )
        return _INITIALIZERS_BY_NAME[rule]()
    if isinstance(rule, type):
        raise TypeError(
            f"{label} is the class {rule.__name__}. Pass an instance, "
            f"{rule.__name__}(), instead."
        )
    return rule


def make_initial_values(
    rule: LayerRule,
    default_values: np.ndarray,
    random_state: np.random.RandomState,
    label: str,
) -> np.ndarray:
    """Return the initial weights or biases of one layer of an MLP.

    ``rule`` is an initializer, a user's function, an array of values, or None. None
    keeps ``default_values``, scikit-learn's own draw, and any other gives a new array
    of its shape and dtype. ``label`` names the rule in errors.
    """
    if rule is None:
        return default_values
    shape = default_values.shape
    dtype = default_values.dtype

    if isinstance(rule, LSUV):
        is_bias = len(shape) == 1
        if is_bias:
            raise ValueError(f"{label}: LSUV rescales weights; pass it as weight_init.")
        # LSUV starts from orthogonal weights, and rescales them once it has data.
        rule = initializers.Orthogonal()

    if isinstance(rule, Initializer):
        try:
            return np.asarray(rule(shape, random_state=random_state, dtype=dtype))
        except ValueError as error:
            raise ValueError(f"{label}: {error}") from error

    if callable(rule):
        try:
            values = rule(shape, random_state=random_state, dtype=dtype)
        except Exception as error:
            error.add_note(
                f"Raised by {label}, which is called as "
                f"f({shape}, random_state=..., dtype={dtype})."
            )
            raise
        return _check_layer_values(values, shape, dtype, f"The result of {label}")

    return _check_layer_values(rule, shape, dtype, label)


def _check_layer_values(
    values: ArrayLike, shape: tuple[int, ...], dtype: np.dtype, label: str
) -> np.ndarray:
    """Return a C-ordered ``dtype`` copy of weights or biases that a user supplied.

    They must be finite and have ``shape``. Error messages begin with ``label``.
    """
    with np.errstate(over="ignore"):
        converted = check_finite_array(values, label).astype(dtype, order="C")
    if converted.shape != shape:
        axes = "(inputs, outputs)" if len(shape) == 2 else "(outputs,)"
        raise ValueError(
            f"{label} has shape {converted.shape}, but the layer needs {axes} = "
            f"{shape}."
        )
    # Finite values may have overflowed in a narrower dtype.
    return check_finite_array(converted, f"{label}, as {dtype},")
