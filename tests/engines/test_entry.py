"""Inputs that need care before any engine sees them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_normkit import (
    Flatten,
    MinMaxStrategy,
    MultiInputHybrid,
    StandardizeStrategy,
)
from sklearn_normkit._engines import gpu

import interpreter
import simulated_cupy
from backends import simulate_cupy


@pytest.fixture(params=["portable", "fused"])
def cupy_array(request, monkeypatch):
    if request.param == "fused":
        interpreter.interpret(monkeypatch)
        interpreter.forbid_fallback(monkeypatch)
    else:
        monkeypatch.setattr(gpu, "accepts", lambda batch: False)
    return simulate_cupy(monkeypatch)


def test_cupy_masks_and_weights_follow_x_to_its_gpu(cupy_array):
    X = cupy_array([[1.0], [3], [50], [70]], device=1)
    mask, weight = cupy_array([1, 1, 0, 1], device=2), cupy_array([1, 1, 1, 0], 3)
    scaler = StandardizeStrategy().fit_batches(
        [{"X": X, "sample_weight": weight, "mask": mask}], unpack=dict
    )
    result = scaler.transform(X=X, mask=mask)
    assert (result.device.id, result.get().tolist()) == (1, [[-1], [1], [0], [68]])
    assert simulated_cupy.Device().id == 0


def test_a_hybrids_threads_find_the_gpu_too(monkeypatch, rng):
    monkeypatch.setattr(gpu, "accepts", lambda batch: False)
    X, mask = rng.normal(size=(9, 3)), rng.random((9, 3)) < 0.9
    groups = [("a", StandardizeStrategy(), [2, 0]), ("b", MinMaxStrategy(), [1])]
    hybrid = MultiInputHybrid(groups, n_jobs=2)
    data = simulate_cupy(monkeypatch)(X, device=1)
    found = hybrid.fit_transform(data, sample_weight=np.ones(9), mask=mask)
    assert_array_equal(found.get(), hybrid.transform(X, mask=mask))
    assert hybrid.inverse_transform(found, mask=mask).device.id == 1


def test_cupy_bfloat16(cupy_array):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    X = cupy_array(np.array([[[1, 3, 0.1], [10, 30, 0.1]]], bfloat16), device=1)
    result = MinMaxStrategy(mask_value=0.1).fit_transform(X).get()
    assert (result.dtype, result.tolist()) == (bfloat16, [[[0, 1, 0]] * 2])
    assert Flatten().fit_transform((X, X)).dtype == bfloat16


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        ("cupyx.scipy.sparse._csr", "csr_matrix", r"sparse data on a GPU.*X\.get\(\)"),
        ("cudf.core.dataframe", "DataFrame", r"cuDF DataFrame.*X\.to_cupy\(\)"),
    ],
)
def test_other_gpu_containers_are_refused_by_name(module, name, message):
    X = type(name, (), {"__module__": module, "shape": (3, 2), "ndim": 2})()
    with pytest.raises(TypeError, match=message):
        StandardizeStrategy().fit(X)


def test_rows_on_different_devices_get_an_error_that_names_both():
    xp = pytest.importorskip("array_api_strict")
    rows = [xp.ones(2), xp.ones(2, device=xp.Device("device1"))]
    with pytest.raises(ValueError, match=r"one device.*CPU_DEVICE.*device1"):
        StandardizeStrategy().fit(rows)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    yield torch
    torch.compiler.reset()


def test_torch_compile_calls_a_scaler_between_its_graphs(torch):
    graphs, scaler = [], StandardizeStrategy()

    def record(graph, inputs):
        graphs.append([at.name for at in graph.graph.nodes if "call" in at.op])
        return graph

    def model(x):
        scaler.fit(x)
        return scaler.transform(x + 1).neg()

    compiled = torch.compile(model, backend=record)
    assert_array_equal(compiled(torch.tensor([[0.0], [2]])), [[0], [-2]])
    assert_array_equal(compiled(torch.tensor([[0.0], [4]])), [[0.5], [-1.5]])
    assert graphs == [["add"], ["neg"]]


def test_a_single_graph_is_refused_with_the_way_out(torch):
    scaler = StandardizeStrategy.from_stats(1, 2)
    for method in (scaler.transform, scaler.inverse_transform):
        with pytest.raises(RuntimeError, match="to_torch"):
            torch.compile(method, backend="eager", fullgraph=True)(torch.ones(2, 1))
