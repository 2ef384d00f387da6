"""The hybrid on several inputs."""

import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    StandardizeStrategy,
)

Pair = namedtuple("Pair", "first second")
A, B = np.array([[1.0, 2], [3, 4]]), np.array([[3.0, 4], [5, 6]])
UNIT, S = [[0, 0], [1, 1]], [[-1, -1], [1, 1]]


def records(a, b):
    return np.array(list(zip(a, b, strict=True)), [("a", "f8", 2), ("b", "f8", 2)])


CONTAINERS = {
    "tuple": (lambda a, b: (a, b), [0, 1]),
    "namedtuple": (Pair, [0, 1]),
    "dict": (lambda a, b: {"a": a, "b": b}, ["a", "b"]),
    "ordered": (lambda a, b: OrderedDict(a=a, b=b), ["a", "b"]),
    "positional": (MultiInput, [0, 1]),
    "named": (lambda a, b: MultiInput(a=a, b=b), ["a", "b"]),
    "structured": (records, ["a", "b"]),
    "recarray": (lambda a, b: records(a, b).view(np.recarray), ["a", "b"]),
}
containers = pytest.mark.parametrize(
    ("build", "keys"), CONTAINERS.values(), ids=CONTAINERS
)


def values(X, keys):
    return [getattr(X, "inputs", X)[key] for key in keys]


def overriding(selector):
    groups = [("std", StandardizeStrategy(), selector)]
    return MultiInputHybrid(groups, remainder=MinMaxStrategy())


@containers
@pytest.mark.parametrize("by_key", [False, True])
def test_nd4j_global_strategy_with_an_override(build, keys, by_key):
    X, hybrid = build(A, B), overriding(keys[1] if by_key else -1)
    result = hybrid.fit_transform(X)
    assert type(result) is type(X)
    assert_array_equal(values(result, keys), [UNIT, S])
    assert_array_equal(values(hybrid.inverse_transform(result), keys), [A, B])
    assert_array_equal(hybrid.inverse_transform(S, channels=keys[1]), B)
    assert_array_equal(hybrid.input_transformers_[keys[1]].mean_, [4, 5])
    assert list(hybrid.named_transformers_.remainder) == keys[:1]


def test_nd4j_scales_nothing_by_default():
    outputs = (A + 9, A + 13)
    hybrid = MultiInputHybrid([("std", StandardizeStrategy(), 0)])
    first, second = hybrid.fit_transform(outputs)
    assert_array_equal(first, S)
    assert second is outputs[1]
    assert hybrid.input_transformers_[1] == "passthrough"


@containers
@pytest.mark.parametrize("kind", [StandardizeStrategy, StandardScaler])
def test_each_input_has_its_own_mask(build, keys, kind):
    a, b = np.vstack([A, [99, 99]]), np.vstack([[-99, -99], B])
    mask = build(np.c_[[1, 1, 0], [1, 1, 0]], np.c_[[0, 1, 1], [0, 1, 1]])
    result = MultiInputHybrid(remainder=kind()).fit_transform(build(a, b), mask=mask)
    assert_array_equal(values(result, keys), [[*S, [0, 0]], [[0, 0], *S]])


@pytest.mark.parametrize("mask", [{"a": [1, 1, 0]}, MultiInput(a=[1, 1, 0], b=None)])
def test_an_input_may_have_no_mask(mask):
    X = MultiInput(a=[1, 3, 99], b=[0, 1, 2])
    result = MultiInputHybrid(remainder=MinMaxStrategy()).fit_transform(X, mask=mask)
    assert_array_equal(values(result, "ab"), [[0, 1, 0], [0, 0.5, 1]])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ({"c": [1, 1]}, r"has the entries \['c'\]"),
        (([1, 1], [1, 0]), "same kind of container"),
        (np.ones((2, 2)), "same kind of container"),
        ({"b": [1, 1, 1]}, r"(?s)does not fit.*group 'std' \(input 'b'\)"),
    ],
)
def test_bad_masks(mask, message):
    with pytest.raises(ValueError, match=message):
        overriding("b").fit({"a": A, "b": B}, mask=mask)


