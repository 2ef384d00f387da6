"""Loads the fastest Cython kernels that were built and that this processor can run."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def _import_fastest_kernels() -> Any:
    """Return the AVX2 build if it can run, else the baseline build, else None."""
    name = f"{__package__}._kernels"
    if find_spec(name) is None:
        return None
    baseline = import_module(name)
    if baseline.has_avx2() and find_spec(f"{name}_avx2") is not None:
        return import_module(f"{name}_avx2")
    return baseline


kernels = _import_fastest_kernels()
"""A Cython module, or None if none was built.

Always read it as ``loading.kernels``, so that setting it here switches every user.
"""
