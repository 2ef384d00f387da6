"""What the two scopes share as estimators: a strategy that they hold no copy of."""

from typing import ClassVar, Self

from sklearn import clone
from sklearn.utils import Tags, get_tags

from sklearn_normkit._base.estimator import S, overrides
from sklearn_normkit._base.parameters import Constraints
from sklearn_normkit._base.schema import Schema
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._sklearn import Rule
from sklearn_normkit.scalers import StandardizeStrategy, Strategy
from sklearn_normkit.scalers._learning import Fitted


class Scope(StreamingTransformer[S]):
    """Base class of ``PerSample`` and ``PerGroup``."""

    strategy: Strategy | None

    _parameter_constraints: ClassVar[Constraints] = {
        "strategy": [
            Rule(
                lambda given: given is None or isinstance(given, Strategy),
                "a Strategy, such as StandardizeStrategy(), or None",
            )
        ]
    }

    def _set_params(self, params: dict[str, object]) -> None:
        nested = any(name.startswith("strategy__") for name in params)
        if nested and params.get("strategy", self.strategy) is None:
            params = params | {"strategy": StandardizeStrategy()}
        super()._set_params(params)

    def _rules(self) -> Strategy:
        """The strategy, once it is known to work in a scope."""
        self._check_params()
        strategy = StandardizeStrategy() if self.strategy is None else self.strategy
        strategy._check_params()
        if strategy._is_fixed:
            raise ValueError(
                f"{self._name} takes its statistics from the data, but the strategy "
                "has fixed ones, from from_stats. Pass one made by its constructor."
            )
        if overrides(strategy, "fit", "partial_fit", "transform", "inverse_transform"):
            raise TypeError(
                f"{strategy._name} overrides a method that fits or transforms, which "
                f"{self._name} would skip. Put the rule in center_and_divisor, and any "
                "other work in an earlier step of a Pipeline."
            )
        return strategy

    def _detached(self) -> Self:
        """A twin with a strategy of its own, which ``set_params`` may change."""
        twin = self._copy()
        twin.strategy = clone(self.strategy, safe=False)
        return twin

    def _check_same_params(self, other: "Scope[S]") -> None:
        mine, theirs = self.get_params(deep=False), other.get_params(deep=False)
        for name in mine.keys() - {"strategy"}:
            if mine[name] != theirs[name]:
                raise ValueError(
                    f"Cannot merge scopes with different parameters: {name} is "
                    f"{mine[name]!r} in one and {theirs[name]!r} in the other."
                )
        # The strategies check their own parameters, once they have a state.
        ours, others = (
            clone(s._rules())._take(Fitted(Schema(), False)) for s in (self, other)
        )
        ours._check_partner(others)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.strategy, Strategy):
            kept = get_tags(self.strategy).transformer_tags.preserves_dtype
            tags.transformer_tags.preserves_dtype = kept
        return tags
