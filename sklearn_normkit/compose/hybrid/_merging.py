"""Merges the plans of two hybrids, group by group."""

from sklearn_normkit.compose.hybrid._groups import Group
from sklearn_normkit.compose.hybrid._plan import Plan
from sklearn_normkit.compose.hybrid._split_data import Settings


def check_plans_can_merge(
    first: Plan, second: Plan, first_axis: int, second_axis: int
) -> None:
    """Raise unless the fitted states of two MultiInputHybrids have the same groups (a
    name, some columns and a transformer), in any order, and each pair of transformers
    can be merged.

    ``first_axis`` and ``second_axis`` are the estimators' ``channel_axis`` parameters.
    """
    if _group_roles(first) != _group_roles(second) or first_axis != second_axis:
        raise ValueError(
            "Cannot merge hybrids whose groups differ in their names, in what they "
            "select, or in channel_axis."
        )
    for group, partner in _pair_groups(first, second):
        # A group that is not active has "passthrough" or "drop" for a transformer.
        if group.active:
            member = group.make_member(first_axis)
            member.check_can_merge(partner.make_member(first_axis))


def merge_plans(first: Plan, second: Plan, settings: Settings) -> Plan:
    """Return the fitted state of a MultiInputHybrid as if it had seen the data of both
    states. Its groups, each a part of X with its transformer, keep the order that they
    have in ``first``."""
    schema = first.schema.merge(second.schema, settings.owner)
    groups = [
        _merge_groups(group, partner, settings.channel_axis)
        for group, partner in _pair_groups(first, second)
    ]
    # framed says that a fit was on a data frame.
    framed = first.framed or second.framed
    return first._replace(schema=schema, groups=groups, framed=framed)


def _group_roles(plan: Plan) -> set[tuple[object, bool, bool]]:
    """Return what identifies each group, with whether it is transformed or dropped."""
    return {(group.identifier, group.active, group.dropped) for group in plan.groups}


def _pair_groups(first: Plan, second: Plan) -> list[tuple[Group, Group]]:
    """Pair each group of the first plan with the second's of that name and location."""
    partners = {group.identifier: group for group in second.groups}
    return [(group, partners[group.identifier]) for group in first.groups]


def _merge_groups(group: Group, partner: Group, channel_axis: int) -> Group:
    """Return a group (a part of X and its transformer) that is as if fitted on the data
    of both groups. A group that has "passthrough" or "drop" in place of a transformer
    is not ``active``, and is returned as it is."""
    if not group.active:
        return group
    member = group.make_member(channel_axis).merge(partner.make_member(channel_axis))
    # A transformer that has seen no data has no names for its output columns yet.
    names = partner.names if group.names is None else group.names
    return group.replace_member(member)._replace(names=names)
