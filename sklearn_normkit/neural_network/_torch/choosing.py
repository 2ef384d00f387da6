"""Choosing each weight's rule, from its kind and from the user's overrides.

A computed weight, such as one under weight norm, is listed beside its sources: the
parameters that it is computed from. Drawing it sets them, so either it or they get a
rule, and never both.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from sklearn_normkit.initializers._base import Initializer
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.weights import Weight

Rule = Initializer | LSUV


def choose_rules(
    weights: list[Weight],
    rules_by_kind: Mapping[str, Rule | None],
    overrides: Mapping[str, Rule | None],
) -> tuple[dict[Weight, Rule], set[Weight]]:
    """Choose each weight's rule: that of its last override, or else that of its kind.

    ``overrides`` maps glob patterns of names to rules. A rule of None means no change.
    The result is the rule of each weight that has one, and the set of weights that are
    exempt from their kind's rule and must not be written at all.
    """
    computed_by_source = _map_sources_to_computed_weights(weights)
    exceptions = _match_overrides(weights, overrides, computed_by_source)
    _exempt_source_or_computed_weight(exceptions, computed_by_source)

    rules = {}
    for weight in weights:
        rule = None
        if weight in exceptions:
            rule = exceptions[weight]
        elif weight.role.kind is not None:
            rule = rules_by_kind[weight.role.kind]
        if isinstance(rule, LSUV) and weight.role.kind != "weight":
            raise ValueError(
                f"LSUV cannot initialize {weight.names[0]!r}. It rescales the weights "
                "of linear, convolution and attention layers."
            )
        if rule is not None:
            rules[weight] = rule
    exempt_weights = {weight for weight, rule in exceptions.items() if rule is None}
    return rules, exempt_weights


def _map_sources_to_computed_weights(weights: list[Weight]) -> dict[Weight, Weight]:
    """Map each weight that another is computed from to that computed weight."""
    computed_by_parameter = {}
    for weight in weights:
        if weight.is_computed:
            for parameter in weight.parameters:
                computed_by_parameter[parameter] = weight

    computed_by_source = {}
    for weight in weights:
        computed = computed_by_parameter.get(weight.parameters[0])
        if computed is not None and computed is not weight:
            computed_by_source[weight] = computed
    return computed_by_source


def _match_overrides(
    weights: list[Weight],
    overrides: Mapping[str, Rule | None],
    computed_by_source: Mapping[Weight, Weight],
) -> dict[Weight, Rule | None]:
    """Return the rule of each weight that an override affects. The last match wins.

    ``computed_by_source`` maps a parameter to the weight that is computed from it. A
    pattern that matches both means the computed weight. One that matches only the
    parameter gives the computed weight the rule None, so that it is not drawn over it.
    """
    matched_rules: dict[Weight, Rule | None] = {}
    for pattern, rule in overrides.items():
        matches = _find_matching_weights(weights, pattern)
        for weight in matches:
            computed = computed_by_source.get(weight)
            if computed is None:
                matched_rules[weight] = rule
            elif computed in matches:
                matched_rules[computed] = rule
            else:
                matched_rules[weight] = rule
                matched_rules[computed] = None
                _inherit_layout(weight, computed)
    return matched_rules


def _find_matching_weights(weights: list[Weight], pattern: str) -> set[Weight]:
    """Return the weights with a name that fits a glob pattern. There must be some."""
    matches = set()
    for weight in weights:
        if any(fnmatchcase(name, pattern) for name in weight.names):
            matches.add(weight)
    if not matches:
        names = [name for weight in weights for name in weight.names]
        raise ValueError(
            f"The override {pattern!r} matches no parameter. A pattern must match "
            f"a whole name, and this module's begin with {names[:8]}."
        )
    return matches


def _inherit_layout(source: Weight, computed: Weight) -> None:
    """Give a parameter the gates, groups and padding of the weight computed from it.

    A parameter that has a role of its own, or another shape, is left as it is.
    """
    if source.role.kind is None and source.read().shape == computed.read().shape:
        source.role = computed.role._replace(kind=None, forget_share=None)
        source.padding_rows = computed.padding_rows


def _exempt_source_or_computed_weight(
    rules: dict[Weight, Rule | None], computed_by_source: Mapping[Weight, Weight]
) -> None:
    """Add None to ``rules``, so that a computed weight and its source are not both set.

    ``rules`` holds the rules that overrides chose, and None means no change.
    ``computed_by_source`` maps a parameter to the weight that is computed from it.
    """
    for source, computed in computed_by_source.items():
        if rules.get(computed) is not None:
            # The last pattern to touch the pair named the computed weight, so it wins.
            rules[source] = None
        elif source.role.kind == "embedding":
            # The source is tied to an embedding, whose rule goes before any other kind.
            rules.setdefault(computed, None)
        else:
            rules.setdefault(source, None)
