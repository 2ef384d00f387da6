"""The data arguments of one call to a fitting method, held as one value."""

from typing import NamedTuple

from sklearn_normkit._engines.devices import Array


class Data(NamedTuple):
    """X and what comes with it, as the user gave them. None means "not given"."""

    X: Array
    y: Array = None
    weight: Array = None
    mask: Array = None

    @property
    def keyword_arguments(self) -> dict[str, Array]:
        """Return ``sample_weight`` and ``mask`` as keywords for a fitting method.

        One that was not given is left out, since a user's override need not take it.
        """
        keywords = {"sample_weight": self.weight, "mask": self.mask}
        return {name: value for name, value in keywords.items() if value is not None}

    @property
    def positional_arguments(self) -> tuple[Array, ...]:
        """Return ``(X, y)``, or ``(X,)`` if there is no y."""
        if self.y is None:
            return (self.X,)
        return (self.X, self.y)


def mask_keyword(mask: Array) -> dict[str, Array]:
    """Return ``mask`` as a keyword for a ``transform``, or no keyword if it is None.

    A user's override of ``transform`` need not take a mask that it is never given.
    """
    if mask is None:
        return {}
    return {"mask": mask}
