"""What any summary can do, being a tuple of per-channel arrays with a ``merge``."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Protocol, Self, TypeVar

import numpy as np


class Summary(Protocol):
    """A named tuple of arrays, each with the channels on its first axis."""

    _fields: ClassVar[tuple[str, ...]]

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
    return type(summaries[0])(*map(np.concatenate, fields))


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
