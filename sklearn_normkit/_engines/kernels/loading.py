"""The fastest kernels that were built and that this processor can run."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def _load() -> Any:
    name = f"{__package__}._kernels"
    if find_spec(name) is None:
        return None
    baseline = import_module(name)
    if baseline.has_avx2() and find_spec(f"{name}_avx2") is not None:
        return import_module(f"{name}_avx2")
    return baseline


kernels = _load()
"""A Cython module, or None."""
