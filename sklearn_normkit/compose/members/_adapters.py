"""Which kind of member a transformer needs; a frozen one needs that of its content."""

from dataclasses import replace
from typing import Self

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import lost_mask, several
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose.members._foreign import ForeignMember
from sklearn_normkit.compose.members._members import (
    Member,
    OwnMember,
    Subset,
)


def as_member(
    transformer: BaseEstimator, title: str, channel_axis: int = 1, masked: bool = False
) -> Member:
    """The transformer behind the adapter that it needs."""
    kind: type[Member] = ForeignMember
    if isinstance(transformer, StreamingTransformer):
        kind = OwnMember
    elif isinstance(transformer, FrozenEstimator):
        kind = FrozenMember
    return kind(transformer, title, channel_axis, masked)


class FrozenMember(ForeignMember):
    """It learns nothing. FrozenEstimator itself would pass ``partial_fit`` on."""

    def check_partner(self, other: Member) -> None:
        raise ValueError(f"Cannot merge {self}: its statistics must stay as they are.")

    def _learn(
        self, method: str, part: Array, y: Array, offered: Metadata
    ) -> tuple[Self, Array]:
        check_is_fitted(self.transformer.estimator)
        self._check_order()
        masked = self.masked or lost_mask.hides_something(offered.get("mask"))
        result = None
        if method == "fit_transform":
            result = self._apply("transform", part, offered, None)
        elif several.samples_in(part):
            result = self.tried_out(part, offered)
        return replace(self, masked=masked), result

    def _apply(
        self, method: str, part: Array, offered: Metadata, subset: Subset | None
    ) -> Array:
        if devices.is_dask(part):
            raise self.dask_error()
        if method == "transform":
            self.check_mask(offered)
        content = as_member(self.transformer.estimator, self.title, self.channel_axis)
        return content._apply(method, part, offered, subset)
