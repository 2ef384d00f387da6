"""The access to matplotlib that both displays share."""

from typing import Any

from sklearn_normkit._extras import require

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that show a user's "$" or "_" as it is, and not as markup."""


def import_pyplot(display: object) -> Any:
    """Return ``matplotlib.pyplot``, or raise an error that ``display`` needs it."""
    return require("matplotlib.pyplot", extra="plot", needed_by=type(display).__name__)
