import io
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone

from sklearn_normkit import MultiInput, load_nd4j, save_nd4j

MODES = ["HEAP", "DIRECT", "JAVACPP", "LONG_SHAPE", "MIXED_DATA_TYPES"]
S = [[-1, -1], [1, 1]]
A, B = np.array([[1.0, 2], [3, 4]]), np.array([[3.0, 4], [5, 6]])


def load(data):
    return load_nd4j(io.BytesIO(data))


def zipped(data, name="normalizer.bin", method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr(zipfile.ZipInfo("configuration.json"), "{}")
        archive.writestr(zipfile.ZipInfo(name), data, method)
    return file.getvalue()


def far_away(data):
    """The zip, with a directory that puts each entry at the offset 2**63 - 1."""
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("more", "")
        for entry in archive.infolist():
            entry.header_offset = 2**63 - 1
    return file.getvalue()


def standardize(java, mean=(2, 3), std=(1, 1), **options):
    return java.header("STANDARDIZE") + b"\0" + java.arrays(mean, std, **options)


def min_max(java, low, high, ends=(0, 1), **options):
    head = java.header("MIN_MAX") + b"\0" + java.doubles(*ends)
    return head + java.arrays(low, high, **options)


def hybrid(java):
    """Inputs: min-max, but 1 is standardized. Outputs: only 0 is standardized."""
    return (
        java.header("MULTI_HYBRID")
        + (java.ints(2, 1, 1) + java.arrays([4, 5], [1, 1]))
        + (java.ints(0, 2) + java.arrays([1, 2], [3, 4]))
        + (java.ints(1, 0, 1) + java.arrays([11, 12], [1, 1]))
        + (java.ints(2) + java.doubles(0, 1) + java.ints(0))
        + java.ints(2, 1, 1, 7, 1)  # there is no input 7, which ND4J ignores
        + java.ints(1, 0, 1)
    )


@pytest.mark.parametrize("wrap", [bytes, zipped])
@pytest.mark.parametrize("dtype", ["HALF", "FLOAT", "DOUBLE"])
@pytest.mark.parametrize("mode", MODES)
def test_every_dialect(java, mode, dtype, wrap):
    inputs, outputs = load(wrap(min_max(java, [2, 3], [4, 6], mode=mode, dtype=dtype)))
    assert_array_equal(inputs.transform([[3, 3]]), [[0.5, 0]])
    assert outputs is None


@pytest.mark.parametrize("shape", [(2,), (1, 2), (2, 1), (1, 2, 1)])
def test_any_shape_of_statistics(java, shape):
    assert_array_equal(load(standardize(java, shape=shape)).inputs.transform(A), S)


def test_a_scalar_statistic(java):
    assert load(standardize(java, [3], [2], shape=())).inputs.transform([[7]]) == 2


@pytest.mark.parametrize("ends", [None, (-2, 5)])
@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("multi", [False, True])
def test_each_array_is_scaled_as_by_nd4j(java, rng, multi, labels, ends):
    counts = [3 if multi else 1, (2 if multi else 1) * labels]
    data = java.header("MULTI_" * multi + ("MIN_MAX" if ends else "STANDARDIZE"))
    data += bytes([labels]) + java.ints(counts[0], counts[1] or -1) * multi
    data += java.doubles(*ends or ())
    sides = [[np.sort(rng.random((2, i + 2)), 0) for i in range(n)] for n in counts]
    data += java.arrays(*(row for s in sides for p in s for row in p), dtype="DOUBLE")

    for loaded, pairs in zip(load(data), sides, strict=True):
        assert (loaded is None) == (not pairs)
        if pairs:
            X = tuple(rng.random((4, pair.shape[1], 5)) for pair in pairs)
            found = loaded.transform(X) if multi else [loaded.transform(X[0])]
            for x, y, pair in zip(X, found, pairs, strict=True):
                assert_allclose(y, java.scaler(*pair, ends)(x), atol=1e-12)


def test_the_hybrid(java):
    inputs, outputs = load(hybrid(java))
    assert_array_equal(inputs.transform((A, B)), [[[0, 0], [1, 1]], S])
    assert_array_equal(outputs.transform((A + 9, B, B)), [S, B, B])
    assert_array_equal(outputs.inverse_transform(np.array(S), channels=0), A + 9)
    with pytest.raises(ValueError, match=r"expect\w+ 2"):
        inputs.transform((A, B, B))  # the global strategy has no statistics for it


def test_an_array_can_be_exempt_from_the_global_strategy(java):
    stats = java.ints(1, 1, 1) + java.arrays([2, 3], [1, 1])
    data = java.header("MULTI_HYBRID") + stats + java.ints(0, 1, 0, 2, 0, 0, 2, 0, 0)
    inputs, outputs = load(data)
    assert_array_equal(inputs.transform((B, A, B)), [B, S, B])
    assert outputs is None


def test_images(java, rng):
    scaler, _ = load(java.header("IMAGE_MIN_MAX") + java.doubles(-1, 1, 255))
    for shape in [(2, 3, 4, 4), (2, 1, 5, 5), (3, 7)]:
        X = rng.integers(256, size=shape, dtype=np.uint8)
        assert_allclose(scaler.transform(X), X / 127.5 - 1, atol=1e-15)


def test_masked_steps(java):
    X = np.array([1.0, 2, 3, 4, 5, 0, 7, 0]).reshape(2, 2, 2)
    scaler, mask = load(min_max(java, [1, 3], [5, 7], (-10, 10)))[0], [[1, 1], [1, 0]]
    scaled = scaler.transform(X, mask=mask)
    assert_array_equal(scaled.ravel(), [-10, -5, -10, -5, 10, 0, 10, 0])
    assert_array_equal(scaler.inverse_transform(scaled, mask=mask), X)


@pytest.mark.parametrize(("dtype", "code"), [("FLOAT", "f"), ("DOUBLE", "d")])
def test_floors_are_those_of_nd4j_in_the_dtype_of_the_file(java, dtype, code):
    first = np.array([0, 1, 10, 3, 2], code)
    X = first[None].astype(float) + 0.5
    std = np.array([0, 1e-7, 1e-5, -1, 2], code)
    scaler, _ = load(standardize(java, first, std, dtype=dtype))
    assert_allclose(scaler.transform(X), java.scaler(first, std)(X), rtol=1e-12)
    high = np.array([0, 1, 10, 2.5, 4], code)
    for ends in [(0, 1), (3, 2)]:
        scaler, _ = load(min_max(java, first, high, ends, dtype=dtype))
        expected = java.scaler(first, high, ends)(X)
        assert_allclose(scaler.transform(X), expected, rtol=1e-9)


def test_no_division_by_zero_where_float32_swallows_the_floor(java):
    scaler, _ = load(min_max(java, [1000], [1000]))
    assert_allclose(scaler.transform([[1000], [1001]]), [[0], [1e5]])


def test_loaded_statistics_are_fixed_and_pickle(java):
    scaler = clone(load(standardize(java)).inputs).fit(B)
    assert_array_equal(scaler.transform(A), S)
    saved = pickle.dumps(load(hybrid(java)))
    assert b"sklearn_normkit." not in saved
    inputs = clone(pickle.loads(saved)[0]).fit(MultiInput(B, A))
    assert_array_equal(inputs.transform(MultiInput(A, B)).inputs[1], S)


class Pipe:
    """A stream that cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 5))


@pytest.mark.parametrize("wrap", [bytes, zipped])
def test_content_counts_and_not_the_name_or_the_kind_of_file(java, tmp_path, wrap):
    data, path = wrap(standardize(java)), tmp_path / "misnamed.json"
    path.write_bytes(data)
    later = io.BytesIO(b"before" + data)
    later.seek(6)
    for source in (path, str(path), Pipe(data), later):
        assert_array_equal(load_nd4j(source).inputs.transform(A), S)
    assert not later.closed


@pytest.mark.parametrize("source", [b"NORMALIZER", io.StringIO(), 0, None])
def test_neither_a_path_nor_a_binary_file(source):
    with pytest.raises(TypeError, match="binary mode"):
        load_nd4j(source)


def test_bad_files_name_the_cause(java):
    good, head = standardize(java), java.header("MULTI_HYBRID")
    stats = java.ints(1) + java.arrays([0], [1])
    cases = [
        (b"", "cut short"),
        (b"\x89PNG\r\n\x1a\n" + bytes(20), "neither an ND4J normalizer"),
        *((java.arrays([1], mode=mode), "array .*not a normalizer") for mode in MODES),
        (far_away(zipped(good)), "damaged"),
        (zipped(b"{}"), "neither an ND4J normalizer"),
        (zipped(good, "other.bin"), "without a normalizer"),
        (zipped(good)[:-30], "zip is cut short"),
        (zipped(good, method=zipfile.ZIP_BZIP2), "neither stored nor deflated"),
        (good[:-1], "cut short"),
        (good + b"\0", "1 bytes follow"),
        (good.replace(java.ints(1), java.ints(2), 1), "version 2"),
        (java.header("CUSTOM") + java.utf("com.acme.Mine"), "CUSTOM.*com.acme.Mine"),
        (java.header("IMAGE_VGG16"), "IMAGE_VGG16"),
        (good.replace(java.utf("FLOAT"), java.utf("COMPRESSED")), "COMPRESSED"),
        (good.replace(b"MIXED", b"FIXED"), "allocation mode"),
        (standardize(java, shape=(1, 3)), r"shape \[1, 3\] holds 2"),
        (standardize(java, std=[1]), "2 and 1 values"),
        (standardize(java, mean=[0, np.nan]), r"NaN.*channels \[1\]"),
        (min_max(java, [0], [1], (0, np.nan)), "not a range"),
        (java.header("IMAGE_MIN_MAX") + java.doubles(1, 0, 255), "low to high"),
        (java.header("MULTI_MIN_MAX") + b"\0" + java.ints(2**31 - 1), "claims"),
        (head + java.ints(1, 0, 3), "3 is no strategy"),
        (head + java.ints(2, 0) + stats + java.ints(0) + stats, "repeated"),
        (head + java.ints(1, 5) + stats + java.ints(0, 1, 0, 0, 0), "no statistics"),
        (
            hybrid(java)[:-4] + java.ints(2) + java.doubles(0, 1),
            "array 0 do not fit its strategy",
        ),
    ]
    for data, message in cases:
        with pytest.raises(ValueError, match=message):
            load(data)


def test_nothing_large_is_allocated_or_unzipped(java):
    claim = java.utf("LONG_SHAPE") + (2**40).to_bytes(8, "big") + java.utf("LONG")
    start = java.header("STANDARDIZE") + b"\0"
    cases = [
        (start + claim, f"{2**40} values"),
        (zipped(start + bytes(64 << 20)), "limit of 64 MiB"),
        (bytes(80 << 20), "neither"),
    ]
    for data, message in cases:
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=message):
                load(data)
            assert tracemalloc.get_traced_memory()[1] < 1 << 20
        finally:
            tracemalloc.stop()
    with pytest.raises(ValueError, match="limit of 64 MiB"):
        load(start + bytes(64 << 20))


@pytest.mark.parametrize("wrap", [bytes, zipped])
def test_every_cut_is_an_error(java, wrap):
    data = wrap(hybrid(java))
    for length in range(len(data)):
        with pytest.raises(ValueError, match=r"cut short|damaged"):
            load(data[:length])


@pytest.mark.parametrize("wrap", [bytes, zipped])
def test_damage_gives_a_value_error_or_a_usable_scaler(java, rng, wrap):
    files = [
        hybrid(java),
        standardize(java, mode="JAVACPP", dtype="HALF"),
        min_max(java, [2, 3], [4, 6], mode="LONG_SHAPE", dtype="DOUBLE"),
    ]
    refusals = []
    for original in files * 300:
        data = bytearray(wrap(original))
        for at in rng.integers(len(data), size=rng.integers(1, 4)):
            data[at] = rng.choice([0, 127, 128, 255, rng.integers(256)])
        try:
            inputs, _ = load(data)
        except ValueError as error:
            refusals.append(str(error))
            continue
        members = getattr(inputs, "input_transformers_", {0: inputs})
        assert all(not np.isnan(one.scale_).any() for one in members.values())
        if wrap is zipped:  # its checksum lets no change through
            assert pickle.dumps(inputs) == pickle.dumps(load(original).inputs)
    assert len(refusals) > 400
    assert [text for text in refusals if "ND4J" not in text and "zip" not in text] == []


def test_a_real_model_zip(real_files):
    path = real_files / "churn_model_beta3.zip"
    scaler, outputs = load_nd4j(path)
    assert (scaler.n_features_in_, outputs) == (11, None)
    assert_allclose(scaler.mean_[[0, -1]], [650.5288, 100090.24], rtol=1e-7)
    assert_allclose(scaler.scale_[[0, -1]], [96.64838, 57507.64], rtol=1e-7)

    file = io.BytesIO()
    save_nd4j(file, scaler)
    assert (
        file.getvalue()[-44:] == zipfile.Path(path, "normalizer.bin").read_bytes()[-44:]
    )


def test_real_files_without_a_normalizer(real_files):
    with pytest.raises(ValueError, match="without a normalizer"):
        load_nd4j(real_files / "080_ModelSerializer_Regression_MLP_1.zip")
    with pytest.raises(ValueError, match="not a normalizer"):
        load_nd4j(real_files / "CustomLayerExample_Output_100a.bin")


@pytest.mark.parametrize(
    "name", ["100a", "100b3_double", "100b4_double", "100b4_float", "100b4_half"]
)
def test_real_arrays_of_every_dialect(java, real_files, name):
    array = (real_files / f"CustomLayerExample_Output_{name}.bin").read_bytes()
    scaler, _ = load(java.header("STANDARDIZE") + b"\0" + array * 2)
    softmax = scaler.mean_.reshape(3, 8)
    assert_allclose(softmax.sum(axis=1), 1, rtol=1e-3)
    if name == "100a":  # in Fortran order
        assert_allclose(softmax[:2, 0], [0.12855455, 0.12669412], rtol=1e-7)
