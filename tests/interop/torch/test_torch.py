"""Each converted model gives the estimator's results, under each of torch's tools."""

import copy
import io
import pickle
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from own_map import SoftenedByChannel
from sklearn import clone, config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_normkit import (
    Flatten,
    MaxAbsStrategy,
    MinMaxStrategy,
    MLPClassifier,
    MLPRegressor,
    MultiInput,
    MultiInputHybrid,
    NormalizedRegressor,
    PerGroup,
    PerSample,
    RobustStrategy,
    StandardizeStrategy,
    to_torch,
)

from own_strategy import MidRange

torch = pytest.importorskip("torch")
tree_map = torch.utils._pytree.tree_map

pytestmark = [
    pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is:DeprecationWarning"),
    pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning"),
]


def table(rng, n):
    return rng.normal(rng.uniform(50, 90, 4), rng.uniform(2, 9, 4), (n, 4))


def series(rng, n, steps=6):
    return rng.normal(rng.uniform(50, 90, (3, 1)), 9, (n, 3, steps))


def padded(rng, n):
    X = series(rng, n)
    X[::2, :, -2:] = -1.1
    X[1, 0, 0], X[0, 1, 1] = np.nan, -1.1
    return X


def images(rng, n):
    return rng.normal(rng.uniform(50, 90, (3, 2, 4)), 9, (n, 3, 2, 4))


def keyed(rng, n):
    return np.column_stack([table(rng, n)[:, :3], np.arange(n) % (3 if n == 30 else 4)])


def several(rng, n):
    return {"seq": series(rng, n), "age": table(rng, n)[:, 0], "id": table(rng, n)}


def mlp(kind=MLPRegressor, **params):
    return kind(hidden_layer_sizes=(5,), max_iter=3, random_state=0, **params)


class Case(NamedTuple):
    model: object
    data: object
    target: object = None
    mask: tuple | None = None
    """Its shape, after the samples."""

    def fitted(self, seed):
        X = self.rounded(np.random.default_rng(seed), 30)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return clone(self.model).fit(X, self.target and self.target(X))

    def rounded(self, rng, n):
        """Data that float32 holds exactly, but for the padding."""

        def exact(X):
            return np.where(X == -1.1, X, X.astype(np.float32))

        return tree_map(exact, self.data(rng, n))

    def call(self, seed, n):
        """The arguments of a call, for the estimator."""
        rng = np.random.default_rng(seed)
        X = self.rounded(rng, n)
        return X, None if self.mask is None else rng.random((n, *self.mask)) < 0.8


def by_input(scaler, **params):
    return NormalizedRegressor(
        make_pipeline(Flatten(), mlp()),
        input_transformer=scaler,
        target_transformer="input",
        **params,
    )


CASES = {
    "standardize": Case(StandardizeStrategy(), table),
    "masked": Case(StandardizeStrategy(clip=1, fill_value=-7), series, mask=(6,)),
    "padded": Case(MinMaxStrategy((-1, 3), mask_value=-1.1), padded, mask=(3, 6)),
    "filled": Case(MaxAbsStrategy(clip=True, fill_value=0), padded, mask=()),
    "pooled": Case(RobustStrategy(channel_axis=None), series, mask=(1, 6)),
    "own, on two axes": Case(MidRange(channel_axis=(-1, 1)), images, mask=(2,)),
    "per sample": Case(PerSample(window=slice(1, None)), series, mask=(3, 6)),
    "per sample, robust": Case(PerSample(RobustStrategy(mask_value=-1.1)), padded),
    "hybrid": Case(
        MultiInputHybrid([("a", MinMaxStrategy(), [2, 0]), ("b", MidRange(), [3])]),
        table,
        mask=(4,),
    ),
    "hybrid that drops": Case(
        MultiInputHybrid([("a", "drop", [1])], remainder=RobustStrategy()),
        series,
        mask=(6,),
    ),
    "hybrid in a hybrid that drops": Case(
        MultiInputHybrid(
            [
                (
                    "a",
                    MultiInputHybrid([("b", "drop", [0])], remainder=MidRange()),
                    [3, 1],
                )
            ]
        ),
        table,
    ),
    "per sample, own rule": Case(PerSample(MidRange()), series, mask=(6,)),
    "own map": Case(SoftenedByChannel(), series, mask=(6,)),
    "groups": Case(PerGroup(by=-1, unseen="global"), keyed, mask=(4,)),
    "function and imputer": Case(
        MultiInputHybrid(
            [
                ("a", make_pipeline(SimpleImputer(), MinMaxStrategy()), [0]),
                (
                    "b",
                    FunctionTransformer(np.arcsinh, np.sinh, check_inverse=False),
                    [1, 2],
                ),
            ]
        ),
        padded,
        mask=(6,),
    ),
    "several inputs": Case(
        make_pipeline(
            MultiInputHybrid(
                [("a", "passthrough", "id")], remainder=StandardizeStrategy()
            ),
            Flatten(),
        ),
        several,
    ),
    "classifier": Case(
        make_pipeline(StandardizeStrategy(), Flatten(), mlp(MLPClassifier)),
        series,
        lambda X: np.arange(len(X)) % 3,
        mask=(6,),
    ),
    "regressor": Case(
        NormalizedRegressor(
            mlp(activation="tanh"),
            input_transformer=RobustStrategy(),
            target_transformer=MinMaxStrategy(),
        ),
        table,
        lambda X: 1e4 * X[:, 0],
        mask=(4,),
    ),
    "forecaster": Case(
        by_input(PerSample(), target_channels=[2, 0]),
        series,
        lambda X: X[:, [2, 0], :2],
        mask=(6,),
    ),
}


