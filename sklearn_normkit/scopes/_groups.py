"""The statistics of each group, which stream and merge."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from sklearn import clone

from sklearn_normkit._base.schema import Schema
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells.batch import Cells, cells_of
from sklearn_normkit._engines.cells.ranks import padded_groups
from sklearn_normkit._inputs.identity import Time, check_zones, loaded_key, saved_key
from sklearn_normkit._math import Affine
from sklearn_normkit._math import summary as summaries
from sklearn_normkit._math.summary import Summary
from sklearn_normkit._saving import Saved
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scalers._learning import check_total_weight
from sklearn_normkit.scalers._sealed import check_open, to_save
from sklearn_normkit.scalers._spread import Divisor, SpreadRule
from sklearn_normkit.scalers._statistics import QuantileStatistics, summary_of
from sklearn_normkit.scopes._cells import joined
from sklearn_normkit.scopes._keys import in_order
from sklearn_normkit.scopes._packed import Packed

T = TypeVar("T")


class Part(NamedTuple):
    """What is known of one scaled input."""

    overall: Strategy
    """Fitted on all the groups together. Its parameters are the rules for each."""
    width: int
    summary: Summary
    """Of the cells."""
    affine: Affine | None = None
    """Of the cells, and then of all the data as one more group."""

    @property
    def weight(self) -> np.ndarray:
        return self.summary.weight.reshape(-1, self.width)

    def of_groups(self, groups: np.ndarray) -> "Part":
        """With these groups, in this order. The group -1 is a new, empty one."""
        cells, summary = cells_of(groups, self.width), self.summary
        affine = None
        if (groups < 0).any():
            summary = summaries.concatenate([summary, summary.empty(self.width)])
        elif self.affine is not None:
            affine = self.affine.take(cells_of(np.append(groups, -1), self.width))
        if isinstance(summary, Packed):
            return self._replace(summary=summary.take(cells), affine=affine)
        return self._replace(summary=summaries.take(summary, cells), affine=affine)

    def ruled_by(self, strategy: Strategy) -> "Part":
        """With this strategy's parameters for all that it derives from now on."""
        overall = clone(strategy)
        vars(overall).update(vars(self.overall) | vars(overall))
        return self._replace(overall=overall)

    def merge(self, other: "Part") -> "Part":
        overall = self.overall._merged(other.overall)
        return Part(overall, self.width, self.summary.merge(other.summary))

    def derived(self) -> "Part":
        """With its map, if it has any data."""
        if self.affine is not None or not self.overall.__sklearn_is_fitted__():
            return self
        check_total_weight(self.summary)
        pieces: Iterable[tuple[np.ndarray, Summary]]
        if isinstance(self.summary, Packed):
            pieces = self.summary.pieces()
        else:
            pieces = [(np.arange(len(self.summary.weight)), self.summary)]
        return self.with_maps(
            [(at, _affine(self.overall, part, at % self.width)) for at, part in pieces]
        )

    def with_maps(self, maps: list[tuple[np.ndarray, Affine]]) -> "Part":
        """From the maps of some cells each. An empty cell gets the overall one."""
        count, overall = len(self.summary.weight), self.overall._fitted().affine
        assert overall is not None
        chosen = count + np.arange(count + self.width) % self.width
        filled = np.flatnonzero(self.summary.weight)
        if maps:
            places = np.empty(count, np.intp)
            places[np.concatenate([cells for cells, _ in maps])] = np.arange(count)
            chosen[filled] = places[filled]
        affine = joined([*(affine for _, affine in maps), overall], chosen)
        return self._replace(affine=affine)


def summarized(cells: Cells, overall: Strategy, whole: bool) -> Part:
    """The part that one batch teaches. If that is ``whole``, quantiles are exact."""
    kind = overall._kind()
    if kind is not QuantileStatistics:
        return Part(overall, cells.width, kind.summarize(cells))
    packs, maps = [(np.arange(0), Packed.empty(0))], []
    exact = whole and overall.__sklearn_is_fitted__()
    for chosen, batch in padded_groups(cells):
        summary = QuantileStatistics.summarize(batch)
        packs.append((chosen, Packed.of(summary)))
        if exact:
            channels = chosen % cells.width
            maps.append((chosen, _affine(overall, summary, channels, _InMemory(batch))))
    part = Part(overall, cells.width, Packed.gathered(packs))
    return part.with_maps(maps) if exact else part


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


@dataclass
class _InMemory:
    """A batch, as the data that the quantile engine may read again."""

    batch: Batch
    pooled: bool = False

    @property
    def nbytes(self) -> int:
        return int(self.batch.values.nbytes)

    def reduce(self, of_batch: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        return of_batch(self.batch)


@np.errstate(all="ignore")
def _affine(
    overall: Strategy,
    summary: Summary,
    channels: np.ndarray,
    data: _InMemory | None = None,
) -> Affine:
    """The map of some cells, which lie in these ``channels``."""
    of_all = overall._fitted().affine
    assert of_all is not None
    rule = SpreadRule(float(overall.min_divisor), Divisor.of(of_all).take(channels))
    return overall._affine(overall._kind()(summary, False, rule, data))
