"""A batch's moments or extrema, from as few passes over it as accuracy allows."""

from dataclasses import replace

import numpy as np

from sklearn_normkit._engines import compiled, devices
from sklearn_normkit._engines.batch import Batch
from sklearn_normkit._engines.cells.batch import Cells
from sklearn_normkit._engines.choice import choose_engine
from sklearn_normkit._engines.devices import Array
from sklearn_normkit._engines.entry import entry_point
from sklearn_normkit._engines.precision import Precision
from sklearn_normkit._engines.protocol import Engine
from sklearn_normkit._math import Extrema, Moments

# Below this many entries, the whole batch is cheaper to read than a subsample.
_WORTH_SAMPLING = 1 << 17
# Each pass gains at least 13 digits on the mean. Nearly all data needs one or two.
_MOST_PASSES = 25
# A shift is near enough if its squared distance from the mean is at most this many
# variances. Subtracting that square then cancels fewer than two bits of the variance;
# or about eight, which compensated sums can spare.
_NEAR_SHIFT = 2
_NEAR_SHIFT_IF_COMPENSATED = 256
_SMALLEST_FLOAT = 5e-324


class InfinityError(ValueError):
    """A value that counts is infinite. ``channels`` says where, if that is known."""

    def __init__(self, message: str, channels: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.channels = channels


@entry_point
def extrema(batch: Batch) -> Extrema:
    """Return the weight, minimum and maximum of each channel.

    Raises InfinityError for infinity, unless it is masked or padding.
    """
    if batch.size == 0:
        return Extrema.empty(batch.channels)
    with devices.use_device(batch.values), np.errstate(over="ignore"):
        engine, batch = _prepare_for_statistics(batch)
        _refuse_weightless_infinity(engine, batch)
        if batch.weight_unit != 1:
            # Engines divide the weights by weight_unit. That is turned off here, since
            # a tiny weight could round to 0, and its value would then be ignored.
            batch = replace(batch, weight_unit=1.0)
        weight, low, high = _find_finite_extrema(engine, batch)
    # Adding 0 turns -0 into 0, which the engines would otherwise pick differently.
    return Extrema(weight, low + 0.0, high + 0.0)


@entry_point
@np.errstate(all="ignore")
def moments(batch: Batch) -> Moments:
    """Return the weight, mean and variance of each channel.

    One pass sums x - shift and its square. That is as accurate as two passes if the
    shift is near the mean, so a subsample supplies the shift, and the pass is repeated
    only if it turns out to be far off, or the squares leave the floating-point range.
    Raises InfinityError for infinity, unless it is masked or padding.
    """
    if batch.size == 0:
        return Moments.empty(batch.channels)
    # A small table without groups, masks, padding or weights has a shortcut.
    if type(batch) is Batch and batch.axis == 1 and not batch.is_marked:
        result = small_table_moments(batch.values)
        if result is not None:
            return result
    with devices.use_device(batch.values):
        engine, batch = _prepare_for_statistics(batch)
        # Infinity is an error even at weight 0. Some engines' sums reveal it, if
        # nothing is masked; otherwise it takes a pass of its own.
        if batch.hides_entries or not engine.TRAITS.exposes_weightless_infinity:
            _refuse_weightless_infinity(engine, batch)
        result = _compute_moments(engine, batch)
        if batch.weight is not None:
            result = _redo_light_channels(engine, batch, result)
    return result


def small_table_moments(X: Array) -> Moments | None:
    """Return the moments of the columns of X, by the shortcut for a small fit.

    Returns None unless X is a small NumPy table of ordinary, finite floats.
    """
    if type(X) is np.ndarray and 0 < X.size <= _WORTH_SAMPLING:
        return compiled.table_moments(X)
    return None


def _compute_moments(
    engine: Engine, batch: Batch, wanted: np.ndarray | bool = True
) -> Moments:
    """Return the total weight, the mean and the variance of each channel.

    A channel whose squares overflow or underflow is summed again after rescaling.
    ``wanted`` limits that repair to some channels, and the others may then be wrong.
    """
    precision = Precision.for_batch(batch)
    shift = _guess_shift(engine, batch, precision)
    result, squares = _sum_until_shift_settles(engine, batch, precision, shift)
    out_of_range = precision.find_out_of_range(result, squares) & wanted
    if np.count_nonzero(out_of_range):
        result = _redo_extreme_channels(engine, batch, precision, result, out_of_range)
    if batch.weight_unit != 1:
        # The engine summed weights that were divided by weight_unit.
        result = result._replace(weight=result.weight * batch.weight_unit)
    return result


def _guess_shift(engine: Engine, batch: Batch, precision: Precision) -> np.ndarray:
    """Return a finite estimate of each channel's mean. It is subtracted from the values
    before they are squared, which avoids cancellation in the variance."""
    if engine.TRAITS.first_shift is not None:
        return engine.TRAITS.first_shift(batch)
    # Subsampling a sharded array would move data between devices, and a subsample of
    # grouped rows (Cells) would miss most groups.
    takes_subsample = (
        (precision.on_device or batch.size > _WORTH_SAMPLING)
        and not devices.is_sharded(batch.values)
        and not isinstance(batch, Cells)
    )
    rounds = 1
    if takes_subsample:
        batch = batch.subsample()
        # A second round is cheap here, and gets a constant channel exactly.
        rounds = 2
    shift = np.zeros(batch.channels)
    for _ in range(rounds):
        # Row 0 is the total weight, and row 1 the weighted sum of x - shift.
        sums = engine.shifted_sums(batch, shift)
        shift = precision.round_shift(shift + sums[1] / sums[0])
        shift[~np.isfinite(shift)] = 0
    return shift


def _sum_until_shift_settles(
    engine: Engine,
    batch: Batch,
    precision: Precision,
    first_shift: np.ndarray,
    unit: np.ndarray | None = None,
) -> tuple[Moments, np.ndarray]:
    """Compute moments from sums of ``x * unit - shift`` and of its square.

    A shift far from the mean costs digits of the variance, so it is moved to the mean
    just found, and the pass is repeated. ``unit`` is a scale factor for each channel,
    or None for 1. Also returns the last sums of squares, which reveal underflow.
    """
    tolerance = _NEAR_SHIFT
    if engine.TRAITS.compensates_sums and unit is None:
        tolerance = _NEAR_SHIFT_IF_COMPENSATED
    next_shift = first_shift
    for _ in range(_MOST_PASSES):
        shift = next_shift
        sums = engine.shifted_sums(batch, shift, unit)
        weight = sums[0]
        squares = sums[2]
        # The floor makes an empty channel give zeros, and not 0 / 0.
        divisor = np.maximum(weight, _SMALLEST_FLOAT)
        residual = sums[1] / divisor
        squared_residual = residual * residual
        variance = squares / divisor - squared_residual
        is_far = squared_residual > variance * tolerance
        if not np.count_nonzero(is_far):
            break
        next_shift = np.where(is_far, precision.round_shift(shift + residual), shift)
        # The engine's precision may allow no nearer shift.
        if (next_shift == shift).all():
            break
    if engine.TRAITS.reports_stored_weight:
        # Row 3 is the weight of a sparse column's stored entries. Without any, the
        # column is all zeros, so an infinite sum exempts it from the underflow test.
        squares = np.where(sums[3] > 0, squares, np.inf)
    exponent = np.zeros(len(weight), np.int32)
    variance = np.maximum(variance, 0.0)
    return Moments(weight, shift, residual, variance, exponent), squares


def _redo_extreme_channels(
    engine: Engine,
    batch: Batch,
    precision: Precision,
    first_result: Moments,
    out_of_range: np.ndarray,
) -> Moments:
    """Return the moments again, mending channels whose squares over- or underflowed.

    ``out_of_range`` flags those channels of ``first_result``. Their values are
    multiplied by a power of two that brings them near 1, and summed once more.
    """
    # Infinity puts the squares out of range too, and is an error.
    _refuse_weightless_infinity(engine, batch)
    _, low, high = _find_finite_extrema(engine, batch)
    magnitude = np.maximum(-low, high)
    # A channel of zeros has no squares, and is right as it is.
    needs_scaling = out_of_range & (magnitude > 0)
    if not needs_scaling.any():
        return first_result
    exponent = np.where(needs_scaling, precision.choose_exponent(magnitude), 0)
    scale = np.ldexp(1.0, -exponent)
    shift = np.where(needs_scaling, low * scale, first_result.shift)
    scaled, _ = _sum_until_shift_settles(
        engine, batch, precision.for_scaled_values(), shift, scale
    )
    # The mean is held as shift + residual. The residual is reduced to the rounding
    # error of that sum before the scale is undone, or it might overflow.
    mean = scaled.shift + scaled.residual
    residual = scaled.residual - (mean - scaled.shift)
    return Moments(
        scaled.weight, mean / scale, residual / scale, scaled.variance, exponent
    )


def _redo_light_channels(engine: Engine, batch: Batch, result: Moments) -> Moments:
    """Return ``result`` with the channels of tiny total weight computed again.

    Engines divide all weights by one ``weight_unit``. In a light channel, whose weights
    lie far below it, the weighted sums underflow. Such channels are summed again with a
    smaller ``weight_unit``, the heaviest of them first.
    """
    precision = Precision.for_batch(batch)
    # This is about the cube root of the smallest normal float.
    negligible = 2.0 ** (precision.info.minexp // 3)
    is_light = result.weight / batch.weight_unit < negligible
    if not np.count_nonzero(is_light):
        return result
    # Row 0 is each channel's total weight, which cannot underflow if left undivided.
    true_weight = engine.extrema(replace(batch, weight_unit=1.0))[0]
    is_light &= true_weight > 0
    while is_light.any():
        heaviest = true_weight[is_light].max()
        weight_unit = float(2.0 ** precision.choose_exponent(heaviest))
        reweighted = replace(batch, weight_unit=weight_unit)
        redone = _compute_moments(engine, reweighted, wanted=is_light)
        fields = zip(redone, result, strict=True)
        result = Moments(*(np.where(is_light, new, old) for new, old in fields))
        # Some channels may be light even beside this unit.
        is_light &= true_weight < heaviest * negligible
    return result


def _prepare_for_statistics(batch: Batch) -> tuple[Engine, Batch]:
    """Return the engine for a batch, and the batch as that engine takes it, without its
    autograd history. Raises ValueError if the batch is being traced."""
    if batch.is_traced:
        raise ValueError(
            "Statistics cannot be taken from an array that is being traced, mapped or "
            "exported, or from a meta tensor: they would be those of one example, or "
            "of none. Fit beforehand, on real data. For torch, to_torch makes a module."
        )
    if devices.is_tensor(batch.values):
        batch = replace(batch, values=devices.detached(batch.values))
    engine, batch, _ = choose_engine(batch)
    return engine, batch


def _refuse_weightless_infinity(engine: Engine, batch: Batch) -> None:
    """Raise InfinityError for an infinite value that a weight of 0 would conceal.

    Engines may skip rows of weight 0, but infinity there is still an error. A weight
    can also round to 0 when it is divided by a ``weight_unit`` above 1.
    """
    may_skip_rows = batch.has_zero_weight or batch.weight_unit > 1
    if may_skip_rows and devices.is_floating(batch.values):
        _find_finite_extrema(engine, replace(batch, weight=None))


def _find_finite_extrema(engine: Engine, batch: Batch) -> np.ndarray:
    """Return the weight, the minimum and the maximum, in shape (3, channels), or raise
    an InfinityError with the channels that hold infinity."""
    result = engine.extrema(batch)
    # An empty channel runs from +inf down to -inf, so the signs matter.
    is_infinite = (result[1] == -np.inf) | (result[2] == np.inf)
    if is_infinite.any():
        channels = tuple(np.flatnonzero(is_infinite).tolist())
        raise InfinityError("X contains infinity.", channels)
    return result
