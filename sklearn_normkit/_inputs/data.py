"""The arguments of one call, as one value."""

from typing import NamedTuple

from sklearn_normkit._engines.devices import Array


class Data(NamedTuple):
    """X and what comes with it, as the user gave them."""

    X: Array
    y: Array = None
    weight: Array = None
    mask: Array = None

    @property
    def keywords(self) -> dict[str, Array]:
        """Those that were given, for a ``fit``: an override need not take the rest."""
        named = {"sample_weight": self.weight, "mask": self.mask}
        return {name: value for name, value in named.items() if value is not None}

    @property
    def positional(self) -> tuple[Array, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)


def given_mask(mask: Array) -> dict[str, Array]:
    """The keyword for a ``transform``, which an override may not take either."""
    return {} if mask is None else {"mask": mask}
