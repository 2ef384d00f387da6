"""Wraps a call on a user's arrays in what CuPy and torch.compile need around it."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array

P = ParamSpec("P")
R = TypeVar("R")

_GRAPH_BREAK_REASON = (
    "The transformers of sklearn-normkit run outside the compiled graph. For a single "
    "graph, convert them to a module with to_torch."
)


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a function to run on the right GPU, and outside ``torch.compile``.

    CuPy computes on the current GPU, wherever an array lies, so the GPU of the first
    CuPy argument is made current. ``torch.compile`` would take many seconds to trace
    the function's NumPy code, so a graph break is forced. With ``fullgraph=True`` that
    is an error, which shows ``_GRAPH_BREAK_REASON``.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        call = function
        if "torch._dynamo" in sys.modules and _is_compiler_watching():
            sys.modules["torch._dynamo"].graph_break(msg=_GRAPH_BREAK_REASON)
            call = sys.modules["torch._dynamo"].disable(function)
        if "cupy" not in sys.modules:
            return call(*args, **kwargs)
        cupy_arrays = filter(devices.is_cupy, _find_gpu_arrays((args, kwargs)))
        with devices.use_device(next(cupy_arrays, None)):
            return call(*args, **kwargs)

    return wrapper


def limit_jobs_on_gpu(X: object, n_jobs: int | None) -> int | None:
    """Return ``n_jobs``, or 1 if X holds an array on a GPU. Another thread would have
    neither the caller's current GPU nor its stream."""
    if next(_find_gpu_arrays(X), None) is not None:
        return 1
    return n_jobs


def _is_compiler_watching() -> bool:
    """Return whether ``torch.compile`` traces this call, or would trace the next."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # Dynamo runs a function without tensors uncompiled, but keeps its frame hook
    # installed, and so would still trace the functions that this one calls.
    hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return hook is not None and bool(hook())


def _find_gpu_arrays(data: object) -> Iterator[Array]:
    """Yield the GPU arrays in ``data``, at any depth of lists, tuples, dicts and
    ``MultiInput``s."""
    if devices.is_on_gpu(data):
        yield data
    elif isinstance(data, list | tuple | dict):
        items = data.values() if isinstance(data, dict) else data
        for item in items:
            if isinstance(data, list) and isinstance(item, int | float):
                # This is a row of numbers, which may be long.
                return
            yield from _find_gpu_arrays(item)
    # MultiInput holds several named inputs. It is recognized by name, because the
    # modules that compute on arrays must not import the higher-level one that has it.
    elif type(data).__name__ == "MultiInput":
        yield from _find_gpu_arrays(vars(data))
