"""Which rule each weight gets: its kind's, or an override's."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from sklearn_normkit.initializers._base import Initializer
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.weights import Weight

Rule = Initializer | LSUV


def choose_rules(
    weights: list[Weight],
    by_kind: Mapping[str, Rule | None],
    overrides: Mapping[str, Rule | None],
) -> tuple[dict[Weight, Rule], set[Weight]]:
    """The rule of each weight that has one, and the weights that overrides shield."""
    # A pattern that names a computed weight means that, not the parameters behind it.
    computed = [weight for weight in weights if weight.is_computed]
    owner = {
        parameter: weight for weight in computed for parameter in weight.parameters
    }
    special: dict[Weight, Rule | None] = {}
    for pattern, rule in overrides.items():
        matches = {w for w in weights if any(fnmatchcase(n, pattern) for n in w.names)}
        if not matches:
            names = [name for weight in weights for name in weight.names]
            raise ValueError(
                f"The override {pattern!r} matches no parameter. A pattern must match "
                f"a whole name, and this module's begin with {names[:8]}."
            )
        for weight in matches:
            whole = owner.get(weight.parameters[0], weight)
            if whole in matches:
                special[whole] = rule
            else:
                special[weight], special[whole] = rule, None
                if (
                    weight.role.kind is None
                    and weight.read().shape == whole.read().shape
                ):
                    weight.role = whole.role._replace(kind=None, forget_share=None)
                    weight.padding_rows = whole.padding_rows
    for weight in weights:
        whole = owner.get(weight.parameters[0], weight)
        if whole is weight:
            continue
        if special.get(whole) is not None:  # a later pattern took the whole back
            special[weight] = None
        elif weight.role.kind == "embedding":  # tied to it, and so in charge
            special.setdefault(whole, None)
        else:
            special.setdefault(weight, None)

    rules = {}
    for weight in weights:
        rule = special.get(weight, by_kind.get(weight.role.kind or ""))
        if isinstance(rule, LSUV) and weight.role.kind != "weight":
            raise ValueError(
                f"LSUV cannot initialize {weight.names[0]!r}. It rescales the weights "
                "of linear, convolution and attention layers."
            )
        if rule is not None:
            rules[weight] = rule
    return rules, {weight for weight, rule in special.items() if rule is None}
