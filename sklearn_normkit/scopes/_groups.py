"""The statistics of each group, which stream and merge."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._inputs.identity import Time, check_zones, loaded_key, saved_key
from sklearn_normkit._math import Affine
from sklearn_normkit._saving import Saved
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._sealed import check_open, to_save
from sklearn_normkit.scalers._statistics import summary_of
from sklearn_normkit.scopes._fitted_input import Part
from sklearn_normkit.scopes._keys import in_order
from sklearn_normkit.scopes._packed import Packed


class Groups(NamedTuple):
    """The state of a ``PerGroup``."""

    schema: Schema
    places: dict[Hashable, int]
    """Each key that has had some weight, in order, and its group."""
    parts: dict[Hashable, Part]
    """By input; or, for a table, under None."""
    finished: bool = False
    """Whether it comes from ``fit`` or ``fit_batches``, and no stream is open."""

    @classmethod
    def of(
        cls, schema: Schema, keys: list[Hashable], parts: dict[Hashable, Part]
    ) -> "Groups":
        """From groups in any order, of which those without weight are left out."""
        counted = np.any([part.weight.any(axis=1) for part in parts.values()], axis=0)
        found = cls(schema, _numbered(keys), parts)
        return found._with_keys(in_order(keys[at] for at in np.flatnonzero(counted)))

    def groups_of(self, keys: Iterable[Hashable]) -> np.ndarray:
        """The group of each key; -1 if it has none."""
        find = self.places.get
        return np.array([find(key, -1) for key in keys], np.intp)

    def check_new_keys(self, keys: list[Hashable]) -> None:
        """Raise for keys that can be neither equal nor unequal to the fitted ones."""
        if any(type(key) is Time for key in keys):
            check_zones([*self.places, *keys])

    def merge(self, other: "Groups", owner: str) -> "Groups":
        if self.parts.keys() != other.parts.keys():
            raise ValueError(
                f"Cannot merge a {owner} fitted on the inputs {list(self.parts)} with "
                f"one fitted on {list(other.parts)}."
            )
        schema, mine = self.schema.merge(other.schema, owner), self
        if not other.places or not self.places:
            return (self if self.places else other)._replace(schema=schema)
        for name, part in self.parts.items():
            ours, theirs = (p.overall._started() for p in (part, other.parts[name]))
            ours.schema.merge(theirs.schema, owner)  # which compares their channels
        if other.places.keys() - self.places.keys():
            check_zones(self.places | other.places)
            mine = self._with_keys(in_order(self.places | other.places))
        other = other._with_keys(mine.places)
        parts = {
            name: part.merge(other.parts[name]) for name, part in mine.parts.items()
        }
        return Groups(schema, mine.places, parts)

    def ruled_by(self, strategy: Strategy) -> "Groups":
        parts = {name: part.ruled_by(strategy) for name, part in self.parts.items()}
        return self._replace(parts=parts)

    def check_open(self, owner: str) -> None:
        for part in self.parts.values():
            check_open(part.summary, owner)

    def derived(self) -> "Groups":
        return self._replace(
            parts={k: part.derived() for k, part in self.parts.items()}
        )

    def linear(self) -> "Groups":
        """With maps that have no offsets, which is how a spread transforms."""
        parts = {
            name: part._replace(affine=part.affine and part.affine.linear())
            for name, part in self.parts.items()
        }
        return self._replace(parts=parts)

    def saved(self) -> Saved:
        parts = []  # as pairs, since skops would turn the keys of a dict into text
        for name, part in self.parts.items():
            overall = part.overall._copy()
            overall._mark_finished(self.finished)
            fields = {
                "overall": overall,
                "width": part.width,
                "summary": to_save(part.summary, self.finished)._asdict(),
                "affine": part.affine and part.affine._asdict(),
            }
            parts.append((name, fields))
        keys = list(map(saved_key, self.places))
        return {"keys": keys, "parts": parts, "finished": self.finished}

    @classmethod
    def loaded(cls, fields: Saved) -> "Groups":
        parts = {}
        for name, part in fields["parts"]:
            summary, affine = summary_of(part["summary"], Packed), part["affine"]
            affine = affine and Affine(**affine)
            part["overall"]._mark_finished(False)  # the groups keep track of that
            parts[name] = Part(**part | {"summary": summary, "affine": affine})
        places = _numbered(map(loaded_key, fields["keys"]))
        groups = cls(fields["schema"], places, parts, fields.get("finished", False))
        if len(places) < len(fields["keys"]):  # format 2 told a date from its midnight
            return groups._with_keys(places)
        return groups

    def _with_keys(self, keys: Iterable[Hashable]) -> "Groups":
        groups = self.groups_of(keys)
        parts = {name: part.of_groups(groups) for name, part in self.parts.items()}
        return Groups(self.schema, _numbered(keys), parts)


def _numbered(keys: Iterable[Hashable]) -> dict[Hashable, int]:
    return {key: at for at, key in enumerate(keys)}