def tensors(arrays, dtype=torch.float32):
    def convert(array):
        tensor = torch.tensor(array)
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    return tuple(tree_map(convert, array) for array in arrays if array is not None)


def expected(model, X, mask=None):
    names = ("predict_proba", "predict", "transform")
    method = next(getattr(model, name) for name in names if hasattr(model, name))
    with config_context(enable_metadata_routing=True):
        return method(X) if mask is None else method(X, mask=mask)


def assert_close(found, wanted, tolerance=1e-5):
    if isinstance(wanted, MultiInput):
        wanted = wanted.inputs

    def check(tensor, array):
        assert tensor.shape == array.shape
        size = np.nanmax(np.abs(array), initial=1)
        found = tensor.detach().double()
        np.testing.assert_allclose(found, array, rtol=0, atol=tolerance * size)

    tree_map(check, found, wanted)


class Inverse(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x, mask=None):
        return self.module.inverse(x, mask)


def compiled(module, example):
    torch._dynamo.reset()
    module = torch.compile(module, fullgraph=True, backend="eager", dynamic=True)
    module(*example)
    return module


def exported(module, example):
    samples = torch.export.Dim("samples", min=2, max=1000)
    shapes = tree_map(lambda _: {0: samples}, example)
    return torch.export.export(module, example, dynamic_shapes=shapes).module()


def vectorized(module, example):
    def one(*args):
        return tree_map(lambda y: y[0], module(*tree_map(lambda x: x[None], args)))

    return torch.vmap(one)


def traced(module, example):
    return torch.jit.trace(module, example, strict=False, check_trace=False)


TOOLS = {
    "eager": lambda module, example: module,
    "compile": compiled,
    "export": exported,
    "vmap": vectorized,
    "trace": traced,
    "pickle": lambda module, example: pickle.loads(pickle.dumps(module)),
}


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", CASES)
def test_results_and_inverses_on_other_inputs(name, tool):
    case = CASES[name]
    model, (X, mask) = case.fitted(0), case.call(1, 9)
    module, example = to_torch(model), tensors(case.call(2, 7))
    scaled = expected(model, X, mask)
    assert_close(TOOLS[tool](module, example)(*tensors((X, mask))), scaled)
    if not hasattr(model, "inverse_transform"):
        return
    example = module(*example), *example[1:]
    options = {} if mask is None else {"mask": mask}
    back = TOOLS[tool](Inverse(module), example)(*tensors((scaled, mask)))
    assert_close(back, model.inverse_transform(scaled, **options))


@pytest.mark.parametrize("name", CASES)
def test_the_state_of_another_fit_loads(name):
    case, file = CASES[name], io.BytesIO()
    model, module, call = case.fitted(0), to_torch(case.fitted(3)), case.call(1, 9)
    torch.save(to_torch(model).state_dict(), file)
    module.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert_close(module(*tensors(call)), expected(model, *call))
    assert all(t.dtype != torch.float64 for t in module.state_dict().values())


@pytest.mark.parametrize("name", CASES)
def test_casts_leave_the_statistics_as_they_were(name):
    case = CASES[name]
    model, call = case.fitted(0), case.call(1, 9)
    module = to_torch(model)
    before = copy.deepcopy(dict(module.named_buffers()))
    module.double().to(torch.half).half()
    torch.testing.assert_close(dict(module.named_buffers()), before, rtol=0, atol=0)
    assert all(p.dtype == torch.half for p in module.parameters())
    tolerance = 1e-5 if case.target is None else 5e-3
    assert_close(module(*tensors(call)), expected(model, *call), tolerance)


