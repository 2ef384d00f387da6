"""The interface of all splitters, and what those of tables and N-D arrays share."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks
from sklearn_normkit._inputs.axes import Axes

Location = Any
"""Where a part is: a list of channel positions, or the key of one of several inputs."""
ColumnLabels = Sequence[Hashable] | None

ALL = slice(None)
# Scattered channels have to be copied. They are fitted in blocks of this many entries.
ENTRIES_PER_BLOCK = 1 << 19


class Piece(NamedTuple):
    """One part of a result, which is yet to be joined with the others."""

    source: Location
    """The part of X that it comes from."""
    target: Location
    """Where it goes in the result."""
    values: Array = None
    """The new values; None if that part of X passes through untouched."""


class Splitter:
    """Cuts one X and its masks into parts, and joins pieces into a container like X."""

    X: Array
    """The data that parts are taken from."""
    original: Array
    """X as the user gave it, with any labels that reading it drops."""
    n_samples: int
    width: int
    """The number of columns, channels or inputs."""
    noun: str
    """What messages call one of those: "column", "channel" or "input"."""
    labels: list[Hashable] | None = None
    """The column labels, if X came as a frame."""
    keys: list[Hashable] | None = None
    """The keys, if X is several inputs."""
    like: Array = None
    """An array in X's library and on its device; None stands for NumPy."""
    moved_columns: dict[int, int] | None = None
    """The position in X of each fitted column, if X has them in other places."""

    def selectable_labels(self) -> list[Hashable] | None:
        """Return the labels by which a user can pick the columns, channels or inputs;
        None if they have only positions."""
        return self.labels

    def part_locations(self, positions: list[int]) -> list[Location]:
        """Return the location of each part that these positions make up.

        Channels form one part together, whereas each input is a part by itself.
        """
        raise NotImplementedError

    def locate(self, fitted_location: Location) -> Location:
        """Return the current positions in X of the columns that stood at
        ``fitted_location`` during the fit.

        ``moved_columns`` maps fitted positions to current ones, and is None if nothing
        has moved. It omits columns that no transformer uses, since X need not have
        them, and so does the result.
        """
        moved = self.moved_columns
        if moved is None:
            return fitted_location
        return [moved[column] for column in fitted_location if column in moved]

    def take_values(self, location: Location, rows: slice = ALL) -> Array:
        """Return one part of X, with all its rows or with one of its ``row_blocks``."""
        raise NotImplementedError

    def take_masks(self, location: Location, rows: slice = ALL) -> dict[str, Array]:
        """Return the masks of one part of X, under the keywords that they came by."""
        raise NotImplementedError

    def row_blocks(self, location: Location) -> list[slice]:
        """Return row slices in which to read the columns at ``location``, if reading
        them whole would make a large copy.

        An empty list, which is the default, means that they should be read whole.
        """
        return []

    def join(self, pieces: Sequence[Piece], labels: ColumnLabels = None) -> Array:
        """Join the pieces into X's kind of container. Parts with no piece are dropped.

        ``labels`` names the columns of a resulting frame. If it is None, each column
        keeps the label that it has in X.
        """
        raise NotImplementedError


