"""Initial weights for neural networks, in any array library."""

from sklearn_normkit.initializers._distributions import (
    ClstmInit,
    Normal,
    TruncatedNormal,
    Uniform,
)
from sklearn_normkit.initializers._streams import ClstmRandom, RootRandom
from sklearn_normkit.initializers._structured import (
    Constant,
    Identity,
    Ones,
    Orthogonal,
    Zeros,
)
from sklearn_normkit.initializers._variance_scaling import (
    FanInUniform,
    GlorotNormal,
    GlorotUniform,
    HeNormal,
    HeUniform,
    LecunNormal,
    LecunUniform,
    VarianceScaling,
)

__all__ = [
    "ClstmInit",
    "ClstmRandom",
    "Constant",
    "FanInUniform",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Identity",
    "LecunNormal",
    "LecunUniform",
    "Normal",
    "Ones",
    "Orthogonal",
    "RootRandom",
    "TruncatedNormal",
    "Uniform",
    "VarianceScaling",
    "Zeros",
]
