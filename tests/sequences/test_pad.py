import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.pipeline import make_pipeline

from sklearn_normkit import PadSequences, StandardizeStrategy

NAN = np.nan


def padded(sequences, length, side, value):
    """(channels, time) sequences, cut or padded by NumPy."""
    rows = []
    for sequence in sequences:
        kept = sequence[:, :length] if side == "end" else sequence[:, -length:]
        gap = length - kept.shape[1]
        widths = (0, gap) if side == "end" else (gap, 0)
        rows.append(np.pad(kept, ((0, 0), widths), constant_values=value))
    return np.stack(rows)


@pytest.mark.parametrize("side", ["end", "start"])
@pytest.mark.parametrize(("axis", "value"), [(1, NAN), (-1, -999)])
def test_pads_cuts_and_strips_on_every_library(backend, rng, side, axis, value):
    sequences = [rng.normal(size=(2, n)).astype("f4") for n in (3, 0, 5, 1)]
    given = [backend(s if axis == 1 else s.T) for s in sequences]
    pad = PadSequences(3, channel_axis=axis, pad_value=value, side=side, truncate=True)
    result = pad.fit_transform(given)
    expected = padded(sequences, 3, side, value)
    assert_array_equal(
        np.moveaxis(backend.host(result), axis, 1), expected, strict=True
    )
    for back, sequence in zip(pad.inverse_transform(result), sequences, strict=True):
        kept = sequence[:, :3] if side == "end" else sequence[:, -3:]
        assert_array_equal(backend.host(back), kept if axis == 1 else kept.T)


@pytest.mark.parametrize("seed", range(10))
def test_the_inverse_inverts_whatever_lies_inside(seed):
    rng = np.random.default_rng(seed)
    side = ["end", "start"][seed % 2]
    sequences = [rng.normal(size=(2, n)) for n in rng.integers(1, 7, 5)]
    for sequence in sequences:
        sequence[:, 1:-1][:, rng.uniform(size=sequence[0, 1:-1].size) < 0.5] = NAN
        sequence[0, rng.uniform(size=sequence.shape[1]) < 0.5] = NAN
    pad = PadSequences("longest", side=side)
    result = pad.fit_transform(sequences)
    assert pad.length_ == max(sequence.shape[1] for sequence in sequences)
    for back, sequence in zip(pad.inverse_transform(result), sequences, strict=True):
        assert_array_equal(back, sequence, strict=True)
        assert not np.shares_memory(back, result)


@pytest.mark.parametrize(
    "kind", ["list", "tuple", "objects", "pandas", "polars", "arrow"]
)
def test_containers_of_flat_sequences(kind):
    X = [[1, 2], [3]]
    if kind in ("tuple", "objects"):
        X = tuple(X) if kind == "tuple" else np.array(X, dtype=object)
    elif kind == "arrow":
        X = pytest.importorskip("pyarrow").chunked_array([X])
    elif kind != "list":
        X = pytest.importorskip(kind).Series(X)
    pad = PadSequences(2).fit(X)
    assert_array_equal(pad.transform(X), [[[1, 2]], [[3, NAN]]])
    assert [s.tolist() for s in pad.inverse_transform(pad.transform(X))] == [
        [1, 2],
        [3],
    ]
    assert pad.transform([]).shape == (0, 1, 2)


def test_rows_of_a_table_are_sequences_of_a_checked_width():
    pad = PadSequences(3, channel_axis=-1).fit(np.ones((4, 2)))
    assert_array_equal(pad.transform(np.array([[1, 2]])), [[[1], [2], [NAN]]])
    assert pad.n_features_in_ == 2
    with pytest.raises(ValueError, match="has 3 features"):
        pad.transform(np.ones((1, 3)))


@pytest.mark.parametrize(
    ("given", "value", "expected"),
    [
        ("u1", 0, "u1"),
        ("u1", -1, "f8"),
        ("i8", 0.5, "f8"),
        ("f2", NAN, "f2"),
        ("?", 0, "?"),
    ],
)
def test_dtype_is_kept_if_it_holds_the_padding(given, value, expected):
    result = PadSequences(2, pad_value=value).fit_transform([np.ones(1, given), []])
    assert_array_equal(
        result, np.array([[[1, value]], [[value] * 2]], expected), strict=True
    )


def test_mixed_dtypes_and_libraries_follow_the_device(library):
    X = [np.ma.masked_equal([1.0, 9.0], 9), library([2]), library([0.5], "f4")]
    result = library.host(PadSequences(2).fit_transform(X))
    assert_array_equal(result[:, 0], [[1, NAN], [2, NAN], [0.5, NAN]])


