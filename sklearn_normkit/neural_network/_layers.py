"""What ``weight_init`` and ``bias_init`` mean for each layer."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sklearn_normkit import initializers
from sklearn_normkit.initializers._base import Initializer
from sklearn_normkit.initializers._structured import finite_values
from sklearn_normkit.neural_network._lsuv import LSUV

Rule = Initializer | LSUV | Callable[..., ArrayLike] | ArrayLike | None
"""What one layer gets. A string names an initializer, and an array is the values."""
Setting = Rule | list[Rule] | tuple[Rule, ...]

NAMED: dict[str, Callable[[], Initializer | LSUV]] = {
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


def rules_by_layer(setting: Setting, parameter: str, n_layers: int) -> list[Rule]:
    """For each layer: None, an LSUV, something to call, or its values."""
    if not isinstance(setting, list | tuple):
        return [resolve_name(setting, parameter)] * n_layers
    if len(setting) != n_layers:
        raise ValueError(
            f"{parameter} is a list of length {len(setting)}, but needs one entry for "
            f"each of the {n_layers} layers: {n_layers - 1} hidden, then the output."
        )
    return [
        resolve_name(entry, f"{parameter} for layer {layer}")
        for layer, entry in enumerate(setting)
    ]


def resolve_name(entry: Rule, where: str) -> Rule:
    """The initializer that a string names; any other instance as it is."""
    if isinstance(entry, str):
        if entry not in NAMED:
            raise ValueError(
                f"{where} is the unknown name {entry!r}. Pass an initializer, such as "
                f"Constant(0.1), or one of: {', '.join(NAMED)}."
            )
        return NAMED[entry]()
    if isinstance(entry, type):
        raise TypeError(
            f"{where} is the class {entry.__name__}. Pass an instance, "
            f"{entry.__name__}(), instead."
        )
    return entry


def initial_values(
    rule: Rule, built_in: np.ndarray, random_state: np.random.RandomState, where: str
) -> np.ndarray:
    """A new array that ``rule`` puts in the place of scikit-learn's ``built_in``."""
    if rule is None:
        return built_in
    shape, dtype = built_in.shape, built_in.dtype
    if isinstance(rule, LSUV):
        if len(shape) == 1:
            raise ValueError(f"{where}: LSUV rescales weights; pass it as weight_init.")
        rule = initializers.Orthogonal()
    if isinstance(rule, Initializer):
        try:
            return np.asarray(rule(shape, random_state=random_state, dtype=dtype))
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from error

    if callable(rule):
        try:
            rule = rule(shape, random_state=random_state, dtype=dtype)
        except Exception as error:
            error.add_note(
                f"Raised by {where}, which is called as "
                f"f({shape}, random_state=..., dtype={dtype})."
            )
            raise
        where = f"The result of {where}"
    with np.errstate(over="ignore"):
        values = finite_values(rule, where).astype(dtype, order="C")
    if values.shape != shape:
        axes = "(inputs, outputs)" if len(shape) == 2 else "(outputs,)"
        raise ValueError(
            f"{where} has shape {values.shape}, but the layer needs {axes} = {shape}."
        )
    return finite_values(values, f"{where}, as {dtype},")
