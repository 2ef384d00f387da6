"""Where each group's columns stand in the result, and what they are called.

A member that gives one column for each that it gets keeps their places. The columns of
any other stand together, where the group's leftmost column stood. Dropped ones leave no
gap.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sklearn.base import BaseEstimator

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.labels import brief
from sklearn_normkit.compose._steps import steps_of
from sklearn_normkit.compose.hybrid._groups import Group
from sklearn_normkit.compose.hybrid._splitters import Where
from sklearn_normkit.compose.members._members import Subset


class Job(NamedTuple):
    """A group's work in one call: where its data lies, and where its result goes."""

    group: Group
    where: Where
    places: Where
    subset: Subset | None = None


def keeps_layout(groups: Sequence[Group]) -> bool:
    return not any(group.dropped or group.names is not None for group in groups)


def places_of(groups: Sequence[Group]) -> list[list[int]]:
    """For each group of columns or channels, their positions in the result."""
    if keeps_layout(groups):
        return [group.where for group in groups]
    ranks: list[list[tuple[int, int]]] = []
    for group in groups:
        if group.names is None:
            ranks.append([] if group.dropped else [(at, 0) for at in group.where])
        else:
            first = min(group.where)
            ranks.append([(first, own) for own in range(len(group.names))])
    return _numbered(ranks)


def names_out(groups: Sequence[Group], given: Sequence[str]) -> list[str]:
    """The names of the result's columns, from those of X's."""
    found = {
        place: (name, group)
        for group, places in zip(groups, places_of(groups), strict=True)
        for place, name in zip(places, _names(group, given), strict=True)
    }
    counts = Counter(name for name, _ in found.values())
    names = [
        name if counts[name] == 1 or group.names is None else f"{group.name}__{name}"
        for name, group in map(found.__getitem__, range(len(found)))
    ]
    counts = Counter(names)
    for place, (_, group) in found.items():
        if group.names is not None and counts[names[place]] > 1:
            raise ValueError(
                f"The group {group.name!r} makes a column {names[place]!r}, but "
                "another has that name too. Rename one of them, or the group."
            )
    return names


def own_names(
    member: BaseEstimator, given: Sequence[str], width: int | None
) -> list[str] | None:
    """What a member calls its ``width`` columns. A step without names keeps them."""
    try:
        for step in steps_of(member):
            if hasattr(step, "get_feature_names_out"):
                known = getattr(step, "feature_names_in_", given)
                given = step.get_feature_names_out(known)
    except (AttributeError, ValueError):
        return None
    return [str(name) for name in given] if width in (None, len(given)) else None


def named(group: Group, given: Sequence[str], result: Array) -> Group:
    """The group, once its member has learned the ``given`` columns. ``result`` has
    some rows of their transform; if it is None, the member's names tell the width."""
    width = None if result is None else result.shape[1]
    found = own_names(group.transformer, given, width)
    if width is None:
        width = len(given if found is None else found)
    if width == len(given) and not _mixes_columns(group, given, found):
        return group._replace(names=None)
    labels = frames.labels(result) or [None]
    if found is None and all(isinstance(label, str) for label in labels):
        found = list(map(str, labels))
    if found is None:
        found = [f"{group.name}{at}" for at in range(width)]
    return group._replace(names=found)


def _mixes_columns(group: Group, given: Sequence[str], found: list[str] | None) -> bool:
    """Whether a member that happens to keep the width would put one column's values
    under another's name, as when it drops one column and makes two of the next."""
    if found is not None and found != list(given) and sorted(found) == sorted(given):
        raise ValueError(
            f"The member of the group {group.name!r} gives its columns in the order "
            f"{brief(found)}, so they would return to the wrong places. Select them in "
            "that order."
        )
    states = (getattr(step, "_state", None) for step in steps_of(group.transformer))
    if not all(getattr(state, "keeps_layout", True) for state in states):
        return True
    known = set(given)
    for name, own in zip(found or (), given, strict=False):
        origins = known.intersection(_stems(name))
        if origins and own not in origins:
            return True
    return False


def _stems(name: str) -> list[str]:
    """The names of the columns that scikit-learn could have made this name from."""
    stems = []
    for text in (name, name.partition("__")[2]):
        words = text.split("_")
        stems += ["_".join(words[: count + 1]) for count in range(len(words))]
    return stems


def inverse_jobs(
    groups: Sequence[Group], chosen: Sequence[int] | None
) -> tuple[list[Job], list[int]]:
    """The work on an array that holds the ``chosen`` columns of the result, or all;
    and the fitted columns that it gives, in their order."""
    jobs, ranks = [], []
    fitted: list[tuple[tuple[int, int], int]] = []
    held_at = {place: at for at, place in enumerate(chosen or ())}
    for group, places in zip(groups, places_of(groups), strict=True):
        own = [k for k, place in enumerate(places) if not chosen or place in held_at]
        if not own:
            continue
        where = [held_at[places[k]] for k in own] if chosen else places
        subset = Subset(own, len(places)) if len(own) < len(places) else None
        if group.names is None:
            columns = [group.where[k] for k in own]
            rank = [(at, 0) for at in where]
        elif subset is None:
            columns, first = group.used_columns, min(where)
            rank = [(first, at) for at in columns]
        else:
            raise ValueError(
                f"The group {group.name!r} can invert only all of its {len(places)} "
                "columns together. Add the others to X and to channels."
            )
        jobs.append(Job(group, where, None, subset))
        ranks.append(rank if chosen else [(at, 0) for at in columns])
        fitted += zip(ranks[-1], columns, strict=True)
    placed = zip(jobs, _numbered(ranks), strict=True)
    return (
        [job._replace(places=places) for job, places in placed],
        [at for _, at in sorted(fitted)],
    )


def renamed(group: Group, given: Sequence[str]) -> Group:
    """The group, if X's columns had these names instead of those of the fit."""
    if group.names is None:
        return group
    own = [given[at] for at in group.where]
    names = own_names(group.transformer, own, len(group.names))
    return group._replace(names=names or group.names)


def _names(group: Group, given: Sequence[str]) -> list[str]:
    if group.names is not None:
        return group.names
    return [] if group.dropped else [given[at] for at in group.where]


def _numbered(ranks: list[list[tuple[int, int]]]) -> list[list[int]]:
    """Each rank's position among them all."""
    place = {rank: at for at, rank in enumerate(sorted(r for rs in ranks for r in rs))}
    return [[place[rank] for rank in some] for some in ranks]
