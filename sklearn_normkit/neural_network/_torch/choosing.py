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
    """Choose the rule, such as ``HeNormal()``, that initializes each weight.

    ``overrides`` maps glob patterns of names to rules, and the last match wins. Other
    weights get the rule of their kind, such as "bias". None means no change.

    The result is a dict with the rule of each weight that has one, and the set of
    exempt weights. Those must not be written, not even with an LSTM's ``forget_bias``:
    their override is None, or writing them would overwrite another weight.
    """
    # A weight may be computed from source parameters, as under weight norm. Setting it
    # sets them too, so only one of the two may get a rule.
    computed_by_source = _map_sources_to_computed_weights(weights)
    overriding_rules = _match_overrides(weights, overrides, computed_by_source)
    _exempt_source_or_computed_weight(overriding_rules, computed_by_source)

    rules = {}
    for weight in weights:
        rule = None
        if weight in overriding_rules:
            rule = overriding_rules[weight]
        elif weight.role.kind is not None:
            rule = rules_by_kind[weight.role.kind]
        if isinstance(rule, LSUV) and weight.role.kind != "weight":
            raise ValueError(
                f"LSUV cannot initialize {weight.names[0]!r}. It rescales the weights "
                "of linear, convolution and attention layers."
            )
        if rule is not None:
            rules[weight] = rule
    exempt_weights = {
        weight for weight, rule in overriding_rules.items() if rule is None
    }
    return rules, exempt_weights


def _map_sources_to_computed_weights(weights: list[Weight]) -> dict[Weight, Weight]:
    """Map each source parameter to the weight that a layer computes from it.

    Under weight norm, for example, "weight_g" and "weight_v" both map to "weight".
    ``weights`` has an entry for each of the three, and a source's entry holds the
    parameter itself as ``parameters[0]``.
    """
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
    """Return the initializer, or None for no change, of each overridden weight.

    ``overrides`` maps glob patterns of names to initializers, and the last match wins.
    ``computed_by_source`` maps a source parameter to the weight that is computed from
    it, as "weight_v" to "weight" under weight norm. Writing either changes the other,
    so only one of the two may get an initializer.
    """
    matched_rules: dict[Weight, Rule | None] = {}
    for pattern, rule in overrides.items():
        matches = _find_matching_weights(weights, pattern)
        for weight in matches:
            computed = computed_by_source.get(weight)
            if computed is None:
                matched_rules[weight] = rule
            elif computed in matches:
                # The pattern matches both, and is taken to mean the computed weight.
                matched_rules[computed] = rule
            else:
                # Only the source matches. Setting the computed weight would undo it.
                matched_rules[weight] = rule
                matched_rules[computed] = None
                # The source is now drawn directly, so it needs to know how the computed
                # weight is laid out, such as in an LSTM's four gates.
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
    """Copy a computed weight's layout to the parameter that it is computed from.

    The layout is the number of stacked matrices, their transposition and any padding
    rows. For example, a pruned LSTM computes "weight_hh_l0" from the source
    "weight_hh_l0_orig", and both stack four gates. A source that has a recognized role
    of its own, or another shape, is left as it is.
    """
    if source.role.kind is None and source.read().shape == computed.read().shape:
        # kind and forget_share are cleared, since they choose what values to write.
        source.role = computed.role._replace(kind=None, forget_share=None)
        source.padding_rows = computed.padding_rows


def _exempt_source_or_computed_weight(
    rules: dict[Weight, Rule | None], computed_by_source: Mapping[Weight, Weight]
) -> None:
    """Ensure that a computed weight and its source parameter are not both initialized.

    ``computed_by_source`` maps a parameter to the weight that is computed from it, as
    "weight_v" to "weight" under weight norm. Writing either would overwrite the other.

    ``rules`` holds the initializers from the user's overrides, and is changed in place.
    An entry of None means that the weight is not written, whereas a weight without an
    entry later gets the default initializer for its kind, such as "bias".
    """
    for source, computed in computed_by_source.items():
        if rules.get(computed) is not None:
            # The user gave the computed weight an initializer, so that one wins.
            rules[source] = None
        elif source.role.kind == "embedding":
            # An embedding layer shares the source as its table. The rule for embeddings
            # wins, so the computed weight must not get its default.
            rules.setdefault(computed, None)
        else:
            # Otherwise the source is written only if the user has overridden it.
            rules.setdefault(source, None)
