"""Optional libraries, imported when first used."""

import re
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


def check_version(
    library: str, lowest: tuple[int, int], needed_by: str, harm: str
) -> None:
    """Raise if an imported library is so old that the result could be wrong."""
    version = import_module(library).__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < lowest:
        raise ImportError(
            f"{needed_by} needs {library} {lowest[0]}.{lowest[1]} or later, but "
            f"{version} is installed. {harm} Upgrade {library}."
        )
