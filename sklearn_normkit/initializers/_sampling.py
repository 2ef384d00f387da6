"""From a ``random_state`` to an array of rounded draws, block by block."""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit.initializers._precision import Precision
from sklearn_normkit.initializers._streams import Stream

Randomness: TypeAlias = np.random.RandomState | np.random.Generator | Stream
RandomStateLike: TypeAlias = int | Randomness | None

# Changing this changes the weights that a seed gives to any larger array.
BLOCK = 2**18


class Source(NamedTuple):
    """Functions of a count that give uniform and standard normal float64 draws."""

    uniform: Callable[[int], np.ndarray]
    normal: Callable[[int], np.ndarray]


Draw: TypeAlias = Callable[[Source, int], np.ndarray]
"""Gives that many independent float64 values."""


def check_randomness(random_state: RandomStateLike) -> Randomness:
    """As scikit-learn's ``check_random_state``, but None is never the global state."""
    if random_state is None:
        return np.random.default_rng()
    if isinstance(random_state, Randomness):
        return random_state
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return np.random.RandomState(random_state)
    raise ValueError(
        "random_state must be None, an integer from 0 to 2**32 - 1, a RandomState, "
        f"a Generator, a ClstmRandom or a RootRandom; got {random_state!r}."
    )


def source_of(randomness: Randomness) -> Source:
    """The draws that ``randomness`` offers."""
    if isinstance(randomness, Stream):
        return Source(randomness._uniform, randomness._normal)
    return Source(randomness.random, randomness.standard_normal)


def sample(
    draw: Draw,
    size: int,
    randomness: Randomness,
    precision: Precision,
    bounds: tuple[float, float] | None = None,
) -> np.ndarray:
    """``size`` draws, rounded to ``precision`` without crossing ``bounds``."""
    values = np.empty(size, precision.holder)
    limits = None if bounds is None else precision.inside(*bounds)

    def fill(start: int, randomness: Randomness) -> None:
        block = values[start : start + BLOCK]
        with np.errstate(all="ignore"):
            precision.store(draw(source_of(randomness), block.size), block)
        if limits is not None:
            block.clip(*limits, out=block)

    starts = range(0, size, BLOCK)
    if size <= BLOCK or isinstance(randomness, Stream):
        for start in starts:
            fill(start, randomness)
        return values

    # Each block has a generator of its own, so the thread count changes no bit.
    # SFC64 gives normal draws a quarter faster than PCG64.
    entropy = int.from_bytes(randomness.bytes(16), "little")

    def fill_apart(start: int) -> None:
        seed = np.random.SeedSequence(entropy, spawn_key=(start,))
        fill(start, np.random.Generator(np.random.SFC64(seed)))

    for _ in ordered_map(fill_apart, starts):
        pass
    return values
