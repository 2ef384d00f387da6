"""What a call on a user's arrays needs around it, if CuPy or torch is in use."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

from sklearn_normkit._engines import devices
from sklearn_normkit._engines.devices import Array

P = ParamSpec("P")
R = TypeVar("R")

_REASON = (
    "The transformers of sklearn-normkit run outside the compiled graph. For a single "
    "graph, convert them to a module with to_torch."
)


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """``function``, run on the GPU of its first CuPy array, and never compiled.

    CuPy works on the current GPU, wherever an array lies. And ``torch.compile`` would
    take many seconds to replace NumPy's arithmetic with its own, so it is told to call
    the function between two graphs. Where it must make one, its error gives the reason.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        call = function
        if "torch._dynamo" in sys.modules and _is_compiler_watching():
            sys.modules["torch._dynamo"].graph_break(msg=_REASON)
            call = sys.modules["torch._dynamo"].disable(function)
        if "cupy" not in sys.modules:
            return call(*args, **kwargs)
        arrays = filter(devices.is_cupy, _gpu_arrays((args, kwargs)))
        with devices.current(next(arrays, None)):
            return call(*args, **kwargs)

    return run


def jobs_for(X: object, n_jobs: int | None) -> int | None:
    """``n_jobs``, or 1 if X holds an array on a GPU: another thread would have neither
    the caller's current GPU nor its stream."""
    return n_jobs if next(_gpu_arrays(X), None) is None else 1


def _is_compiler_watching() -> bool:
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # It passes over a function in which it sees no tensor, but not over its callees.
    hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return hook is not None and bool(hook())


def _gpu_arrays(given: object) -> Iterator[Array]:
    if devices.is_on_gpu(given):
        yield given
    elif isinstance(given, list | tuple | dict):
        for item in given.values() if isinstance(given, dict) else given:
            if isinstance(given, list) and isinstance(item, int | float):
                return  # a row of numbers, which may be long
            yield from _gpu_arrays(item)
    elif type(given).__name__ == "MultiInput":
        yield from _gpu_arrays(vars(given))
