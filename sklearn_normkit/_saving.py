"""The format number that every pickled object carries."""

from typing import Any

from sklearn_normkit._version import __version__

FORMAT = 1
_KEY = "_normkit_format"


class Versioned:
    """Stamps pickles with ``FORMAT``, and refuses those of a newer one.

    List it before any scikit-learn base class. The state must hold only arrays,
    built-ins and public classes, so that private modules stay free to move. To
    change what is stored, raise ``FORMAT`` and migrate in ``__setstate__``.
    """

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, _KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        saved = state.pop(_KEY, None)
        name = type(self).__name__
        if not isinstance(saved, int) or saved < 1:
            raise ValueError(
                f"This saved {name} has no valid format number (found {saved!r}), so "
                "it is damaged or was not written by sklearn-normkit."
            )
        if saved > FORMAT:
            raise ValueError(
                f"This {name} was saved in format {saved} by a newer sklearn-normkit; "
                f"version {__version__} reads formats up to {FORMAT}. Upgrade "
                "sklearn-normkit to load it."
            )
        self.__dict__.update(state)
