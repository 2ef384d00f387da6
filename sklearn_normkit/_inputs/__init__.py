"""User input, validated and turned into what the engines take."""

from sklearn_normkit._inputs import containers
from sklearn_normkit._inputs.several import MultiInput

__all__ = ["MultiInput", "containers"]