@pytest.mark.parametrize("name", [name for name in CASES if not CASES[name].target])
def test_float64_is_as_precise_as_the_estimator(name):
    case = CASES[name]
    model, call = case.fitted(0), case.call(1, 9)
    found = to_torch(model).half()(*tensors(call, torch.float64))
    is_rounded_otherwise = name.startswith(("per sample", "own map", "function"))
    tolerance = 1e-14 if is_rounded_otherwise else 0
    assert_close(found, expected(model, *call), tolerance)


@pytest.mark.parametrize("name", CASES)
def test_it_runs_where_there_are_no_values_and_no_float64(name):
    class NoFloat64(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            assert getattr(result, "dtype", None) != torch.float64
            return result

    case = CASES[name]
    model, call = case.fitted(0), case.call(1, 9)
    module = to_torch(model).to("meta")
    inputs = tree_map(lambda tensor: tensor.to("meta"), tensors(call))
    with NoFloat64():
        result = module(*inputs)
    assert result.is_meta
    assert result.shape == expected(model, *call).shape


@pytest.mark.parametrize("tool", ["compile", "trace", "export"])
def test_the_length_of_a_series_stays_free(tool, rng):
    model = make_pipeline(
        StandardizeStrategy(), PerSample(RobustStrategy(), window=slice(-4, None))
    ).fit(series(rng, 9))
    module, example = to_torch(model), tensors([series(rng, 5, 7)])
    if tool == "export":
        free = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim("time", min=5)},)
        module = torch.export.export(module, example, dynamic_shapes=free).module()
    else:
        module = TOOLS[tool](module, example)
    X = series(rng, 4, 11)
    assert_close(module(*tensors([X])), model.transform(X), 1e-4)


@pytest.mark.parametrize("name", ["standardize", "hybrid", "regressor"])
def test_vmap_over_the_rows_of_a_table(name):
    case = CASES[name]
    model, call = case.fitted(0), case.call(1, 9)
    assert_close(torch.vmap(to_torch(model))(*tensors(call)), expected(model, *call))


@pytest.mark.parametrize(
    ("scaler", "channels", "target"),
    [
        (MinMaxStrategy(clip=True, fill_value=0), None, lambda X: X[..., :2]),
        (StandardizeStrategy(), [2, 0], lambda X: X[:, [2, 0], :2]),
        (StandardizeStrategy(), [2, 0], lambda X: X[:, [2, 0], 0]),
        (StandardizeStrategy(), 1, lambda X: X[:, 1, :3]),
        (StandardizeStrategy(channel_axis=None), None, lambda X: X[..., :2]),
        (RobustStrategy(channel_axis=(2, 1)), None, lambda X: 2 * X),
        (PerSample(MinMaxStrategy((-1, 1), clip=True)), -1, lambda X: X[:, 2, 0]),
        (PerSample(), 1, lambda X: X[:, 1, :3]),
        (PerSample(), None, lambda X: X[..., 0]),
    ],
)
def test_targets_that_take_the_statistics_of_the_input(scaler, channels, target):
    case = Case(by_input(scaler, target_channels=channels), series, target)
    model, call = case.fitted(0), case.call(1, 9)
    assert_close(to_torch(model)(*tensors(call)), model.predict(call[0]))


def test_several_targets():
    model = NormalizedRegressor(
        mlp(), target_transformer=MultiInputHybrid(remainder=StandardizeStrategy())
    )
    case = Case(model, table, lambda X: MultiInput(a=X[:, 0], b=X.reshape(-1, 2, 2)))
    model, call = case.fitted(0), case.call(1, 9)
    assert_close(to_torch(model)(*tensors(call)), model.predict(call[0]))


@pytest.mark.parametrize(
    ("network", "target"),
    [
        (mlp(MLPClassifier, activation="logistic"), lambda X: np.arange(30) % 2),
        (mlp(MLPClassifier, activation="identity"), lambda X: X.mean(0) < X),
        (mlp(loss="poisson"), lambda X: X[:, :2].round()),
    ],
    ids=["binary", "several labels", "poisson"],
)
def test_each_kind_of_mlp(network, target):
    case = Case(make_pipeline(StandardizeStrategy(), network), table, target)
    model, call = case.fitted(0), case.call(1, 9)
    assert_close(to_torch(model)(*tensors(call)), expected(model, *call))
    model.steps[-1] = "plain", model[-1].to_sklearn()
    assert_close(to_torch(model)(*tensors(call)), expected(model, *call))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inductor_keeps_the_digits_at_a_large_offset(rng):
    X = rng.normal(1e6, 1, (8, 3, 16)).astype(np.float32)
    model = make_pipeline(StandardizeStrategy()).fit(X)
    module = torch.compile(to_torch(model), fullgraph=True)
    assert_close(module(torch.tensor(X)), model.transform(X), 1e-6)
