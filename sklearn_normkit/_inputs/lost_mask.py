"""The one check that a separate mask has not been lost on the way to a transform.

Without its mask, padding would be scaled as data, and nothing in the result would show
it. scikit-learn's scorers, for one, predict without the mask.
"""

import numpy as np

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks, several

_AFTER_MASKED_FIT = "was fitted with a mask that hid some values"


def check_mask(mask: Array, needed: bool, owner: str, name: str = "mask") -> None:
    """Raise if a mask is ``needed``, because one hid something in the fit, and the
    call has none."""
    if needed and mask is None:
        raise _lost(name, f"{owner} {_AFTER_MASKED_FIT}")


def check_reference_mask(
    reference_mask: Array, masked_fit: bool, masked_alike: bool, owner: str
) -> None:
    """As ``check_mask``, for a reference. ``masked_alike`` says that X has a mask and
    the reference's shape, so that the two are probably padded alike."""
    if reference_mask is None and masked_fit:
        raise _lost("reference_mask", f"{owner} {_AFTER_MASKED_FIT}")
    if reference_mask is None and masked_alike:
        raise _lost("reference_mask", "X has a mask, and the reference has X's shape")


def hides_something(mask: Array) -> bool:
    """Whether a mask, in any form that a user may give it, hides any entry."""
    if not masks.is_given(mask):
        return False
    if several.kind_of(mask):
        return any(map(hides_something, (several.inputs_of(mask) or {}).values()))
    if _is_one_for_each_sample(mask):
        return any(map(hides_something, mask))
    if devices.is_dask(mask):
        return not mask.values.all() if hasattr(mask, "iloc") else not mask.all()
    keep = masks.plain(mask, "mask")
    return not devices.namespace(keep).all(keep)


def _is_one_for_each_sample(mask: Array) -> bool:
    """Whether it is a list of masks, which may differ in length."""
    boxed = isinstance(mask, np.ndarray) and mask.dtype == object and mask.ndim == 1
    return (boxed or isinstance(mask, list)) and len(mask) > 0 and np.ndim(mask[0]) > 0


def _lost(name: str, reason: str) -> ValueError:
    return ValueError(
        f"{reason}, but this call got no {name}, so any padding would count as data. "
        f"Pass the {name}; in cross-validation, score with masked_scorer. If nothing "
        f"is hidden, say so with {name}=True in this call; or, for every call to one "
        "of this package's strategies, with its parameter require_mask=False."
    )
