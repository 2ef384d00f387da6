import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import sklearn_normkit as nk
from sklearn_normkit.initializers._sampling import BLOCK_SIZE


@pytest.mark.parametrize("layout", ["in_out", "out_in"])
@pytest.mark.parametrize(
    "shape", [(3, 5), (1, 1), (0, 4), (4, 0), (0, 0), (2, 3, 4, 5), (0, 2, 0)]
)
def test_shape_and_default_dtype(init, shape, layout):
    W = init(shape, layout=layout)
    assert (type(W), W.shape, W.dtype) == (np.ndarray, shape, np.float64)
    assert W.flags.c_contiguous
    assert W.flags.writeable


@pytest.mark.parametrize(("shape", "expected"), [((), ()), (0, (0,)), ([3], (3,))])
def test_shapes_with_fewer_than_two_axes(shape, expected):
    for init in (nk.TruncatedNormal(), nk.Uniform(), nk.ClstmInit(), nk.Ones()):
        assert init(shape).shape == expected


@pytest.mark.parametrize("dtype", ["float32", np.float16])
def test_a_narrow_dtype_rounds_the_same_draws(init, dtype):
    W = init((30, 20), random_state=0, dtype=dtype)
    exact = init((30, 20), random_state=0)
    assert W.dtype == dtype
    assert (abs(W - exact) <= np.spacing(abs(exact).astype(dtype))).all()


def test_a_seed_repeats_and_global_state_is_untouched(init):
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    init((4, 3))
    assert_array_equal(
        init((4, 3), random_state=7),
        init((4, 3), random_state=np.random.RandomState(7)),
    )
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize("size", [6, BLOCK_SIZE + 1])
@pytest.mark.parametrize(
    "make",
    [np.random.default_rng, np.random.RandomState, nk.RootRandom, lambda _: None],
)
def test_a_shared_generator_gives_layers_different_weights(make, size):
    rng = make(1)
    first, second = (nk.Normal()(size, random_state=rng) for _ in range(2))
    assert (first != second).all()


def test_draws_are_the_generators_own_in_c_order():
    for make in (np.random.default_rng, np.random.RandomState):
        assert_array_equal(
            nk.Normal(2, mean=1)((3, 4), random_state=make(0), layout="out_in"),
            make(0).standard_normal((3, 4)) * 2 + 1,
        )


def test_thread_count_changes_no_bit_and_blocks_differ(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    results = []
    for threads in ("1", "3"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        results.append(nk.TruncatedNormal()(5 * BLOCK_SIZE + 7, random_state=0))
    assert_array_equal(*results)
    correlations = np.corrcoef(results[0][:-7].reshape(5, BLOCK_SIZE)) - np.eye(5)
    assert abs(correlations).max() < 5 / np.sqrt(BLOCK_SIZE)


def test_clones_prints_and_saves(init, tmp_path):
    expected = init((4, 3), random_state=0)
    joblib.dump(init, tmp_path / "init", compress=3)
    printed = eval(repr(init), vars(nk))
    for twin in (clone(init), joblib.load(tmp_path / "init"), printed):
        assert twin.get_params() == init.get_params()
        assert_array_equal(twin((4, 3), random_state=0), expected)
    assert b"initializers" not in pickle.dumps(init)


def test_skops_round_trip(init):
    sio = pytest.importorskip("skops.io")
    trusted = [f"sklearn_normkit.{type(init).__name__}"]
    twin = sio.loads(sio.dumps(init), trusted=trusted)
    assert_array_equal(twin((4, 3), random_state=0), init((4, 3), random_state=0))


def test_fill_writes_through_a_strided_view(init):
    whole = np.full((8, 3), 9, np.float32)
    view = whole[::2].T
    assert init.fill(view, layout="out_in", random_state=0) is view
    assert_array_equal(view, init((3, 4), random_state=0, like=view, layout="out_in"))
    assert (whole[1::2] == 9).all()


def test_failed_fill_changes_nothing():
    array = np.ones((3, 3), np.float16)
    with pytest.raises(ValueError, match="overflow float16"):
        nk.Normal(1e5).fill(array, layout="in_out", random_state=0)
    assert (array == 1).all()


def test_fill_refuses_what_it_cannot_fill():
    with pytest.raises(ValueError, match="read-only"):
        nk.Ones().fill(np.broadcast_to(0.0, 3), layout="in_out")
    with pytest.raises(ValueError, match=r"floating dtype.*int32"):
        nk.Normal().fill(np.zeros(3, np.int32), layout="in_out")
    with pytest.raises(TypeError, match=r"array must be an array.*got list"):
        nk.Ones().fill([0.0], layout="in_out")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"shape": (-1, 3)}, ValueError, r"\(-1, 3\) has an undetermined length"),
        ({"shape": (None, 3)}, ValueError, "undetermined"),
        ({"shape": (2.5, 3)}, TypeError, "tuple of integers"),
        ({"shape": np.zeros((2, 3))}, TypeError, "use fill"),
        ({"layout": "torch"}, ValueError, "Unknown layout 'torch'"),
        ({"dtype": int}, ValueError, "floating dtype"),
        ({"dtype": "single precision"}, ValueError, "floating dtype"),
        ({"dtype": "bfloat16"}, ValueError, "bfloat16 does not exist"),
        ({"like": [1.0]}, TypeError, "like must be an array"),
        ({"random_state": -1}, ValueError, "random_state must be"),
        ({"random_state": 0.5}, ValueError, "random_state must be"),
    ],
)
def test_bad_call(arguments, error, message):
    with pytest.raises(error, match=message):
        nk.HeNormal()(**{"shape": (2, 3), **arguments})


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (nk.Normal(-1), "'std' parameter of Normal"),
        (nk.TruncatedNormal(-1), "'std' parameter of TruncatedNormal"),
        (nk.TruncatedNormal(np.nan), "'std'"),
        (nk.TruncatedNormal(mean=np.inf), "'mean'"),
        (nk.TruncatedNormal(lower=np.nan), "'lower'"),
        (nk.TruncatedNormal(lower=2, upper=-2), "reversed.*lower=2.0"),
        (nk.TruncatedNormal(lower=np.inf, upper=np.inf), "equal"),
        (nk.Uniform(1, 0), "reversed.*low=1.0"),
        (nk.Uniform(0, np.inf), "'high'"),
        (nk.ClstmInit("uniform"), "'mode'.*negbiased"),
        (nk.VarianceScaling(mode="fan"), "'mode'.*fan_avg"),
        (nk.VarianceScaling(distribution="gauss"), "'distribution'"),
        (nk.HeNormal(-1), "'gain' parameter of HeNormal"),
        (nk.Constant(np.nan), "must be finite"),
        (nk.Constant("1"), "real numbers"),
        (nk.Constant(1j), "real numbers"),
        (nk.Constant([[1], [1, 2]]), "rectangular"),
        (nk.Constant(np.ma.masked_equal([1, 2, 3], 2)), "masked"),
        (nk.Constant(np.ones((3, 2))), r"shape \(3, 2\).*\(2, 3\)"),
    ],
)
def test_bad_parameter(bad, message):
    with pytest.raises(ValueError, match=message):
        bad((2, 3))


@pytest.mark.parametrize(
    "rule", [nk.HeNormal(), nk.GlorotNormal(), nk.Identity(), nk.Orthogonal()]
)
def test_rules_for_matrices_refuse_a_vector(rule):
    with pytest.raises(ValueError, match=r"at least two axes.*\(5,\)"):
        rule(5)