def test_gradients_reach_each_sequence():
    torch = pytest.importorskip("torch")
    short = torch.ones(2, requires_grad=True)
    result = PadSequences(3, pad_value=0).fit_transform([np.ones(3), short])
    (result * torch.arange(3)).sum().backward()
    assert short.grad.tolist() == [0, 1]


def test_dispatch_checks_the_namespace(library):
    with config_context(array_api_dispatch=True):
        pad = PadSequences(2).fit([library([1.0])])
        with pytest.raises(ValueError, match="same namespace"):
            pad.transform([np.ones(1)])


@pytest.mark.parametrize("value", [NAN, 0, 0.5])
def test_masked_arrays_keep_their_masks(value):
    pad = PadSequences(3, pad_value=value)
    result = pad.fit_transform([np.ma.masked_equal([9, 1], 9), np.array([2])])
    assert result[:, 0].tolist() == [[None, 1, None], [2, None, None]]
    for X in (result, np.ma.MaskedArray(result.filled(7).astype(int), result.mask)):
        assert [s.tolist() for s in pad.inverse_transform(X)] == [[None, 1], [2]]


def test_a_routed_mask_tells_the_lengths_once_padding_is_filled():
    X = [np.array([1.0, 2.0, 3.0]), np.array([2.0])]
    steps = make_pipeline(PadSequences(3), StandardizeStrategy(fill_value=0))
    filled = steps.fit_transform(X)
    with config_context(enable_metadata_routing=True):
        back = steps.inverse_transform(filled, mask=[[1, 1, 1], [1, 0, 0]])
    for found, expected in zip(back, X, strict=True):
        assert_allclose(found, expected, strict=True)


def test_frames_as_sequences_have_their_columns_checked():
    pd = pytest.importorskip("pandas")
    long = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    pad = PadSequences(2, channel_axis=-1).fit([long, long[:1]])
    assert pad.get_feature_names_out().tolist() == ["a", "b"]
    assert_array_equal(pad.transform([long[1:]]), [[[2, 4], [NAN, NAN]]])
    for X in ([long[["b", "a"]]], [long, long[["b", "a"]]]):
        with pytest.raises(ValueError, match="same order"):
            pad.transform(X)
    by_rows = PadSequences(2).fit_transform([long.T, long[:1].T])
    assert_array_equal(by_rows, [[[1, 2], [3, 4]], [[1, NAN], [3, NAN]]])


@pytest.mark.parametrize("length", [2, "longest"])
def test_a_longer_sequence_is_never_cut_silently(length):
    pad = PadSequences(length).fit([[1, 2]])
    with pytest.raises(ValueError, match=r"Sequence 1 has 3 steps.*length=.*truncate"):
        pad.transform([[1], [1, 2, 3]])


@pytest.mark.parametrize(
    ("X", "params", "message"),
    [
        ([], {}, "no sequences"),
        ([[], []], {"length": "longest"}, "Every sequence is empty"),
        ([1, 2], {}, "put a single sequence in a list"),
        ([np.ones((2, 3)), np.ones((3, 2))], {}, "3 channels.*channel_axis=-1"),
        ([np.ones((1, 1, 1))], {}, "one or two axes"),
        (np.ones((1, 1, 1, 1)), {}, "one or two axes"),
        ([["a"]], {}, "Sequence 0 holds text"),
        ([np.ones(1, "f2")], {"pad_value": 1e9}, "does not fit"),
        ([[1]], {"length": 0}, "'length' parameter"),
        ([[1]], {"side": "left"}, "'side' parameter"),
        ([[1]], {"channel_axis": 0}, "'channel_axis' parameter"),
        ([[1]], {"pad_value": None}, "'pad_value' parameter"),
    ],
)
def test_bad_input(X, params, message):
    with pytest.raises(ValueError, match=message):
        PadSequences(**{"length": 3} | params).fit_transform(X)


def test_other_channels_than_in_the_fit():
    pad = PadSequences(3).fit([np.ones((2, 3))])
    with pytest.raises(ValueError, match=r"a sequence is \(channels, time\)"):
        pad.transform([np.ones((3, 2))])
    with pytest.raises(ValueError, match="must be 3-D"):
        pad.inverse_transform(np.ones((2, 3)))


def test_dask_is_refused_rather_than_computed():
    da = pytest.importorskip("dask.array")
    for X in (da.ones((2, 3)), [da.ones(3)]):
        with pytest.raises(TypeError, match="in memory"):
            PadSequences(3).fit(X)
