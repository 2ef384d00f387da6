"""The splitter for several inputs: a dict, tuple, MultiInput or structured array."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks, multi_input
from sklearn_normkit._inputs.arrangements import (
    Arrangements,
    check_mask_can_be_reordered,
    restore_arrangements,
)
from sklearn_normkit._inputs.labels import format_short_list
from sklearn_normkit._inputs.splitting.base import (
    ALL,
    ColumnLabels,
    Location,
    Piece,
    Splitter,
)


class InputSplitter(Splitter):
    """Splits a container of several inputs. Each input is one part, found by key."""

    keys: list[Hashable]
    noun = "input"

    def __init__(
        self,
        X: Array,
        inputs: dict[Hashable, Array],
        named_masks: Mapping[str, Array],
    ) -> None:
        self.X = X
        self.original = X
        self.keys = list(inputs)
        self.width = len(inputs)
        self.n_samples = multi_input.num_samples(X)
        self.like = next(filter(devices.is_foreign, inputs.values()), None)
        self._inputs = inputs
        self._masks = {
            name: masks_by_input(mask, self.keys, name)
            for name, mask in named_masks.items()
        }

    def restore_arrangements(self, fitted: Arrangements | None) -> None:
        """Put the dimensions and labels of inputs back into their ``fitted`` order.

        Raise if that would move an input away from a mask that goes by position.
        """
        rearranged = restore_arrangements(self._inputs, fitted)
        for name, input_masks in self._masks.items():
            check_mask_can_be_reordered(input_masks, self._inputs, rearranged, name)
        self._inputs = rearranged

    def selectable_labels(self) -> list[Hashable]:
        return self.keys

    def part_locations(self, positions: list[int]) -> list[Location]:
        return [self.keys[position] for position in positions]

    def take_values(self, location: Location, rows: slice = ALL) -> Array:
        return self._inputs[location]

    def take_masks(self, location: Location, rows: slice = ALL) -> dict[str, Array]:
        return {
            name: input_masks[location]
            for name, input_masks in self._masks.items()
            if input_masks.get(location) is not None
        }

    def join(self, pieces: Sequence[Piece], labels: ColumnLabels = None) -> Array:
        new_values = {piece.source: piece.values for piece in pieces}
        inputs = {}
        for key, old_values in self._inputs.items():
            if key in new_values:
                is_untouched = new_values[key] is None
                inputs[key] = old_values if is_untouched else new_values[key]
        if len(inputs) == self.width:
            return multi_input.pack_inputs_like(self.X, inputs)
        if not inputs:
            raise ValueError('Every input is dropped. Set remainder="passthrough".')
        kind = multi_input.collection_kind(self.X)
        if kind != "dict" and self.keys == list(range(self.width)):
            # Inputs that are known by position close the gaps that dropped ones leave.
            inputs = dict(enumerate(inputs.values()))
        return multi_input.pack_inputs(kind, inputs)


def masks_by_input(
    mask: Array, keys: list[Hashable], name: str = "mask"
) -> dict[Hashable, Array]:
    """Return the mask of each input that has one, under the input's key.

    ``mask`` is a container of masks; or one that serves all the inputs, which must be
    None, True or of shape (n_samples,). ``name`` is its keyword, for messages.
    """
    input_masks = multi_input.unpack_inputs(mask, name)
    if input_masks is None:
        if masks.is_array_mask(mask) and np.ndim(mask) != 1:
            raise ValueError(
                f"There are several inputs, {format_short_list(keys)}, so {name} must "
                f"be the same "
                "kind of container, with an array for each input that needs one; or "
                "have shape (n_samples,)."
            )
        return dict.fromkeys(keys, mask)
    known_keys = set(keys)
    unknown_keys = [key for key in input_masks if key not in known_keys]
    if unknown_keys:
        raise ValueError(
            f"{name} has the entries {unknown_keys}, but the inputs are "
            f"{format_short_list(keys)}. "
            "Give it the same kind of container."
        )
    return input_masks
