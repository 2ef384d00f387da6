"""What CuPy needs of the portable engine. The laws of tests/scalers run on its
stand-in too, as the backend "cupy-simulated"."""

import pytest
from numpy.testing import assert_allclose

from sklearn_normkit._engines import devices, gpu

from backends import simulate_cupy
from reference import SCALERS, expected_statistics, statistics


@pytest.mark.parametrize("shape", [(6, 3, 96, 96), (40_000, 3), (9_000, 3, 4)])
@pytest.mark.parametrize("kind", SCALERS)
def test_no_reduction_leaves_much_to_one_thread_block(monkeypatch, rng, kind, shape):
    """CuPy gives each result one block, and CUB takes only the last axis."""
    X = rng.normal(size=shape)
    data, lengths = simulate_cupy(monkeypatch)(X), []
    xp = devices.namespace(data)

    def watched(reduce):
        def run(array, axis, **options):
            is_last = axis == array.ndim - 1
            lengths.append(array.shape[axis] / (4096 if is_last else 256))
            return reduce(array, axis=axis, **options)

        return run

    for name in ("sum", "min", "max"):
        monkeypatch.setattr(xp, name, watched(getattr(xp, name)))
    monkeypatch.setattr(gpu, "accepts", lambda batch: False)
    assert_allclose(statistics(kind().fit(data)), expected_statistics(kind, X), 1e-10)
    assert 0 < max(lengths) <= 1
