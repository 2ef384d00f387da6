import pickle
from collections import deque
from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
import pytest
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler

from sklearn_normkit import (
    MLPRegressor,
    MultiInput,
    MultiInputHybrid,
    TruncatedNormal,
    any_nan,
    find_nonfinite,
)


@pytest.fixture(params=[np.nan, -np.inf, 1.0])
def value(request):
    return request.param


def check(obj, value, *paths):
    """``obj`` holds ``value`` at ``paths``, and finite numbers elsewhere."""
    assert find_nonfinite(obj) == ([] if np.isfinite(value) else list(paths))
    assert any_nan(obj) is bool(np.isnan(value))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "c16", "O"])
def test_arrays_and_numbers(value, dtype):
    array = np.array([[0, value, value]], dtype)
    check(array, value, "")
    check(array[0, 1], value, "")


@pytest.mark.parametrize(
    "obj",
    [None, "nan", 10**400, [], np.empty((0, 3)), np.arange(3), np.array(["nan"])],
    ids=lambda obj: type(obj).__name__,
)
def test_nothing_to_find(obj):
    check(obj, 0)


def test_masked_entries_do_not_count(value):
    check(np.ma.array([np.nan, value], mask=[True, False]), value, "")
    check(np.ma.array([np.nan, value], mask=[True, False], dtype=object), value, "")


def test_structured_and_ragged_arrays(value):
    check(np.array([(1, [0, value])], [("n", "i4"), ("x", "f4", 2)]), value, "['x']")
    check(np.array([np.ones(1), np.array([0, value])], object), value, "[1]")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "lil", "dok", "dia"])
def test_sparse(value, kind):
    check({"X": sparse.csr_array([[0, value], [1, 0]]).asformat(kind)}, value, "['X']")


def test_containers(value):
    @dataclass
    class Layer:
        bias: float

    obj = MappingProxyType({"a": (1, [value]), 2: deque([Layer(value), object()])})
    check(obj, value, "['a'][1][0]", "[2][0].bias")


def test_an_iterator_is_used_up_only_at_the_top(value):
    assert any_nan(iter([0, value])) == np.isnan(value)
    inner = iter([value])
    check([inner], 0)
    assert len(list(inner)) == 1


def test_a_cycle_ends_and_a_shared_array_is_listed_twice(value):
    obj = [np.array(value)] * 2
    obj.append(obj)
    check(obj, value, "[0]", "[1]")


def test_random_trees_give_paths_that_lead_to_the_fault():
    rng = np.random.default_rng(0)

    def grow(depth):
        if depth == 0:
            return np.array([0, rng.choice([1, np.nan, np.inf])])
        children = [grow(depth - 1) for _ in range(3)]
        kind = rng.choice([list, tuple, lambda c: dict(zip("a'.", c, strict=True))])
        return kind(children)

    def faults(node):
        if isinstance(node, np.ndarray):
            return [] if np.isfinite(node).all() else [id(node)]
        children = node.values() if isinstance(node, dict) else node
        return [fault for child in children for fault in faults(child)]

    for depth in range(5):
        tree = grow(depth)
        found = [eval("tree" + path, {"tree": tree}) for path in find_nonfinite(tree)]
        assert [id(array) for array in found] == faults(tree)


def test_multi_input(value):
    X = np.array([[value], [0]])
    check(MultiInput(a=np.ones((2, 1)), b=X), value, "inputs['b']")
    check([MultiInput(X, np.ones(2))], value, "[0].inputs[0]")


@pytest.mark.parametrize(
    ("library", "make"),
    [("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "table")],
)
def test_frames(value, library, make):
    make = getattr(pytest.importorskip(library), make)
    frame = make({"text": ["a", None], "x": [0.0, value], "id": [1, 2]})
    check(frame, value, "['x']")
    check(frame["x"], value, "")
    check(make({"n": [1, None]}), np.nan, "['n']")


def test_pandas_columns_of_other_kinds(value):
    pd = pytest.importorskip("pandas")
    check(pd.DataFrame([[0, value]], columns=["x", "x"]), value, "['x']")
    check(pd.Series([1, None], dtype="Int64"), np.nan, "")
    check(pd.Series(["a", None], dtype="category"), 0)
    for dtype in (object, "float16", "Sparse[float]", "category"):
        check(pd.Series([2.0, value], dtype=dtype), value, "")


def test_dask(value):
    da, dd = (pytest.importorskip(f"dask.{name}") for name in ("array", "dataframe"))
    array = da.from_array(np.array([[0, value], [0, 0], [0, value]]), chunks=(1, 2))
    check(array, value, "")
    check(dd.from_dask_array(array, columns=["a", "b"]), value, "['b']")


@pytest.mark.parametrize("library", ["torch", "jax.numpy", "array_api_strict"])
def test_other_libraries(value, library):
    xp = pytest.importorskip(library)
    dtype = getattr(xp, "bfloat16", xp.float32)
    check([xp.arange(3), xp.asarray([0, value], dtype=dtype)], value, "[1]")


def test_torch_modules_and_gradients(value):
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(
        torch.nn.Embedding(3, 2, sparse=True),
        torch.nn.BatchNorm1d(2),
        torch.nn.LazyLinear(1),
        torch.nn.Linear(1, 1, device="meta"),
    )
    output = net[0](torch.tensor([1]))
    (output * value).sum().backward()
    net[1].running_mean[0] = value
    check(net, value, "0.weight.grad", "1.running_mean")
    check(net[0].weight, value, "grad")
    check(output, 0)
    assert any_nan(net.parameters()) == np.isnan(value)


def test_learned_attributes_count_and_parameters_do_not(value):
    X = np.random.default_rng(0).random((8, 2))
    mlp = MLPRegressor(
        hidden_layer_sizes=(2, 2),
        weight_init=TruncatedNormal(upper=np.inf),
        n_iter_no_change=np.inf,
    ).partial_fit(X, X[:, 0])
    pipeline = make_pipeline(SimpleImputer(missing_values=np.nan).fit(X), mlp)
    mlp.coefs_[2][0] = value
    before = pickle.dumps(pipeline)
    check(pipeline, value, "steps[1][1].coefs_[2]")
    check(FrozenEstimator(mlp), value, "estimator.coefs_[2]")
    assert pickle.dumps(pipeline) == before


def test_an_unknown_object_is_not_declared_clean():
    with pytest.raises(TypeError, match="Cannot search an object of type object"):
        any_nan(object())


def test_the_members_of_a_hybrid(value):
    hybrid = MultiInputHybrid([("a", MaxAbsScaler(), 0)])
    check(hybrid, 1.0)
    hybrid.fit([[1, 2]]).named_transformers_["a"].scale_[0] = value
    check(hybrid, value, "named_transformers_['a'].scale_")
    hybrid.fit(MultiInput(x=[1])).input_transformers_["x"].scale_[0] = value
    check(hybrid, value, "named_transformers_['a']['x'].scale_")
