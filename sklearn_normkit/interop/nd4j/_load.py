"""Reads ND4J's saved normalizers as fixed scalers.

After a header that names its type, a normalizer has two sides: one for a model's
inputs, which ND4J calls features, and one for its outputs, which ND4J calls labels. A
side has one array, or several that are told apart by their indices.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sklearn_normkit._inputs.labels import format_short_list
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
from sklearn_normkit.interop.nd4j._stream import FieldReader, damage_error
from sklearn_normkit.scalers import MinMaxStrategy, StandardizeStrategy, Strategy

T = TypeVar("T")
Side = Strategy | MultiInputHybrid | None
"""The transformer of a model's inputs or of its outputs. None means no scaling."""


class Normalizers(NamedTuple):
    """The transformers of a model's inputs and of its outputs."""

    inputs: Side
    outputs: Side

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle may name only public classes, so this comes back as a plain tuple.
        return tuple, (list(self),)


class _StoredStrategy(NamedTuple):
    """A strategy as a hybrid's file names it, apart from any statistics."""

    tag: int
    feature_range: Range | None


class _TaggedStats(NamedTuple):
    """Statistics as a hybrid's file holds them: with a tag, but no target range."""

    tag: int
    stats: Stats


def load_nd4j(path_or_file: Any) -> Normalizers:
    """Read a normalizer saved by ND4J, or the one inside a DL4J model zip.

    The scalers come with their statistics, as from ``from_stats``, and need no fit. As
    in ND4J, a standard deviation or range below 1e-5 is raised to 1e-5.

    Parameters
    ----------
    path_or_file : str, path or binary file
        Its content, not its name, tells what it is. The normalizer may take up to
        64 MiB; a model zip may be of any size.

    Returns
    -------
    inputs : scaler, MultiInputHybrid or None
        For the features. A normalizer of several arrays gives a ``MultiInputHybrid``,
        which takes them by position, as a tuple or a ``MultiInput``. None means no
        scaling.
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
    reader = FieldReader(_files.read_normalizer(path_or_file))
    kind = _read_header(reader)
    # Damaged statistics may overflow on the way to the error that names them.
    with np.errstate(all="ignore"):
        normalizers = _READERS[kind](reader)
    reader.check_at_end()
    return normalizers


def _read_header(reader: FieldReader) -> str:
    """Read the format version and the normalizer's type, and return the type.

    It raises if either is not supported.
    """
    version = reader.read_int()
    kind = reader.read_text()
    if version != _files.FORMAT_VERSION:
        raise ValueError(
            f"The ND4J normalizer has format version {version}, but only "
            f"{_files.FORMAT_VERSION} is known."
        )
    if kind not in _READERS:
        detail = "unknown here"
        if kind == "CUSTOM":
            detail = f"of the class {reader.read_text()}"
        raise ValueError(
            f"The ND4J normalizer has the type {kind[:40]!r}, {detail[:200]}. Only "
            f"{', '.join(_READERS)} can be read."
        )
    return kind


def _read_single_normalizer(reader: FieldReader, tag: int) -> Normalizers:
    """Read the scaler of one input array, and of one output array if there is one.

    ``tag`` is the kind of scaling that both have: ``STANDARDIZE`` or ``MIN_MAX``.
    """
    has_outputs = reader.read_bool()
    feature_range = _read_feature_range(reader, tag)
    inputs = _build_scaler(_read_stats(reader, feature_range))
    outputs = None
    if has_outputs:
        outputs = _build_scaler(_read_stats(reader, feature_range))
    return Normalizers(inputs, outputs)


def _read_multi_normalizer(reader: FieldReader, tag: int) -> Normalizers:
    """Read the scalers of several input and output arrays, as two MultiInputHybrids.

    ``tag`` is the kind of scaling that all have: ``STANDARDIZE`` or ``MIN_MAX``. If the
    file has no output arrays, the result's ``outputs`` is None.
    """
    has_outputs = reader.read_bool()
    n_inputs = reader.read_count("inputs")
    if has_outputs:
        n_outputs = reader.read_count("outputs")
    else:
        reader.read_int()  # The file has a placeholder here.
        n_outputs = 0
    feature_range = _read_feature_range(reader, tag)
    inputs = {index: _read_stats(reader, feature_range) for index in range(n_inputs)}
    outputs = {index: _read_stats(reader, feature_range) for index in range(n_outputs)}
    return Normalizers(
        _build_hybrid(inputs, n_inputs), _build_hybrid(outputs, n_outputs)
    )


def _read_image_normalizer(reader: FieldReader) -> Normalizers:
    """Read an image scaler, which maps pixels from 0 to a maximum onto one range."""
    start = reader.read_double()
    end = reader.read_double()
    brightest = reader.read_double()
    if not (-np.inf < start < end < np.inf and 0 < brightest < np.inf):
        raise ValueError(
            f"The ND4J image scaler maps (0, {brightest}) to ({start}, {end}), but "
            "both must be finite ranges from low to high."
        )
    scaler = MinMaxStrategy.from_stats(
        0.0, brightest, feature_range=(start, end), channel_axis=None
    )
    return Normalizers(inputs=scaler, outputs=None)


def _read_hybrid_normalizer(reader: FieldReader) -> Normalizers:
    """Read a normalizer of several arrays, each of which may have its own strategy.

    A strategy is standardization, min-max or no scaling. The inputs and the outputs
    each have a default strategy, and overrides of it by the index of an array.
    """
    input_stats = _read_by_index(reader, _read_tagged_stats, skip_negative=False)
    output_stats = _read_by_index(reader, _read_tagged_stats, skip_negative=False)
    input_default = _read_strategy(reader)
    output_default = _read_strategy(reader)
    # No array has a negative index, so an override at one has no effect.
    input_overrides = _read_by_index(reader, _read_strategy, skip_negative=True)
    output_overrides = _read_by_index(reader, _read_strategy, skip_negative=True)
    return Normalizers(
        _build_hybrid_side(input_stats, input_default, input_overrides),
        _build_hybrid_side(output_stats, output_default, output_overrides),
    )


def _read_by_index(
    reader: FieldReader, read_entry: Callable[[FieldReader], T], *, skip_negative: bool
) -> dict[int, T]:
    """Read a count, and then that many pairs of an array's index and an entry.

    An entry at a negative index is dropped if ``skip_negative``, and otherwise raises.
    """
    entries: dict[int, T] = {}
    for _ in range(reader.read_count("entries")):
        index = reader.read_int()
        if index in entries or (index < 0 and not skip_negative):
            raise damage_error(f"the array index {index} is negative or repeated")
        entries[index] = read_entry(reader)
    return {index: entry for index, entry in entries.items() if index >= 0}


def _read_tag(reader: FieldReader, allowed: tuple[int, ...]) -> int:
    """Read the number that names a strategy, and raise unless it is allowed here."""
    tag = reader.read_int()
    if tag not in allowed:
        raise damage_error(f"{tag} is no strategy's tag")
    return tag


def _read_strategy(reader: FieldReader) -> _StoredStrategy:
    """Read a strategy's tag, and its target range if it has one."""
    tag = _read_tag(reader, allowed=(NONE, STANDARDIZE, MIN_MAX))
    return _StoredStrategy(tag, _read_feature_range(reader, tag))


