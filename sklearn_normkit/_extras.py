"""Import optional libraries when they are first used, and check their versions."""

import re
from importlib import import_module
from types import ModuleType


def require(module: str, *, extra: str, needed_by: str) -> ModuleType:
    """Import an optional ``module``, or raise an ImportError that says how to get it.

    The message names the ``extra`` that installs it, and the feature it is
    ``needed_by``.
    """
    try:
        return import_module(module)
    except ImportError as error:
        library = module.partition(".")[0]
        failed_library = (error.name or library).partition(".")[0]
        if failed_library == "sklearn":
            # The library is installed, but imports what this scikit-learn lacks.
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
    """Raise if a library is older than the ``lowest`` (major, minor) version.

    The message names the feature that the library is ``needed_by``, and ``harm`` is a
    sentence on how an older version could make the result wrong.
    """
    version = import_module(library).__version__
    major_minor = tuple(map(int, re.findall(r"\d+", version)[:2]))
    if major_minor < lowest:
        raise ImportError(
            f"{needed_by} needs {library} {lowest[0]}.{lowest[1]} or later, but "
            f"{version} is installed. {harm} Upgrade {library}."
        )
