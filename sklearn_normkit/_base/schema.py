"""What a fit has learned of its data, besides the numbers."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

import numpy as np

from sklearn_normkit import _sklearn
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import coordinates, frames, names
from sklearn_normkit._inputs.arrangements import Arrangements
from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._inputs.container import Container, recognize
from sklearn_normkit._inputs.coordinates import Coords, is_data_array
from sklearn_normkit._inputs.labels import check_same_order

Labels = Sequence[Hashable] | None

_MOST_LABELS = 10_000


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
    """The dimensions that hold the channels, if they have names."""
    arrangements: Arrangements | None = None
    """Those of the inputs that are read whole, by position."""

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
        if self.feature_names is not None:
            return self.feature_names
        if self.coords:
            return next(iter(self.coords.values()))
        return (
            None if self.other_labels is None else np.array(self.other_labels, object)
        )

    def coords_of(self, chosen: list[int] | None) -> Coords | None:
        """Those of all the channels, or of some on a single axis."""
        if chosen is None or self.coords is None:
            return self.coords
        return {d: at if at is None else at[chosen] for d, at in self.coords.items()}

    def places_in(
        self, source: Container, axes: Axes, chosen: list[int] | None = None
    ) -> np.ndarray | None:
        """Raise unless X's labelled axes hold all or the ``chosen`` channels. If its
        labels have moved them, return each one's number in the fit."""
        fitted, found = self.coords_of(chosen), source.coords(axes)
        if fitted is None and found is None:
            return None
        if len(axes.all_kept) == 1 and (fitted is None or found is None):
            # One side may be a frame, whose labels are its columns.
            known = self.names
            given = next(iter(found.values())) if found else source.labels
            known = known if known is None or chosen is None else known[chosen]
            problem = "The labels of the channels in the fit and in X differ"
            check_same_order(known, given, problem, "Select the fitted ones, in order.")
        return coordinates.places(fitted, found, axes.lengths, source.dims is not None)

    def check_columns(
        self, X: Array, axis: int, chosen: list[int] | None = None
    ) -> None:
        """As ``places_in``, for data that is split along a numbered axis."""
        if is_data_array(X) or (self.coords and frames.is_frame(X)):
            self.places_in(recognize(X), Axes(tuple(X.shape), (axis,)), chosen)
            if chosen is None:
                self.check_unmoved(X)

    def arranged_as(self, X: Array) -> Self:
        """With the arrangement of X, if that is a DataArray read by position."""
        if not is_data_array(X):
            return self
        # A long dimension is time, whose labels would swell the model.
        short = [dim for dim in X.dims[1:] if X.sizes[dim] <= _MOST_LABELS]
        arrangement = dict.fromkeys(X.dims) | coordinates.labels_of(X, short)
        return self._replace(arrangements=[(None, arrangement)])

    def check_unmoved(self, X: Array) -> None:
        """Raise if a DataArray has the fitted dimensions or labels in another order.
        Its result has no labels, so no later step could put that right."""
        if not (self.arrangements and is_data_array(X)):
            return
        fitted = dict(self.arrangements).get(None, {})
        if (
            X.ndim == len(fitted)
            and coordinates.restored(X, fitted, "X", False) is not X
        ):
            raise ValueError(
                f"X has its dimensions, {X.dims}, or their labels in another order "
                f"than in the fit, which had {tuple(fitted)}, and its result would go "
                "by position. Put them in the fitted order, or name the dimensions in "
                "a strategy's channel_axis."
            )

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

    def merge(self, other: "Schema", owner: str, by_name: bool = False) -> "Schema":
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
        self.places_of(other, by_name)
        if bool(self.coords) != bool(other.coords):  # a frame beside a DataArray
            problem = f"Cannot merge {owner}s whose channels have other labels"
            check_same_order(self.names, other.names, problem, "Give both one order.")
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

    def check_labels(
        self, labels: Labels, owner: str, are_channels: bool = True
    ) -> None:
        fitted = self.feature_names
        if labels != (None if fitted is None else fitted.tolist()):
            found = names.feature_names(labels)
            self.check_order(labels, None, are_channels)
            names.warn_if_one_sided(self.feature_names, found, owner)

    def check_order(
        self, labels: Labels, chosen: list[int] | None = None, are_channels: bool = True
    ) -> None:
        """As ``check_labels``, for all or the ``chosen`` columns, and with no warning
        of missing names: predictions come without them."""
        if labels is None:
            return
        fitted, others = self.feature_names, self.other_labels
        if chosen is not None:
            fitted = None if fitted is None else fitted[chosen]
            others = others and [others[at] for at in chosen]
        names.check_same(fitted, names.feature_names(labels))
        known = others if fitted is None else fitted.tolist()
        names.check_order(known, labels, are_channels)

    def check_axes(self, axes: Axes, owner: str, hint: str) -> None:
        check_width(axes.width, self.width, owner, hint)
        if axes.all_kept and self.channel_shape != axes.channel_shape:
            raise ValueError(
                f"The kept axes of X have the shape {axes.lengths}, but {owner} has "
                f"statistics of shape {self.channel_shape or (self.width,)}.{hint}"
            )


def check_width(
    found: int | None, expected: int | None, owner: str, hint: str = ""
) -> None:
    if found is not None and expected is not None and found != expected:
        raise ValueError(
            f"X has {found} features, but {owner} is expecting {expected} features as "
            f"input.{hint}"
        )


def _dispatching() -> bool:
    return bool(_sklearn.current_config()["array_api_dispatch"])
