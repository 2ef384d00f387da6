"""What every pickle carries: a format number."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sklearn_normkit._version import __version__

FORMAT = 3
_KEY = "_normkit_format"

Saved = dict[str, Any]
"""What a pickle holds of one object."""


_leaves_program = ContextVar("leaves_program", default=True)


def leaves_program() -> bool:
    """Whether what is being saved may reach a file, so that a finished fit must leave
    its training values out. A copy, and a trip to a hybrid's worker, keep them."""
    return _leaves_program.get()


@contextmanager
def staying_in_program() -> Iterator[None]:
    token = _leaves_program.set(False)
    try:
        yield
    finally:
        _leaves_program.reset(token)


def format_of(saved: Saved) -> object:
    return saved.get(_KEY)


class Versioned:
    """Stamps pickles with ``FORMAT``, and refuses those of a newer one.

    List it before any scikit-learn base class. The state must hold only arrays,
    built-ins and public classes, so that private modules stay free to move. To
    change what is stored, raise ``FORMAT`` and migrate in ``__setstate__``.
    """

    def __getstate__(self) -> Saved:
        return {**self.__dict__, _KEY: FORMAT}

    def __setstate__(self, state: Saved) -> None:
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
