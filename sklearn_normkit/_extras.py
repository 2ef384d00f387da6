"""Optional libraries, imported when first used."""

from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str, needed_by: str) -> ModuleType:
    """Import ``module``, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        if (error.name or library).partition(".")[0] == "sklearn":
            advice = f"Upgrade {library}, or use a scikit-learn that it supports."
        else:
            advice = (
                f"Install the {extra!r} extra, sklearn-normkit[{extra}]: in a "
                f'checkout, pip install ".[{extra}]".'
            )
        raise ImportError(
            f"{needed_by} needs {library}, which could not be imported: {error}. "
            + advice
        ) from error
