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

    Raises InfinityError if a value that is not hidden is infinite.
    """
    if batch.size == 0:
        return Extrema.empty(batch.channels)
    with devices.use_device(batch.values), np.errstate(over="ignore"):
        engine, batch = _prepare_for_statistics(batch)
        _refuse_weightless_infinity(engine, batch)
        if batch.weight_unit != 1:
            # In other units, a weight far below the largest could round to 0.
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
    Raises InfinityError if a value that is not hidden is infinite.
    """
    if batch.size == 0:
        return Moments.empty(batch.channels)
    if type(batch) is Batch and batch.axis == 1 and not batch.is_marked:
        result = small_table_moments(batch.values)
        if result is not None:
            return result
    with devices.use_device(batch.values):
        engine, batch = _prepare_for_statistics(batch)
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
    """Return a batch's moments, summed in its weight unit but with the true weights.

    Channels of extreme magnitude are computed again in a safe unit, but only those that
    the booleans ``wanted`` select. The moments of the others may be wrong.
    """
    precision = Precision.for_batch(batch)
    shift = _guess_shift(engine, batch, precision)
    result, squares = _sum_until_shift_settles(engine, batch, precision, shift)
    out_of_range = precision.find_out_of_range(result, squares) & wanted
    if np.count_nonzero(out_of_range):
        result = _redo_extreme_channels(engine, batch, precision, result, out_of_range)
    if batch.weight_unit != 1:
        result = result._replace(weight=result.weight * batch.weight_unit)
    return result


def _guess_shift(engine: Engine, batch: Batch, precision: Precision) -> np.ndarray:
    """Return a finite number near the mean of each channel, to shift its values by."""
    if engine.TRAITS.first_shift is not None:
        return engine.TRAITS.first_shift(batch)
    # A subsample of a sharded array would be gathered, and one of cells miss most.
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
    """Pass over the batch until each channel's shift is near enough to its mean.

    Returns the moments of ``x * unit`` (of x, if ``unit`` is None), and the sums of
    squares about the last shift, by which underflow can be detected.
    """
    near_enough = _NEAR_SHIFT
    if engine.TRAITS.compensates_sums and unit is None:
        near_enough = _NEAR_SHIFT_IF_COMPENSATED
    next_shift = first_shift
    for _ in range(_MOST_PASSES):
        shift = next_shift
        sums = engine.shifted_sums(batch, shift, unit)
        weight = sums[0]
        squares = sums[2]
        # The floor makes an empty channel give zeros.
        divisor = np.maximum(weight, _SMALLEST_FLOAT)
        residual = sums[1] / divisor
        bias = residual * residual
        variance = squares / divisor - bias
        is_far = bias > variance * near_enough
        if not np.count_nonzero(is_far):
            break
        next_shift = np.where(is_far, precision.round_shift(shift + residual), shift)
        if (next_shift == shift).all():
            break
    if engine.TRAITS.reports_stored_weight:
        # A channel of only implicit zeros has no squares that could have underflowed.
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
    """Return a batch's moments, where each channel whose squares were ``out_of_range``
    in the first result is scaled by a power of two that brings its values near 1."""
    # Infinity puts the squares out of range too, and is an error.
    _refuse_weightless_infinity(engine, batch)
    _, low, high = _find_finite_extrema(engine, batch)
    magnitude = np.maximum(-low, high)
    # A channel of zeros has no squares, and is right as it is.
    needs_scaling = out_of_range & (magnitude > 0)
    if not needs_scaling.any():
        return first_result
    exponent = np.where(needs_scaling, precision.choose_exponent(magnitude), 0)
    unit = np.ldexp(1.0, -exponent)
    shift = np.where(needs_scaling, low * unit, first_result.shift)
    scaled, _ = _sum_until_shift_settles(
        engine, batch, precision.for_scaled_values(), shift, unit
    )
    # The two parts are added before scaling back, or the residual might overflow.
    mean = scaled.shift + scaled.residual
    residual = scaled.residual - (mean - scaled.shift)
    return Moments(
        scaled.weight, mean / unit, residual / unit, scaled.variance, exponent
    )


def _redo_light_channels(engine: Engine, batch: Batch, result: Moments) -> Moments:
    """Return the moments ``result``, with the light channels computed again.

    A channel is light if all its weights lie so far below the batch's weight unit that
    their products lose digits. It is summed again in a smaller weight unit.
    """
    precision = Precision.for_batch(batch)
    negligible = 2.0 ** (precision.info.minexp // 3)
    is_light = result.weight / batch.weight_unit < negligible
    if not np.count_nonzero(is_light):
        return result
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
    """Raise InfinityError for infinity in a batch with weights that an engine may skip.

    A weight that is 0, or rounds to 0 in its unit, does not hide its row, so infinity
    there is still an error.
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
