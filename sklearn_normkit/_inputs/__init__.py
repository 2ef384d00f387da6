"""Validating a user's input, and turning it into what the engines take."""

from sklearn_normkit._inputs import containers
from sklearn_normkit._inputs.multi_input import MultiInput

__all__ = ["MultiInput", "containers"]
