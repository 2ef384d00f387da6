import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import config_context

from sklearn_normkit import Flatten, MultiInput

CUBE = np.arange(24).reshape(4, 2, 3)
AGE = np.array([0.5, 1.5, 2.5, 3.5])
BOTH = np.c_[CUBE.reshape(4, 6), AGE]


@pytest.mark.parametrize("seed", range(8))
def test_any_shape_and_order_flattens_in_c_order_and_back(seed):
    rng = np.random.default_rng(seed)
    X = np.asfortranarray(rng.normal(size=rng.integers(1, 4, rng.integers(2, 6))))
    flatten = Flatten()
    table = flatten.fit_transform(X)
    for name, column in zip(flatten.get_feature_names_out(), table.T, strict=True):
        assert_array_equal(column, X[:, *map(int, name[1:].split("_"))])
    assert_array_equal(table, [sample.ravel("C") for sample in X])
    assert_array_equal(flatten.inverse_transform(table), X, strict=True)
    assert flatten.transform(X[:0]).shape == (0, X[0].size)


@pytest.mark.parametrize("dispatch", [False, True])
def test_inputs_of_any_dtype_join_on_the_device(library, dispatch):
    X = MultiInput(age=AGE, cube=library(CUBE), flag=library(AGE > 1))
    with config_context(array_api_dispatch=dispatch):
        flatten = Flatten().fit(X)
        table = flatten.transform(X)
        back = flatten.inverse_transform(table)
    assert_array_equal(library.host(table), np.c_[AGE, CUBE.reshape(4, 6), AGE > 1])
    assert_array_equal(library.host(back.inputs["cube"]), CUBE)


def test_gradients_pass():
    torch = pytest.importorskip("torch")
    X = torch.ones((1, 2, 2), requires_grad=True)
    (Flatten().fit_transform((X, AGE[:1])) * torch.arange(5)).sum().backward()
    assert X.grad.tolist() == [[[0, 1], [2, 3]]]


@pytest.mark.parametrize(
    ("X", "keys"),
    [
        ((CUBE, AGE), [0, 1]),
        ({"cube": CUBE, "age": AGE}, ["cube", "age"]),
        (MultiInput(CUBE, AGE), [0, 1]),
        (
            np.array(
                list(zip(CUBE, AGE, strict=True)), [("c", int, (2, 3)), ("a", float)]
            ),
            ["c", "a"],
        ),
    ],
    ids=["tuple", "dict", "MultiInput", "structured"],
)
def test_several_inputs_go_side_by_side_and_back(X, keys):
    flatten = Flatten()
    assert_array_equal(flatten.fit_transform(X), BOTH)
    back = flatten.inverse_transform(BOTH)
    assert type(back) is type(X)
    for key, expected in zip(keys, (CUBE, AGE), strict=True):
        assert_array_equal(getattr(back, "inputs", back)[key], expected)


def test_inputs_keep_the_fitted_order():
    flatten = Flatten().fit({"cube": CUBE, "age": AGE})
    assert_array_equal(flatten.transform({"age": AGE, "cube": CUBE}), BOTH)


def test_masks_are_kept():
    X, flatten = (np.ma.masked_equal(CUBE, 7), AGE), Flatten()
    table = flatten.fit_transform(X)
    assert_array_equal(table.mask, BOTH == 7)
    assert_array_equal(flatten.inverse_transform(table)[0].mask, CUBE == 7)


def test_frames_give_their_names_and_index():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"u": AGE, "v": -AGE}, index=list("wxyz"))
    cube = np.ma.masked_equal(CUBE[:, :1, :2], 0)
    flatten = Flatten().set_output(transform="pandas")
    table = flatten.fit_transform({"s": cube, "t": frame})
    assert list(table) == ["s_0_0", "s_0_1", "t_u", "t_v"]
    assert_array_equal(table.loc["w"], [np.nan, 1, 0.5, -0.5])
    with pytest.raises(ValueError, match="same order"):
        flatten.transform({"s": cube, "t": frame[["v", "u"]]})
    with pytest.raises(ValueError, match="same order"):
        flatten.inverse_transform(table.iloc[:, ::-1])


def test_a_frame_with_integer_names_among_the_inputs_is_checked():
    frame = pytest.importorskip("pandas").DataFrame(BOTH[:, :2])
    flatten = Flatten().fit({"t": frame})
    assert flatten.get_feature_names_out().tolist() == ["t_0", "t_1"]
    with pytest.raises(ValueError, match="same order"):
        flatten.transform({"t": frame[[1, 0]]})


@pytest.mark.parametrize(
    ("fitted", "X", "message"),
    [
        (CUBE, CUBE[:, :, :2], r"shape \(2, 2\).*PadSequences"),
        (CUBE, CUBE.swapaxes(1, 2), "has 3 features"),
        (CUBE, [CUBE, CUBE], r"tuple.*np\.stack.*PadSequences"),
        (CUBE, AGE, "two or more axes"),
        (CUBE, (CUBE,), "the fit was on a single array"),
        ((CUBE, AGE), (CUBE, CUBE), "Input 1 has samples of shape"),
        ((CUBE, AGE), (CUBE, AGE[1:]), "same number of samples"),
        ((CUBE, AGE), (CUBE, list("abcd")), "Input 1 holds text"),
    ],
)
def test_other_data_than_in_the_fit(fitted, X, message):
    with pytest.raises(ValueError, match=message):
        Flatten().fit(fitted).transform(X)


def test_inverse_checks_the_width():
    with pytest.raises(ValueError, match="has 7 features"):
        Flatten().fit(CUBE).inverse_transform(BOTH)


def test_dask_arrays_stay_lazy():
    da = pytest.importorskip("dask.array")
    reads = []

    def read(chunk):
        reads.append(chunk.shape)
        return chunk

    cube = da.from_array(CUBE, (3, 1, 2)).map_blocks(read, meta=CUBE[:0, :0, :0])
    some = cube[da.from_array(AGE > 1, 3)]
    flatten = Flatten().set_output(transform="pandas")
    table = flatten.fit_transform(some)
    back = flatten.inverse_transform(table)
    both = flatten.fit_transform(MultiInput(cube, AGE))
    assert not reads
    assert_array_equal(table.compute(), BOTH[1:, :6])
    assert_array_equal(back.compute(), CUBE[1:])
    assert_array_equal(both.compute(), BOTH)
    assert_array_equal(flatten.inverse_transform(both).inputs[1].compute(), AGE)


def test_a_dask_frame_is_refused_with_the_way_out():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    with pytest.raises(TypeError, match="to_dask_array"):
        Flatten().fit(dd.from_pandas(pd.DataFrame(BOTH)))


def test_dask_inputs_of_unknown_length(rng):
    X = rng.normal(size=(9, 2, 3))
    data = pytest.importorskip("dask.array").from_array(X, (4, 2, 3))
    data, X = data[data[:, 0, 0] > 0], X[X[:, 0, 0] > 0]
    result = Flatten().fit_transform((data, data[:, 0])).compute()
    assert_array_equal(result, np.hstack([X.reshape(-1, 6), X[:, 0]]))
