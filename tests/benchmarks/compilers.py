"""The installed kernels beside another build of them, which --kernels names."""

from importlib import util
from unittest import mock

import numpy as np
from scipy import sparse

import sklearn_normkit as nk
from sklearn_normkit._engines.kernels import loading

from measure import Workload
from targets import RNG, normal, sized, steps_of


def calls(scale):
    S, M = nk.StandardizeStrategy, nk.MinMaxStrategy
    X, cube = normal(sized(scale, 64)), normal(sized(scale, 13, 250))
    keep, weight = RNG.random(X.shape, np.float32) > 0.1, RNG.random(len(X))
    tables = {"float32": X, "NaN": np.where(keep, X, np.nan)}
    tables |= {name: abs(X).astype(name) for name in ("f8", "f2", "u1", "i2", "i8")}
    for kind in (S, M, nk.RobustStrategy):
        name = kind.__name__
        for dtype, table in tables.items():
            scaler = kind().fit(table)
            yield f"{name} fit, {dtype}", lambda s=scaler, t=table: s.fit(t)
            if kind is not nk.RobustStrategy:
                yield f"{name}, {dtype}", lambda s=scaler, t=table: s.transform(t)
        yield f"{name} fit, masked", lambda k=kind: k().fit(X, mask=keep)
        yield f"{name} fit, weights", lambda k=kind: k().fit(X, sample_weight=weight)
    steps, clipping = steps_of(cube), M((-1, 1), clip=True).fit(X)
    padded, keys = cube * steps[:, None], RNG.integers(0, 9973, len(X))
    columns, csr = np.asfortranarray(X), sparse.csr_array(X[:100_000] * keep[:100_000])
    yield "Clipped and masked", lambda: clipping.transform(X, mask=keep)
    yield "Fit, sequences", lambda: S().fit(cube, mask=steps)
    yield "Fit, mask_value", lambda: S(mask_value=0).fit(padded)
    yield "Fit, CSR", lambda: S(with_mean=False).fit(csr)
    yield "PerSample", lambda: nk.PerSample().transform(cube)
    yield "PerSample, masked", lambda: nk.PerSample().transform(cube, mask=steps)
    yield "PerSample, min-max", lambda: nk.PerSample(M()).transform(cube)
    yield "PerGroup", lambda: nk.PerGroup(by=1).fit_transform((columns, keys))


def workloads(options):
    spec = util.spec_from_file_location(loading.kernels.__name__, options.kernels)
    other = util.module_from_spec(spec)
    spec.loader.exec_module(other)
    assert other.apply is not loading.kernels.apply

    for name, call in calls(options.scale):

        def with_other(call=call):
            with mock.patch.object(loading, "kernels", other):
                return call()

        peers = {"the other build": with_other}
        yield Workload(name, call, peers, compared=lambda _: 0)
