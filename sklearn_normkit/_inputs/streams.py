"""An iterable of batches, as keyword arguments for ``partial_fit``."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.several import MultiInput
from sklearn_normkit._warnings import warn

Unpack = Callable[[Array], Mapping[str, Array]]


def unpack_pair(batch: Array) -> dict[str, Array]:
    """The default: a batch is ``X``, ``(X,)`` or ``(X, y)``."""
    if not isinstance(batch, tuple | list):
        return {"X": batch}
    if len(batch) not in (1, 2):
        raise ValueError(
            f"A batch is a {type(batch).__name__} of {len(batch)} items, but only X, "
            "(X,) and (X, y) are understood. Pass unpack, a function that turns a "
            "batch into partial_fit's keyword arguments."
        )
    return dict(zip(("X", "y"), batch, strict=False))


def for_each_batch(
    learn: Callable[..., object],
    batches: Iterable[Array],
    unpack: Unpack,
    progress: bool,
) -> None:
    """Call ``learn(**unpack(batch))`` on every batch, of which there must be one."""
    if (
        frames.is_frame(batches)
        or frames.is_a(batches, "polars", "LazyFrame")
        or isinstance(batches, Mapping | MultiInput)
        or (getattr(batches, "ndim", 0) == 2)
    ):
        raise TypeError(
            f"batches must be an iterable of batches, got a {type(batches).__name__} "
            "of data. Call fit for data that is in one piece."
        )
    if getattr(batches, "ndim", 0) > 2:
        warn(
            f"batches is one array of shape {tuple(getattr(batches, 'shape', ()))}, so "
            "each of its samples is being read as a batch, with one axis fewer. To "
            "learn from the array as it is, call fit."
        )
    number = -1
    with _shown(batches, progress) as stream:
        for number, batch in enumerate(stream):
            try:
                arguments = unpack(batch)
                if not isinstance(arguments, Mapping) or "X" not in arguments:
                    raise TypeError(
                        "unpack must return a dict of partial_fit's keyword arguments, "
                        f"X among them, but returned a {type(arguments).__name__}."
                    )
                learn(**arguments)
            except Exception as error:
                error.add_note(f"In batch {number}, counting from 0.")
                raise
    if number < 0:
        raise ValueError(
            "batches is empty, so there is nothing to fit. A generator can be read "
            "only once: make a new one."
        )


@contextmanager
def _shown(batches: Iterable[Array], progress: bool) -> Iterator[Iterable[Array]]:
    if not progress:
        yield batches
        return
    tqdm = require("tqdm.auto", extra="progress", needed_by="progress=True").tqdm
    with tqdm(batches, unit="batch") as bar:
        yield bar