def _read_tagged_stats(reader: FieldReader) -> _TaggedStats:
    """Read the tag of the strategy that some statistics are for, and then those."""
    tag = _read_tag(reader, allowed=(STANDARDIZE, MIN_MAX))
    return _TaggedStats(tag, _read_stats(reader, feature_range=None))


def _read_feature_range(reader: FieldReader, tag: int) -> Range | None:
    """Read the target range of a min-max strategy. Others have none in the file."""
    if tag != MIN_MAX:
        return None
    start = reader.read_double()
    end = reader.read_double()
    return start, end


def _read_stats(reader: FieldReader, feature_range: Range | None) -> Stats:
    """Read two vectors: the means and standard deviations, or the minima and maxima."""
    first = reader.read_array().ravel()
    second = reader.read_array().ravel()
    if len(first) != len(second):
        raise damage_error(
            f"a pair of statistics has {len(first)} and {len(second)} values"
        )
    return Stats(first, second, feature_range)


def _build_scaler(stats: Stats) -> Strategy:
    """Return a ready scaler that scales as ND4J does with these stored statistics.

    ``first`` and ``second`` are the means and standard deviations, or the minima and
    maxima if there is a ``feature_range``. ND4J raises each divisor (the standard
    deviation, or ``max - min``) to at least FLOOR, which ``floored`` imitates.
    """
    stats = stats.floored()
    first, second, feature_range = stats
    nonfinite = np.flatnonzero(~(np.isfinite(first) & np.isfinite(second)))
    if nonfinite.size:
        raise ValueError(
            f"The ND4J normalizer has NaN or infinity among the statistics of the "
            f"channels {format_short_list(nonfinite.tolist())}. It was fitted on such "
            f"values, or "
            "is damaged."
        )
    # Rounding in floored() may leave a divisor below FLOOR. The scaler would raise it
    # to min_divisor and so differ from ND4J, hence min_divisor is lowered to match. A
    # divisor of 0 is left out: ND4J would divide by it, but the scaler must not.
    min_divisor = float(stats.divisor.min(initial=FLOOR, where=stats.divisor > 0))
    if feature_range is None:
        return StandardizeStrategy.from_stats(first, second, min_divisor=min_divisor)
    start, end = feature_range
    if not -np.inf < start < end < np.inf or (first > second).any():
        raise damage_error(
            f"its target range {feature_range}, or a channel's own, is not a range"
        )
    return MinMaxStrategy.from_stats(
        first, second, feature_range=feature_range, min_divisor=min_divisor
    )


