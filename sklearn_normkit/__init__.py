"""Masked N-D scalers, invertible composition and initializers for scikit-learn."""

from sklearn_normkit._version import __version__ as __version__

__all__: list[str] = []

# A pickle names a class by its module. Naming the package leaves files free to move.
for _name in __all__:
    globals()[_name].__module__ = __name__
