"""What any summary can do, being a tuple of per-channel arrays with a ``merge``."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def concatenate(summaries: Sequence[Any]) -> Any:
    """One summary with the channels of all these, side by side."""
    fields = zip(*summaries, strict=True)
    return type(summaries[0])(*map(np.concatenate, fields))


def pool(summary: Any) -> Any:
    """A one-channel summary of the data of all the channels."""
    while (count := len(summary.weight)) > 1:
        half = count // 2
        left, right, odd = (
            type(summary)(*(field[part] for field in summary))
            for part in (slice(half), slice(half, 2 * half), slice(2 * half, None))
        )
        summary = concatenate([left.merge(right), odd])
    return summary
