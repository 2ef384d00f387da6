"""Column names: which count as feature names, and whether they match the fit."""

from collections.abc import Hashable, Sequence

import numpy as np

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs.labels import (
    brief,
    check_position,
    is_numbering,
    is_reordering,
)
from sklearn_normkit._warnings import warn

Names = Sequence[Hashable] | np.ndarray | None


def feature_names(labels: Sequence[Hashable] | None) -> np.ndarray | None:
    """As in scikit-learn, labels are feature names only if they are all strings."""
    strings = [isinstance(label, str) for label in labels or ()]
    if not labels or not any(strings):
        return None
    if not all(strings):
        kinds = sorted({type(label).__name__ for label in labels})
        raise TypeError(
            f"The column names of X mix the types {kinds}. Make them all strings, as "
            "with X.columns = X.columns.astype(str), or none of them."
        )
    return np.array([str(label) for label in labels], dtype=object)


def warn_if_one_sided(fitted: Names, found: Names, owner: str) -> None:
    """Warn, in scikit-learn's words, if only one of the two has feature names."""
    if fitted is None and found is not None:
        message = f"X has feature names, but {owner} was fitted without feature names"
    elif fitted is not None and found is None:
        message = (
            f"X does not have valid feature names, but {owner} was fitted with "
            "feature names"
        )
    else:
        return
    warn(message)


def check_same(fitted: Names, found: Names) -> None:
    """Raise if both have names and they differ, with the lines that scikit-learn's
    own checks look for."""
    if fitted is None or found is None or list(fitted) == list(found):
        return
    lines = ["The feature names should match those that were passed during fit."]
    for title, odd in (
        ("unseen at fit time", set(found) - set(fitted)),
        ("seen at fit time, yet now missing", set(fitted) - set(found)),
    ):
        if odd:
            shown = sorted(map(str, odd))[:5] + ["..."] * (len(odd) > 5)
            lines += [f"Feature names {title}:", *(f"- {name}" for name in shown)]
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    raise ValueError("\n".join(lines) + "\n")


def plain(labels: Sequence[Hashable]) -> list[int | str]:
    """Labels of any type as built-ins, fit to be compared and saved."""
    return [int(x) if isinstance(x, int | np.integer) else str(x) for x in labels]


def check_order(
    fitted: Sequence[Hashable] | None,
    found: Sequence[Hashable] | None,
    are_channels: bool = True,
) -> None:
    """Raise unless ``found`` holds the labels of ``fitted``. Columns that are not
    channels, such as the steps of a series, may have new labels, but not move."""
    if not (fitted and found) or len(fitted) != len(found):
        return
    fitted, found = plain(fitted), plain(found)
    if fitted == found or is_numbering(fitted, found):
        return
    if are_channels or is_reordering(fitted, found):
        check_same(fitted, found)


class Positions(list[int]):
    """Channels that are known to be positions, whatever their labels."""


def channel_indices(channels: Array, count: int, names: Names) -> list[int]:
    """The positions meant by ``channels=``: an index, a name, or a list of them."""
    if isinstance(channels, Positions):
        return channels
    wanted = [channels] if np.ndim(channels) == 0 else list(channels)
    position = {} if names is None else {name: at for at, name in enumerate(names)}
    indices = []
    for channel in wanted:
        is_index = isinstance(channel, int | np.integer) and type(channel) is not bool
        if is_index and -count <= channel < count:
            check_position(int(channel), count, position, "channels holds")
            indices.append(int(channel) % count)
        elif isinstance(channel, str) and channel in position:
            indices.append(position[channel])
        else:
            known = f", or one of the names {brief(position)}" if position else ""
            raise ValueError(
                f"channels holds {channel!r}, which is not a fitted channel. Give an "
                f"index below {count}{known}."
            )
    if not indices:
        raise ValueError("channels is empty. Name the channels that X holds.")
    return indices