def test_each_clone_has_its_own_channel_axis(rng):
    X = {"first": rng.normal(size=(5, 2, 3)), "last": rng.normal(size=(5, 3, 4))}
    groups = [("g", StandardizeStrategy(channel_axis=-1), "last")]
    hybrid = MultiInputHybrid(groups, remainder=StandardizeStrategy()).fit(X)
    members = hybrid.input_transformers_
    assert_allclose(members["first"].mean_, X["first"].mean((0, 2)))
    assert_allclose(members["last"].mean_, X["last"].mean((0, 1)))
    assert hybrid.get_feature_names_out().tolist() == ["first", "last"]


def test_a_shared_selector_gives_clones_and_an_empty_group_an_empty_dict():
    named = overriding(["a", "b"]).fit({"a": A, "b": B}).named_transformers_
    assert [named.std[key].mean_.tolist() for key in "ab"] == [[2, 3], [4, 5]]
    assert named.remainder == {}


def test_keys_are_matched_in_any_order():
    result = overriding("b").fit({"a": A, "b": B}).transform({"b": B, "a": A})
    assert list(result) == ["b", "a"]
    assert_array_equal(values(result, "ab"), [UNIT, S])


def test_integer_keys_are_never_taken_for_positions():
    X = {1: A, 2: B}
    assert_array_equal(values(overriding(1).fit_transform(X), X), [S, UNIT])
    with pytest.raises(ValueError, match="'std' selects the input 0"):
        overriding(0).fit(X)


def test_frames_series_sparse_and_text_among_the_inputs():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    X = {
        "frame": pd.DataFrame({"x": [1, 3], "text": ["p", "q"]}, index=[5, 5]),
        "pandas": pd.Series([1, 3], index=[5, 5], name="n"),
        "polars": pl.Series("n", [1, 3]),
        "sparse": sparse.csr_array([[0.0], [4.0]]),
        "text": ["p", "q"],
    }
    groups = [
        ("inner", MultiInputHybrid([("x", StandardizeStrategy(), "x")]), "frame"),
        ("sparse", StandardizeStrategy(with_mean=False), "sparse"),
        ("text", "passthrough", "text"),
    ]
    hybrid = MultiInputHybrid(groups, remainder=StandardizeStrategy())
    result = hybrid.set_output(transform="polars").fit_transform(X)
    pd.testing.assert_frame_equal(result["frame"], X["frame"].assign(x=[-1.0, 1.0]))
    pd.testing.assert_series_equal(result["pandas"], X["pandas"] - 2.0)
    assert result["polars"].equals(pl.Series("n", [-1.0, 1.0]), check_names=True)
    assert_array_equal(result["sparse"].toarray(), [[0], [2]])
    assert result["text"] is X["text"]


def test_a_text_input_may_have_an_encoder():
    hybrid = MultiInputHybrid(remainder=OrdinalEncoder())
    result = hybrid.fit_transform((["y", "x"], np.array(["p", "q"])))
    assert_array_equal(result, [[1, 0], [0, 1]])


def test_structured_fields_keep_their_dtypes_and_masks():
    dtype = [("id", "i8"), ("x", "i2"), ("text", "U1")]
    X = np.ma.array([(2**53 + 1, 1, "p"), (2, 3, "q"), (3, 99, "r")], dtype)
    X["x"][2] = np.ma.masked
    result = MultiInputHybrid([("x", StandardizeStrategy(), "x")]).fit_transform(X)
    assert result.tolist() == [(2**53 + 1, -1, "p"), (2, 1, "q"), (3, None, "r")]


