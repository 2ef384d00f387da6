"""JAX arrays that are sharded, or under `jax.jit`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from sklearn_normkit import HeNormal, MinMaxStrategy, StandardizeStrategy
from sklearn_normkit._engines.portable import fusing

from reference import SCALERS, expected_statistics, expected_transform, statistics

jax = pytest.importorskip("jax")


@pytest.fixture(params=["Auto", "Explicit"])
def shard(request):
    kinds = (getattr(jax.sharding.AxisType, request.param),)
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("all",), axis_types=kinds)
    assert mesh.size == 4

    def put(array, axis=0):
        spec = jax.sharding.PartitionSpec(*[None] * axis, "all")
        return jax.device_put(array, jax.sharding.NamedSharding(mesh, spec))

    return put


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", SCALERS)
def test_sharded_arrays(shard, rng, kind, axis):
    X = rng.normal(50, 4, (12, 3 + axis, 5)).astype("f4")
    X[3, 1, 2] = np.nan
    keep, weight = rng.random((12, 1, 5)) < 0.8, rng.integers(0, 4, 12).astype("f4")
    data, scaler = shard(X, axis), kind()
    mask, weights = (keep, weight) if axis else (shard(keep), shard(weight))
    result = scaler.fit_transform(data, sample_weight=weights, mask=mask)
    expected = expected_statistics(kind, X, 1, keep, weight)
    assert_allclose(statistics(scaler), expected, 1e-5)
    scaled = np.where(keep, expected_transform(kind, X, expected), 0)
    assert_allclose(result, scaled, atol=1e-5)
    assert result.sharding.is_equivalent_to(data.sharding, 3)
    back = jax.jit(scaler.inverse_transform)(result, mask=mask)
    assert_allclose(back, np.where(keep, X, 0), 1e-6)


def test_a_long_sharded_sum_is_accurate(shard, rng):
    X = rng.normal(1000, 1, (2**20, 3)).astype("f4")
    X[:, 2] = 0.1
    found = statistics(StandardizeStrategy().fit(shard(X)))
    expected = expected_statistics(StandardizeStrategy, X)
    assert_allclose(found, expected, 1e-6, 1e-30)


def test_what_is_made_beside_a_sharded_array_is_replicated(shard, rng):
    X = shard(rng.normal(size=(8, 3)).astype("f4"))
    weights = HeNormal()((3, 5), random_state=0, like=X)
    assert_array_equal(weights, HeNormal()((3, 5), random_state=0, dtype="f4"))
    with config_context(array_api_dispatch=True):
        scaler = StandardizeStrategy().fit(X)
        assert_allclose(np.std(np.asarray(scaler.transform(X)), axis=0), 1, 1e-6)
    for array in (weights, scaler.mean_):
        assert array.sharding.is_fully_replicated
        assert array.devices() == X.devices()


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("ends", [(0, 1), (-0.3, 0.1)])
def test_min_max_hits_its_ends_under_jit(rng, x64, ends):
    X = rng.normal(3, 2, (20, 400)).astype("f8" if x64 else "f4")
    with jax.enable_x64(x64):
        result = np.asarray(jax.jit(MinMaxStrategy(ends).fit(X).transform)(X))
    assert_array_equal(result.min(axis=0), X.dtype.type(ends[0]))
    assert_array_equal(result.max(axis=0), X.dtype.type(ends[1]))


def test_jit_divides_as_numpy_does(rng):
    X = rng.normal(3, 2, (50, 40))
    scaler = StandardizeStrategy().fit(X)
    with jax.enable_x64(True):
        assert_array_equal(jax.jit(scaler.transform)(X), scaler.transform(X))


def test_float32_at_an_offset_under_jit():
    X = np.float32([[1e6], [1e6 + 1], [1e6 + 1]])
    result = jax.jit(StandardizeStrategy().fit(X).transform)(X)
    assert_allclose(result[:, 0], np.array([-2, 1, 1]) / 2**0.5, 3e-7)


def test_bytes_come_back_under_jit(rng):
    X = rng.integers(0, 256, (40, 5), dtype="uint8")
    scaler = StandardizeStrategy().fit(X)

    def restore(scaled):
        return scaler.inverse_transform(scaled, dtype="uint8")

    scaled = scaler.transform(jax.numpy.asarray(X))
    assert_array_equal(np.asarray(jax.jit(restore)(scaled)), X, strict=True)
    assert not jax.jit(restore)(scaled * np.nan).any()
    with pytest.raises(ValueError, match="holds NaN"):
        restore(scaled * np.nan)


def test_the_gradient_is_whole_at_the_ends_of_the_range():
    scaler = MinMaxStrategy(clip=True).fit([[0], [4]])
    X = jax.numpy.array([[0.0], [1], [4], [5]])
    gradient = jax.grad(lambda X: scaler.transform(X).sum())(X)
    assert_array_equal(gradient[:, 0], [0.25, 0.25, 0.25, 0])


def test_a_transform_is_fused(monkeypatch, rng):
    X = jax.numpy.asarray(rng.normal(size=(4096, 64)))
    scaler, jitted, moved = StandardizeStrategy().fit(X), fusing.compile_with_jax, []

    def counted(function):
        def run(*arguments):
            code = jitted(function).lower(*arguments).compile()
            moved.append(code.cost_analysis()["bytes accessed"] / X.nbytes)
            return jitted(function)(*arguments)

        return run

    monkeypatch.setattr(fusing, "compile_with_jax", counted)
    scaler.inverse_transform(scaler.transform(X))
    assert len(moved) == 2
    assert max(moved) < 4  # one pass for the map, and one to look for infinity


def test_fitting_under_jit_is_refused():
    with pytest.raises(ValueError, match=r"traced.*Fit beforehand"):
        jax.jit(StandardizeStrategy().fit_transform)(jax.numpy.eye(2))
