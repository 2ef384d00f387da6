"""Text columns, wider hybrids, scopes, and the check of a graph against its model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVR

import sklearn_normkit as nk

from reference import STRATEGIES

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("skl2onnx", exc_type=ImportError)

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(5, 3, (20, 3, 4, 6))


def run(model, example, feeds):
    session = onnxruntime.InferenceSession(
        nk.to_onnx(model, example).SerializeToString()
    )
    return session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})


def people(n):
    return {
        "id": [f"p{at}" for at in range(n)],
        "home town": RNG.choice(["Oslo", "Köln", "Rome"], n).tolist(),
        "age": np.where(RNG.random(n) < 0.2, np.nan, RNG.uniform(20, 80, n)),
        "label": RNG.integers(0, 9, n),
    }


def by_column(columns):
    """A column that is named like an output gets an underscore."""
    feeds = {}
    for name, values in columns.items():
        dtype = object if isinstance(values, list) else None
        feeds["_label" if name == "label" else name] = np.array(values, dtype)[:, None]
    return feeds


def mixed_hybrid():
    return nk.MultiInputHybrid(
        [
            ("id", "drop", ["id"]),
            ("town", OneHotEncoder(), ["home town"]),
            ("age", make_pipeline(SimpleImputer(), nk.RobustStrategy()), ["age"]),
        ],
        remainder=nk.MaxAbsStrategy(),
    )


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize(
    "prepare",
    [
        mixed_hybrid(),
        make_column_transformer(
            (OneHotEncoder(), [1]), (nk.StandardizeStrategy(fill_value=0), [2, 3])
        ),
    ],
    ids=["hybrid", "ColumnTransformer"],
)
def test_a_frame_with_text_has_an_input_for_each_column(prepare, library):
    train, new = library.DataFrame(people(40)), people(7)
    model = make_pipeline(clone(prepare), LogisticRegression())
    model.fit(train, np.arange(40) % 3)
    label, probabilities = run(model, train, by_column(new))
    assert_array_equal(label, model.predict(library.DataFrame(new)))
    assert_allclose(probabilities, model.predict_proba(library.DataFrame(new)), 1e-5)


@pytest.mark.parametrize("library", [pd, pl])
def test_groups_by_a_text_column_with_missing_and_new_keys(library):
    def rows(towns):
        return {"age": RNG.uniform(20, 80, len(towns)), "home town": towns}

    train, new = rows(["Oslo", "Köln", None] * 4), rows(["Köln", None, "Rome", "Oslo"])
    scope = nk.PerGroup(by="home town", unseen="global")
    model = nk.NormalizedRegressor(
        Ridge(),
        input_transformer=clone(scope).set_params(drop=True),
        target_transformer=scope,
    )
    train_frame = library.DataFrame(train)
    model.fit(train_frame, train["age"] ** 2)
    (found,) = run(model, train_frame, by_column(new))
    assert_allclose(found, model.predict(library.DataFrame(new)), 1e-12)
    ages, towns = run(scope.fit(train_frame), train_frame, by_column(new))
    assert_array_equal(ages[:, 0], scope.transform(library.DataFrame(new))["age"])
    assert towns[:, 0].tolist() == ["Köln", "None", "Rome", "Oslo"]


def test_a_hybrid_on_text_inside_an_ensemble():
    train, new = pd.DataFrame(people(40)), people(7)
    members = [(name, make_pipeline(mixed_hybrid(), Ridge(len(name)))) for name in "ab"]
    model = VotingRegressor(members).fit(train, RNG.normal(size=40))
    (found,) = run(model, train, by_column(new))
    assert_allclose(found, model.predict(pd.DataFrame(new)), atol=1e-6)


def test_text_that_is_passed_through_comes_out_by_column():
    train, new = pd.DataFrame(people(9)), people(4)
    model = nk.MultiInputHybrid([("age", nk.MinMaxStrategy(), ["age"])]).fit(train)
    wanted = model.transform(pd.DataFrame(new))
    for found, name in zip(run(model, train, by_column(new)), wanted, strict=True):
        assert_array_equal(found[:, 0], wanted[name].tolist())


def test_an_imputer_does_not_round_what_a_forest_then_splits():
    X, y = load_diabetes(return_X_y=True)
    X[::7, 2] = np.nan
    forest = RandomForestRegressor(10, random_state=0)
    model = make_pipeline(SimpleImputer(), nk.StandardizeStrategy(), forest).fit(X, y)
    assert_allclose(run(model, X, {"X": X})[0], model.predict(X), 1e-5)


def test_a_graph_that_differs_is_refused_with_its_size():
    """ONNX has a support vector machine in float32 only, which rounds these."""
    X = 1e6 + np.linspace(-1, 1, 50)[:, None]
    model = make_pipeline(nk.StandardizeStrategy(with_mean=False), SVR(gamma=1))
    model.fit(X, np.arange(50))
    with pytest.raises(ValueError, match=r"\d+ of the 50 samples of X, by up to \d"):
        nk.to_onnx(model, X)
    assert nk.to_onnx(model, X, check=False).graph.node


@pytest.mark.parametrize("axis", [1, (1, 2), (3, 1), None])
@pytest.mark.parametrize("kind", STRATEGIES)
def test_every_strategy_on_any_axes(kind, axis):
    scaler, new = kind(channel_axis=axis).fit(IMAGES), 2 * IMAGES[:3]
    assert_array_equal(run(scaler, IMAGES, {"X": new})[0], scaler.transform(new))


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("window", [None, slice(1, None, 2)])
@pytest.mark.parametrize("axis", [1, -1, (2, 1), None])
@pytest.mark.parametrize("kind", STRATEGIES)
def test_per_sample(kind, axis, window, offset):
    scope = nk.PerSample(kind(channel_axis=axis, fill_value=-7), window=window)
    new = IMAGES[:5] + offset
    new[0], new[1], new[2, 0, 1] = offset + 3, np.nan, np.nan
    if axis == (2, 1):
        new[2, 0, 1, 1] = 1
    found = run(scope, IMAGES, {"X": new})[0]
    assert_allclose(found, scope.transform(new), 1e-9, 1e-6 if offset else 1e-12)


def test_per_sample_leaves_padding_out_at_any_length():
    scope = nk.PerSample(nk.StandardizeStrategy(mask_value=-1, ddof=1, clip=1))
    new = RNG.normal(size=(4, 3, 9))
    new[::2, :, 5:] = -1
    found = run(scope, IMAGES[:, :, 0], {"X": new})[0]
    assert_allclose(found, scope.transform(new), atol=1e-12)


def test_what_a_graph_cannot_do_is_named():
    class Logs(nk.StandardizeStrategy):
        def transform(self, X, **options):
            return super().transform(np.log(X), **options)

    class Sorted(nk.Strategy):
        summary = "extrema"

        def center_and_divisor(self, stats):
            return np.cbrt(stats.min), 1.0

    X, y = np.abs(IMAGES[:, 0, 0]), IMAGES[:, 1, 0, 0]
    inside = VotingRegressor([("a", make_pipeline(Logs(), Ridge()))])
    for model, message in [
        (Logs(), "Logs.*overrides transform"),
        (inside, "Logs.*overrides transform"),
        (nk.PerSample(Sorted()), "Sorted.center_and_divisor.*cbrt"),
        (nk.PerGroup(by=0), "PerGroup"),
    ]:
        with pytest.raises(ValueError, match=message):
            nk.to_onnx(model.fit(X, y), X)


@pytest.mark.parametrize(
    ("targets", "y"),
    [
        (make_pipeline(nk.Flatten(), nk.MinMaxStrategy()), IMAGES[:, :, :2, 0]),
        (nk.MultiInputHybrid([("a", "drop", [0])]), IMAGES[:, :, 1, 0]),
    ],
)
def test_a_foreign_regressor_predicts_as_many_columns_as_it_learned(targets, y):
    X = IMAGES[:, :, 0, 0]
    model = nk.NormalizedRegressor(Ridge(), target_transformer=targets).fit(X, y)
    assert_allclose(run(model, X, {"X": X})[0], model.predict(X))


def test_a_function_inside_an_ensemble():
    X = np.abs(IMAGES[:, :, 0, 0])
    passing = make_column_transformer(
        (nk.MinMaxStrategy(), [0]), remainder="passthrough"
    )
    members = [
        ("log", make_pipeline(FunctionTransformer(np.log1p), Ridge())),
        ("same", make_pipeline(passing, FunctionTransformer(), Ridge())),
    ]
    model = VotingRegressor(members).fit(X, X[:, 0])
    assert_allclose(run(model, X, {"X": X})[0], model.predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (np.array([1, "a"], object), "PerGroup.*mix text and numbers"),
        (np.array([1, 2**63], np.uint64), r"PerGroup.*2\*\*63"),
    ],
)
def test_keys_that_a_graph_cannot_look_up(keys, message):
    X = {"key": keys.repeat(10), "x": IMAGES}
    with pytest.raises(ValueError, match=message):
        nk.to_onnx(nk.PerGroup(by="key", unseen="global").fit(X), X, check=False)


def test_a_frame_with_text_among_several_inputs_is_refused():
    X = {"people": pd.DataFrame(people(20)), "x": IMAGES}
    with pytest.raises(ValueError, match=r"input 'people'.*a frame with text"):
        nk.to_onnx(nk.MultiInputHybrid().fit(X), X)
