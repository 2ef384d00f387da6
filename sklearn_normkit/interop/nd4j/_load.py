"""ND4J's saved normalizers, as fixed scalers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_normkit._inputs.labels import brief
from sklearn_normkit.compose import MultiInputHybrid
from sklearn_normkit.interop.nd4j import _files
from sklearn_normkit.interop.nd4j._stats import (
    FLOOR,
    MIN_MAX,
    NONE,
    STANDARDIZE,
    Range,
    Stats,
)
from sklearn_normkit.interop.nd4j._stream import Reader, damaged
from sklearn_normkit.scalers import MinMaxStrategy, StandardizeStrategy, Strategy

T = TypeVar("T")
Side = Strategy | MultiInputHybrid | None
"""What scales a model's inputs, or its outputs."""


class Normalizers(NamedTuple):
    """The transformers of a model's inputs and of its outputs."""

    inputs: Side
    outputs: Side

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may name only public classes, so this comes back as a plain tuple.
        return tuple, (list(self),)


class _Strategy(NamedTuple):
    tag: int
    feature_range: Range | None


def load_nd4j(path_or_file: Any) -> Normalizers:
    """Read a normalizer saved by ND4J, or the one inside a DL4J model zip.

    The scalers are fixed, as by ``from_stats``, and have ND4J's floors of 1e-5.

    Parameters
    ----------
    path_or_file : str, path or binary file
        Its content, not its name, tells what it is. The normalizer may take up to
        64 MiB; a model zip may be of any size.

    Returns
    -------
    inputs : scaler, MultiInputHybrid or None
        For the features. A normalizer of several arrays gives a hybrid, which takes
        them by position, as a tuple or a ``MultiInput``. None means no scaling.
    outputs : scaler, MultiInputHybrid or None
        The same for the labels. The two come as a named tuple, which is a plain
        one after pickling.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, foreign or too large, holds a custom
        normalizer, or is a model zip without one.

    Examples
    --------
    >>> import io
    >>> from sklearn_normkit import MinMaxStrategy, load_nd4j, save_nd4j
    >>> file = io.BytesIO()
    >>> save_nd4j(file, MinMaxStrategy().fit([[2, 3], [4, 6]]))
    >>> load_nd4j(io.BytesIO(file.getvalue())).inputs.transform([[3, 3]])
    array([[0.5, 0. ]])
    """
    reader = Reader(_files.read(path_or_file))
    version, kind = reader.number("i"), reader.text()
    if version != 1:
        raise ValueError(
            f"The ND4J normalizer has format version {version}, but only 1 is known."
        )
    if kind not in _READERS:
        found = f"of the class {reader.text()}" if kind == "CUSTOM" else "unknown here"
        raise ValueError(
            f"The ND4J normalizer has the type {kind[:40]!r}, {found[:200]}. Only "
            f"{', '.join(_READERS)} can be read."
        )
    with np.errstate(all="ignore"):
        inputs, outputs = _READERS[kind](reader)
    reader.finish()
    return Normalizers(inputs, outputs)


def _read_single(reader: Reader, tag: int) -> tuple[Side, Side]:
    has_labels, ends = reader.number("?"), _read_range(reader, tag)
    inputs = _scaler(_read_stats(reader, ends))
    return inputs, _scaler(_read_stats(reader, ends)) if has_labels else None


def _read_multi(reader: Reader, tag: int) -> list[Side]:
    has_labels = reader.number("?")
    counts = [reader.count("inputs"), 0]
    if has_labels:
        counts[1] = reader.count("outputs")
    else:
        reader.number("i")
    ends = _read_range(reader, tag)
    sides = [{at: _read_stats(reader, ends) for at in range(n)} for n in counts]
    return [_hybrid(stats, len(stats)) for stats in sides]


def _read_image(reader: Reader) -> tuple[Side, None]:
    start, end, brightest = (reader.number("d") for _ in range(3))
    if not (-np.inf < start < end < np.inf and 0 < brightest < np.inf):
        raise ValueError(
            f"The ND4J image scaler maps (0, {brightest}) to ({start}, {end}), but "
            "both must be finite ranges from low to high."
        )
    params = {"feature_range": (start, end), "channel_axis": None}
    return MinMaxStrategy.from_stats(0.0, brightest, **params), None


def _read_hybrid(reader: Reader) -> list[Side]:
    stats = [_read_by_index(reader, _read_tagged_stats) for _ in range(2)]
    defaults = [_read_strategy(reader) for _ in range(2)]
    overrides = [_read_by_index(reader, _read_strategy) for _ in range(2)]
    return list(map(_resolved, stats, defaults, overrides))


