"""The hybrid in ColumnTransformer's place: it drops, encodes and finds by name."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from sklearn_normkit import Flatten, MultiInput, NormalizedRegressor, PadSequences
from sklearn_normkit import MinMaxStrategy as M
from sklearn_normkit import MultiInputHybrid as H
from sklearn_normkit import StandardizeStrategy as S

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

COLUMNS = {
    "id": [2**53 + k for k in range(4)],
    "age": [20.0, None, 40.0, 60.0],
    "city": ["Oslo", "Rome", "Oslo", "Bern"],
    "year": [2001, 2002, 2003, 2004],
    "income": [1.0, 10.0, 100.0, 1000.0],
}
NAMES = ["age", "city_Bern", "city_Oslo", "city_Rome", "year", "income"]
either = pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame])


def groups(scaler=S):
    log = FunctionTransformer(np.log, np.exp, feature_names_out="one-to-one")
    return [
        ("log", log, ["income"]),
        ("text", OneHotEncoder(), ["city"]),
        ("numbers", make_pipeline(SimpleImputer(), scaler()), ["age"]),
        ("id", "drop", ["id"]),
    ]


def as_dict(frame):
    return {name: list(frame[name]) for name in frame.columns}


@pytest.fixture(scope="module")
def expected():
    peer = ColumnTransformer(
        groups(StandardScaler), remainder="passthrough", verbose_feature_names_out=False
    )
    values = peer.fit_transform(pd.DataFrame(COLUMNS))
    return pd.DataFrame(values, columns=peer.get_feature_names_out())[NAMES].to_numpy()


@either
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_a_mixed_table_and_its_inverse(build, method, expected):
    frame, hybrid = build(COLUMNS), H(groups())
    result = getattr(hybrid, method)(frame)
    result = hybrid.transform(frame) if method == "fit" else result
    assert type(result) is type(frame)
    assert list(result.columns) == hybrid.get_feature_names_out().tolist() == NAMES
    assert_allclose(result.to_numpy(), expected)
    assert result["year"].dtype == frame["year"].dtype
    assert hybrid.output_indices_ == {
        "log": slice(5, 6),
        "text": slice(1, 4),
        "numbers": slice(0, 1),
        "id": slice(0, 0),
        "remainder": slice(4, 5),
    }
    for scaled in (result, result[NAMES[::-1]]):
        back = as_dict(hybrid.inverse_transform(scaled))
        assert list(back) == ["age", "city", "year", "income"]
        assert (back["city"], back["year"]) == (COLUMNS["city"], COLUMNS["year"])
        assert_allclose(
            [back["age"], back["income"]], [[20, 40, 40, 60], COLUMNS["income"]]
        )
    assert hybrid.inverse_transform(expected)[:, 1].tolist() == COLUMNS["city"]


@either
def test_served_from_a_pickle_with_other_columns(build, expected):
    hybrid = pickle.loads(pickle.dumps(H(groups()).fit(build(COLUMNS))))
    request = {name: COLUMNS[name] for name in ["income", "year", "city", "age"]}
    result = hybrid.transform(build({"note": list("wxyz"), **request}))
    assert list(result.columns) == NAMES
    assert_allclose(result.to_numpy(), expected)
    for column, group in [("year", "remainder"), ("city", "text")]:
        fewer = {name: values for name, values in request.items() if name != column}
        with pytest.raises(
            ValueError, match=f"'{group}' needs the columns .'{column}'"
        ):
            hybrid.transform(build(fewer))


@pytest.mark.parametrize("build", [pa.table, pa.record_batch])
def test_arrow(build):
    frame = build(COLUMNS)
    hybrid = H([("s", S(), "income"), ("t", OneHotEncoder(), "year")], remainder="drop")
    result = hybrid.fit_transform(frame)
    assert result.column_names == [f"year_{k}" for k in COLUMNS["year"]] + ["income"]
    assert hybrid.inverse_transform(result)["year"].to_pylist() == COLUMNS["year"]


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame])
def test_any_layout_equals_column_transformers_and_inverts(seed, container):
    rng = np.random.default_rng(seed)
    X, names = rng.normal(size=(9, 8)), np.array(list("abcdefgh"))
    if container is not np.array:
        X = container(dict(zip(names.tolist(), X.T, strict=True)))
    owner, order = rng.integers(0, 5, 8), rng.permutation(8)
    twice = FunctionTransformer(
        lambda X: np.tile(X, 2), lambda X: np.hsplit(np.asarray(X), 2)[0]
    )
    members = [StandardScaler(), twice, clone(twice), "drop"]
    triples = [(f"g{k}", m, order[owner[order] == k]) for k, m in enumerate(members)]
    peer = ColumnTransformer(triples, remainder="passthrough")
    hybrid, values = H(triples), peer.fit_transform(np.asarray(X))
    result = hybrid.fit_transform(X)
    assert result.shape == values.shape
    for name, places in hybrid.output_indices_.items():
        found = np.asarray(result)[:, places]
        assert_allclose(found, values[:, peer.output_indices_[name]])
    firsts = {k: np.argmax(owner == k) for k in (1, 2)}
    widths = [
        2 * (owner == k).sum() * (at == firsts[k]) if k in firsts else k != 3
        for at, k in enumerate(owner)
    ]
    for k in set(firsts) & set(owner):
        assert hybrid.output_indices_[f"g{k}"].start == sum(widths[: firsts[k]])
    back = hybrid.inverse_transform(result)
    assert_allclose(back, np.asarray(X)[:, owner != 3], atol=1e-12)
    if container is not np.array:
        assert list(back.columns) == names[owner != 3].tolist()


def test_names_that_clash_get_their_group():
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(6, 5)), columns=[*"abcd", "pca0"]
    )
    hybrid = H([("p", PCA(1), ["a", "b"]), ("q", PCA(1), ["c", "d"])])
    result = hybrid.fit_transform(frame)
    assert list(result) == ["p__pca0", "q__pca0", "pca0"]
    peer = PCA(1).fit(frame[["c", "d"]])
    back = peer.inverse_transform(peer.transform(frame[["c", "d"]]))
    assert_allclose(hybrid.inverse_transform(result)[["c", "d"]], back)
    with pytest.raises(ValueError, match="'p' makes a column 'p__pca0'"):
        hybrid.fit(frame.rename(columns={"pca0": "p__pca0"}))


def test_names_of_an_array_and_of_a_member_without_any():
    squares = make_pipeline(
        FunctionTransformer(np.abs), PolynomialFeatures(include_bias=False)
    )
    wide = FunctionTransformer(lambda X: np.tile(X, 2))
    hybrid = H([("p", squares, [2]), ("w", wide, [0])]).fit(np.ones((2, 3)))
    assert hybrid.get_feature_names_out().tolist() == ["w0", "w1", "x1", "x2", "x2^2"]
    assert hybrid.get_feature_names_out(list("abc"))[2:].tolist() == ["b", "c", "c^2"]
    result = hybrid.set_output(transform="pandas").transform([[1, 2, -3]])
    assert as_dict(result) == {"w0": [1], "w1": [1], "x1": [2], "x2": [3], "x2^2": [9]}


def test_some_columns_of_the_result_are_inverted_alone():
    hybrid = H(groups()).fit(pd.DataFrame(COLUMNS))
    assert_allclose(hybrid.inverse_transform([0, 1], channels="income"), [1, np.e])
    assert_allclose(hybrid.inverse_transform([0], channels=0), [40])
    held = pd.DataFrame([[0, 1, 0, 0]], columns=["income", *NAMES[3:0:-1]])
    back = hybrid.inverse_transform(held, channels=list(held))
    assert as_dict(back) == {"income": [1], "city": ["Rome"]}
    with pytest.raises(ValueError, match="'text' can invert only all of its 3"):
        hybrid.inverse_transform([1], channels="city_Oslo")
    with pytest.raises(ValueError, match="'id', which is not a fitted"):
        hybrid.inverse_transform([1], channels="id")


@either
def test_a_text_vectorizer_gets_its_column(build):
    texts = ["red car", "red red bus", "old bus"]
    frame = build({"x": [1, 2, 3], "text": texts})
    result = H([("words", CountVectorizer(), "text")]).fit_transform(frame)
    assert list(result.columns) == ["x", "bus", "car", "old", "red"]
    assert list(result["red"]) == [1, 2, 0]
    topics = make_pipeline(CountVectorizer(), TruncatedSVD(2, random_state=0))
    result = (
        H([("words", topics, "text")], remainder="drop").fit(frame).transform(frame)
    )
    assert_allclose(result.to_numpy(), topics.fit_transform(texts))


def test_a_supervised_member_may_narrow_its_group(rng):
    X, y = rng.normal(size=(20, 4)), np.arange(20) % 2
    X[:, 2] += 9 * y
    hybrid = H([("best", SelectKBest(k=1), [1, 2, 3])])
    assert_array_equal(hybrid.fit_transform(X, y), X[:, [0, 2]])
    assert hybrid.get_feature_names_out().tolist() == ["x0", "x2"]


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, pl.DataFrame])
def test_dropping_everything(container):
    assert H(remainder="drop").fit_transform(container(np.ones((2, 2)))).shape[1] == 0


@pytest.mark.parametrize("library", ["numpy", "torch", "dask.array"])
def test_dropped_channels(rng, library):
    X, keep = rng.normal(size=(6, 4, 5)), rng.uniform(size=(6, 5)) < 0.8
    given = pytest.importorskip(library).asarray(X)
    hybrid = H([("out", "drop", [0, 2]), ("s", M(), [3])]).fit(given, mask=keep)
    result = hybrid.transform(given, mask=keep)
    assert (type(result), result.shape) == (type(given), (6, 2, 5))
    seen = X[:, 3][keep]
    unit = np.where(keep, (X[:, 3] - seen.min()) / np.ptp(seen), 0)
    assert_allclose(np.asarray(result), np.stack([X[:, 1], unit], 1))
    back = hybrid.inverse_transform(result)
    assert_allclose(np.asarray(back)[:, 1][keep], seen)


@pytest.mark.parametrize("lazy", ["dask", "polars"])
def test_lazy_frames_drop_and_go_by_name(lazy):
    def build(names):
        columns = {name: COLUMNS[name] for name in names}
        if lazy == "polars":
            return pl.LazyFrame(columns)
        return pytest.importorskip("dask.dataframe").from_dict(columns, 2)

    hybrid = H([("s", M(), "year"), ("out", "drop", ["id", "age", "income"])])
    hybrid.fit(build(COLUMNS)).partial_fit(build(["year", "city"]))
    result = hybrid.transform(build(["year", "income", "city"]))
    result = as_dict(result.collect() if lazy == "polars" else result.compute())
    assert list(result) == ["city", "year"]
    assert_allclose(result["year"], np.arange(4) / 3)
    assert hybrid.named_transformers_.s.n_samples_seen_ == [8]


def test_batches_and_their_masks_go_by_name():
    hybrid = H(remainder=S()).partial_fit(pd.DataFrame({"a": [1], "b": [10]}))
    later = pd.DataFrame({"b": [30, -1], "extra": ["x", "y"], "a": [3, 5]})
    hybrid.partial_fit(later, mask=[[1, 0, 1], [0, 0, 1]])
    assert_allclose(hybrid.named_transformers_.remainder.mean_, [3, 20])


def test_merging_tells_dropped_from_untouched():
    X = np.ones((2, 2))
    with pytest.raises(ValueError, match="groups differ"):
        H(remainder="drop").fit(X).merge(H().fit(X))


@pytest.mark.parametrize("kind", [tuple, dict, "named", "positional"])
def test_inputs_are_dropped_and_reshaped(rng, kind):
    def build(**inputs):
        if kind in (tuple, "positional"):
            arrays = tuple(inputs.values())
            return arrays if kind is tuple else MultiInput(*arrays)
        return inputs if kind is dict else MultiInput(**inputs)

    def arrays(X):
        X = getattr(X, "inputs", X)
        return X if isinstance(X, tuple) else list(X.values())

    cube, city = rng.normal(size=(4, 2, 3)), np.array(COLUMNS["city"])
    ragged = [np.ones((1, steps)) for steps in (1, 2, 2, 1)]
    X = build(id=np.arange(4), cube=cube, city=city, seq=ragged)
    members = ["drop", Flatten(), OneHotEncoder(), PadSequences(2)]
    hybrid = H([(f"g{k}", member, k) for k, member in enumerate(members)]).fit(X)
    result = hybrid.transform(X)
    assert type(result) is type(X)
    assert [array.shape for array in arrays(result)] == [(4, 6), (4, 3), (4, 1, 2)]
    assert len(hybrid.get_feature_names_out()) == 3
    back = arrays(hybrid.inverse_transform(result))
    assert_array_equal(back[0], cube)
    assert back[1].tolist() == city.tolist()
    assert [item.shape for item in back[2]] == [item.shape for item in ragged]
    if kind in (dict, "named"):
        fewer = build(cube=cube, city=city, seq=ragged)
        assert_array_equal(arrays(hybrid.transform(fewer))[0], cube.reshape(4, 6))


def test_a_tuple_is_a_name_if_there_is_such_a_column():
    frame = pd.DataFrame(
        {("a", "x"): [1.0, 3.0], ("a", "y"): [5.0, 7.0], ("b", "x"): [0, 1]}
    )
    for selector in [("a", "y"), [("a", "y")]]:
        result = H([("s", S(), selector), ("out", "drop", ("b", "x"))]).fit_transform(
            frame
        )
        assert result.to_dict("list") == {("a", "x"): [1, 3], ("a", "y"): [-1, 1]}
    plain = pd.DataFrame({"a": [1.0, 3.0], "y": [5.0, 7.0]})
    assert_array_equal(
        H([("s", S(), ("a", "y"))]).fit_transform(plain), [[-1, -1], [1, 1]]
    )
    with pytest.raises(ValueError, match="'s' selects the column"):
        H([("s", S(), [("a", "z")])]).fit(frame)


@pytest.mark.parametrize(
    ("index", "change", "found"),
    [
        ([2, 0, 1], lambda X: X.sort_index(), [60, 20, 40]),
        (list("cab"), lambda X: X.sort_values("x")["x"], [60, 20, 40]),
        (range(3), lambda X: X.sort_values("x"), [60, 20, 40]),
        ([2, 0, 1], lambda X: X.reset_index(drop=True), [60, 20, 40]),
        ([2, 0, 1], lambda X: X.set_axis([7, 8, 9]), [60, 20, 40]),
        ([1, 0, 1], lambda X: X.sort_index(kind="stable"), [20, 60, 40]),
    ],
)
@pytest.mark.parametrize("mask", [None, [1, 1, 0]])
def test_a_members_rows_return_to_their_places(index, change, found, mask):
    frame = pd.DataFrame({"x": [30, 10, 20]}, index=index)
    hybrid = H(remainder=FunctionTransformer(lambda X: 2 * change(X)))
    result = hybrid.fit_transform(frame, mask=mask)
    assert result.index.equals(frame.index)
    assert_array_equal(result["x"], np.multiply(found, mask or 1))


@pytest.mark.parametrize("X", [np.ones((3, 2)), np.ones((3, 2, 2)), (np.ones(3),)])
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_a_member_may_not_change_the_number_of_rows(X, method):
    hybrid = H([("g", FunctionTransformer(lambda X: X[1:]), 0)])
    with pytest.raises(
        ValueError, match=r"in the group 'g'.* must give one row for each"
    ):
        getattr(hybrid, method)(X)


def test_a_member_may_not_change_its_width_after_the_fit():
    hybrid = H([("g", FunctionTransformer(pd.get_dummies), "city")])
    hybrid.fit_transform(pd.DataFrame(COLUMNS))
    with pytest.raises(ValueError, match=r"group 'g' gave the shape .* 3 columns"):
        hybrid.transform(pd.DataFrame(COLUMNS)[:2])


def test_a_missing_inverse_names_the_group():
    hybrid = H([("unit", make_pipeline(S(), Normalizer()), [0, 1])]).fit(np.eye(2))
    with pytest.raises(
        AttributeError, match="Normalizer in the group 'unit' has no inv"
    ):
        hybrid.inverse_transform(np.eye(2))
    with pytest.raises(AttributeError, match=r"group 'outer'.*group 'unit'"):
        H([("outer", hybrid, [0, 1])]).inverse_transform(np.eye(2))
    hybrid = H([("log", FunctionTransformer(np.log1p), [0])]).fit(np.eye(2))
    with pytest.raises(ValueError, match="group 'log' has no inverse_func"):
        hybrid.inverse_transform(np.eye(2))


def test_a_mixed_table_in_the_regressor_with_whole_weights():
    frame, y, weight = pd.DataFrame(COLUMNS), np.arange(4.0), [2, 1, 3, 1]
    model = NormalizedRegressor(Ridge(), input_transformer=H(groups()))
    peer = ColumnTransformer(groups(StandardScaler), remainder="passthrough")
    rows = np.repeat(np.arange(4), weight)
    peer = make_pipeline(peer, Ridge()).fit(frame.iloc[rows], y[rows])
    found = model.fit(frame, y, weight).predict(frame[list(frame)[:0:-1]])
    assert_allclose(found, peer.predict(frame), atol=1e-9)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("wrap", [lambda step: step, make_pipeline])
def test_a_regressor_is_served_with_its_columns_in_another_order(rng, library, wrap):
    columns = dict(zip("abc", rng.normal(size=(3, 20)), strict=True))
    by_name = H([("a", M(), ["a"])])
    model = NormalizedRegressor(
        make_pipeline(by_name, Ridge(1e-12)),
        input_transformer=wrap(H(remainder=S())),
    ).fit(library.DataFrame(columns), columns["a"] - 2 * columns["c"])
    for order in ("cab", "zbca"):
        served = library.DataFrame({n: columns.get(n, np.zeros(20)) for n in order})
        assert_allclose(model.predict(served), columns["a"] - 2 * columns["c"])
