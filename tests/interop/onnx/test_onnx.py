import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, neural_network, preprocessing
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import SVR, LinearSVC

from sklearn_normkit import (
    Flatten,
    MinMaxStrategy,
    MLPClassifier,
    MLPRegressor,
    MultiInputHybrid,
    NormalizedRegressor,
    PadSequences,
    StandardizeStrategy,
    _extras,
    to_onnx,
)

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STD, MINMAX = StandardizeStrategy(), MinMaxStrategy((-0.3, 0.9), clip=True)
X = np.random.default_rng(0).normal(5, 3, (40, 3, 4))
TABLE = X[:, 0]
SMALL = {"hidden_layer_sizes": (5, 4), "max_iter": 30, "random_state": 0}


@pytest.fixture(autouse=True)
def _skip_where_skl2onnx_lags_behind_scikit_learn(monkeypatch):
    def require(module, **_):
        return pytest.importorskip(module, exc_type=ImportError)

    monkeypatch.setattr("sklearn_normkit.interop.onnx._foreign.require", require)


def exported(model, example):
    """A function that runs the checked graph, and gives its outputs by name."""
    graph = to_onnx(model, example)
    onnx.checker.check_model(graph, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return lambda X: dict(zip(names, session.run(None, {"X": X}), strict=True))


def assert_same_bits(model, example, *others):
    run = exported(model, example)
    for data in (example, *others):
        assert_array_equal(run(data)["variable"], model.transform(data), strict=True)


def axes(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize("seed", range(60))
def test_random_scalers_give_the_same_bits(seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    ndim, dtype = pick(2, 3, 4), pick("f4", "f8", "f8", "u1", "i8")
    axis = pick(1, -1, ndim // 2, None)
    padding = pick(None, 0, 0.1, np.nan) if axis and ndim > 2 else None
    scaler = pick(
        StandardizeStrategy(with_mean=pick(True, False), with_std=pick(True, False)),
        MinMaxStrategy(tuple(np.sort(rng.normal(size=2))), clip=pick(True, False)),
    ).set_params(
        channel_axis=axis,
        mask_value=padding,
        fill_value=pick(None, 0, -7.1),
        dtype=pick(None, "float32", "float64"),
    )
    channels = pick(1, 3)

    def data(length, spread):
        shape = [length] * ndim
        shape[axis or 1] = channels
        values = rng.uniform(100 - spread, 100 + spread, shape)
        if dtype[0] == "f":
            values[rng.random(shape) < 0.1] = np.nan
        if padding == 0 or (padding and dtype[0] == "f"):
            np.moveaxis(values, axis, -1)[::2, ::2] = padding
            values[rng.random(shape) < 0.1] = padding
        return values.astype(dtype)

    train = data(5, 40)
    assert_same_bits(scaler.fit(train), train, data(3, 90), data(1, 9), data(0, 9))


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("scaler", [STD, MINMAX, MinMaxStrategy((1e-70, 1 + 1e-9))])
@pytest.mark.parametrize("size", [1e-300, 1 + 1e-9, 1.7e308])
def test_extreme_and_nearly_idle_steps(scaler, size, channels):
    for column in ([-1, 1], [0.2, 0.3, 1], [0, 1]):
        data = np.outer(column, [size] * channels)
        assert_same_bits(clone(scaler).fit(data), data)


def test_each_step_rounds_its_own_result():
    column = TABLE[:, :1]
    steps = [StandardizeStrategy(dtype="float32"), MinMaxStrategy(dtype="float64")]
    assert_same_bits(make_pipeline(*steps).fit(column), column)
    model = make_pipeline(StandardizeStrategy(), Ridge()).fit(column, TABLE[:, 1])
    found = exported(model, column)(column)["variable"]
    assert_allclose(found, model.predict(column), rtol=1e-13)


def test_half_precision():
    data = X.astype(np.float16)
    scaler = StandardizeStrategy().fit(data)
    found = exported(scaler, data)(data)["variable"]
    assert_allclose(found, scaler.transform(data), rtol=2**-10, strict=True)


def test_large_integers_are_not_taken_for_padding():
    data = np.array([[[2**60, 2**60 + 1, 5]]])
    assert_same_bits(MinMaxStrategy(mask_value=2**60).fit(data), data)


def test_only_the_axes_that_the_model_needs_are_fixed():
    for model, given, result in [
        (STD, ["samples", 3, "axis_2"], None),
        (StandardizeStrategy(channel_axis=-1), ["samples", "axis_1", 4], None),
        (MinMaxStrategy(channel_axis=None), ["samples", "axis_1", "axis_2"], None),
        (MultiInputHybrid([("a", STD, [1])]), ["samples", 3, "axis_2"], None),
        (make_pipeline(STD, Flatten()), ["samples", 3, 4], ["samples", 12]),
    ]:
        graph = to_onnx(clone(model).fit(X), X).graph
        assert (axes(*graph.input), axes(*graph.output)) == (given, result or given)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize(
    "hybrid",
    [
        MultiInputHybrid(),
        MultiInputHybrid([("a", MINMAX, [2, 0])]),
        MultiInputHybrid([("a", MinMaxStrategy(dtype="float32"), [1])], remainder=STD),
        MultiInputHybrid(remainder=MultiInputHybrid([("a", STD, [1])])),
        MultiInputHybrid(
            [("a", MinMaxStrategy(channel_axis=-1), [2])], channel_axis=-1
        ),
    ],
)
def test_hybrids(hybrid, dtype):
    for data in (X.astype(dtype), TABLE.astype(dtype)):
        assert_same_bits(clone(hybrid).fit(data), data, data[:3] * 2, data[:0])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(
    "member",
    [
        preprocessing.RobustScaler(),
        PCA(),
        make_pipeline(SimpleImputer(), MinMaxStrategy()),
    ],
)
def test_members_from_scikit_learn(member, axis, dtype):
    hybrid = MultiInputHybrid([("a", member, [2, 0])], channel_axis=axis)
    for data in (X.astype(dtype), TABLE.astype(dtype)):
        run = exported(hybrid.fit(data), data)
        new = np.concatenate([data, data], axis=-axis if data.ndim > 2 else 0)
        assert_allclose(
            run(new)["variable"], hybrid.transform(new), 0, 1e-5, strict=True
        )


def test_a_frame_is_one_tensor():
    frame = pytest.importorskip("pandas").DataFrame(TABLE, columns=list("abcd"))
    hybrid = MultiInputHybrid([("a", MINMAX, ["d", "b"])]).fit(frame)
    found = exported(hybrid, frame)(TABLE)["variable"]
    assert_array_equal(found, hybrid.transform(frame))
    with pytest.raises(ValueError, match="same order"):
        to_onnx(hybrid, frame[list("dcba")])


def test_a_column_transformer_with_names_and_weights():
    frame = pytest.importorskip("pandas").DataFrame(TABLE, columns=list("abcd"))
    model = make_column_transformer(
        (MINMAX, ["d", "b"]), ("drop", ["a"]), (STD, []), remainder="passthrough"
    )
    model.set_params(transformer_weights={"minmaxstrategy": 0.1}).fit(frame)
    found = exported(model, frame)(TABLE)["variable"]
    assert_array_equal(found, model.transform(frame))
    with pytest.raises(ValueError, match="same order"):
        to_onnx(model, frame[list("dcba")])


def test_neither_the_example_nor_the_model_changes():
    data, scaler = X.copy(), StandardizeStrategy(copy=False).fit(X)
    assert to_onnx(scaler, data) == to_onnx(scaler, data)
    assert_array_equal(data, X)


@pytest.mark.parametrize(
    ("y", "activation", "dtype"),
    [
        (np.arange(40) % 2 == 0, "relu", "f8"),
        (np.arange(40) % 3 + 2**40, "tanh", "f8"),
        (np.array(["a", "bé", "c"])[np.arange(40) % 3], "logistic", "f4"),
        (np.arange(40) % 2 * 3.0, "identity", "f4"),
        ((TABLE[:, :2] > 5).astype(int), "logistic", "f8"),
        (np.full(40, 7), "relu", "f8"),
    ],
    ids=["binary", "long", "text", "float", "multilabel", "one class"],
)
def test_classifiers_on_padded_sequences(y, activation, dtype):
    data = X.astype(dtype)
    data[::3, :, 2:] = np.nan
    mlp = MLPClassifier(activation=activation, weight_init="he_normal", **SMALL)
    scaler = StandardizeStrategy(fill_value=0)
    model = make_pipeline(scaler, "passthrough", Flatten(), mlp).fit(data, y)
    found = exported(model, data[:1])(data)
    assert found["label"].tolist() == model.predict(data).tolist()
    tolerance = 100 * np.finfo(dtype).eps
    expected = model.predict_proba(data)
    assert_allclose(found["probabilities"], expected, 0, tolerance, strict=True)


@pytest.mark.parametrize("y", [X[:, 1, 0], X[:, 1, :3]], ids=["one", "three"])
@pytest.mark.parametrize(
    "model",
    [
        MLPRegressor(**SMALL),
        MLPRegressor(loss="poisson", **SMALL),
        neural_network.MLPRegressor(**SMALL),
        Ridge(),
        NormalizedRegressor(Ridge()),
        NormalizedRegressor(
            MLPRegressor(**SMALL), input_transformer=STD, target_transformer=MINMAX
        ),
        NormalizedRegressor(
            make_pipeline(PCA(2), Ridge()),
            target_transformer=MultiInputHybrid([("a", STD, [0])]),
        ),
    ],
)
def test_regressors(model, y):
    model = make_pipeline(MinMaxStrategy(), clone(model)).fit(TABLE, np.abs(y))
    found = exported(model, TABLE)(TABLE)["variable"]
    assert_allclose(found, model.predict(TABLE), rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    "scaler",
    [
        None,
        STD,
        StandardizeStrategy(channel_axis=2),
        StandardizeStrategy(channel_axis=None),
        MultiInputHybrid([("a", MINMAX, [1])]),
        make_pipeline(STD, MinMaxStrategy(channel_axis=-1)),
    ],
)
def test_targets_of_three_axes(scaler):
    y = X * np.array([1, 100, 10_000])[:, None]
    model = NormalizedRegressor(Ridge(1e-20), target_transformer=scaler)
    model.fit(y.reshape(40, -1), y)
    found = exported(model, y.reshape(40, -1))(y.reshape(40, -1))["variable"]
    assert_allclose(found, y, rtol=1e-6, strict=True)


def test_a_pipeline_of_our_scalers_gets_its_input_whole():
    scalers = make_pipeline(StandardizeStrategy(channel_axis=-1), MINMAX)
    regressor = make_pipeline(Flatten(), Ridge())
    model = NormalizedRegressor(regressor, input_transformer=scalers).fit(X, X[:, 0, 0])
    assert_allclose(exported(model, X)(X)["variable"], model.predict(X), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["u1", "i8"])
def test_untouched_integers_join_in_the_hybrids_dtype(dtype):
    table = np.abs(TABLE).astype(dtype)
    hybrid = MultiInputHybrid([("a", StandardizeStrategy(dtype="f4"), [1])])
    assert_same_bits(hybrid.fit(table), table)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "steps",
    [
        [PCA(2), MINMAX, LogisticRegression()],
        [PCA(2), preprocessing.PolynomialFeatures(), Ridge()],
        [preprocessing.PowerTransformer(), Ridge()],
        [RandomForestClassifier(3, random_state=0)],
        [RandomForestRegressor(3, random_state=0)],
        [KMeans(3, random_state=0), SVR()],
        [make_union(MINMAX, PCA(1)), Ridge()],
        [make_column_transformer((MINMAX, [-1, 0]), remainder="passthrough"), Ridge()],
    ],
)
def test_steps_from_scikit_learn(steps, dtype):
    data = X.astype(dtype)
    model = clone(make_pipeline(STD, Flatten(), *steps)).fit(data, np.arange(40) % 3)
    found = exported(model, data)(data)
    if "label" in found:
        assert_array_equal(found["label"], model.predict(data))
        assert_allclose(found["probabilities"], model.predict_proba(data), atol=1e-5)
    else:
        assert_allclose(found["variable"], model.predict(data), atol=1e-4)


def test_a_classifier_without_probabilities():
    model = make_pipeline(StandardizeStrategy(), LinearSVC())
    found = exported(model.fit(TABLE, np.arange(40) % 3), TABLE)(TABLE)
    assert_array_equal(found["label"], model.predict(TABLE))


def test_a_search_and_a_frozen_step():
    scaler = FrozenEstimator(StandardizeStrategy().fit(TABLE[:5]))
    search = GridSearchCV(
        make_pipeline(scaler, Ridge()), {"ridge__alpha": [1, 99]}, cv=2
    )
    found = exported(search.fit(TABLE, X[:, 1, 0]), TABLE)(TABLE)
    assert_allclose(found["variable"], search.predict(TABLE), strict=True)


def test_inputs_and_results_that_have_only_positions_are_numbered():
    hybrid = MultiInputHybrid([("a", "drop", 0)], remainder=STD).fit((X, TABLE, X))
    graph = to_onnx(hybrid, (X, TABLE, X))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    new = (X[:3], TABLE[:3], X[:3, :, :2])
    feeds = dict(zip(["X_0", "X_1", "X_2"], new, strict=True))
    found = session.run(["variable_0", "variable_1"], feeds)
    for result, expected in zip(found, hybrid.transform(new), strict=True):
        assert_array_equal(result, expected)


def test_what_cannot_be_exported_is_named():
    ragged, mask = [X[0], X[1, :, :2]], X[:, 0] > 4
    foreign = MultiInputHybrid(remainder=preprocessing.StandardScaler())
    function = preprocessing.FunctionTransformer(np.tanh)
    regressor = NormalizedRegressor(
        Ridge(), target_transformer=preprocessing.StandardScaler()
    )
    for model, example, message in [
        (
            make_pipeline(PadSequences(4), clone(STD)).fit(ragged),
            ragged,
            "PadSequences",
        ),
        (Flatten().fit({"a": X}), X, "a single array"),
        (clone(STD).fit(X), (X, X), "several inputs"),
        (clone(STD).fit(X, mask=mask), X, "StandardizeStrategy.*separate mask"),
        (MultiInputHybrid(remainder=MINMAX).fit(X, mask=mask), X, "separate mask"),
        (foreign.fit(X, mask=mask), X, "MultiInputHybrid.*separate mask"),
        (clone(STD).fit(X), np.ma.masked_less(X, 0), "no mask"),
        (make_pipeline(function, clone(STD)).fit(TABLE), TABLE, "FunctionTransformer"),
        (regressor.fit(TABLE, TABLE[:, 0]), TABLE, "StandardScaler.*reverted"),
        (clone(STD).fit(X), TABLE, "expecting 3 features"),
        (clone(STD).fit(X), X[:0], "no samples"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_onnx(model, example)
    with pytest.raises(NotFittedError):
        to_onnx(make_pipeline(STD), X)


@pytest.mark.parametrize("module", ["onnx", "skl2onnx"])
def test_a_missing_library_names_the_extra(monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"sklearn-normkit\[onnx\]"):
        to_onnx(clone(STD).fit(X), X)


def test_our_own_steps_export_where_skl2onnx_cannot_be_imported(monkeypatch, tmp_path):
    (tmp_path / "skl2onnx.py").write_text("from sklearn.linear_model import Gone")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "skl2onnx", raising=False)
    monkeypatch.setattr(
        "sklearn_normkit.interop.onnx._foreign.require", _extras.require
    )
    assert_same_bits(clone(STD).fit(X), X)
    with pytest.raises(ImportError, match=r"Ridge needs skl2onnx.*Gone.*Upgrade"):
        to_onnx(Ridge().fit(TABLE, TABLE[:, 0]), TABLE)
