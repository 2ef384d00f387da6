"""A fitted scaler under the torch tools that record or batch a function."""

import numpy as np
import pytest

from sklearn_normkit import MinMaxStrategy, StandardizeStrategy

torch = pytest.importorskip("torch")

# torch has deprecated its tracer, which also warns of each length that is checked.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit", "ignore::torch.jit.TracerWarning"
)


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, mask):
        return self.function(x, mask)


def inputs(rng, samples, dtype):
    X = rng.integers(-1, 9, (samples, 2, 5)) / 2
    X[:, :, 4], X[0, 0, 0] = -7, np.nan
    return torch.tensor(X, dtype=dtype), torch.tensor(rng.random((samples, 5)) < 0.8)


@pytest.fixture(params=["plain", "clipped", "pooled", "to bytes"])
def case(request, rng):
    """A function of X and a mask, and the dtype of X."""
    X = rng.uniform(0, 3, (9, 2, 5))
    if request.param == "clipped":
        scaler = MinMaxStrategy((-1, 0.1), clip=True, mask_value=-7, fill_value=0.3)
        scaler.fit(X)
        return lambda x, mask: scaler.transform(x, mask=mask), torch.float16
    if request.param == "to bytes":
        scaler = StandardizeStrategy(fill_value=3).fit(100 * X)
        back = scaler.inverse_transform
        return lambda x, mask: back(x, mask=mask, dtype="uint8"), torch.float32
    axis = None if request.param == "pooled" else 1
    scaler = StandardizeStrategy(channel_axis=axis).fit(X)
    return lambda x, mask: scaler.transform(x, mask=mask[:, None]), torch.float32


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


def test_a_trace_does_not_return_its_example():
    example = torch.tensor([[0.0], [2]])
    scaler = StandardizeStrategy().fit(example)
    traced = torch.jit.trace(lambda x: scaler.transform(x), example)
    assert traced(torch.tensor([[5.0], [7]])).tolist() == [[4], [6]]


def test_a_trace_serves_any_number_of_samples(case, rng):
    function, dtype = case
    traced = torch.jit.trace(Calling(function), inputs(rng, 2, dtype))
    for samples in (1, 7):
        given = inputs(rng, samples, dtype)
        assert_same(traced(*given), function(*given))


def test_vmap(case, rng):
    function, dtype = case
    each = [inputs(rng, 3, dtype) for _ in range(4)]
    Xs, masks = map(torch.stack, zip(*each, strict=True))
    expected = torch.stack([function(*given) for given in each])
    assert_same(torch.vmap(function)(Xs, masks), expected)
    only_masks = torch.vmap(function, (None, 0))(Xs[0], masks)
    assert_same(only_masks, torch.stack([function(Xs[0], mask) for mask in masks]))


def test_export(case, rng):
    function, dtype = case
    free = ({0: torch.export.Dim.DYNAMIC},) * 2
    program = torch.export.export(
        Calling(function), inputs(rng, 3, dtype), dynamic_shapes=free
    )
    given = inputs(rng, 7, dtype)
    assert_same(program.module()(*given), function(*given))


def test_a_meta_tensor_gives_the_shape_and_dtype(case, rng):
    function, dtype = case
    X, mask = inputs(rng, 3, dtype)
    found, expected = function(X.to("meta"), mask), function(X, mask)
    assert found.is_meta
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    with pytest.raises(ValueError, match=r"one device.* on cpu and .* on meta"):
        function(X, mask.to("meta"))


def test_torch_func_differentiates_a_transform():
    scaler = StandardizeStrategy.from_stats([1, 2], [2, 4])
    for jacobian in (torch.func.jacrev, torch.func.jacfwd):
        found = jacobian(scaler.transform)(torch.ones(1, 2))
        assert found.reshape(2, 2).tolist() == [[0.5, 0], [0, 0.25]]


@pytest.mark.parametrize(
    "run",
    [
        lambda function, X: torch.jit.trace(function, X),
        lambda function, X: torch.vmap(function)(X[None]),
        lambda function, X: function(X.to("meta")),
    ],
    ids=["trace", "vmap", "meta"],
)
def test_fitting_is_refused(run):
    with pytest.raises(ValueError, match=r"Fit beforehand.*to_torch"):
        run(lambda X: StandardizeStrategy().fit_transform(X), torch.eye(2))
