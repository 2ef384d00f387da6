"""What any summary can do, being a tuple of per-channel arrays with a ``merge``."""

from collections.abc import Iterator, Sequence
from typing import Protocol, Self, TypeVar

import numpy as np


class Summary(Protocol):
    """A named tuple of arrays, each with the channels on its first axis."""

    @property
    def weight(self) -> np.ndarray: ...

    @classmethod
    def empty(cls, channels: int) -> Self: ...

    def merge(self, other: Self) -> Self: ...

    def _asdict(self) -> dict[str, np.ndarray]: ...

    def __iter__(self) -> Iterator[np.ndarray]: ...


T = TypeVar("T", bound=Summary)


def take(summary: T, channels: slice | np.ndarray) -> T:
    """The summary of some channels."""
    return type(summary)(*(field[channels] for field in summary))


def concatenate(summaries: Sequence[T]) -> T:
    """One summary with the channels of all these, side by side."""
    fields = zip(*summaries, strict=True)
    return type(summaries[0])(*map(_joined, fields))


def _joined(fields: Sequence[np.ndarray]) -> np.ndarray:
    """The arrays end to end. A last axis that is too short repeats its last entry."""
    if fields[0].ndim == 1:
        return np.concatenate(fields)
    width = max(field.shape[-1] for field in fields)
    joined = np.empty((sum(map(len, fields)), *fields[0].shape[1:-1], width))
    start = 0
    for field in fields:
        write_padded(joined[start : start + len(field)], field)
        start += len(field)
    return joined


def write_padded(target: np.ndarray, rows: np.ndarray) -> None:
    width = rows.shape[-1]
    target[..., :width], target[..., width:] = rows, rows[..., -1:]


def pool(summary: T) -> T:
    """A one-channel summary of the data of all the channels."""
    while (count := len(summary.weight)) > 1:
        half = count // 2
        left, right, odd = (
            take(summary, part)
            for part in (slice(half), slice(half, 2 * half), slice(2 * half, None))
        )
        summary = concatenate([left.merge(right), odd])
    return summary