def test_inverse_of_some_inputs():
    hybrid = overriding("b").fit({"a": A, "b": B, "c": A * 10})
    assert_array_equal(
        hybrid.inverse_transform((UNIT, S), channels=["c", "b"]), [A * 10, B]
    )
    back = hybrid.inverse_transform({"b": S, "c": UNIT}, channels=["c", 1])
    assert_array_equal(values(back, "bc"), [B, A * 10])
    assert_array_equal(hybrid.inverse_transform(S, [1, 0], "b"), [[3, 4], [0, 0]])
    for X, channels, message in [
        ({"a": S}, "b", r"the inputs \['a'\]"),
        ((S, S), ["b", "b"], "twice"),
        (S, ["a", "b"], "a single array"),
        (S, "z", "the input 'z', which does not exist"),
        ((S, S, S), None, r"the inputs \[0, 1, 2\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            hybrid.inverse_transform(X, channels=channels)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([A, B], ValueError, r"tuple.*np\.stack.*PadSequences"),
        ({"a": A, "b": B[:1]}, ValueError, r"\{'a': 2, 'b': 1\}"),
        ({"a": A}, ValueError, "'std' selects the input 'b', which does not exist"),
        ({}, ValueError, "no inputs"),
        ({"a": A, "b": 3}, TypeError, "Input 'b' must be an array"),
        ({"a": A, "b": {"p": A, "q": A}}, TypeError, "Input 'b' is a dict"),
        ({"a": A, "b": (A, B)}, TypeError, "scales one array, but got several"),
    ],
)
def test_bad_inputs(X, error, message):
    with pytest.raises(error, match=message):
        overriding("b").fit(X)


@pytest.mark.parametrize("X", [A, {"a": A}, {"a": A, "b": B, "c": B}, (A, B)])
def test_other_inputs_than_in_the_fit(X):
    hybrid = overriding("b").fit({"a": A, "b": B})
    with pytest.raises(ValueError, match=r"the fit was on the inputs \['a', 'b'\]"):
        hybrid.transform(X)


def fixed(count):
    member = StandardizeStrategy.from_stats([4, 5], [1, 1])
    return MultiInputHybrid._from_fixed_members({1: member}, count)


@pytest.mark.parametrize("count", [2, None])
def test_a_fixed_hybrid_needs_no_fit_and_keeps_its_statistics(count):
    hybrid = pickle.loads(pickle.dumps(fixed(count)))
    assert_array_equal(hybrid.transform((A, B)), [A, S])
    assert_array_equal(hybrid.transform({"a": A, "b": B})["b"], S)
    assert_array_equal(hybrid.inverse_transform((A, S)), [A, B])
    assert_array_equal(hybrid.inverse_transform(S, channels=1), B)
    assert_array_equal(hybrid.inverse_transform(S, channels=0), S)
    assert_array_equal(hybrid.input_transformers_[1].mean_, [4, 5])
    assert_array_equal(clone(hybrid).fit((B, A)).transform((A, B)), [A, S])
    assert_array_equal(hybrid.partial_fit((B, A)).transform((A, B)), [A, S])


@pytest.mark.parametrize("count", [3, None])
def test_a_fixed_remainder_serves_every_other_input(count):
    remainder = MinMaxStrategy.from_stats([1, 2], [3, 4])
    hybrid = fixed(count).set_params(remainder=remainder)
    assert_array_equal(hybrid.transform((A, B, A)), [UNIT, S, UNIT])
    assert_array_equal(hybrid.inverse_transform(UNIT, channels=2), A)


def test_a_fixed_hybrid_checks_the_number_of_inputs():
    assert fixed(2).input_transformers_[0] == "passthrough"
    assert_array_equal(fixed(2).inverse_transform(S, channels=-1), B)
    with pytest.raises(ValueError, match="3 inputs, but this hybrid expects 2"):
        fixed(2).transform((A, B, A))
    with pytest.raises(ValueError, match="the input 1, which does not exist"):
        fixed(None).transform((A,))
    with pytest.raises(ValueError, match="a single array"):
        fixed(None).transform(A)
    with pytest.raises(ValueError, match="counts from the end"):
        fixed(None).inverse_transform(S, channels=-1)
