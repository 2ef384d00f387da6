"""A model of any released format still checks, warns, streams and merges."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import clone
from sklearn.exceptions import NotFittedError

from sklearn_normkit._saving import FORMAT

from guarded_cases import CUBE, FRAME, NUMBERED, TABLE, S, hybrid

STANDARD = (TABLE - TABLE.mean(0)) / TABLE.std(0)
RANGED = (TABLE - TABLE.min(0)) / np.ptp(TABLE, axis=0)
MIXED = np.hstack([RANGED[:, :1], STANDARD[:, 1:]])
LOW, HIGH = (f(CUBE, axis=(0, 2), keepdims=True) for f in (np.min, np.max))
RANGED_CUBE = (CUBE - LOW) / (HIGH - LOW)


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def load(request):
    path = Path(__file__).with_name(f"guards_{request.param}.pickle")
    frozen = pickle.loads(path.read_bytes())
    # Saved again, so that what a migration leaves behind is tried as well.
    return lambda name: pickle.loads(pickle.dumps(pickle.loads(frozen[name])))


@pytest.mark.parametrize(
    ("name", "X", "expected"),
    [
        ("frame", FRAME, STANDARD),
        ("integer labels", NUMBERED, RANGED),
        ("series", FRAME, STANDARD),
        ("series, fitted", FRAME, RANGED),
        ("hybrid, integer labels", NUMBERED, MIXED),
        ("flatten, integer labels", NUMBERED, TABLE),
        (
            "pad",
            FRAME,
            np.pad(TABLE, [(0, 0), (0, 1)], constant_values=np.nan)[:, None],
        ),
    ],
)
def test_shuffled_columns_are_refused(load, name, X, expected):
    model = load(name)
    assert_allclose(model.transform(X), expected, atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.transform(X.iloc[:, ::-1])


@pytest.mark.parametrize("name", ["frame", "hybrid, frame"])
def test_names_and_frames_stay(load, name):
    model = load(name)
    assert list(model.feature_names_in_) == list(model.transform(FRAME)) == list("abc")
    assert_allclose(model.inverse_transform(model.transform(FRAME)), TABLE)
    with pytest.warns(UserWarning, match="fitted with feature names"):
        model.transform(TABLE)


@pytest.mark.parametrize("name", ["mask", "hybrid, mask"])
def test_a_lost_mask_is_an_error(load, name):
    model = load(name)
    with pytest.raises(ValueError, match="got no mask"):
        model.transform(TABLE)
    result = model.transform(TABLE, mask=True)
    assert_allclose(result[:3, 1], [-(1.5**0.5), 1.5**0.5, 0], atol=1e-12)


@pytest.mark.parametrize("name", ["series", "series, fitted"])
def test_fixed_statistics_stay_fixed(load, name):
    model = load(name)
    assert_array_equal(clone(model).fit(FRAME * 9).scale_, model.scale_)
    with pytest.raises(ValueError, match="same order"):
        clone(model).fit(FRAME.iloc[:, ::-1])
    with pytest.raises(ValueError, match="fixed"):
        model.merge(model)


@pytest.mark.parametrize("name", ["unfitted", "hybrid, unfitted"])
def test_an_unfitted_model(load, name):
    model = load(name)
    with pytest.raises(NotFittedError):
        model.merge(clone(model).fit(TABLE))
    assert_allclose(model.fit_transform(TABLE)[:, 1].mean(), 0, atol=1e-12)


def test_after_empty_batches_a_model_is_unfitted_but_merges(load):
    scaler, parts = load("empty batch"), load("hybrid, empty batch")
    for model in (scaler, parts):
        with pytest.raises(NotFittedError):
            model.transform(TABLE)
    assert_allclose(parts.merge(hybrid().fit(TABLE)).transform(TABLE), MIXED)
    merged = scaler.merge(S().fit(FRAME))
    with pytest.raises(ValueError, match="got no mask"):
        merged.transform(FRAME)
    assert_allclose(merged.transform(FRAME, mask=True), STANDARD)
    with pytest.raises(ValueError, match="same order"):
        scaler.merge(S().fit(FRAME.iloc[:, ::-1]))


def test_an_empty_channel_waits_for_data(load):
    model = load("empty channel")
    assert np.isnan(model.transform(TABLE)[:, 1]).all()
    assert_allclose(model.partial_fit(TABLE).transform(TABLE), RANGED)


def test_one_statistic_keeps_the_width_of_its_table(load):
    model = load("pooled table")
    assert_allclose(model.transform(CUBE), (CUBE - 1) / 799)
    with pytest.raises(ValueError, match="expecting 3"):
        model.transform(TABLE[:, :2])
    with pytest.raises(ValueError, match="channel_axis was changed"):
        model.set_params(channel_axis=1).transform(TABLE)


def test_a_sparse_fit(load):
    model, X = load("sparse"), sparse.csr_array(TABLE)
    assert_allclose(model.partial_fit(X).transform(X).toarray(), TABLE / TABLE.std(0))
    assert_array_equal(model.n_samples_seen_, 8)


def test_parameters_set_after_the_fit_wait_for_the_next(load):
    model = load("changed since")
    assert_allclose(model.transform(TABLE), STANDARD)
    assert_allclose(model.scale_, TABLE.std(0))
    with pytest.raises(ValueError, match="sparse X dense"):
        model.transform(sparse.csr_array(TABLE))


def test_a_nested_hybrid(load):
    model, X = load("hybrid, nested"), {"t": FRAME, "cube": CUBE}
    result = model.merge(model).partial_fit(X).transform(X)
    assert_allclose(result["t"][list("abc")], MIXED)
    assert_allclose(result["cube"], RANGED_CUBE)
    assert_array_equal(model.input_transformers_["cube"].n_samples_seen_, 8)
    with pytest.raises(ValueError, match="fit was on the inputs"):
        model.transform({"t": FRAME})


def test_flatten_knows_its_inputs(load):
    model = load("flatten")
    table = model.transform({"cube": CUBE, "t": FRAME})
    assert_array_equal(table, np.hstack([TABLE, CUBE.reshape(4, 6)]))
    assert_array_equal(model.inverse_transform(table)["cube"], CUBE)
    assert list(model.get_feature_names_out()[2:4]) == ["t_c", "cube_0_0"]
    with pytest.raises(ValueError, match="same order"):
        model.transform({"t": FRAME.iloc[:, ::-1], "cube": CUBE})


def test_the_regressor_knows_its_columns_and_its_mask(load):
    model = load("regressor")
    assert list(model.feature_names_in_) == list("abc")
    with pytest.raises(ValueError, match="got no mask"):
        model.predict(FRAME)
    found = model.predict(FRAME, mask=True)
    scaled = model.regressor_.predict((FRAME - TABLE[:3].mean(0)) / TABLE[:3].std(0))
    assert_allclose(found, scaled * [6, 50] + [1, 10])
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(FRAME, FRAME[["b", "a"]])


def test_what_load_nd4j_gave(load):
    inputs, outputs = load("nd4j")
    assert_allclose(inputs.fit(TABLE * 9).transform(TABLE), STANDARD)
    assert_allclose(outputs.inverse_transform(STANDARD[:, 0]), TABLE[:, 0])
    assert_allclose(load("nd4j, image")[0].transform(CUBE), CUBE / 255)
    multi, some = load("nd4j, multi")[0], load("nd4j, hybrid")[0]
    assert_allclose(multi.transform((TABLE, CUBE))[1], RANGED_CUBE)
    assert_allclose(multi.inverse_transform(RANGED, channels=-2), TABLE)
    with pytest.raises(ValueError, match="expects 2"):
        multi.transform((TABLE, CUBE, TABLE))
    first, second, _ = some.transform((TABLE, CUBE, TABLE))
    assert first is TABLE
    assert_allclose(second, RANGED_CUBE)
