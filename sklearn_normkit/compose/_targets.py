"""Which targets are there, however the absent ones are marked."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.batch import without_padding
from sklearn_normkit._inputs import frames, masks, several
from sklearn_normkit._inputs.arrays import as_array
from sklearn_normkit._inputs.reading import resolve_axis
from sklearn_normkit.compose._groups import mask_values, plan
from sklearn_normkit.compose._hybrid import MultiInputHybrid
from sklearn_normkit.compose._splitters import masks_by_input, split


class Presence(NamedTuple):
    """For each target array, where it holds a value. A lone array has the key None."""

    present: dict[Any, np.ndarray]
    only_masked: bool
    """Whether ``target_mask`` alone accounts for all that is absent."""

    @property
    def table(self) -> np.ndarray:
        """Shape (samples, all targets), in the order of ``Flatten``."""
        return np.hstack(
            [
                p.reshape(len(p), int(np.prod(p.shape[1:])))
                for p in self.present.values()
            ]
        )

    def usable_rows(self, partial_ok: bool, advice: str) -> np.ndarray | None:
        """The rows with some target; None if that is all of them."""
        table = self.table
        some, every = table.any(axis=1), table.all(axis=1)
        if not partial_ok and (some != every).any():
            raise ValueError(
                f"Row {np.argmax(some != every)} has some of its targets, but others are "
                f"absent, and none may be invented. {advice}"
            )
        return None if some.all() else np.flatnonzero(some)

    def take(self, rows: np.ndarray | None) -> "Presence":
        if rows is None:
            return self
        return self._replace(present={key: p[rows] for key, p in self.present.items()})


def find_present(y: Any, target_mask: Any, transformer: Any = None) -> Presence:
    """Look for NaN, nulls, masked entries, ``target_mask`` and the ``mask_value`` of the
    transformer that scales y."""
    targets = several.inputs_of(y, "y")
    if targets is None:
        targets, given, scalers = {None: y}, {None: target_mask}, {None: transformer}
    else:
        several.count_samples(targets)
        given = masks_by_input(target_mask, list(targets), "target_mask")
        scalers = {}
        if isinstance(transformer, MultiInputHybrid):
            groups = plan(transformer, split(y, None, 1))
            scalers = {group.where: group.transformer for group in groups}
    present, only_masked = {}, True
    for key, target in targets.items():
        kept, present[key] = _marks(target, given.get(key), scalers.get(key))
        only_masked &= bool((kept == present[key]).all())
    return Presence(present, only_masked)


def take_samples(data: Any, rows: np.ndarray | None, samples: int) -> Any:
    """Some rows of an array, a mask or a container of them. What has no axis of
    ``samples`` rows, as a mask that broadcasts, stays whole."""
    if rows is None or data is None or np.isscalar(data):
        return data
    kind = several.kind_of(data)
    if kind not in (None, "structured"):
        inputs = several.inputs_of(data) or {}
        return several.build(
            kind, {k: take_samples(v, rows, samples) for k, v in inputs.items()}
        )
    length = data.shape[0] if hasattr(data, "shape") else len(data)
    return several.take_rows(data, rows) if length == samples else data


def map_targets(function: Callable[[Any, Any], Any], y: Any) -> Any:
    """``function(key, array)`` on y, or on each array in it."""
    targets = several.inputs_of(y, "y")
    if targets is None:
        return function(None, y)
    return several.build(
        several.kind_of(y), {k: function(k, v) for k, v in targets.items()}
    )


def as_table(targets: Any, like: Any) -> np.ndarray:
    """Targets or predictions as one host table, with columns in the order of ``like``."""
    keys = several.inputs_of(like, "y") or [None]
    arrays = several.inputs_of(targets, "y") or {None: targets}
    several.check_keys(arrays, keys)
    tables = [devices.to_host(as_array(arrays[key], "y")) for key in keys]
    return np.hstack([table.reshape(len(table), -1) for table in tables])


def _marks(target: Any, mask: Any, scaler: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where the mask keeps an entry, and where one is really there."""
    values, present = _values(target)
    axis = None
    if values.ndim > 1:
        axis = resolve_axis(getattr(scaler, "channel_axis", 1), values.shape)
    kept = np.ones(values.shape, bool)
    keep = masks.read_mask(mask, values.shape, axis, values, "target_mask")
    if keep is not None:
        kept &= keep != 0
    for (mask_value,) in mask_values(scaler) if values.ndim > 2 and axis else ():
        padding = masks.padding_value(mask_value, values)
        if padding is not None:
            present &= without_padding(values, axis, padding, kept)
    return kept, present & kept


def _values(target: Any) -> tuple[np.ndarray, np.ndarray]:
    """Targets of any dtype, class labels too; and where they are not null."""
    if frames.is_frame(target) or frames.is_series(target):
        target = (
            target.to_numpy() if hasattr(target, "to_numpy") else np.asarray(target)
        )
    values = devices.to_host(target)
    if values.ndim == 0:
        raise ValueError(f"y must hold one target per sample, got {target!r}.")
    if values.dtype != object:
        present = values == values
    elif pandas := sys.modules.get("pandas"):
        present = pandas.notna(values)
    else:
        present = (values == values) & np.not_equal(values, np.array(None))
    if isinstance(target, np.ma.MaskedArray):
        present &= ~np.ma.getmaskarray(target)
    return values, present