def _resolved(
    stats: dict[int, tuple[int, Stats]],
    default: _Strategy,
    overrides: dict[int, _Strategy],
) -> Side:
    """One side of a hybrid, with each array's strategy joined to its statistics."""
    members = {}
    for at, (tag, pair) in stats.items():
        strategy = overrides.get(at, default)
        if strategy.tag not in (NONE, tag):
            raise damaged(f"the statistics of array {at} do not fit its strategy")
        if strategy.tag != NONE:
            members[at] = pair._replace(feature_range=strategy.feature_range)

    # ND4J ignores a strategy for an array beyond those that it was fitted on.
    count = max(stats, default=-1) + 1
    named = {at for at in (*stats, *overrides) if at < count}
    lacking = any(overrides[at].tag != NONE for at in named - stats.keys())
    if lacking or (default.tag != NONE and len(named) < count):
        raise damaged("an array has a strategy, but no statistics")
    # Only a global strategy tells how many arrays there are: each has statistics.
    exempt = any(strategy.tag == NONE for strategy in overrides.values())
    return _hybrid(members, None if default.tag == NONE or exempt else count)


def _read_by_index(reader: Reader, read: Callable[[Reader], T]) -> dict[int, T]:
    entries: dict[int, T] = {}
    for _ in range(reader.count("entries")):
        at = reader.number("i")
        if at in entries or (at < 0 and read is _read_tagged_stats):
            raise damaged(f"the array index {at} is negative or repeated")
        entries[at] = read(reader)
    return {at: entry for at, entry in entries.items() if at >= 0}


def _read_tag(reader: Reader, *known: int) -> int:
    tag: int = reader.number("i")
    if tag not in known:
        raise damaged(f"{tag} is no strategy's tag")
    return tag


def _read_strategy(reader: Reader) -> _Strategy:
    tag = _read_tag(reader, NONE, STANDARDIZE, MIN_MAX)
    return _Strategy(tag, _read_range(reader, tag))


def _read_tagged_stats(reader: Reader) -> tuple[int, Stats]:
    return _read_tag(reader, STANDARDIZE, MIN_MAX), _read_stats(reader, None)


def _read_range(reader: Reader, tag: int) -> Range | None:
    return (reader.number("d"), reader.number("d")) if tag == MIN_MAX else None


def _read_stats(reader: Reader, feature_range: Range | None) -> Stats:
    first, second = reader.array().ravel(), reader.array().ravel()
    if len(first) != len(second):
        raise damaged(f"a pair of statistics has {len(first)} and {len(second)} values")
    return Stats(first, second, feature_range)


def _scaler(stats: Stats) -> Strategy:
    stats = stats.floored()
    first, second, ends = stats
    broken = np.flatnonzero(~(np.isfinite(first) & np.isfinite(second)))
    if broken.size:
        raise ValueError(
            f"The ND4J normalizer has NaN or infinity among the statistics of the "
            f"channels {brief(broken.tolist())}. It was fitted on such values, or is "
            "damaged."
        )
    # What rounding left of the floor stands. Where it left nothing, ND4J divides by 0.
    floor = float(stats.divisor.min(initial=FLOOR, where=stats.divisor > 0))
    if ends is None:
        return StandardizeStrategy.from_stats(first, second, min_divisor=floor)
    if not -np.inf < ends[0] < ends[1] < np.inf or (first > second).any():
        raise damaged(f"its target range {ends}, or a channel's own, is not a range")
    return MinMaxStrategy.from_stats(
        first, second, feature_range=ends, min_divisor=floor
    )


def _hybrid(stats: dict[int, Stats], count: int | None) -> Side:
    members = {at: _scaler(entry) for at, entry in stats.items()}
    return MultiInputHybrid._of_fixed(members, count) if members else None


_READERS: dict[str, Callable[[Reader], Sequence[Side]]] = {
    "STANDARDIZE": partial(_read_single, tag=STANDARDIZE),
    "MIN_MAX": partial(_read_single, tag=MIN_MAX),
    "MULTI_STANDARDIZE": partial(_read_multi, tag=STANDARDIZE),
    "MULTI_MIN_MAX": partial(_read_multi, tag=MIN_MAX),
    "MULTI_HYBRID": _read_hybrid,
    "IMAGE_MIN_MAX": _read_image,
}
