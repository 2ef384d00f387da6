"""What the displays share."""

from typing import Any

from sklearn_normkit._extras import require

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that show a user's "$" or "_" as it is."""


def pyplot(display: Any) -> Any:
    return require("matplotlib.pyplot", extra="plot", needed_by=type(display).__name__)
