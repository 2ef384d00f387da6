"""What a fit has learned of its data, besides the numbers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit import _sklearn
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, names
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.coordinates import Coords
from sklearn_normkit._warnings import warn

Labels = Sequence[Hashable] | None


class Schema(NamedTuple):
    """What later data is held to. ``owner`` is the class that a message names."""

    width: int | None = None
    """The number of columns, channels or inputs, if that is fixed."""
    feature_names: np.ndarray | None = None
    other_labels: list[int | str] | None = None
    """Labels that are no feature names, but which it is a mistake to shuffle."""
    home: Array = None
    """An array in the fitted attributes' library and on their device. None until
    some data has counted."""
    masked: bool = False
    """Whether ``mask=`` hid something."""
    channel_shape: tuple[int, ...] | None = None
    """The lengths of the kept axes, if there are several."""
    coords: Coords | None = None

    @classmethod
    def of(cls, width: int | None, labels: Labels) -> Self:
        found = names.feature_names(labels)
        return cls(
            width, found, names.plain(labels) if labels and found is None else None
        )

    @property
    def has_data(self) -> bool:
        return self.home is not None

    @property
    def names(self) -> np.ndarray | None:
        """What the channels can be asked for by."""
        if self.feature_names is None and self.coords:
            return next(iter(self.coords.values()))
        return self.feature_names

    def coords_of(self, chosen: list[int] | None) -> Coords | None:
        """Those of all the channels, or of some on a single axis."""
        if chosen is None or self.coords is None:
            return self.coords
        return {d: at if at is None else at[chosen] for d, at in self.coords.items()}

    def places_of(self, other: "Schema", by_name: bool) -> np.ndarray | None:
        """The number here of each of the other's channels, if they have moved."""
        lengths = other.channel_shape or (other.width or 1,)
        return coordinates.places(self.coords, other.coords, lengths, by_name)

    def counting(self, X: Array) -> Self:
        """Once X has counted."""
        return self._replace(home=self.home_for(X))

    def home_for(self, X: Array) -> Array:
        """Its home, or a first one, which is X's if ``array_api_dispatch`` is on."""
        if self.has_data:
            return self.home
        home = np.zeros(1, bool)
        return devices.move(home, X) if _dispatching() else home

    def merge(self, other: "Schema", owner: str) -> "Schema":
        """Check that two fits saw the same columns, and keep what either knows."""
        if len({self.width, other.width} - {None}) > 1:
            raise ValueError(
                f"Cannot merge a {owner} fitted on {self.width} channels (features) "
                f"with one fitted on {other.width}."
            )
        if self.width and other.width and self.channel_shape != other.channel_shape:
            raise ValueError(
                f"Cannot merge a {owner} whose channels have the shape "
                f"{self.channel_shape} with one whose have {other.channel_shape}."
            )
        names.check_same(self.feature_names, other.feature_names)
        names.check_same(self.other_labels, other.other_labels)
        if other.has_data:
            self.check_home(other.home, owner, "merge")
        pairs = zip(self, other, strict=True)
        known = Schema._make(theirs if mine is None else mine for mine, theirs in pairs)
        return known._replace(masked=self.masked or other.masked)

    def check_home(self, X: Array, owner: str, method: str) -> None:
        if self.home is None or not _dispatching():
            return
        fitted, found = (
            (devices.namespace(array).__name__, devices.device(array))
            for array in (self.home, X)
        )
        if fitted != found:
            raise ValueError(
                f"Inputs passed to {owner}.{method}() must use the same namespace and "
                f"the same device as those passed to fit(), which were {fitted[0]} on "
                f"{fitted[1]}; got {found[0]} on {found[1]}. Move X, or turn "
                "array_api_dispatch off."
            )

    def check_labels(self, labels: Labels, owner: str) -> None:
        fitted = self.feature_names
        if labels != (None if fitted is None else fitted.tolist()):
            found = names.feature_names(labels)
            names.warn_if_one_sided(self.feature_names, found, owner)
            self.check_order(labels)

    def check_order(self, labels: Labels, chosen: list[int] | None = None) -> None:
        """As ``check_labels``, for all or the ``chosen`` columns, and with no warning
        of missing names: predictions come without them."""
        fitted, others = self.feature_names, self.other_labels
        if chosen is not None:
            fitted = None if fitted is None else fitted[chosen]
            others = others and [others[at] for at in chosen]
        names.check_same(fitted, names.feature_names(labels))
        names.check_order(others, labels)

    def check_axes(self, axes: Axes, owner: str, hint: str) -> None:
        check_width(axes.width, self.width, owner, hint)
        if axes.all_kept and self.channel_shape != axes.channel_shape:
            raise ValueError(
                f"The kept axes of X have the shape {axes.lengths}, but {owner} has "
                f"statistics of shape {self.channel_shape or (self.width,)}.{hint}"
            )

    def check_mask(self, mask: Array, owner: str) -> None:
        if mask is None and self.masked:
            warn_lost_mask(owner)


def check_width(
    found: int | None, expected: int | None, owner: str, hint: str = ""
) -> None:
    if found is not None and expected is not None and found != expected:
        raise ValueError(
            f"X has {found} features, but {owner} is expecting {expected} features as "
            f"input.{hint}"
        )


def warn_lost_mask(whose: str) -> None:
    warn(
        f"{whose} was fitted with a mask that hid some values, but transform got no "
        "mask, so any padding is scaled as data. Pass the mask (in cross-validation, "
        "score with masked_scorer), or pass mask=True if nothing is hidden."
    )


def _dispatching() -> bool:
    return bool(_sklearn.current_config()["array_api_dispatch"])
