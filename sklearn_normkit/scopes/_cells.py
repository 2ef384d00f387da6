"""A strategy's rules, put to the cells of a batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from sklearn_normkit._engines import summaries, transforms
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._math import Affine, Frame
from sklearn_normkit.scalers._scaling import Scaling, explaining_infinity


def mapped(cells: Cells, scaling: Scaling, out: np.ndarray | None = None) -> Array:
    """The values through a scaling that has one channel for each cell."""
    output = scaling.output(cells.values)
    return transforms.apply(cells, scaling.affine, output, out=out)


def has_values(cells: Cells) -> np.ndarray:
    """Whether anything is present in each cell."""
    return summaries.extrema(cells).weight > 0


def joined(maps: Sequence[Affine], chosen: np.ndarray) -> Affine:
    """Some of the channels of these maps, which are of one strategy, side by side."""
    table = np.concatenate([affine.table for affine in maps], axis=1)[:, chosen]
    return Affine.of(Frame(*table[:4]), Frame(*table[4:]), len(chosen), maps[0].bounds)


@contextmanager
def naming_channels(names: Sequence[object] | None) -> Iterator[None]:
    """An error about infinity names channels, where an engine found it in cells."""
    with explaining_infinity(names):
        try:
            yield
        except summaries.InfinityError as error:
            width = len(names or [None])
            error.channels = tuple(sorted({cell % width for cell in error.channels}))
            raise
