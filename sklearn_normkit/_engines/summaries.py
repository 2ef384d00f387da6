"""A batch's moments or extrema, from as few passes over it as accuracy allows."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from sklearn_normkit._engines import compiled, devices, rounding, sparse
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells import compiled as cells
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.choice import Engine, choose
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._math import Extrema, Moments

# Below this many entries, the whole batch is cheaper to read than a sample.
_WORTH_SAMPLING = 1 << 17
# Each pass gains at least 13 digits on the mean. Nearly all data needs one or two.
_MOST_PASSES = 25
_SMALLEST = 5e-324
_CELLS = cast(Engine, cells)


class InfinityError(ValueError):
    """A value that counts is infinite."""

    def __init__(self, message: str, channels: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.channels = channels


@entry_point
def extrema(batch: Batch) -> Extrema:
    """The weight, minimum and maximum of each channel."""
    if batch.size == 0:
        return Extrema.empty(batch.channels)
    with devices.current(batch.values), np.errstate(over="ignore"):
        engine, batch = _prepare(batch)
        _check_weightless(engine, batch)
        # In other units, a weight far below the largest could round to 0.
        batch = batch if batch.weight_unit == 1 else replace(batch, weight_unit=1.0)
        weight, low, high = _finite_extrema(engine, batch)
    # Adding 0 turns -0 into 0, which the engines would otherwise pick differently.
    return Extrema(weight, low + 0.0, high + 0.0)


@entry_point
@np.errstate(all="ignore")
def moments(batch: Batch) -> Moments:
    """The weight, mean and variance of each channel.

    One pass sums x - shift and its square. That is as accurate as two passes if the
    shift is near the mean, so a sample supplies the shift, and the pass is repeated
    only if it turns out to be far off, or the squares leave the floating-point range.
    """
    if batch.size == 0:
        return Moments.empty(batch.channels)
    plain = type(batch) is Batch and batch.axis == 1 and not batch.is_marked
    if plain and (found := of_small_table(batch.values)):
        return found
    with devices.current(batch.values):
        engine, batch = _prepare(batch)
        hides = not (batch.keep is batch.hidden is batch.padding is None)
        if hides or engine is not compiled:  # whose sums it would spoil
            _check_weightless(engine, batch)
        found = _in_weight_unit(engine, batch)
        if batch.weight is not None:
            found = _with_light_channels(engine, batch, found)
    return found


def of_small_table(X: Array) -> Moments | None:
    """The shortcut for a small fit. None unless X is a plain table of floats."""
    small = type(X) is np.ndarray and 0 < X.size <= _WORTH_SAMPLING
    return compiled.moments_of_rows(X) if small else None


def _with_light_channels(engine: Engine, batch: Batch, found: Moments) -> Moments:
    """Redo, in a unit of their own, the channels that hold only weights so far below
    the largest that their products lose digits."""
    info = _Grid(batch).info
    reach, negligible = info.maxexp - 24, 2.0 ** (info.minexp // 3)
    light = found.weight / batch.weight_unit < negligible
    if not np.count_nonzero(light):
        return found
    weight = engine.extrema(replace(batch, weight_unit=1.0))[0]
    while (light := light & (weight > 0)).any():
        heaviest = weight[light].max()
        unit = 2.0 ** np.clip(np.frexp(heaviest)[1], -reach, reach)
        again = _in_weight_unit(engine, replace(batch, weight_unit=float(unit)), light)
        pairs = zip(again, found, strict=True)
        found = Moments(*(np.where(light, new, old) for new, old in pairs))
        light &= weight < heaviest * negligible
    return found


def _in_weight_unit(
    engine: Engine, batch: Batch, wanted: np.ndarray | bool = True
) -> Moments:
    grid = _Grid(batch)
    found, squares = _settle(engine, batch, grid, _first_shift(engine, batch, grid))
    doubtful = grid.out_of_range(found, squares) & wanted
    if np.count_nonzero(doubtful):
        found = _rescaled(engine, batch, grid, found, doubtful)
    if batch.weight_unit != 1:
        found = found._replace(weight=found.weight * batch.weight_unit)
    return found


class _Grid:
    """The numbers that the engine computes with."""

    def __init__(self, batch: Batch) -> None:
        values = batch.values
        xp = devices.namespace(values)
        self.on_device = xp is not np
        self.dtype: Any = np.float64
        if self.on_device:
            self.dtype = np.dtype(devices.dtype_name(devices.widest_float(values)))
        self.info = np.finfo(self.dtype)
        self.whole = not devices.is_floating(values)
        # The kernels put the shift in the place of absent entries, in their own type.
        self.single = self.info.bits == 32 or not (
            self.whole or _is_wide(values.dtype) or batch.weight is not None
        )
        # Squares of narrower numbers always fit, unless weights scale them down.
        self.can_underflow = batch.weight is not None or (
            not self.whole and (self.info.bits == 32 or _is_wide(values.dtype))
        )

    def nearest(self, shift: np.ndarray) -> np.ndarray:
        """The closest shift that the engine can subtract exactly."""
        if self.single:
            shift = shift.astype(np.float32).astype(np.float64)
        return np.rint(shift) if self.whole else shift

    def out_of_range(self, found: Moments, squares: np.ndarray) -> np.ndarray:
        doubtful = ~(found.variance < 1e280)  # true of NaN; and leaves room for ddof
        if self.can_underflow:
            eps = float(self.info.eps)
            floor = float(self.info.tiny) / eps**2
            small = squares < floor
            if np.count_nonzero(small):
                # Around a large mean, what underflows is below its rounding anyway.
                noise = found.weight * (eps * found.shift) ** 2
                doubtful |= small & (noise < floor) & (found.weight > 0)
        return doubtful


def _is_wide(dtype: Any) -> bool:
    form = rounding.format_of(dtype)
    return form is not None and form.maxexp > 128


def _first_shift(engine: Engine, batch: Batch, grid: _Grid) -> np.ndarray:
    shift = np.zeros(batch.channels)
    if engine is sparse:  # 0 is near enough wherever a third of a column is zero
        return shift
    if engine is _CELLS and isinstance(batch, Cells):
        return cells.first_values(batch)
    large = grid.on_device or batch.size > _WORTH_SAMPLING
    large &= not devices.is_sharded(batch.values)  # a sample would be gathered
    large &= not isinstance(batch, Cells)  # or would miss most cells
    sample = batch.sample() if large else batch
    for _ in range(1 + large):  # a second round gets a constant channel exactly
        sums = engine.shifted_sums(sample, shift)
        shift = grid.nearest(shift + sums[1] / sums[0])
        shift[~np.isfinite(shift)] = 0
    return shift


def _settle(
    engine: Engine,
    batch: Batch,
    grid: _Grid,
    shift: np.ndarray,
    unit: np.ndarray | None = None,
) -> tuple[Moments, np.ndarray]:
    """Moments about a shift that is close enough, and the raw sums of squares."""
    for _ in range(_MOST_PASSES):
        used = shift
        sums = engine.shifted_sums(batch, used, unit)
        weight, squares = sums[0], sums[2]
        divisor = np.maximum(weight, _SMALLEST)  # so that an empty channel gives zeros
        residual = sums[1] / divisor
        bias = residual * residual
        variance = squares / divisor - bias
        # Within this bound the subtraction above cancels fewer than two bits; or
        # eight, which compensated sums can spare.
        far = bias > variance * (256 if engine is _CELLS and unit is None else 2)
        if not np.count_nonzero(far):
            break
        shift = np.where(far, grid.nearest(used + residual), used)
        if (shift == used).all():
            break
    if len(sums) > 3:  # an empty sparse column has no squares that could underflow
        squares = np.where(sums[3] > 0, squares, np.inf)
    exponent = np.zeros(len(weight), np.int32)
    return Moments(weight, used, residual, np.maximum(variance, 0.0), exponent), squares


def _rescaled(
    engine: Engine, batch: Batch, grid: _Grid, found: Moments, doubtful: np.ndarray
) -> Moments:
    """The slow path: redo the doubtful channels in units of their largest value."""
    _check_weightless(engine, batch)
    _, low, high = _finite_extrema(engine, batch)
    size = np.maximum(-low, high)
    doubtful = doubtful & (size > 0)
    if not doubtful.any():  # they were all zero
        return found
    reach = grid.info.maxexp - 24
    exponent = np.where(doubtful, np.clip(np.frexp(size)[1], -reach, reach), 0)
    unit = np.ldexp(1.0, -exponent)
    grid.whole, grid.single = False, grid.info.bits == 32
    shift = np.where(doubtful, low * unit, found.shift)
    found, _ = _settle(engine, batch, grid, shift, unit)
    # Summed before scaling back: on its own, the residual might overflow.
    mean = found.shift + found.residual
    residual = found.residual - (mean - found.shift)
    return Moments(found.weight, mean / unit, residual / unit, found.variance, exponent)


def _prepare(batch: Batch) -> tuple[Engine, Batch]:
    if batch.is_traced:
        raise ValueError(
            "Statistics cannot be taken from an array that is being traced, mapped or "
            "exported, or from a meta tensor: they would be those of one example, or "
            "of none. Fit beforehand, on real data. For torch, to_torch makes a module."
        )
    if devices.is_tensor(batch.values):
        batch = replace(batch, values=devices.detached(batch.values))
    engine, batch, _ = choose(batch)
    return engine, batch


def _check_weightless(engine: Engine, batch: Batch) -> None:
    """A weight that is 0, or rounds to it in its unit, does not hide its row, so
    infinity there is still an error."""
    weightless = batch.has_zero_weight or batch.weight_unit > 1
    if weightless and devices.is_floating(batch.values):
        _finite_extrema(engine, replace(batch, weight=None))


def _finite_extrema(engine: Engine, batch: Batch) -> np.ndarray:
    result = engine.extrema(batch)
    infinite = (result[1] == -np.inf) | (result[2] == np.inf)
    if infinite.any():
        channels = tuple(np.flatnonzero(infinite).tolist())
        raise InfinityError("X contains infinity.", channels)
    return result
