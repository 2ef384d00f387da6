"""Arrays of other libraries: where the work runs, and what comes home."""

import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
from sklearn_normkit._engines import compiled, devices, portable

from reference import expected_statistics, statistics


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_without_dispatch_the_model_is_plain_numpy(kind, library, rng):
    X = rng.normal(size=(40, 5))
    scaler = kind().fit(library(X))
    assert type(scaler.scale_) is np.ndarray
    saved = pickle.dumps(scaler)
    assert not any(name in saved for name in (b"torch", b"jax", b"cupy", b"strict"))
    expected = kind().fit_transform(X)
    assert_allclose(pickle.loads(saved).transform(X), expected, atol=library.tolerance)
    on_device = kind().fit(X).transform(library(X))
    assert_allclose(library.host(on_device), expected, atol=library.tolerance)


def test_with_dispatch_the_model_lives_with_x(kind, library, rng):
    X = rng.normal(size=(40, 5))
    with config_context(array_api_dispatch=True):
        scaler = kind().fit(library(X))
        expected = kind().fit(X).scale_
        for twin in (
            scaler,
            scaler.merge(scaler),
            clone(scaler).partial_fit(library(X)),
        ):
            assert_allclose(library.host(twin.scale_), expected, library.tolerance)
        for method in ("transform", "inverse_transform", "partial_fit"):
            with pytest.raises(
                ValueError, match=rf"{method}\(\) must use the same name"
            ):
                getattr(scaler, method)(X)
        with pytest.raises(ValueError, match="must use the same namespace"):
            kind().fit(X).transform(library(X))
        fixed = kind.from_stats(np.zeros(5), 2)
        assert_allclose(library.host(fixed.transform(library(X))), X / 2, 1e-6)
        assert_array_equal(library.host(fixed.fit(library(X)).n_samples_seen_), 0)


def test_masks_and_weights_follow_x(kind, library, rng):
    xp = pytest.importorskip("array_api_strict")
    X, weight = rng.normal(size=(40, 5)), rng.integers(1, 5, 40)
    keep = rng.random((40, 5)) < 0.8
    expected = expected_statistics(kind, X, 1, keep, weight)

    def elsewhere(array):
        return xp.asarray(array, device=xp.Device("device1"))

    for data, other in [
        (library(X), library),
        (library(X), elsewhere),
        (library(X), np.ndarray.tolist),
        (X, library),
    ]:
        scaler = kind().fit(data, sample_weight=other(weight), mask=other(1 * keep))
        assert_allclose(statistics(scaler), expected, atol=10 * library.tolerance)


def test_only_per_channel_results_come_home_and_equally_often(
    kind, library, rng, monkeypatch
):
    if library.name == "torch":
        monkeypatch.setattr(devices, "numpy_view", lambda array: None)
    monkeypatch.setattr(portable.blocking, "DEVICE_BLOCK", 200)
    # A kernel's first use on a GPU brings home a small case, to check the kernel.
    kind().fit_transform(library(rng.normal(9, 1, (40, 5))))
    to_host, trips = devices.to_host, {}
    for shape in ((40, 5), (400, 5), (40, 50)):
        X, sizes = library(rng.normal(9, 1, shape)), trips.setdefault(shape, [])

        def spy(array, sizes=sizes):
            if devices.is_non_numpy(array):
                sizes.append(np.prod(array.shape))
            return to_host(array)

        monkeypatch.setattr(devices, "to_host", spy)
        kind().fit_transform(X)
        assert max(sizes) == 3 * shape[1]
    assert len({len(sizes) for sizes in trips.values()}) == 1


def test_a_fit_asks_a_tensor_for_no_value(kind, torch, monkeypatch):
    def refuse(*args):
        raise AssertionError("A value was read, which waits for the device.")

    monkeypatch.setattr(devices, "numpy_view", lambda array: None)
    monkeypatch.setattr(portable.blocking, "DEVICE_BLOCK", 50)
    X = torch.arange(600.0).reshape(20, 3, 10)
    for name in ("__bool__", "__float__", "__int__", "item", "tolist"):
        monkeypatch.setattr(torch.Tensor, name, refuse)
    assert_array_equal(kind(mask_value=-1).fit(X).n_samples_seen_, 200)


def test_a_fit_needs_at_most_256_mib_on_a_device(kind, rng):
    xp = pytest.importorskip("array_api_strict")  # whose memory tracemalloc can see
    X = np.broadcast_to(rng.random(64, dtype="f4"), (250_000, 64))
    X, mask = xp.asarray(X), xp.asarray(np.broadcast_to(True, X.shape))
    tracemalloc.start()
    kind().fit(X, sample_weight=xp.ones(250_000), mask=mask)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 32 * 2**20 < peak < 256 * 2**20


def test_a_cpu_tensor_takes_the_compiled_engine_uncopied(kind, torch, monkeypatch):
    X, shared, readable = torch.rand(30, 4), [], compiled.reading.to_kernel_input

    def spy(values, keep_float16=False):
        shared.append(np.shares_memory(readable(values), X.numpy()))
        return readable(values)

    monkeypatch.setattr(compiled.reading, "to_kernel_input", spy)
    before = X.clone()
    assert isinstance(kind(copy=False).fit_transform(X), torch.Tensor)
    assert len(shared) >= 2
    assert all(shared)
    assert torch.equal(X, before)


