"""Validation sets among the keywords of a fit, as boosting libraries take them.

A regressor that trains on scaled data must also stop early on scaled data. Nothing in
a validation set says whether it has been scaled, so ``scale_validation`` has to.
"""

from collections.abc import Callable
from typing import NamedTuple

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from sklearn_normkit._engines.devices import Array
from sklearn_normkit.compose import _routing
from sklearn_normkit.compose._routing import Metadata
from sklearn_normkit.compose._steps import steps_of
from sklearn_normkit.compose.regressor._rows import Prepare, Rows

_DATA = ("X_val", "y_val", "eval_set", "eval_X", "eval_y")
# These have an entry for each row of a validation set, and lose the rows that it does.
_WITH_X_VAL = ("sample_weight_val",)
_WITH_EVAL_SETS = (
    *("eval_sample_weight", "eval_init_score"),  # LightGBM
    *("sample_weight_eval_set", "base_margin_eval_set"),  # XGBoost
)
_ALL = (*_DATA, *_WITH_X_VAL, *_WITH_EVAL_SETS)

Read = Callable[[Array, Array, Metadata], Rows]
"""From X, y and other arrays with their samples, to the rows that have a target."""


class Validation(NamedTuple):
    """The keywords that belong to validation sets."""

    given: dict[str, Array]
    """Under the names that the regressor knows them by."""
    keywords: dict[str, str]
    """The keyword that each came under, which may have a prefix or be an alias."""

    @classmethod
    def among(cls, params: Metadata, regressor: BaseEstimator) -> "Validation":
        aliases = {
            alias: name
            for name in (_ALL if params else ())
            for alias in _routing.requests_for(regressor, name)
        }
        keywords: dict[str, str] = {}
        for keyword, value in params.items():
            name = aliases.get(keyword, keyword.rpartition("__")[2])
            if name in keywords:
                raise ValueError(
                    f"Both {keywords[name]!r} and {keyword!r} were given, but only one "
                    "estimator inside the regressor can get a validation set."
                )
            if name in _ALL and value is not None:
                keywords[name] = keyword
        return cls({name: params[key] for name, key in keywords.items()}, keywords)

    @property
    def data_keywords(self) -> list[str]:
        return [self.keywords[name] for name in _DATA if name in self.given]

    def undecided(self) -> ValueError:
        return ValueError(
            f"{self.data_keywords} would reach the regressor as they are, while it "
            "trains on scaled data. Set scale_validation=True to scale them as the "
            "training data is, or scale_validation=False if they are scaled already."
        )

    def check_reaches_last_step(self, regressor: BaseEstimator) -> None:
        """Raise if the steps of a Pipeline would transform the training data alone."""
        name = next(name for name in _DATA if name in self.given)
        for part in _routing.all_in(regressor):
            if isinstance(part, Pipeline) and len(list(steps_of(part))) > 1:
                transformed = (
                    set(part.transform_input or ()) if _routing.is_on() else ()
                )
                if name not in transformed and self.keywords[name] not in transformed:
                    raise ValueError(
                        f"The regressor holds a Pipeline, whose first steps would skip "
                        f"{self.keywords[name]!r}. Move them into input_transformer."
                    )

    def unchanged(self, prepare: Prepare) -> dict[str, Array]:
        return {self.keywords[name]: value for name, value in self.given.items()}

    def scaled(
        self, read: Read, y_is_tuple: bool, prepare: Prepare
    ) -> dict[str, Array]:
        """The keywords for the regressor, with each set prepared as in training."""

        def scale(
            X: Array, y: Array, beside: Metadata
        ) -> tuple[Array, Array, Metadata]:
            rows = read(X, y, beside)
            return *prepare(rows), rows.params

        found = dict(self.given)
        if self._has_pair("X_val", "y_val"):
            beside = {name: found[name] for name in _WITH_X_VAL if name in found}
            X, y, rest = scale(found["X_val"], found["y_val"], beside)
            found.update(rest, X_val=X, y_val=y)
        if "eval_set" in found:
            is_one = isinstance(found["eval_set"], tuple) and not _is_pair(
                found["eval_set"][0]
            )
            pairs = [found["eval_set"]] if is_one else found["eval_set"]
            pairs = _scaled_sets(pairs, found, scale)
            found["eval_set"] = pairs[0] if is_one else pairs
        if self._has_pair("eval_X", "eval_y"):
            X, y = found["eval_X"], found["eval_y"]
            if isinstance(y, tuple) and (not y_is_tuple or isinstance(y[0], tuple)):
                pairs = _scaled_sets(list(zip(X, y, strict=True)), found, scale)
                found["eval_X"], found["eval_y"] = zip(*pairs, strict=True)
            else:
                found["eval_X"], found["eval_y"] = _scaled_sets([(X, y)], found, scale)[
                    0
                ]
        return {self.keywords[name]: value for name, value in found.items()}

    def _has_pair(self, X: str, y: str) -> bool:
        if (X in self.given) != (y in self.given):
            raise ValueError(f"{X} and {y} must be given together, to be scaled.")
        return X in self.given


def _scaled_sets(
    pairs: Array,
    found: dict[str, Array],
    scale: Callable[[Array, Array, Metadata], tuple[Array, Array, Metadata]],
) -> list[tuple[Array, Array]]:
    """Scale each (X, y), and cut the lists in ``found`` that have an array for each."""
    if not (isinstance(pairs, list | tuple) and all(map(_is_pair, pairs))):
        raise TypeError(
            "To be scaled, eval_set must be a list of (X, y) pairs, but it is a "
            f"{type(pairs).__name__} of something else."
        )
    lists = {name: list(found[name]) for name in _WITH_EVAL_SETS if name in found}
    for name, arrays in lists.items():
        if len(arrays) != len(pairs):
            raise ValueError(
                f"{name} must be a list with an entry for each of the {len(pairs)} "
                f"validation sets, but has {len(arrays)}."
            )
    scaled = []
    for at, (X, y) in enumerate(pairs):
        X, y, rest = scale(X, y, {name: arrays[at] for name, arrays in lists.items()})
        scaled.append((X, y))
        for name, array in rest.items():
            lists[name][at] = array
    found.update(lists)
    return scaled


def _is_pair(item: object) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2
