"""Keeps ``torch.compile`` out of code that it would misread."""

import functools
import sys
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_REASON = (
    "A scaler of sklearn-normkit runs outside the compiled graph. For a single graph, "
    "convert it to a module with to_torch."
)


def eagerly(function: Callable[P, R]) -> Callable[P, R]:
    """``function``, which ``torch.compile`` calls as it is, between two graphs.

    The compiler would otherwise replace NumPy's arithmetic with its own, and take
    many seconds over it. Where it must make one graph, its error names the way out.
    """

    @functools.wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        dynamo = sys.modules.get("torch._dynamo")
        if dynamo is None or not _is_compiler_watching():
            return function(*args, **kwargs)
        dynamo.graph_break(msg=_REASON)
        result: R = dynamo.disable(function)(*args, **kwargs)
        return result

    return run


def _is_compiler_watching() -> bool:
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return True
    # It passes over a function in which it sees no tensor, but not over its callees.
    hook = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    return hook is not None and bool(hook())
