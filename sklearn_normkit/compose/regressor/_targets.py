"""Which targets are there, however the absent ones are marked."""

import math
import sys
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import without_padding
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.alignment import mask_beside
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.compose._steps import first_step
from sklearn_normkit.compose.hybrid._groups import lay_out, mask_values
from sklearn_normkit.compose.hybrid._hybrid import MultiInputHybrid
from sklearn_normkit.compose.hybrid._splitters import masks_by_input, split


class Presence(NamedTuple):
    """For each target array, where it holds a value. A lone array has the key None."""

    present: dict[Hashable, np.ndarray]
    only_masked: bool
    """Whether ``target_mask`` alone accounts for all that is absent."""
    needs_mask: bool
    """Whether ``target_mask`` hides a value that would count without it."""

    @property
    def table(self) -> np.ndarray:
        """Shape (samples, all targets), in the order of ``Flatten``."""
        return self.table_by(self.present)

    def table_by(self, keys: Iterable[Hashable]) -> np.ndarray:
        return np.hstack([_flat(self.present[key]) for key in keys])

    def usable_rows(
        self, partial_ok: bool, advice: str, wanted: np.ndarray | None = None
    ) -> np.ndarray | None:
        """The ``wanted`` rows with some target; None if that is all of them."""
        table = self.table if wanted is None else self.table & wanted[:, None]
        some, every = table.any(axis=1), table.all(axis=1)
        if not partial_ok and (some != every).any():
            raise ValueError(
                f"Row {np.argmax(some != every)} has some of its targets, but others "
                f"are absent, and none may be invented. {advice}"
            )
        return None if some.all() else np.flatnonzero(some)

    def take(self, rows: np.ndarray | None) -> "Presence":
        if rows is None:
            return self
        return self._replace(present={key: p[rows] for key, p in self.present.items()})


def find_present(
    y: Array,
    target_mask: Array,
    transformer: BaseEstimator = None,
    padded: np.ndarray | None = None,
) -> Presence:
    """Look for NaN, nulls, masked entries, ``target_mask``, and the ``mask_value`` of
    the transformer that scales y. ``padded`` is further padding in a lone array."""
    given: dict[Hashable, Array]
    scalers: dict[Hashable, BaseEstimator]
    targets, transformer = several.inputs_of(y, "y"), first_step(transformer)
    if targets is None:
        targets, given, scalers = {None: y}, {None: target_mask}, {None: transformer}
    else:
        several.count_samples(targets)
        given = masks_by_input(target_mask, list(targets), "target_mask")
        scalers = {}
        if isinstance(transformer, MultiInputHybrid):
            groups = lay_out(
                transformer._triples(), transformer.remainder, split(y, {}, 1)
            )
            scalers = {group.where: group.transformer for group in groups}
    present, only_masked, needs_mask = {}, True, False
    shared_axis = getattr(transformer, "channel_axis", 1)
    for key, target in targets.items():
        scaler = first_step(scalers.get(key))
        axis = getattr(
            scaler, "channel_axis", shared_axis if np.ndim(target) > 2 else 1
        )
        kept, unmarked = _marks(target, given.get(key), scaler, axis)
        unmarked = unmarked if padded is None else unmarked & ~padded
        present[key] = unmarked & kept
        only_masked &= bool((kept == present[key]).all())
        needs_mask |= bool((unmarked & ~kept).any())
    return Presence(present, only_masked, needs_mask)


def as_table(targets: Array, like: Array) -> np.ndarray:
    """Targets or predictions as one host table, in the order of those in ``like``."""
    truths = several.inputs_of(like, "y") or {None: like}
    arrays = several.inputs_of(targets, "y") or {None: targets}
    several.check_keys(truths, arrays, "y")
    tables = []
    for key, truth in truths.items():
        array = devices.to_host(as_array(arrays[key], "y"))
        _check_comparable(key, tuple(np.shape(truth)), array.shape)
        tables.append(_flat(array))
    return np.hstack(tables)


def _check_comparable(
    key: Hashable, given: tuple[int, ...], found: tuple[int, ...]
) -> None:
    """Flattening would hide a difference in shape, unless one side is flat already."""
    flat = min(len(given), len(found)) <= 2
    if given != found and not (flat and math.prod(given) == math.prod(found)):
        name = "y" if key is None else f"The target {key!r}"
        raise ValueError(f"{name} has shape {given}, but its predictions have {found}.")


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _marks(
    target: Array, mask: Array, scaler: BaseEstimator, channel_axis: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Where the mask keeps an entry, and where nothing in y itself marks it absent."""
    values, present = _values(target)
    axes = Axes.of(values.shape, channel_axis) if values.ndim > 1 else None
    axis = axes and axes.all_kept
    shown = ~np.ma.getmaskarray(target) if np.ma.isMaskedArray(target) else True
    present &= shown
    kept = np.ones(values.shape, bool)
    mask = mask_beside(mask, target, "target_mask")
    keep = masks.read_mask(mask, values.shape, axis, values, "target_mask")
    if keep is not None:
        kept &= keep != 0
    if axes and axes.has_positions:
        for mask_value in mask_values(scaler):
            padding = masks.padding_value(mask_value, values)
            if padding is not None:
                present &= without_padding(values, axes.columns, padding, kept & shown)
    return kept, present


def _values(target: Array) -> tuple[np.ndarray, np.ndarray]:
    """Targets of any dtype, class labels too; and where they are not null."""
    if frames.is_frame(target) or frames.is_series(target):
        target = np.asarray(target)
    values = devices.to_host(target)
    if values.ndim == 0:
        raise ValueError(f"y must hold one target per sample, got {target!r}.")
    if values.dtype != object:
        present = values == values
    elif pandas := sys.modules.get("pandas"):
        present = np.array(pandas.notna(values))
    else:
        present = (values == values) & np.not_equal(values, np.array(None))
    return values, present