def _build_hybrid(stats_by_index: dict[int, Stats], n_arrays: int | None) -> Side:
    """Return a ``MultiInputHybrid`` that scales each array by its given statistics.

    The dict's keys are the arrays' positions, and other arrays pass through. An empty
    dict gives None. ``n_arrays`` is how many arrays to expect, or None for any number.
    """
    if not stats_by_index:
        return None
    members = {index: _build_scaler(stats) for index, stats in stats_by_index.items()}
    return MultiInputHybrid._from_fixed_members(members, n_arrays)


def _build_hybrid_side(
    stats_by_index: dict[int, _TaggedStats],
    default: _StoredStrategy,
    overrides: dict[int, _StoredStrategy],
) -> Side:
    """Return the ``MultiInputHybrid`` for the inputs, or the outputs, of an ND4J file.

    The file stores each array's statistics apart from its strategy, whose ``tag`` is
    ``STANDARDIZE``, ``MIN_MAX`` or ``NONE`` (not scaled). An array has the ``default``
    strategy, unless ``overrides`` has one at its index. The result is None if no array
    is scaled.
    """
    scaled = {}
    for index, (tag, stats) in stats_by_index.items():
        strategy = overrides.get(index, default)
        if strategy.tag == NONE:
            continue
        if strategy.tag != tag:
            raise damage_error(
                f"the statistics of array {index} do not fit its strategy"
            )
        scaled[index] = stats._replace(feature_range=strategy.feature_range)

    # An array without statistics must have the strategy NONE. Overrides past the last
    # array with statistics are not checked, because ND4J ignores them.
    n_arrays = max(stats_by_index, default=-1) + 1
    without_stats = [
        strategy
        for index, strategy in overrides.items()
        if index < n_arrays and index not in stats_by_index
    ]
    # An array with neither statistics nor an override has the default strategy.
    if len(stats_by_index) + len(without_stats) < n_arrays:
        without_stats.append(default)
    if any(strategy.tag != NONE for strategy in without_stats):
        raise damage_error("an array has a strategy, but no statistics")

    # An unscaled array needs no statistics. So if any strategy is NONE, more arrays may
    # follow the last one with statistics, and their number is unknown.
    if any(strategy.tag == NONE for strategy in (default, *overrides.values())):
        return _build_hybrid(scaled, n_arrays=None)
    return _build_hybrid(scaled, n_arrays)


_READERS: dict[str, Callable[[FieldReader], Normalizers]] = {
    "STANDARDIZE": partial(_read_single_normalizer, tag=STANDARDIZE),
    "MIN_MAX": partial(_read_single_normalizer, tag=MIN_MAX),
    "MULTI_STANDARDIZE": partial(_read_multi_normalizer, tag=STANDARDIZE),
    "MULTI_MIN_MAX": partial(_read_multi_normalizer, tag=MIN_MAX),
    "MULTI_HYBRID": _read_hybrid_normalizer,
    "IMAGE_MIN_MAX": _read_image_normalizer,
}
