"""From ragged sequences to N-D arrays, and from N-D arrays to tables."""

from sklearn_normkit.sequences._flatten import Flatten
from sklearn_normkit.sequences._pad import PadSequences

__all__ = ["Flatten", "PadSequences"]
