"""How NormalizedRegressor learns: scale the rows, and train on them."""

from collections.abc import Callable, Hashable
from typing import NamedTuple, Self

from sklearn.base import BaseEstimator

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._inputs import masks, names, several
from sklearn_normkit._inputs.arrangements import Arrangements
from sklearn_normkit._inputs.container import as_array
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._steps import own_learners
from sklearn_normkit.compose._weights import (
    repeating_rows,
)
from sklearn_normkit.compose.members._adapters import as_member
from sklearn_normkit.compose.members._members import Member, with_mask
from sklearn_normkit.compose.regressor._arranging import Arranged
from sklearn_normkit.compose.regressor._by_input import beside_key, by_input
from sklearn_normkit.compose.regressor._delegation import delegate, takes, wants_table
from sklearn_normkit.compose.regressor._reverting import reverter
from sklearn_normkit.compose.regressor._rows import Rows
from sklearn_normkit.scopes._rows import Direction
from sklearn_normkit.sequences import Flatten


class Targets(NamedTuple):
    """How the fitted y was laid out."""

    schema: Schema
    flatten: Flatten | None
    """What makes one table of the targets, if the regressor needs that."""
    columns: list[tuple[Hashable, list[Hashable] | None]]
    """The key of each target array, with its column names if it has any."""
    widened: bool = False
    """Whether y had one axis, and its transformer made several columns of it."""
    channels: Array = None
    """The ``target_channels`` of the fit."""
    arrangements: Arrangements | None = None
    """Those of y. The schema has those of X."""
    masked: bool = False
    """Whether ``target_mask`` hid something that nothing in y itself marks."""

    def as_taught(self, y: Array) -> Array:
        """Scaled targets in the form that the regressor takes."""
        return y if self.flatten is None else self.flatten.transform(y)

    def check(self, y: Array) -> None:
        found, fitted = target_columns(y), dict(self.columns)
        several.check_keys(found, fitted, "y")
        for key, columns in found.items():
            names.check_same(fitted[key], columns)


class Parts(NamedTuple):
    """The three parts. Only the regressor is trained in place, so it must be a copy."""

    regressor: BaseEstimator
    input: Member | None
    target: Member | None
    targets: Targets | None = None
    """None until the regressor has been trained."""
    by_input: bool = False
    """Whether y takes the statistics of X, of these ``channels``."""
    channels: Array = None
    arranged: Arranged | None = None
    """How the first X and y had their dimensions and labels."""

    @property
    def own_learners(self) -> list[BaseEstimator]:
        """This package's streaming transformers among the steps of the parts."""
        members = filter(None, (self.input, self.target))
        models = [self.regressor, *(member.transformer for member in members)]
        return [step for model in models for step in own_learners(model)]

    def measured(self, method: str, rows: Rows) -> tuple[Self, Array, Array]:
        """Teach both transformers. "fit_transform" gives the scaled X and y too."""
        first, second, X, y = self.input, self.target, rows.X, rows.y
        if first:
            with repeating_rows():
                first, X = first.learn(method, X, y, rows.offered(rows.mask))
        parts = self._replace(input=first, arranged=rows.arranged)
        if second:
            y, mask, back = parts.beside_key(y, rows.target_mask, rows.X)
            with repeating_rows():
                second, y = second.learn(method, y, None, rows.offered(mask))
            y = back(y) if method == "fit_transform" else None
        elif method == "fit_transform":
            y = parts.scaled_targets(rows)
        return parts._replace(target=second), X, y

    def scaled(self, rows: Rows) -> tuple[Array, Array]:
        X = rows.X
        if self.input:
            X = self.input.apply("transform", X, with_mask(rows.offered(rows.mask)))
        return X, self.scaled_targets(rows)

    def scaled_targets(self, rows: Rows) -> Array:
        if self.by_input and self.input:
            basis = rows.X, rows.mask, self.channels
            lender = self.input.transformer
            return by_input(lender, "targets", rows.y, *basis, rows.target_mask)
        if self.target is None:
            return rows.y
        y, mask, back = self.beside_key(rows.y, rows.target_mask, rows.X)
        return back(self.target.apply("transform", y, with_mask(rows.offered(mask))))

    def reverted(
        self, scaled: Array, X: Array, mask: Array, routed: Metadata, *, spread: bool
    ) -> Array:
        """The regressor's answer for X, in the units and the layout of y."""
        assert self.targets is not None
        if (flatten := self.targets.flatten) is not None:
            table = as_array(scaled)
            table = table[:, None] if table.ndim == 1 else table
            scaled = flatten.inverse_transform(table)
        if self.by_input and self.input:
            how: Direction = "spread" if spread else "predictions"
            return by_input(self.input.transformer, how, scaled, X, mask, self.channels)
        if self.target is None:
            return scaled
        twin = as_member(reverter(self.target.transformer, spread), self.target.title)
        scaled, _, back = self.beside_key(scaled, None, X)
        y = back(twin.apply("inverse_transform", scaled, routed))
        return y[:, 0] if self.targets.widened else y

    def beside_key(
        self, y: Array, mask: Array, X: Array
    ) -> tuple[Array, Array, Callable[[Array], Array]]:
        first = self.input.transformer if self.input else self.regressor
        columns = getattr(first, "feature_names_in_", None)
        return beside_key(self.target and self.target.transformer, y, mask, X, columns)

    def trained(self, method: str, rows: Rows, X: Array, y: Array) -> Self:
        """Call the regressor's ``method`` on the rows, scaled to X and y."""
        y, targets = rows.zeroed(y), self.targets
        if targets is None:
            flatten = None
            if (several.kind_of(y) or y.ndim > 2) and wants_table(self.regressor):
                flatten = Flatten().set_output(transform="default").fit(y)
            widened = getattr(rows.y, "ndim", 0) == 1 < getattr(y, "ndim", 0)
            columns = list(target_columns(rows.y).items())
            schema = Schema(arrangements=rows.arranged.X or None).counting(None)
            targets = Targets(
                schema,
                flatten,
                columns,
                widened,
                self.channels,
                rows.arranged.y or None,
            )
        targets = targets._replace(masked=targets.masked or rows.presence.needs_mask)
        options = {**rows.params, **_routing.given(sample_weight=rows.weight)}
        options |= self.mask_argument(method, rows.mask)
        needed = masks.is_given(rows.target_mask) or not rows.presence.table.all()
        if needed and takes(self.regressor, method, "target_mask"):
            options["target_mask"] = (
                rows.full_target_mask
                if targets.flatten is None
                else rows.presence.table_by(dict(targets.columns))
            )

        def prepared(held_out: Rows) -> tuple[Array, Array]:
            targets.check(held_out.y)
            X, y = self.scaled(held_out)
            return X, targets.as_taught(held_out.zeroed(y))

        if rows.validation is not None:
            options |= rows.validation(prepared)
        delegate(self.regressor, method, X, targets.as_taught(y), options)
        return self._replace(targets=targets)

    def mask_argument(self, method: str, mask: Array) -> dict[str, Array]:
        if mask is not None and takes(self.regressor, method, "mask"):
            return {"mask": mask}
        if masks.is_given(mask) and self.input is None:
            raise ValueError(
                "mask was given, but no part takes it: there is no input_transformer, "
                f"and {type(self.regressor).__name__}.{method} has no such argument."
            )
        return {}


def target_columns(y: Array) -> dict[Hashable, list[Hashable] | None]:
    """The column labels of each target array. A lone array has the key None."""
    return several.columns_of(several.inputs_of(y, "y") or {None: y})
