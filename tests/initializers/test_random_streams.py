import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sklearn_normkit as nk
from sklearn_normkit.initializers._sampling import BLOCK_SIZE

# Printed by clstm itself, with seed 0.1 and scale 1.
CLSTM = {
    "pos": "0.72219036134629278 0.79088122214307077 "
    "0.33443341183010489 0.48440672746073687",
    "unif": "0.44438072269258555 0.58176244428614154 "
    "-0.33113317633979023 -0.031186545078526251",
    "negbiased": "0.16657108403887833 0.37264366642921232 "
    "-0.99669976450968534 -0.54677981761778938",
    "normal": "0.16536887203223841 -2.180129228808942 "
    "-1.2592788502048013 -0.49374873072474007",
}


def clstm(mode):
    return np.array([float(text) for text in CLSTM[mode].split()]).reshape(2, 2)


def draw(mode, shape=(2, 2), stream=None):
    return nk.ClstmInit(mode, scale=1)(shape, random_state=stream or nk.ClstmRandom())


def test_clstm_float64_values():
    for mode in ("pos", "unif", "negbiased"):
        assert_array_equal(draw(mode), clstm(mode))
    assert_array_equal(draw("neg"), -clstm("pos"))
    assert_allclose(draw("normal"), clstm("normal"), rtol=1e-15)


def test_clstm_float32_values():
    W = nk.ClstmInit()(4, random_state=nk.ClstmRandom(), dtype="float32")
    expected = [0.00166571082, 0.00372643652, -0.00996699743, -0.0054677981]
    assert_array_equal(W, np.float32(expected))


def test_clstm_float32_rounds_its_parameters_first():
    u = draw("pos", 500)
    s, offset = np.float32(0.1), np.float32(0.3)
    expected = float(3 * s) * u - float(2 * s) + float(offset)
    rule = nk.ClstmInit("negbiased", 0.1, 0.3)
    W = rule(500, random_state=nk.ClstmRandom(), dtype="float32")
    assert_array_equal(W, expected.astype(np.float32))


def test_clstm_period_holds_across_blocks():
    tail = draw("pos", BLOCK_SIZE + 80_000)[-200_000:]
    assert_array_equal(tail[71_039:], tail[:-71_039])
    assert np.unique(tail).size == 71_039


def test_only_clstm_init_gets_the_heavy_tails():
    assert draw("normal", 30_000).var() == pytest.approx(4, rel=0.06)
    W = nk.Normal(1)(30_000, random_state=nk.ClstmRandom())
    assert W.var() == pytest.approx(1, rel=0.03)


def test_clstm_seed_from_environment(monkeypatch):
    monkeypatch.delenv("seed", raising=False)
    assert_array_equal(
        draw("pos", stream=nk.ClstmRandom.from_environment()), clstm("pos")
    )
    monkeypatch.setenv("seed", "0.72219036134629278")
    following = draw("pos", 3, nk.ClstmRandom.from_environment())
    assert_array_equal(following, clstm("pos").ravel()[1:])
    monkeypatch.setenv("seed", "abc")
    with pytest.raises(ValueError, match="variable 'seed' holds 'abc'"):
        nk.ClstmRandom.from_environment()


@pytest.mark.parametrize("seed", [42, 42 + 2**32])
def test_root_uniform_stream(seed):
    assert_array_equal(
        nk.Uniform(0, 1)(3, random_state=nk.RootRandom(seed)),
        [0.37454011430963874, 0.7965429842006415, 0.9507143115624785],
    )


def test_tmva_glorot_uniform():
    assert_array_equal(
        nk.GlorotUniform()((3, 2), random_state=nk.RootRandom(42)).T,
        [
            [-0.2748688378185218, 0.987465581732724, 0.5082732529124425],
            [0.6496931268663577, -0.6935596308538038, 0.6127722737209176],
        ],
    )


def test_root_passes_over_zero_words():
    stream, twister = nk.RootRandom(1), np.random.RandomState(1)
    name, key, *_ = twister.get_state()
    key[1] = 0  # which the twister's tempering leaves at 0
    for generator in (twister, stream._twister):
        generator.set_state((name, key, 0))
    words = twister.randint(0, 2**32, 4, dtype=np.uint32)
    assert words[1] == 0
    assert_array_equal(
        nk.Uniform(0, 1)(3, random_state=stream), words[[0, 2, 3]] / 2**32
    )


def test_root_seed_zero_is_fresh():
    first, second = (nk.Uniform()(4, random_state=nk.RootRandom(0)) for _ in range(2))
    assert (first != second).any()


@pytest.mark.parametrize("make", [nk.ClstmRandom, nk.RootRandom])
@pytest.mark.parametrize("saver", ["pickle", "joblib", "skops"])
def test_a_saved_stream_goes_on_where_it_stopped(make, saver, tmp_path):
    expected, stream = draw("unif", 10, make()), make()
    assert_array_equal(draw("unif", 4, stream), expected[:4])
    if saver == "pickle":
        stream = pickle.loads(pickle.dumps(stream))
    elif saver == "joblib":
        joblib.dump(stream, tmp_path / "stream")
        stream = joblib.load(tmp_path / "stream", mmap_mode="r")
    else:
        sio = pytest.importorskip("skops.io")
        stream = sio.loads(sio.dumps(stream), trusted=[make])
    assert_array_equal(draw("unif", 6, stream), expected[4:])


@pytest.mark.parametrize(
    ("make", "seed"),
    [
        (nk.ClstmRandom, np.nan),
        (nk.ClstmRandom, "1"),
        (nk.RootRandom, -1),
        (nk.RootRandom, 0.5),
    ],
)
def test_bad_seed(make, seed):
    with pytest.raises(ValueError, match=f"seed of {make.__name__}"):
        make(seed)
