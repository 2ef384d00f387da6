"""The format number that every pickle carries, and whether one may reach a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from sklearn_normkit._version import __version__

FORMAT = 3
_FORMAT_KEY = "_normkit_format"

Saved = dict[str, Any]
"""What a pickle holds of one object."""


_saving_to_file = ContextVar("saving_to_file", default=True)


def may_reach_a_file() -> bool:
    """Whether the object that is being pickled may end up in a file.

    If so, a fitted scaler leaves out the training values that it keeps for quantiles.
    This is True except inside ``pickling_in_memory``, which is used to copy an
    estimator or to send it to a worker process.
    """
    return _saving_to_file.get()


@contextmanager
def pickling_in_memory() -> Iterator[None]:
    """Declare that what is pickled in this context is never written to a file."""
    token = _saving_to_file.set(False)
    try:
        yield
    finally:
        _saving_to_file.reset(token)


def read_format(saved: Saved) -> object:
    """Return the format number of a pickled object, unchecked; None if it has none."""
    return saved.get(_FORMAT_KEY)


class Versioned:
    """Stamps pickles with ``FORMAT``, and refuses those of a newer one.

    List it before any scikit-learn base class. The state must hold only arrays,
    built-ins and public classes, so that private modules stay free to move. To
    change what is stored, raise ``FORMAT`` and migrate in ``__setstate__``.
    """

    def __getstate__(self) -> Saved:
        return {**self.__dict__, _FORMAT_KEY: FORMAT}

    def __setstate__(self, state: Saved) -> None:
        """Load pickled attributes, unless their format number is bad or too new."""
        state = dict(state)
        saved_format = state.pop(_FORMAT_KEY, None)
        name = type(self).__name__
        if not isinstance(saved_format, int) or saved_format < 1:
            raise ValueError(
                f"This saved {name} has no valid format number (found "
                f"{saved_format!r}), so it is damaged or was not written by "
                "sklearn-normkit."
            )
        if saved_format > FORMAT:
            raise ValueError(
                f"This {name} was saved in format {saved_format} by a newer "
                f"sklearn-normkit; version {__version__} reads formats up to {FORMAT}. "
                "Upgrade sklearn-normkit to load it."
            )
        self.__dict__.update(state)
