"""Optional libraries, imported when first used."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str, needed_by: str) -> ModuleType:
    """Import ``module``, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{needed_by} needs {module.partition('.')[0]}, which could not be "
            f"imported. Install the {extra!r} extra, sklearn-normkit[{extra}]: in a "
            f'checkout, pip install ".[{extra}]".'
        ) from error
