"""Gradients through every engine, and the bytes that the portable one moves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy
from sklearn_normkit._engines import devices, portable

from backends import use_backend

torch = pytest.importorskip("torch")


@pytest.fixture(params=["torch", "torch-portable", "torch-triton"])
def tensors(request, monkeypatch):
    use_backend(request.param, monkeypatch, None)


@pytest.mark.parametrize("fill", [None, 5.0])
def test_gradients_match_the_formula_written_in_torch(tensors, rng, fill):
    X = torch.tensor(rng.normal(size=(5, 3, 8)))
    X[:, :, 6:], X[0, 1, 2], X[1, 0, 0] = -9, np.nan, 1
    mask = torch.tensor(rng.random((5, 1, 8)) < 0.8)
    upstream = torch.tensor(rng.normal(size=X.shape))
    low, high = torch.tensor([[-1.0], [-2], [0]]), torch.tensor([[1.0], [1], [4]])
    scaler = MinMaxStrategy.from_stats(
        low[:, 0], high[:, 0], feature_range=(-1, 2), clip=True, mask_value=-9
    ).set_params(fill_value=fill)

    def by_hand(x):
        y = ((x - low) / (high - low) * 3 - 1).clamp(-1, 2)
        y = torch.where(x.isnan(), x * 3 / (high - low) if fill is None else fill, y)
        return torch.where(mask & (x != -9), y, fill or 0)

    X.requires_grad_()
    found, expected = (
        torch.autograd.grad(y, X, upstream)[0]
        for y in (scaler.transform(X, mask=mask), by_hand(X))
    )
    assert_allclose(found, expected, 1e-14)


def test_gradients_of_gradients_and_batches_of_them(tensors):
    scaler = StandardizeStrategy.from_stats([1, 2], [2, 4])
    x = torch.tensor([[3.0, 10.0]], requires_grad=True)
    for vectorize in (False, True):
        hessian = torch.autograd.functional.hessian(
            lambda x: (scaler.transform(x) ** 3).sum(), x, vectorize=vectorize
        )
        assert hessian.reshape(2, 2).tolist() == [[6 / 4, 0], [0, 12 / 16]]


def test_the_gradient_has_the_dtype_of_x_and_may_be_infinite(tensors):
    """As under a loss scaler, which looks for the infinity itself."""
    scaler = StandardizeStrategy.from_stats([0, 0, 0], 0.25, dtype="float32")
    x = torch.ones((1, 3), dtype=torch.float16, requires_grad=True)
    scaler.transform(x).backward(torch.tensor([[1, 6e4, np.inf]]))
    assert (x.grad.dtype, x.grad.tolist()) == (torch.float16, [[4, np.inf, np.inf]])


def test_the_result_is_an_ordinary_tensor(tensors):
    scaler = StandardizeStrategy.from_stats([0, 0], 2)
    x = torch.tensor([[1.0, 2], [-1, -2]], requires_grad=True)
    scaler.transform(x.T).relu_().sum().backward()
    assert x.grad.tolist() == [[0.5, 0.5], [0, 0]]
    with torch.no_grad():
        assert not scaler.transform(x).requires_grad
    assert scaler.inverse_transform(x, dtype="int8").tolist() == [[2, 4], [-2, -4]]


def test_a_mask_changed_before_the_backward_pass_is_noticed(tensors):
    x, mask = torch.ones((2, 2), requires_grad=True), torch.eye(2, dtype=torch.bool)
    y = StandardizeStrategy.from_stats([0, 0], 2).transform(x, mask=mask)
    mask.fill_(True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.fixture
def times_x(monkeypatch):
    from traffic import times_x

    monkeypatch.setattr(devices, "numpy_view", lambda array: None)
    monkeypatch.setattr(portable.blocking, "DEVICE_BLOCK", 2**12)
    return times_x


def test_the_backward_pass_is_linear_in_x(times_x):
    costs = []
    for rows in (2**10, 2**14):  # 2 blocks, and 32
        X = torch.rand((rows, 8), requires_grad=True)
        y, ones = StandardizeStrategy().fit_transform(X), torch.ones_like(X)

        def backward(y=y, X=X, ones=ones):
            torch.autograd.grad(y, X, ones, retain_graph=True)

        costs.append(times_x(backward, X))
    assert costs[1] <= costs[0] < 3.2


@pytest.mark.parametrize(("dtype", "most"), [("float32", 7.1), ("float16", 56)])
@pytest.mark.parametrize("kind", [StandardizeStrategy, MinMaxStrategy])
def test_bytes_moved_by_the_portable_engine(times_x, kind, dtype, most):
    torch.manual_seed(0)
    X = torch.rand((2**12, 8)).to(getattr(torch, dtype))
    scaler = kind().fit(X)
    for method in (scaler.transform, scaler.inverse_transform):
        assert 2 < times_x(lambda f=method: f(X), X) < most
