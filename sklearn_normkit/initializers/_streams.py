"""The random number generators of clstm and ROOT, for reproducing their weights."""

import math
import os
from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Self

import numpy as np
from scipy.special import ndtri

from sklearn_normkit._saving import Versioned


class Stream(Versioned, ABC):
    """A generator that reproduces another system's sequence of uniform numbers.

    Each draw advances the sequence, so draws must be made one after another.
    """

    seed: float

    @abstractmethod
    def _draw_uniform(self, size: int) -> np.ndarray:
        """Return the next ``size`` numbers of the sequence, which lie in [0, 1)."""

    def _draw_normal(self, size: int) -> np.ndarray:
        """Return ``size`` standard normal draws, each from one uniform number."""
        # ndtri inverts the normal distribution function, and is infinite at 0 and 1.
        probabilities = self._draw_uniform(size).clip(2.0**-53, 1 - 2.0**-53)
        return np.asarray(ndtri(probabilities))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(seed={self.seed!r})"


class ClstmRandom(Stream):
    """clstm's generator, as a ``random_state``. For reproducing old models only.

    The next number is the fractional part of ``189843.9384938 u + 0.328340981343``.
    With :class:`ClstmInit` it gives clstm's weights bit for bit, in float32 and
    float64; mode ``"normal"`` agrees as far as two C libraries' logarithm and cosine
    do. Two faults make it unfit for new work:

    - Its period is 71,039 from nearly every seed, so a larger layer repeats itself.
    - Its "normal" number is ``-2 ln(u1) cos(2 pi u2)``, Box and Muller's formula
      without the square root, which has variance 4 and heavy tails. Only
      ``ClstmInit("normal")`` draws these; other initializers get true normal numbers.

    Parameters
    ----------
    seed : float, default=0.1
        The starting state.

    Examples
    --------
    >>> from sklearn_normkit import ClstmInit, ClstmRandom
    >>> ClstmInit("pos", scale=1)(2, random_state=ClstmRandom()).tolist()
    [0.7221903613462928, 0.7908812221430708]
    """

    _MULTIPLIER = 189843.9384938
    _INCREMENT = 0.328340981343

    def __init__(self, seed: float = 0.1) -> None:
        # From a huge seed the first step would overflow. NaN fails this test too.
        if not isinstance(seed, Real) or not abs(float(seed)) < 1e300:
            raise ValueError(
                "The seed of ClstmRandom must be a finite number of size below 1e300, "
                f"got {seed!r}."
            )
        self.seed = float(seed)
        self._state: float = self.seed

    @classmethod
    def from_environment(cls) -> Self:
        """Start from the environment variable ``seed``, or else 0.1, as clstm does.

        Returns
        -------
        stream : ClstmRandom
            A new stream. Text that is not a number is an error; clstm reads it as 0.
        """
        text = os.environ.get("seed")  # noqa: SIM112
        if text is None:
            return cls()
        try:
            return cls(float(text))
        except ValueError as error:
            raise ValueError(
                f"The environment variable 'seed' holds {text!r}, which is not a "
                "usable number. Set it to one such as 0.1, or unset it."
            ) from error

    def _draw_uniform(self, size: int) -> np.ndarray:
        """Return the next ``size`` numbers of the clstm library's RNG, in [0, 1)."""
        values = np.empty(size)
        state = self._state
        for index in range(size):
            state = self._MULTIPLIER * state + self._INCREMENT
            state -= math.floor(state)
            values[index] = state
        self._state = state
        return values

    def _draw_heavy_tailed(self, size: int) -> np.ndarray:
        """Return ``size`` of the numbers that clstm draws in place of normal ones.

        clstm leaves the square root out of Box and Muller's formula, so these have
        variance 4 and heavy tails.
        """
        u1, u2 = self._draw_uniform(2 * size).reshape(size, 2).T
        return np.asarray(-2 * np.log(u1) * np.cos(2 * np.pi * u2))


class RootRandom(Stream):
    """ROOT's ``TRandom3``, as a ``random_state``, for reproducing TMVA's weights.

    :class:`GlorotUniform` and :class:`FanInUniform` then give the float64 weights of
    TMVA's CPU back end bit for bit. TMVA fills an ``(out, in)`` matrix column by
    column, so draw the shape ``(in, out)`` and transpose. In float32 the last bit may
    differ, because TMVA rounds its bound first. Normal draws have ROOT's distribution
    but not its values, since ROOT derives them by another algorithm.

    Parameters
    ----------
    seed : int, default=4357
        Taken modulo 2**32. As in ROOT, 0 asks for a fresh, unrepeatable seed.

    Examples
    --------
    >>> from sklearn_normkit import GlorotUniform, RootRandom
    >>> GlorotUniform()((3, 2), random_state=RootRandom(42)).T.round(4)
    array([[-0.2749,  0.9875,  0.5083],
           [ 0.6497, -0.6936,  0.6128]])
    """

    def __init__(self, seed: int = 4357) -> None:
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(
                f"The seed of RootRandom must be an integer, 0 or more, got {seed!r}."
            )
        self.seed = int(seed)
        # As in ROOT, 0 asks for a fresh seed.
        twister_seed = None
        if self.seed != 0:
            twister_seed = self.seed % 2**32
        self._twister: np.random.RandomState = np.random.RandomState(twister_seed)

    def _draw_uniform(self, size: int) -> np.ndarray:
        """Return the next ``size`` numbers in (0, 1) of ``TRandom3``, ROOT's RNG."""
        words = np.empty(0, np.uint32)
        while words.size < size:
            n_missing = size - words.size
            new_words = self._twister.randint(0, 2**32, n_missing, dtype=np.uint32)
            # TRandom3 skips the zeros that its Mersenne Twister gives.
            words = np.concatenate([words, new_words[new_words != 0]])
        return words * 2.0**-32
