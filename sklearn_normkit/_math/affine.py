"""Per-channel affine maps that hit their end points and cannot overflow midway."""

from typing import Any, NamedTuple, Self

import numpy as np

# Beyond _HUGE a difference of two floats could overflow, so it is taken in units of
# 2**_SHRINK. Scaling by a power of two is exact, and changes no bit of a result.
_HUGE = 2.0**900
_SHRINK = 64


class Frame(NamedTuple):
    """A ruler for each channel: a value x sits at ``(x * unit - origin) / width``.

    ``excess`` is what ``origin + width`` lacks, after rounding, to be the far end.
    Each field is an array with one entry per channel, or a number for all.
    """

    unit: Any = 1.0
    origin: Any = 0.0
    width: Any = 1.0
    excess: Any = 0.0

    @classmethod
    def around(cls, origin: Any, width: Any, exponent: Any = 0) -> Self:
        """The frame from ``origin``, ``width * 2**exponent`` wide."""
        full_width = np.ldexp(width, exponent)
        huge = np.maximum(np.abs(origin), full_width) > _HUGE
        if not np.count_nonzero(huge):
            return cls(1.0, origin, full_width)
        shrink = np.where(huge, -_SHRINK, 0)
        unit = np.ldexp(1.0, shrink)
        return cls(unit, origin * unit, np.ldexp(width, exponent + shrink))

    @classmethod
    def between(cls, low: Any, high: Any) -> Self:
        """The frame in which ``low`` is exactly 0 and ``high`` exactly 1."""
        unit = np.where(np.maximum(-low, high) > _HUGE, 2.0**-_SHRINK, 1.0)
        low, high = low * unit, high * unit
        width = high - low
        return cls(unit, low, width, high - (low + width))


class Affine(NamedTuple):
    """Reads a value in a source frame, and writes it in a target frame.

    Every engine takes exactly these float64 steps, so all give the same bits::

        t = (x * source.unit - source.origin) / source.width
        y = t * target.width + target.origin + (t == 1) * target.excess
        y = y / target.unit

    and then, if ``clip`` is set, clips to ``bounds``. A ``plain`` map is only the
    subtraction and the division. A channel whose frame is NaN maps everything to NaN.
    """

    table: np.ndarray
    """Shape (8, channels): the fields of the source frame, then of the target."""
    plain: bool
    complete: bool
    """Whether no frame is NaN."""
    bounds: tuple[float, float]
    clip: bool = False

    @classmethod
    def of(
        cls,
        source: Frame,
        target: Frame,
        channels: int,
        bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> Self:
        table = np.empty((8, channels))
        table[0], table[1], table[2], table[3] = source
        table[4], table[5], table[6], table[7] = target
        complete = not np.count_nonzero(np.isnan(table))
        steps = (source.unit, target.unit, target.origin, target.width)
        plain = all(map(_is_everywhere, steps, (1.0, 1.0, 0.0, 1.0)))
        return cls(table, plain, complete, bounds)

    @property
    def source(self) -> Frame:
        return Frame(*self.table[:4])

    @property
    def target(self) -> Frame:
        return Frame(*self.table[4:])

    def inverse(self) -> "Affine":
        """The way back, which does not clip."""
        return Affine.of(self.target, self.source, self.table.shape[1])

    def take(self, channels: Any) -> "Affine":
        """The map of some channels, given by a slice or by their indices."""
        return Affine(np.ascontiguousarray(self.table[:, channels]), *self[1:])

    def linear(self) -> "Affine":
        """The map without its offsets, which is how a spread transforms."""
        source, target = (
            frame._replace(origin=0.0, excess=0.0)
            for frame in (self.source, self.target)
        )
        return Affine.of(source, target, self.table.shape[1])

    def clipping(self, bounds: tuple[float, float]) -> "Affine":
        return Affine(self.table, False, self.complete, bounds, True)

    def without_clipping(self) -> "Affine":
        if not self.clip:
            return self
        return Affine.of(self.source, self.target, self.table.shape[1], self.bounds)


def _is_everywhere(field: Any, value: float) -> bool:
    return (
        field == value if type(field) is float else not np.count_nonzero(field != value)
    )