class ChannelSplitter(Splitter):
    """Splits a table or an N-D array, and its masks, along the channel axis."""

    def __init__(
        self, X: Array, named_masks: Mapping[str, Array], channel_axis: int
    ) -> None:
        """Find X's channel axis, and validate each mask against X's shape.

        ``named_masks`` maps the name of each mask argument to its value.
        """
        self.X = X
        self.original = X
        self.shape = tuple(X.shape)
        self.n_samples = self.shape[0] if self.shape else 0
        self.axis = Axes.from_shape(self.shape, channel_axis).column_axis
        self.width = self.shape[self.axis]
        self.noun = "column" if len(self.shape) == 2 else "channel"
        self._masks = {}
        for name, mask in named_masks.items():
            keep = masks.read_mask(mask, self.shape, self.axis, self.like, name)
            # read_mask gives None for mask=True, which means "nothing is hidden". That
            # True is kept, since the transformers tell it apart from no mask.
            self._masks[name] = mask if keep is None else keep

    def part_locations(self, positions: list[int]) -> list[Location]:
        return [positions] if positions else []

    def take_masks(self, location: list[int], rows: slice = ALL) -> dict[str, Array]:
        """Return each mask, by argument name, cut to these rows and to the channel
        positions in ``location``. A mask of None or True is not cut."""
        part_masks = {}
        for name, mask in self._masks.items():
            if masks.is_array_mask(mask):
                # An axis of length 1 broadcasts, and so is not cut.
                if mask.shape[0] > 1:
                    mask = mask[rows, ...]
                if mask.shape[self.axis] > 1:
                    mask = take_channels(mask, location, self.axis)
            part_masks[name] = mask
        return part_masks

    def row_blocks(self, location: list[int]) -> list[slice]:
        """Return row slices in which to copy the channels at ``location``, so that each
        copy stays small. An empty list means that they should be taken whole."""
        # Evenly spaced channels are a view, and need no copy. An array of another
        # library than NumPy may be on a GPU, where each block would cost a
        # synchronization.
        if as_slice(location) or devices.is_foreign(self.like):
            return []
        entries_per_row = math.prod(self.shape[1:]) // self.width * len(location)
        n_rows = max(ENTRIES_PER_BLOCK // max(entries_per_row, 1), 1)
        if self.n_samples <= n_rows:
            return []
        starts = range(0, self.n_samples, n_rows)
        return [slice(start, start + n_rows) for start in starts]


def separate_untouched(pieces: Sequence[Piece]) -> tuple[list[Piece], Piece]:
    """Return the pieces that have new values, and one piece that merges all the others.

    A piece takes X's channels at ``source`` to the result's positions ``target``. If
    its ``values`` are None, they pass through untouched, and merging such pieces lets
    them be taken from X at once. The merged piece may be empty.
    """
    computed = []
    target_source_pairs: list[tuple[int, int]] = []
    for piece in pieces:
        if piece.values is None:
            target_source_pairs += zip(piece.target, piece.source, strict=True)
        elif piece.target:
            computed.append(piece)
    target_source_pairs.sort()
    sources = [source for _, source in target_source_pairs]
    targets = [target for target, _ in target_source_pairs]
    return computed, Piece(sources, targets)


def output_order(pieces: Sequence[Piece]) -> list[int]:
    """Return the indices that bring the channels of the pieces, once they stand side by
    side, to their target positions."""
    targets = [position for piece in pieces for position in piece.target]
    return sorted(range(len(targets)), key=targets.__getitem__)


def source_columns(pieces: Sequence[Piece], order: list[int]) -> list[int]:
    """Return, for each column of the joined result, its position in X.

    ``order`` is the permutation that sorts the pieces' concatenated columns into the
    result's order. Each piece must have as many output as ``source`` columns.
    """
    sources = [position for piece in pieces for position in piece.source]
    return [sources[index] for index in order]


def take_channels(array: Array, positions: list[int], axis: int) -> Array:
    """Return some channels of an array; a view if they are evenly spaced."""
    leading_axes = (ALL,) * axis
    even_steps = as_slice(positions)
    if even_steps is not None:
        return array[(*leading_axes, even_steps, ...)]
    xp = devices.namespace(array)
    if xp is np:
        # np.take would first copy all of an array that is not C-ordered.
        return array[(*leading_axes, positions)]
    indices = xp.asarray(positions, device=devices.device(array))
    return xp.take(array, indices, axis=axis)


def as_slice(positions: list[int]) -> slice | None:
    """Return the slice that picks these positions; None unless they rise evenly."""
    first = positions[0]
    last = positions[-1]
    step = positions[1] - first if len(positions) > 1 else 1
    # The ends alone rule out most lists, without a look at every position.
    if step <= 0 or last != first + step * (len(positions) - 1):
        return None
    if positions != list(range(first, last + 1, step)):
        return None
    return slice(first, last + 1, step)
