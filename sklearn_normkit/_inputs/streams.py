"""Reading an iterable of batches as one set of ``partial_fit`` arguments for each."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._extras import require
from sklearn_normkit._inputs import frames
from sklearn_normkit._inputs.containers.ragged import nested_shape
from sklearn_normkit._inputs.multi_input import MultiInput

Unpack = Callable[[Array], Mapping[str, Array]]
"""It turns one batch into the keyword arguments of ``partial_fit``."""


_USE_UNPACK = (
    "Pass unpack, a function that turns a batch into partial_fit's keyword arguments"
)


def unpack_pair(batch: Array) -> dict[str, Array]:
    """Return a batch that is ``X``, ``(X,)`` or ``(X, y)`` as keyword arguments."""
    if not isinstance(batch, tuple | list):
        return {"X": batch}
    if len(batch) not in (1, 2):
        raise ValueError(
            f"A batch is a {type(batch).__name__} of {len(batch)} items, but only X, "
            f"(X,) and (X, y) are understood. {_USE_UNPACK}."
        )
    return dict(zip(("X", "y"), batch, strict=False))


def check_batch_is_unambiguous(batch: Array, batches: Iterable[Array]) -> None:
    """Raise if a batch of one or two items could be a list of samples, rather than
    ``(X,)`` or ``(X, y)``.

    Read as ``(X, y)``, two samples would silently lose the second, since a scaler
    ignores y. ``batches`` is the iterable that the batch came from.
    """
    if not isinstance(batch, tuple | list) or len(batch) not in (1, 2):
        return
    first_shape = nested_shape(batch[0])
    last_shape = nested_shape(batch[-1])
    # Samples such as sequences have two or more axes, and agree in how many.
    could_be_samples = len(first_shape) >= 2 and len(first_shape) == len(last_shape)
    if not could_be_samples:
        return
    # By convention a tuple means (X, y), and a list means samples, except that torch's
    # DataLoader yields [X, y] as a list.
    means_x_and_y = isinstance(batch, tuple) or _is_default_data_loader(batches)
    # X and y must also have equally many samples.
    if means_x_and_y and first_shape[0] == last_shape[0]:
        return
    shapes = [nested_shape(item) for item in batch]
    raise ValueError(
        f"A batch is a {type(batch).__name__} of arrays with the shapes {shapes}, "
        "which could be samples, such as sequences, or else (X,) or (X, y). "
        f"{_USE_UNPACK}: lambda b: {{'X': b}} for samples, or "
        "lambda b: {'X': b[0]} for X and y."
    )


def _is_default_data_loader(batches: Iterable[Array]) -> bool:
    """Tell whether ``batches`` is a torch DataLoader with a default ``collate_fn``,
    whose lists are known to mean (X, y)."""
    torch_data = sys.modules.get("torch.utils.data")
    if torch_data is None:
        return False
    collate = getattr(batches, "collate_fn", None)
    return collate in (torch_data.default_collate, torch_data.default_convert)


def for_each_batch(
    fit_batch: Callable[..., object],
    batches: Iterable[Array],
    unpack: Unpack,
    progress: bool,
) -> None:
    """Call ``fit_batch(**unpack(batch))`` on every batch, and raise if there is none.

    An error gets a note that says in which batch it arose.
    """
    _check_iterable_of_batches(batches)
    is_empty = True
    with _optional_progress_bar(batches, progress) as stream:
        for index, batch in enumerate(stream):
            is_empty = False
            try:
                arguments = unpack(batch)
                if not isinstance(arguments, Mapping) or "X" not in arguments:
                    raise TypeError(
                        "unpack must return a dict of partial_fit's keyword arguments, "
                        f"X among them, but returned a {type(arguments).__name__}."
                    )
                fit_batch(**arguments)
            except Exception as error:
                error.add_note(f"In batch {index}, counting from 0.")
                raise
    if is_empty:
        raise ValueError(
            "batches is empty, so there is nothing to fit. A generator can be read "
            "only once: make a new one."
        )


def _check_iterable_of_batches(batches: Iterable[Array]) -> None:
    """Raise for data in one piece, which is iterable but does not yield batches."""
    if (
        frames.is_frame(batches)
        or frames.is_library_instance(batches, "polars", "LazyFrame")
        or isinstance(batches, Mapping | MultiInput)
        or getattr(batches, "ndim", 0) == 2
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


@contextmanager
def _optional_progress_bar(
    batches: Iterable[Array], progress: bool
) -> Iterator[Iterable[Array]]:
    """Provide the batches, wrapped in a tqdm progress bar if ``progress`` is set."""
    if not progress:
        yield batches
        return
    tqdm = require("tqdm.auto", extra="progress", needed_by="progress=True").tqdm
    with tqdm(batches, unit="batch") as bar:
        yield bar
