"""Masks, weights and other containers, beside our own fit of a plain float32 table."""

import numpy as np
import polars as pl

from sklearn_normkit import StandardizeStrategy

from measure import Workload
from targets import RNG, SEQUENCES, normal, sized, steps_of


def workloads(options):
    plain = normal(sized(options.scale, 64))

    def case(name, X, mean, fit=None, **params):
        return Workload(
            f"Fit, {name}",
            lambda: StandardizeStrategy(**params).fit(X, **fit or {}).mean_,
            {"our plain fit": lambda: StandardizeStrategy().fit(plain)},
            *(None, 1 / 2, 1 / 1.25),
            shape=X.shape,
            expected=mean,
        )

    for width in (64, 3, 301):
        yield from tables(case, normal(sized(options.scale, width)))
    for rest in SEQUENCES:
        yield from sequences(case, normal(sized(options.scale, *rest)))


def tables(case, X):
    keep = RNG.random(X.shape, dtype=np.float32) > 0.1
    rows, weight = keep[:, 0].copy(), RNG.uniform(0.5, 2, len(X))

    def mean(where=True):
        return lambda: X.mean(0, float, where=where)

    yield case("a mask for each entry", X, mean(keep), {"mask": keep})
    yield case("a mask for each row", X, mean(rows[:, None]), {"mask": rows})
    yield case("numpy.ma", np.ma.MaskedArray(X, ~keep), mean(keep))
    yield case("NaN", np.where(keep, X, np.nan), mean(keep))
    weights = {"sample_weight": weight}
    yield case("weights", X, lambda: weight @ X / weight.sum(), weights)
    yield case("float16", X.astype(np.float16), mean())
    yield case("polars frame", pl.DataFrame(X), mean())


def sequences(case, X):
    steps = steps_of(X)
    padded = np.where(steps[:, None], X, -999)
    last = np.ascontiguousarray(padded.mT)

    def mean():
        return X.mean((0, 2), float, where=steps[:, None])

    yield case("mask=, channels first", padded, mean, {"mask": steps})
    yield case("mask=, channels last", last, mean, {"mask": steps}, channel_axis=-1)
    yield case("mask_value, channels first", padded, mean, mask_value=-999)
    yield case("mask_value, channels last", last, mean, mask_value=-999, channel_axis=2)
