"""The order of the dimensions and labels of each of a model's inputs.

A step that reads its input by position remembers this, and puts later data back into
it. A lone array has the key None.
"""

from collections.abc import Hashable

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, frames, masks, several
from sklearn_normkit._inputs.alignment import labels_along
from sklearn_normkit._inputs.coordinates import Coords, is_data_array
from sklearn_normkit._inputs.several import Inputs

Arrangements = list[tuple[Hashable, Coords]]
"""As pairs, since skops would turn the keys of a dict into text."""


def arrangements_of(inputs: Inputs) -> Arrangements:
    return [
        (key, coordinates.arrangement_of(value))
        for key, value in inputs.items()
        if frames.is_frame(value) or (is_data_array(value) and value.ndim)
    ]


def restored(
    inputs: Inputs, fitted: Arrangements | None, name: str = "X", strict: bool = True
) -> Inputs:
    """The inputs, with each DataArray as it was arranged in the fit."""
    found = dict(inputs)
    for key, arrangement in fitted or ():
        if is_data_array(value := inputs.get(key)):
            title = name if key is None else f"Input {key!r} of {name}"
            found[key] = coordinates.restored(value, arrangement, title, strict)
        elif frames.is_frame(value):
            coordinates.check_frame(value, arrangement, strict)
    return found


def by_key(X: Array) -> Inputs:
    """Several inputs by their keys, or a lone one under None."""
    return (several.inputs_of(X) if several.kind_of(X) else None) or {None: X}


def labelled_in(X: Array) -> Array:
    """X; or, of several inputs, one whose labels stand for those of all the samples."""
    if not several.kind_of(X):
        return X
    inputs = list(by_key(X).values())
    labelled = [value for value in inputs if labels_along(value, 0) is not None]
    return next(iter(labelled or filter(is_data_array, inputs)), None)


def replaced(X: Array, inputs: Inputs) -> Array:
    """X with these inputs, as from ``by_key``; X itself if they are its own."""
    if all(value is inputs[key] for key, value in by_key(X).items()):
        return X
    if several.is_dataset(X):  # whose variables cannot differ in their labels' order
        return inputs
    return inputs[None] if None in inputs else several.rebuilt(X, inputs)


def check_mask_follows(mask: Array, before: Inputs, after: Inputs, name: str) -> None:
    """Raise for a mask that goes by position, beside an input that has been moved."""
    given = by_key(mask)
    for key, value in before.items():
        own = given.get(key, given.get(None))
        moved = is_data_array(value) and not _stand_alike(value, after[key])
        if moved and masks.is_given(own) and not is_data_array(own):
            raise ValueError(
                f"{name} has no labels, but the DataArray that it goes with has to be "
                f"reordered. Pass {name} as a DataArray too."
            )


def _stand_alike(first: Array, second: Array) -> bool:
    if first is second:
        return True
    indexes = first.indexes.items()
    same_labels = all(index.equals(second.indexes[dim]) for dim, index in indexes)
    return bool(first.dims == second.dims and same_labels)
