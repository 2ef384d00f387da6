"""Single rows and small fits, where all the time is Python's."""

import numpy as np
import pandas as pd
import polars as pl
from sklearn.preprocessing import StandardScaler

from sklearn_normkit import StandardizeStrategy

from measure import Workload
from targets import both_composers, moments, normal


def workloads(options):
    for width in (20, 7, 61):
        X = normal((1000, width), np.float64)
        names = [f"c{at}" for at in range(width)]
        yield row("an array", X, X[:1], 15, 30)
        yield row("a list", X, X[:1].tolist(), 5, 20)
        for frame in (pd.DataFrame(X, columns=names), pl.DataFrame(X, names)):
            library = type(frame).__module__.partition(".")[0]
            yield row(library, frame, frame[:1], 5, 20)
            yield through_a_hybrid(library, frame, names)
    yield small_fit(normal((1000, 20), np.float64))


def row(kind, X, one, *target):
    ours, theirs = StandardizeStrategy().fit(X), StandardScaler().fit(X)
    return Workload(
        f"One row, {kind}",
        lambda: ours.transform(one),
        {"StandardScaler": lambda: theirs.transform(one)},
        *(None, *target),
        shape=X.shape[1:],
    )


def through_a_hybrid(library, frame, names):
    ours, theirs = both_composers(names[:-1:2], names[1:-1:2])
    ours, theirs, one = ours.fit(frame), theirs.fit(frame), frame[:1]
    return Workload(
        f"One row through the hybrid, {library}",
        lambda: ours.transform(one),
        {"ColumnTransformer": lambda: theirs.transform(one)},
        *(None, 5, 20),
        compared=lambda y: np.sort(np.asarray(y)),
        shape=frame.shape[1:],
    )


def small_fit(X):
    return Workload(
        "Fit, 1,000 x 20",
        lambda: moments(StandardizeStrategy().fit(X)),
        {"StandardScaler": lambda: moments(StandardScaler().fit(X))},
        *(None, 6, 10),
    )
