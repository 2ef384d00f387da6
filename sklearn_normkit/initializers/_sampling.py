"""From a ``random_state`` to an array of rounded draws, block by block."""

import math
import sys
from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from sklearn_normkit._engines.threads import ordered_map
from sklearn_normkit.initializers._precision import Precision
from sklearn_normkit.initializers._streams import Stream

if TYPE_CHECKING:
    import torch

Randomness: TypeAlias = np.random.RandomState | np.random.Generator | Stream
RandomStateLike: TypeAlias = "int | Randomness | torch.Generator | None"

# Changing this changes the weights that a seed gives to any larger array.
BLOCK = 2**18
_CACHED = 2**17  # draws whose work space fits a core's cache


class Source(NamedTuple):
    """Functions of a count that give uniform and standard normal float64 draws."""

    uniform: Callable[[int], np.ndarray]
    normal: Callable[[int], np.ndarray]


Draw: TypeAlias = Callable[[Source, int], np.ndarray]
"""Gives that many independent float64 values."""


class QuickGenerator(np.random.Generator):
    """A generator whose normal draws have float32's digits, for whole networks.

    Box and Muller's transform runs in SIMD instructions, in a fifth of the time of
    NumPy's own method, which takes twice as long as torch's. It reaches 6.7 standard
    deviations.
    """

    def box_muller(self, size: int) -> np.ndarray:
        """Standard normal draws, as float64."""
        values = np.empty(size)
        self.normal_into(values, 1.0)
        return values

    def normal_into(self, out: np.ndarray, std: float) -> None:
        """Fill a flat array with normal draws, computed in float32."""
        for start in range(0, out.size, _CACHED):
            piece = out[start : start + _CACHED]
            half = (piece.size + 1) // 2
            words = self.bit_generator.random_raw(half).view(np.uint32)
            radius, angle = words.astype(np.float32).reshape(2, half)
            radius += 0.5
            radius *= 2.0**-32
            np.log(radius, out=radius)
            radius *= -2
            np.sqrt(radius, out=radius)
            radius *= std
            angle *= math.tau * 2.0**-32
            rest = piece.size - half
            np.multiply(np.cos(angle), radius, out=piece[:half])
            np.multiply(np.sin(angle[:rest]), radius[:rest], out=piece[half:])


def check_randomness(random_state: RandomStateLike) -> Randomness:
    """As scikit-learn's ``check_random_state``, but None is never the global state."""
    if random_state is None:
        return np.random.default_rng()
    if isinstance(random_state, Randomness):
        return random_state
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return np.random.RandomState(int(random_state))
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(random_state, torch.Generator):
        where = random_state.device
        seed = torch.randint(2**32, (4,), generator=random_state, device=where)
        return np.random.default_rng(seed.tolist())
    raise ValueError(
        "random_state must be None, an integer from 0 to 2**32 - 1, a RandomState, "
        "a Generator of NumPy or torch, a ClstmRandom or a RootRandom; got "
        f"{random_state!r}."
    )


def branches(randomness: Randomness, *, quick: bool) -> Callable[[int], Randomness]:
    """An independent generator for each number, so that threads can draw at once.

    A stream has one order of draws, so each of its branches is the stream itself.
    """
    if isinstance(randomness, Stream):
        return lambda _: randomness
    entropy = int.from_bytes(randomness.bytes(16), "little")
    kind = QuickGenerator if quick else np.random.Generator
    # SFC64 gives normal draws a quarter faster than PCG64.
    return lambda key: kind(
        np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=(key,)))
    )


def source_of(randomness: Randomness) -> Source:
    """The draws that ``randomness`` offers."""
    if isinstance(randomness, Stream):
        return Source(randomness._uniform, randomness._normal)
    if isinstance(randomness, QuickGenerator):
        return Source(randomness.random, randomness.box_muller)
    return Source(randomness.random, randomness.standard_normal)


def sample(
    draw: Draw,
    out: np.ndarray,
    randomness: Randomness,
    precision: Precision,
    limits: tuple[np.floating, np.floating] | None = None,
) -> None:
    """Fill the flat array ``out`` with draws, rounded and then held to ``limits``."""

    def fill(block: np.ndarray, randomness: Randomness) -> None:
        precision.store(draw(source_of(randomness), block.size), block, limits)

    in_blocks(fill, out, randomness)


def in_blocks(
    fill: Callable[[np.ndarray, Any], None], out: np.ndarray, randomness: Randomness
) -> None:
    """Call ``fill`` on each block of ``out``, with randomness of the kind given."""

    def fill_from(start: int, randomness: Randomness) -> None:
        with np.errstate(all="ignore"):
            fill(out[start : start + BLOCK], randomness)

    starts = range(0, out.size, BLOCK)
    if out.size <= BLOCK or isinstance(randomness, Stream):
        for start in starts:
            fill_from(start, randomness)
        return

    # Each block has a generator of its own, so the thread count changes no bit.
    branch = branches(randomness, quick=isinstance(randomness, QuickGenerator))
    for _ in ordered_map(lambda start: fill_from(start, branch(start)), starts):
        pass