@pytest.mark.parametrize("block", [7, 10**6])
def test_transforms_keep_autograd(torch, monkeypatch, block):
    monkeypatch.setattr(portable.blocking, "DEVICE_BLOCK", block)
    data = np.array([[0.0, 1], [2, 9], [np.inf, 5], [1, 3]])
    keep = np.isfinite(data)
    for scaler, slope in [
        (StandardizeStrategy(), 1 / np.std(data, axis=0, where=keep, mean=[[1, 4.5]])),
        (MinMaxStrategy((-1, 0.1), clip=True), 1.1 / np.array([2, 8])),
    ]:
        X = torch.tensor(data, requires_grad=True)
        result = scaler.fit_transform(X, mask=keep)
        result.sum().backward(retain_graph=True)
        assert_allclose(X.grad.numpy(), keep * slope)
        (round_trip,) = torch.autograd.grad(scaler.inverse_transform(result).sum(), X)
        assert_allclose(round_trip.numpy(), keep)


def test_jax_transforms_under_jit_and_grad():
    jax = pytest.importorskip("jax")
    scaler = StandardizeStrategy.from_stats([1, 2], [2, 4])
    X, mask = jax.numpy.ones((2, 2)), jax.numpy.array([1, 0])
    result = jax.jit(lambda X, mask: scaler.transform(X, mask=mask))(X, mask)
    assert_array_equal(result, [[0, -0.25], [0, 0]])
    assert_array_equal(jax.grad(lambda X: scaler.transform(X).sum())(X)[0], [0.5, 0.25])


@pytest.mark.parametrize(("name", "step"), [("bfloat16", 2**-7), ("float16", 2**-10)])
@pytest.mark.parametrize("side", [1, -1])
def test_16_bit_tensors_round_once(torch, name, step, side):
    """The result lies just off a tie, on which rounding through float32 would land."""
    dtype, tie = getattr(torch, name), 1 + step * (1 - side / 2)
    scaler = StandardizeStrategy.from_stats(-tie - side * 1e-12, 1)
    result = scaler.transform(torch.zeros((1, 1), dtype=dtype, requires_grad=True))
    assert (result.dtype, result.item()) == (dtype, 1 + step)


def test_bfloat16(kind, torch):
    X = torch.tensor([[[1, 3, 0.1], [10, 30, 0.1]]], dtype=torch.bfloat16)
    result = kind(mask_value=0.1).fit_transform(X)
    low = -1 if kind is StandardizeStrategy else 0
    assert (result.dtype, result.tolist()) == (torch.bfloat16, [[[low, 1, 0]] * 2])
    narrowed = kind(dtype=torch.bfloat16).fit_transform(torch.tensor([[1.0], [3.0]]))
    assert (narrowed.dtype, narrowed.tolist()) == (torch.bfloat16, [[low], [1]])


def test_what_a_float32_device_cannot_hold_is_an_error():
    xp = pytest.importorskip("array_api_strict")
    X = xp.ones((2, 1), dtype=xp.float32, device=xp.Device("no_float64"))
    with pytest.raises(ValueError, match="outside the range of float32"):
        StandardizeStrategy.from_stats(1e200, 1e200).transform(X)
    with pytest.raises(ValueError, match="float64 does not exist"):
        StandardizeStrategy(dtype="float64").fit_transform(X)
    with pytest.raises(ValueError, match="outside the range of X's device"):
        StandardizeStrategy().fit(X, sample_weight=[1e200, 1])


def test_complex_tensors_are_refused(torch):
    with pytest.raises(ValueError, match="Complex data not supported"):
        StandardizeStrategy().fit(torch.ones((2, 2), dtype=torch.complex64))


@pytest.mark.filterwarnings("ignore:.*torch.jit")  # torch's own, on first use
def test_transforms_keep_forward_mode_autograd(torch):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        X = forward_ad.make_dual(torch.ones(1, 2), torch.ones(1, 2))
        result = StandardizeStrategy.from_stats(0, [2, 4]).transform(X)
        assert forward_ad.unpack_dual(result).tangent.tolist() == [[0.5, 0.25]]


def test_a_fill_value_beyond_bfloat16(torch):
    with pytest.raises(ValueError, match="does not fit"):
        MinMaxStrategy(fill_value=1e39).fit_transform(
            torch.eye(2, dtype=torch.bfloat16)
        )


@pytest.mark.parametrize(
    ("place", "listed", "computes"),
    [("xpu:0", True, True), ("xpu:1", False, True), ("xpu:2", True, False)],
)
def test_a_device_is_asked_whether_it_has_float64(
    torch, monkeypatch, place, listed, computes
):
    class Elsewhere(torch.Tensor):
        device = torch.device(place)

    class Info:
        def dtypes(self, *, device, kind):
            assert device == Elsewhere.device
            names = ["float32"] + ["float64"] * listed
            return {name: getattr(torch, name) for name in names}

    X, properties = Elsewhere(), SimpleNamespace(has_fp64=computes)
    monkeypatch.setattr(devices.namespace(X), "__array_namespace_info__", Info)
    monkeypatch.setattr(torch.xpu, "get_device_properties", lambda device: properties)
    expected = torch.float64 if listed and computes else torch.float32
    assert devices.widest_float(X) == expected
