"""The workloads that have a target, each beside the fastest peers that we know."""

from importlib.util import find_spec
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInputHybrid,
    StandardizeStrategy,
    TruncatedNormal,
)
from sklearn_normkit._engines import choice, compiled

from measure import Workload, threaded_copy, threaded_read

RNG = np.random.default_rng(0)


def normal(shape, dtype=np.float32):
    values = RNG.standard_normal(shape, dtype=dtype)
    values *= 3
    values += 10
    return values


def moments(scaler):
    return scaler.mean_, scaler.scale_


def extremes(scaler):
    return scaler.data_min_, scaler.data_max_


def some_rows(result):
    return np.asarray(result[::997])


def workloads(options):
    scale = options.scale
    rows = int(1_000_000 * scale)
    for dtype, count, must in ((np.float32, rows, 15), (np.float64, rows // 2, 10)):
        yield from tables(normal((count, 64), dtype), must)
    yield images(normal((max(int(425 * scale), 2), 3, 224, 224)))
    shape = (max(int(1700 * scale), 2), 224, 224, 3)
    yield byte_images(RNG.integers(0, 256, shape, dtype=np.uint8))
    yield sequences(normal((int(53_000 * scale), 12, 100)))
    yield hybrid(pd.DataFrame(normal((int(800_000 * scale), 40), np.float64)))
    yield from small(normal((1000, 20), np.float64))
    if find_spec("torch"):
        yield truncated_normal((int(4096 * scale), 4096))
    yield portable(normal((rows, 64)))


def tables(X, must):
    read = threaded_read(X)
    yield Workload(
        f"Standardize fit, {X.dtype} table",
        lambda: moments(StandardizeStrategy().fit(X)),
        {"StandardScaler": lambda: moments(StandardScaler().fit(X))},
        *(read, must, 2 * must),
    )
    yield Workload(
        f"Min-max fit, {X.dtype} table",
        lambda: extremes(MinMaxStrategy().fit(X)),
        {"MinMaxScaler": lambda: extremes(MinMaxScaler().fit(X))},
        *(read, 5, 7),
    )
    for name, ours, theirs in (
        ("Standardize", StandardizeStrategy().fit(X), StandardScaler().fit(X)),
        ("Min-max", MinMaxStrategy().fit(X), MinMaxScaler().fit(X)),
    ):
        yield Workload(
            f"{name} transform, {X.dtype} table",
            lambda ours=ours: ours.transform(X),
            {type(theirs).__name__: lambda theirs=theirs: theirs.transform(X)},
            *(threaded_copy(X), 3, 4),
            compared=some_rows,
        )


def images(X):
    axes = (0, 2, 3)
    peers = {"NumPy": lambda: (X.mean(axes), X.std(axes))}
    if find_spec("torch"):
        import torch

        tensor = torch.from_numpy(X)

        def var_mean():
            variance, mean = torch.var_mean(tensor, axes, correction=0)
            return mean.numpy(), variance.sqrt().numpy()

        def batch_norm():
            mean, variance = torch.batch_norm_update_stats(tensor, None, None, 0)
            return mean.numpy(), variance.sqrt().numpy()

        peers |= {"var_mean": var_mean, "batch_norm_update_stats": batch_norm}
    return Workload(
        "Fit, float32 NCHW images",
        lambda: moments(StandardizeStrategy().fit(X)),
        *(peers, threaded_read(X), 3.5, 7),
        tolerance=1e-2,  # the peers sum in float32
    )


def byte_images(X):
    def bincount():
        counts = np.stack([np.bincount(X[..., c].ravel(), None, 256) for c in range(3)])
        shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256)
        mean = shares @ levels
        return mean, np.sqrt(shares @ levels**2 - mean**2)

    return Workload(
        "Fit, uint8 NHWC images",
        lambda: moments(StandardizeStrategy(channel_axis=-1).fit(X)),
        {
            "bincount": bincount,
            "StandardScaler": lambda: moments(StandardScaler().fit(X.reshape(-1, 3))),
        },
        *(threaded_read(X), 10, 30),
    )


def sequences(X):
    mask = np.arange(100) < RNG.integers(20, 101, (len(X), 1))
    where = {"axis": (0, 2), "where": mask[:, None], "dtype": np.float64}

    def kept_steps():
        return moments(StandardScaler().fit(X.transpose(0, 2, 1)[mask]))

    return Workload(
        "Fit, (N, C, T) sequences, 40% masked",
        lambda: moments(StandardizeStrategy().fit(X, mask=mask)),
        {
            "NumPy": lambda: (X.mean(**where), X.std(**where)),
            "StandardScaler": kept_steps,
        },
        *(threaded_read(X), 10, 18),
    )


def hybrid(frame):
    frame = frame.add_prefix("c")
    first, second = list(frame.columns[:20]), list(frame.columns[20:35])
    ours = [("a", StandardizeStrategy(), first), ("b", MinMaxStrategy(), second)]
    theirs = [("a", StandardScaler(), first), ("b", MinMaxScaler(), second)]
    peer = ColumnTransformer(theirs, remainder="passthrough")
    framed = ColumnTransformer(theirs, remainder="passthrough")
    framed.set_output(transform="pandas")
    return Workload(
        "Hybrid fit_transform, 40-column frame",
        lambda: MultiInputHybrid(ours).fit_transform(frame),
        {
            "ColumnTransformer": lambda: peer.fit_transform(frame),
            "ColumnTransformer to pandas": lambda: framed.fit_transform(frame),
        },
        *(threaded_copy(frame.to_numpy()), 2, 4),
        compared=some_rows,
    )


def small(X):
    ours, theirs, row = StandardizeStrategy().fit(X), StandardScaler().fit(X), X[:1]
    yield Workload(
        "Transform of one row",
        lambda: ours.transform(row),
        {"StandardScaler": lambda: theirs.transform(row)},
        *(None, 15, 30),
    )
    yield Workload(
        "Fit, 1,000 x 20",
        lambda: moments(StandardizeStrategy().fit(X)),
        {"StandardScaler": lambda: moments(StandardScaler().fit(X))},
        *(None, 3, 8),
    )


def truncated_normal(shape):
    import torch

    init = TruncatedNormal(1.0)
    return Workload(
        "Truncated normal, 16M float32",
        lambda: init(shape, random_state=0, dtype=np.float32),
        {
            "trunc_normal_": lambda: torch.nn.init.trunc_normal_(
                torch.empty(shape)
            ).numpy()
        },
        *(None, 3, 8),
        tolerance=1e-2,
        compared=lambda W: (W.mean(), W.std(), W.min(), W.max()),
    )


def portable(X):
    def fit():
        with (
            mock.patch.object(compiled, "kernels", None),
            mock.patch.object(choice, "_warned", True),
        ):
            return moments(StandardizeStrategy().fit(X))

    return Workload(
        "Standardize fit, no compiled engine",
        fit,
        {"StandardScaler": lambda: moments(StandardScaler().fit(X))},
        *(threaded_read(X), 2, 4),
    )
