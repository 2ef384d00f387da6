"""Transformers that pad ragged sequences into arrays, and flatten arrays to tables."""

from sklearn_normkit.sequences._flatten import Flatten
from sklearn_normkit.sequences._pad import PadSequences

__all__ = ["Flatten", "PadSequences"]
