"""The hybrid on tables and frames."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OrdinalEncoder,
    StandardScaler,
)

from sklearn_normkit import MinMaxStrategy, MultiInputHybrid, StandardizeStrategy

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

ID = 2**53 + 1
ROOT = 1.5**0.5


def standardizing(selector, **params):
    return MultiInputHybrid([("std", StandardizeStrategy(), selector)], **params)


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(5, 3, (20, 5)), columns=list("abcde"))


@pytest.mark.parametrize(
    "selector",
    [
        [0, 3],
        [3, 0, 1],
        [-1, 0],
        ["d", "a"],
        slice(1, 3),
        slice(-2, None),
        slice("b", "d"),
        slice(None, "b"),
        [True, False, False, True, True],
        np.array([True, False, False, True, True]),
        np.array([4, 1]),
        np.array(["e", "b"]),
        pd.Index(["c", "a"]),
        [],
        make_column_selector("[bd]"),
        lambda X: [name for name in X.columns if name > "c"],
    ],
    ids=lambda selector: type(selector).__name__,
)
def test_values_equal_column_transformers(frame, selector):
    peer = ColumnTransformer(
        [("std", StandardScaler(), selector)],
        remainder=MinMaxScaler(),
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    expected = peer.fit_transform(frame)[frame.columns]
    hybrid = standardizing(selector, remainder=MinMaxStrategy())
    pd.testing.assert_frame_equal(hybrid.fit_transform(frame), expected, atol=1e-12)
    pd.testing.assert_frame_equal(hybrid.transform(frame), expected, atol=1e-12)
    pd.testing.assert_frame_equal(hybrid.inverse_transform(expected), frame)


@pytest.mark.parametrize(
    ("selector", "picked"),
    [
        ("b", ["b"]),
        (np.int64(2), ["c"]),
        (range(2), ["a", "b"]),
        (slice(None, None, 2), ["a", "c", "e"]),
        (slice("d", "b", -1), ["d", "c", "b"]),
        (slice("b", "a", -1), ["b", "a"]),
        (pd.Series([False, True, False, False, True]), ["b", "e"]),
    ],
)
def test_further_selectors(frame, selector, picked):
    member = standardizing(selector).fit(frame).named_transformers_.std
    assert member.feature_names_in_.tolist() == picked


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("container", [np.array, np.asfortranarray, pd.DataFrame])
def test_any_partition_scales_each_column_and_inverts_any_subset(seed, container):
    rng = np.random.default_rng(seed)
    width = int(rng.integers(1, 9))
    X = rng.normal(10, 4, (9, width))
    owner, order = rng.integers(0, 4, width), rng.permutation(width)
    members = [StandardizeStrategy(), MinMaxStrategy(), StandardScaler()]
    hybrid = MultiInputHybrid(
        [
            (f"g{k}", member, order[owner[order] == k])
            for k, member in enumerate(members)
        ],
        n_jobs=2 if seed == 0 else None,
    )
    standard, unit = (X - X.mean(0)) / X.std(0), (X - X.min(0)) / np.ptp(X, axis=0)
    expected = np.choose(owner, [standard, unit, standard, X])
    assert_allclose(hybrid.fit_transform(container(X)), expected, atol=1e-12)
    some = rng.permutation(width)[: rng.integers(1, width + 1)]
    back = hybrid.inverse_transform(expected[:, some], channels=some)
    assert_allclose(back, X[:, some])


def test_untouched_pandas_columns_are_exactly_as_they_were():
    frame = pd.DataFrame(
        {
            "id": [ID, ID + 2, ID + 4],
            "prix à payer": pd.array([1, None, 3], dtype="Int64"),
            "text": ["x", None, "z"],
            "kind": pd.Categorical(["u", "v", "u"]),
            "arrow": pd.array([1.0, 2.0, 3.0], dtype="double[pyarrow]"),
            "when": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
            "maybe": pd.array([ID, None, 1], dtype="Int64"),
        }
    ).set_axis(pd.Index(["r", "r", "q"], name="row"))
    frame.attrs["unit"] = "euro"
    before, scaled = frame.copy(), ["arrow", "prix à payer"]
    hybrid = standardizing(scaled)
    result = hybrid.fit_transform(frame)
    assert list(result) == list(frame)
    assert result.attrs == {"unit": "euro"}
    assert_allclose(result[scaled], [[-ROOT, -1], [0, np.nan], [ROOT, 1]])
    for output in (result, hybrid.inverse_transform(result)):
        rest = output.drop(columns=scaled)
        pd.testing.assert_frame_equal(
            rest, frame.drop(columns=scaled), check_exact=True
        )
    result.iloc[0, 0] = 0
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("build", [pl.DataFrame, pa.table])
def test_untouched_polars_and_arrow_columns_are_exactly_as_they_were(build):
    frame = build({"id": [ID, None, 3], "x": [1, None, 3], "text": ["a", "b", None]})
    hybrid = standardizing("x")
    result = hybrid.fit_transform(frame)
    assert type(result) is type(frame)
    assert result.select(["id", "text"]).equals(frame.select(["id", "text"]))
    assert_allclose(np.asarray(result["x"]), [-1, np.nan, 1])
    assert_allclose(np.asarray(hybrid.inverse_transform(result)["x"]), [1, np.nan, 3])


@pytest.mark.parametrize("build", [pd.DataFrame, pl.DataFrame])
def test_a_member_may_encode_text(build):
    frame = build({"x": [1.0, 3.0], "u": ["b", "a"], "v": ["c", "d"]})
    hybrid = MultiInputHybrid([("codes", OrdinalEncoder(), ["u", "v"])])
    result = hybrid.fit_transform(frame)
    assert_array_equal(result.to_numpy(), [[1, 1, 0], [3, 0, 1]])
    assert list(hybrid.inverse_transform(result)["u"]) == ["b", "a"]
    assert list(hybrid.inverse_transform(result["v"], channels="v")) == ["c", "d"]


@pytest.mark.parametrize("source", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("target", [pd, pl], ids=["pandas", "polars"])
def test_set_output_changes_the_library_and_no_value(source, target):
    hybrid = standardizing("x").set_output(transform=target.__name__)
    result = hybrid.fit_transform(source({"id": [ID, 1], "x": [1.0, 3.0]}))
    assert isinstance(result, target.DataFrame)
    assert (list(result["id"]), list(result["x"])) == ([ID, 1], [-1, 1])


def test_global_output_setting_reaches_the_hybrid_and_disturbs_no_member():
    hybrid = standardizing([0], remainder=MinMaxScaler())
    with config_context(transform_output="polars"):
        result = hybrid.fit_transform(np.array([[1.0, 10.0], [3.0, 30.0]]))
    assert result.to_dict(as_series=False) == {"x0": [-1, 1], "x1": [0, 1]}


def test_integer_column_names():
    frame = pd.DataFrame({7: [1.0, 3.0], 0: [5.0, 6.0], 1: ["a", "b"]})
    with pytest.raises(ValueError, match="also the label of the one at position 1"):
        standardizing([0]).fit(frame)
    by_position = standardizing([-3]).fit(frame)
    assert by_position.transform(frame).to_dict("list") == {
        7: [-1, 1],
        0: [5, 6],
        1: ["a", "b"],
    }
    by_dtype = standardizing(make_column_selector(dtype_include="number"))
    assert by_dtype.fit_transform(frame)[0].tolist() == [-1, 1]
    with pytest.raises(ValueError, match="same order"):
        by_position.transform(frame[[0, 7, 1]])
    with pytest.raises(ValueError, match="same order"):
        by_position.inverse_transform(frame[[0, 7]], channels=[-3, -2])
    with pytest.raises(ValueError, match="An integer means a position"):
        standardizing([7]).fit(frame)


def test_an_array_result_never_rounds_an_untouched_id():
    X = np.array([[ID, 1], [ID + 2, 3]])
    with pytest.raises(ValueError, match="would round"):
        standardizing([1]).fit_transform(X)
    assert_array_equal(MultiInputHybrid().fit_transform(X), X)
    hybrid = standardizing([1]).fit(X)
    with pytest.raises(ValueError, match="would round"):
        hybrid.transform(pd.DataFrame({0: [ID, 1], 1: [1.0, 2.0]}))


@pytest.mark.parametrize(
    ("given", "expected"), [("f4", "f4"), ("f2", "f2"), ("u1", "f8"), ("?", "f8")]
)
def test_result_dtype(given, expected):
    result = standardizing([1]).fit_transform(np.array([[1, 0], [0, 1]], given))
    assert result.dtype == expected
    assert_array_equal(result, [[1, -1], [0, 1]])


def test_an_array_after_a_fit_on_a_frame_warns_and_stays_an_array(frame):
    hybrid = standardizing(["c", "a"]).fit(frame)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        result = hybrid.transform(frame.to_numpy())
    assert type(result) is np.ndarray
    assert_allclose(result, hybrid.transform(frame))


def test_inverse_of_one_column():
    frame = pd.DataFrame({"a": [1, 3], "b": [100, 300]})
    hybrid = MultiInputHybrid(remainder=MinMaxStrategy()).fit(frame)
    assert_array_equal(hybrid.inverse_transform([0.25, 0.5], channels=1), [150, 200])
    series = pd.Series([0.25, 0.5], index=[7, 7], name="guess")
    pd.testing.assert_series_equal(
        hybrid.inverse_transform(series, channels="b"), series * 200 + 100
    )
    back = hybrid.inverse_transform(pd.DataFrame({"b": [0.25]}), channels=["b"])
    assert back.to_dict("list") == {"b": [150]}


@pytest.mark.parametrize(
    ("change", "channels", "message"),
    [
        (lambda X: X[list("ba")], ["a", "b"], "same order"),
        (lambda X: X[list("aecd")], None, r"'std' needs the columns \['b'\]"),
        (lambda X: X[["a"]], "b", "unseen at fit time"),
        (lambda X: X.to_numpy()[:, :3], "a", "has 3 features"),
        (lambda X: X.to_numpy()[:, :3], None, "has 3 features"),
        (lambda X: X.to_numpy()[:, :2], ["a", 0], "twice"),
        (lambda X: X.to_numpy()[:, :1], "z", "not a fitted channel"),
        (lambda X: {"a": X}, None, "the fit was on a single array"),
    ],
)
def test_inverse_refuses_other_columns(frame, change, channels, message):
    hybrid = standardizing(["a", "b"]).fit(frame)
    with pytest.raises(ValueError, match=message):
        hybrid.inverse_transform(change(frame), channels=channels)


@pytest.mark.parametrize(
    ("selector", "error", "message"),
    [
        (["a", "z"], ValueError, "'std' selects the column 'z', which does not exist"),
        ([5], ValueError, "'std' selects the column 5, which does not exist"),
        (slice("a", "z"), ValueError, "'std' selects the column 'z'"),
        ([True, False], ValueError, "'std' selects with 2 booleans"),
        ([0, "a"], ValueError, "'std' selects the same column twice"),
        ([0.5], TypeError, "'std' selects with 0.5"),
        (None, TypeError, "'std' selects with None"),
    ],
)
def test_bad_selector_names_the_group(frame, selector, error, message):
    with pytest.raises(error, match=message):
        standardizing(selector).fit(frame)


def test_overlap_names_both_groups(frame):
    groups = [("p", "passthrough", slice(2)), ("q", MinMaxStrategy(), ["b"])]
    with pytest.raises(ValueError, match=r"'p' and 'q' overlap.*column 'b'"):
        MultiInputHybrid(groups).fit(frame)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_a_member_may_not_reorder_its_columns(frame, container, method):
    def call(column):
        member = ColumnTransformer(
            [("s", MinMaxScaler(), [column])], remainder="passthrough"
        )
        return getattr(MultiInputHybrid([("g", member, [0, 1])]), method)(
            container(frame)
        )

    call(0)
    with pytest.raises(ValueError, match="in the group 'g' reorders its columns"):
        call(1)


def test_a_tall_frame_is_taken_apart_into_views(frame, monkeypatch):
    monkeypatch.setattr(
        "sklearn_normkit._inputs.splitting.data_frames.MIN_ROWS_FOR_VIEWS", 1
    )
    frame.index = [3, 1] * 10
    before, picked = frame.copy(), ["e", "a", "b"]
    result = standardizing(picked).fit_transform(frame)
    standard = (frame[picked] - frame[picked].mean()) / frame[picked].std(ddof=0)
    pd.testing.assert_frame_equal(result, frame.assign(**standard))
    result.iloc[:, :] = 0.0
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("member", [StandardizeStrategy(), StandardScaler()])
def test_a_mask_with_shuffled_columns_is_refused(frame, member):
    hybrid, mask = MultiInputHybrid(remainder=member), (frame > 2)[list("edcba")]
    for X, keep in [(frame, mask), ((frame,), (mask,))]:
        with pytest.raises(ValueError, match="in another order"):
            hybrid.fit(X, mask=keep)
    fitted = hybrid.fit(frame, mask=frame > 2).named_transformers_.remainder
    assert_allclose(fitted.mean_, frame[frame > 2].mean())


def test_bad_tables(frame):
    with pytest.raises(ValueError, match=r"duplicate column names: \['a'\]"):
        MultiInputHybrid().fit(frame[["a", "a"]])
    with pytest.raises(ValueError, match="holds text"):
        standardizing([0]).fit(np.array([[1, "a"]], dtype=object))
    with pytest.raises(ValueError, match="Column 'b' of X holds text") as caught:
        standardizing(["a", "b"]).fit(frame.assign(b="x"))
    assert "group 'std'" in caught.value.__notes__[0]


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_scattered_columns_fitted_in_blocks_give_the_same(rng, monkeypatch, container):
    monkeypatch.setattr("sklearn_normkit._inputs.splitting.base.ENTRIES_PER_BLOCK", 12)
    X, weight = rng.normal(size=(30, 5)), rng.uniform(size=30)
    keep, picked = rng.uniform(size=X.shape) < 0.7, [4, 0, 1]
    keep[:4] = False
    hybrid = standardizing(picked).fit(container(X), sample_weight=weight, mask=keep)
    expected = np.average(X, axis=0, weights=keep * weight[:, None])
    assert_allclose(hybrid.named_transformers_.std.mean_, expected[picked])
    with pytest.raises(ValueError, match="nothing to fit"):
        hybrid.fit(container(X), mask=np.zeros((1, 5), bool))


@pytest.mark.parametrize("container", [np.array, np.asfortranarray, pd.DataFrame])
@pytest.mark.parametrize("selector", [slice(1, None), [0, 2, 3, 4, 5, 6, 7]])
def test_fit_does_not_copy_a_large_input(container, selector):
    X = container(np.ones((800_000, 8)))
    hybrid = standardizing(selector)
    tracemalloc.start()
    try:
        hybrid.fit(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * 2**20
    assert_array_equal(hybrid.named_transformers_.std.n_samples_seen_, [800_000] * 7)


@pytest.mark.parametrize("container", [list, lambda rows: np.array(rows, object)])
def test_an_id_among_floats_is_never_rounded(container):
    hybrid = MultiInputHybrid([("a", StandardizeStrategy(), [0])])
    with pytest.raises(ValueError, match="would round"):
        hybrid.fit_transform(container([[0.5, 2**53 + 1], [1.5, 3]]))
    result = hybrid.fit_transform(container([[0.5, 2**53 + 2], [1.5, 1e300]]))
    assert result.tolist() == [[-1, 2**53 + 2], [1, 1e300]]


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_function_may_not_reorder_a_frames_columns(library, method):
    frame = pytest.importorskip(library).DataFrame({"a": [1, 2], "b": [3, 4]})
    swap = FunctionTransformer(lambda part: part[["b", "a"]])
    with pytest.raises(ValueError, match="'remainder' reorders its columns"):
        getattr(MultiInputHybrid(remainder=swap), method)(frame)
