"""An iterable of batches, as keyword arguments for ``partial_fit``."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.containers.ragged import shape_of_item
from sklearn_normkit._inputs.several import MultiInput

Unpack = Callable[[Array], Mapping[str, Array]]


_USE_UNPACK = (
    "Pass unpack, a function that turns a batch into partial_fit's keyword arguments"
)


def unpack_pair(batch: Array) -> dict[str, Array]:
    """The default: a batch is ``X``, ``(X,)`` or ``(X, y)``."""
    if not isinstance(batch, tuple | list):
        return {"X": batch}
    if len(batch) not in (1, 2):
        raise ValueError(
            f"A batch is a {type(batch).__name__} of {len(batch)} items, but only X, "
            f"(X,) and (X, y) are understood. {_USE_UNPACK}."
        )
    return dict(zip(("X", "y"), batch, strict=False))


def check_not_sequences(batch: Array, batches: Iterable[Array]) -> None:
    """Raise for a batch that may be one or two samples, rather than ``(X,)`` or
    ``(X, y)``. A scaler ignores y, so it would silently lose the second sample."""
    if not isinstance(batch, tuple | list) or len(batch) not in (1, 2):
        return
    first, last = shape_of_item(batch[0]), shape_of_item(batch[-1])
    if len(first) < 2 or len(first) != len(last):
        return
    has_parts = isinstance(batch, tuple) or _collates_parts(batches)
    if not has_parts or first[0] != last[0]:
        shapes = [shape_of_item(item) for item in batch]
        raise ValueError(
            f"A batch is a {type(batch).__name__} of arrays with the shapes {shapes}, "
            "which could be samples, such as sequences, or else (X,) or (X, y). "
            f"{_USE_UNPACK}: lambda b: {{'X': b}} for samples, or "
            "lambda b: {'X': b[0]} for X and y."
        )


def _collates_parts(batches: Iterable[Array]) -> bool:
    """Whether it is a torch DataLoader whose lists are known to mean (X, y)."""
    data = sys.modules.get("torch.utils.data")
    collate = getattr(batches, "collate_fn", None)
    return data is not None and collate in (data.default_collate, data.default_convert)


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
        raise TypeError(
            f"batches is one array of shape {tuple(getattr(batches, 'shape', ()))}, so "
            "each of its samples would be read as a batch, with one axis fewer. To "
            "learn from the array as it is, call fit; if it really is a stack of "
            "batches, pass list(batches)."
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
