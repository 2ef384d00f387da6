"""The big-endian numbers, strings and arrays that ND4J's files are made of."""

import math
import struct
from typing import Any

import numpy as np

_NEWEST_MODE = "MIXED_DATA_TYPES"
# How a buffer of each mode stores its length.
_LENGTH_CODES = {
    "HEAP": "i",
    "DIRECT": "i",
    "JAVACPP": "i",
    "LONG_SHAPE": "q",
    _NEWEST_MODE: "q",
}
_DTYPES = {"INT": "i4", "LONG": "i8", "HALF": "f2", "FLOAT": "f4", "DOUBLE": "f8"}
_NAMES = {np.dtype(code): name for name, code in _DTYPES.items()}
_DTYPE_FLAGS = {"FLOAT": 8192, "DOUBLE": 16384}
_ORDERS: dict[int, Any] = {ord("c"): "C", ord("f"): "F"}
_MAX_RANK = 32


def damaged(detail: str) -> ValueError:
    return ValueError(f"The ND4J normalizer is damaged: {detail}.")


class Reader:
    """Reads fields in turn, and believes no length before it has seen the bytes."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)

    def number(self, code: str) -> Any:
        """One value, given by its ``struct`` code."""
        field = struct.Struct(f">{code}")
        return field.unpack(self._take(field.size, "a number"))[0]

    def count(self, what: str) -> int:
        count: int = self.number("i")
        if not 0 <= count <= len(self._rest):
            raise damaged(f"it claims {count} {what}, in {len(self._rest)} bytes")
        return count

    def text(self) -> str:
        data = self._take(self.number("H"), "a string")
        return bytes(data).decode(errors="replace")

    def array(self) -> np.ndarray:
        """An array in its own shape, and in its own dtype if that is floating."""
        layout, values = self._buffer(), self._buffer()
        rank = int(layout[0]) if layout.size and layout.dtype.kind == "i" else -1
        if not 0 <= rank <= _MAX_RANK or layout.size < 2 * rank + 4:
            raise damaged("an array has no valid shape")
        shape, order = layout[1 : rank + 1].tolist(), int(layout[-1])
        if min(shape, default=1) < 1 or math.prod(shape) != values.size:
            raise damaged(f"an array of shape {shape} holds {values.size} values")
        if order not in _ORDERS:
            raise damaged(f"an array has the unknown order {order}")
        dtype = values.dtype.newbyteorder("=") if values.dtype.kind == "f" else float
        return values.astype(dtype).reshape(shape, order=_ORDERS[order])

    def finish(self) -> None:
        if self._rest:
            raise damaged(f"{len(self._rest)} bytes follow its end")

    def _buffer(self) -> np.ndarray:
        mode = self.text()
        if mode not in _LENGTH_CODES:
            raise damaged(f"an array has the unknown allocation mode {mode[:40]!r}")
        length, name = self.number(_LENGTH_CODES[mode]), self.text()
        if name not in _DTYPES:
            raise ValueError(
                f"The ND4J normalizer holds an array of type {name[:40]!r}. Only "
                f"{', '.join(_DTYPES)} can be read."
            )
        dtype = np.dtype(f">{_DTYPES[name]}")
        what = f"an array of {length} values"
        return np.frombuffer(self._take(length * dtype.itemsize, what), dtype)

    def _take(self, size: int, what: str) -> memoryview:
        if not 0 <= size <= len(self._rest):
            raise ValueError(
                f"The ND4J normalizer is cut short or damaged: {what} needs {size} "
                f"bytes, but {len(self._rest)} are left."
            )
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken


def numbers(codes: str, *values: Any) -> bytes:
    return struct.pack(f">{codes}", *values)


def text(value: str) -> bytes:
    data = value.encode()
    return numbers("H", len(data)) + data


def is_array(head: bytes) -> bool:
    """Whether a file that starts with these dozen bytes is a bare array."""
    return any(
        head.startswith(text(mode)[: max(len(head), 6)]) for mode in _LENGTH_CODES
    )


def row_vector(values: np.ndarray) -> bytes:
    """A float32 or float64 vector, as the newest ND4J writes an array of one row."""
    flag = _DTYPE_FLAGS[_NAMES[values.dtype]]
    layout = np.array([2, 1, len(values), 1, 1, flag, 1, ord("c")], np.int64)
    return b"".join(
        text(_NEWEST_MODE)
        + numbers("q", len(buffer))
        + text(_NAMES[buffer.dtype])
        + buffer.astype(buffer.dtype.newbyteorder(">")).tobytes()
        for buffer in (layout, values)
    )
