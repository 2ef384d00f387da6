"""Autograd for a transform that an engine computed out of torch's sight."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from sklearn_normkit._engines.devices import Array

PullBack = Callable[[Array, Array | None], Array]


def attach(x: Array, result: Array, passes: Array | None, pull_back: PullBack) -> Array:
    """``result`` as a function of the tensor ``x``.

    Its backward pass is ``pull_back(gradient, passes)``, which must itself be
    differentiable. Only the mask ``passes`` is kept for that, and not ``x``.
    """
    # In a list, or torch would take the result for a view of an input.
    return _function().apply(x, [result], passes, pull_back)


@functools.cache
def _function() -> Any:
    base: Any = sys.modules["torch"].autograd.Function

    class Scaled(base):
        @staticmethod
        def forward(
            context: Any,
            x: Array,
            results: list[Array],
            passes: Array | None,
            pull_back: PullBack,
        ) -> Array:
            context.save_for_backward(passes)
            context.pull_back = pull_back
            return results[0].detach()

        @staticmethod
        def backward(context: Any, gradient: Array) -> tuple[Array, None, None, None]:
            return context.pull_back(gradient, *context.saved_tensors), None, None, None

    return Scaled
