"""A model of ND4J that shares no code with the package: its bytes and its sums."""

import io
import os
import struct
from pathlib import Path

import numpy as np
import pytest


class Java:
    """Writes as DataOutputStream does, and reads and scales as ND4J does."""

    CODES = {"HALF": "e", "FLOAT": "f", "DOUBLE": "d", "INT": "i", "LONG": "q"}  # noqa: RUF012

    def utf(self, text):
        return len(text).to_bytes(2, "big") + text.encode()

    def ints(self, *values):
        return b"".join(value.to_bytes(4, "big", signed=True) for value in values)

    def doubles(self, *values):
        return b"".join(struct.pack("!d", value) for value in values)

    def header(self, kind):
        return self.utf("NORMALIZER") + self.ints(1) + self.utf(kind)

    def buffer(self, mode, dtype, values):
        size = len(values).to_bytes(8 if "_" in mode else 4, "big")
        packed = struct.pack(f"!{len(values)}{self.CODES[dtype]}", *values)
        return self.utf(mode) + size + self.utf(dtype) + packed

    def arrays(self, *rows, mode="MIXED_DATA_TYPES", dtype="FLOAT", shape=None):
        flags = {"HALF": 4096, "FLOAT": 8192, "DOUBLE": 16384}
        flag = flags[dtype] if mode == "MIXED_DATA_TYPES" else 0
        data = b""
        for row in rows:
            lengths = (1, len(row)) if shape is None else shape
            info = [len(lengths), *lengths, *[1] * len(lengths), flag, 1, 99]
            data += self.buffer(mode, "LONG" if "_" in mode else "INT", info)
            data += self.buffer(mode, dtype, row)
        return data

    def restore(self, data):
        """The type, and for the inputs and the outputs a function for each index."""
        stream = io.BytesIO(data)

        def take(code):
            return struct.unpack("!" + code, stream.read(struct.calcsize("!" + code)))

        def utf():
            return stream.read(*take("H")).decode()

        def buffer():
            assert utf() == "MIXED_DATA_TYPES"
            (length,) = take("q")
            code = self.CODES[utf()]
            return np.array(take(f"{length}{code}"), code)

        def pair():
            return [(buffer(), buffer())[1] for _ in range(2)]

        def strategy():
            return take("dd") if take("i") == (2,) else None

        assert (utf(), *take("i")) == ("NORMALIZER", 1)
        kind = utf()
        if kind == "IMAGE_MIN_MAX":
            a, b, top = take("ddd")
            sides = [{0: lambda x: x / top * (b - a) + a}, {}]
        elif kind == "MULTI_HYBRID":
            stats = [{take("ii")[0]: pair() for _ in range(*take("i"))} for _ in "io"]
            assert take("ii") == (0, 0)
            ends = [{take("i")[0]: strategy() for _ in range(*take("i"))} for _ in "io"]
            sides = [
                {at: self.scaler(*side[at], ranges[at]) for at in ranges}
                for side, ranges in zip(stats, ends, strict=True)
            ]
        else:
            (labels,) = take("?")
            counts = take("ii") if "MULTI" in kind else (1, 1 if labels else -1)
            assert (counts[1] == -1) != labels
            ends = take("dd") if "MIN_MAX" in kind else None
            sides = [{i: self.scaler(*pair(), ends) for i in range(n)} for n in counts]
        assert not stream.read()
        return kind, *sides

    def scaler(self, first, second, ends=None):
        first, second = np.array(first), np.array(second)
        if ends is None:
            a, b, divisor = 0, 1, np.maximum(second, second.dtype.type(1e-5))
        else:
            a, b = ends[0], max(ends[1], ends[0] + 1e-5)
            diff = second - first
            second += np.maximum(diff, diff.dtype.type(1e-5)) - diff
            divisor = second - first

        def scale(x):
            moved = np.moveaxis(np.asarray(x, float), 1, -1)
            return np.moveaxis((moved - first) / divisor * (b - a) + a, -1, 1)

        return scale


@pytest.fixture
def java():
    return Java()


@pytest.fixture
def real_files():
    folder = os.environ.get("NORMKIT_ND4J_DATA")
    if not folder:
        pytest.skip("NORMKIT_ND4J_DATA names no folder of files written by ND4J")
    return Path(folder)
