import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    StandardizeStrategy,
    load_nd4j,
    save_nd4j,
)

from reference import STRATEGIES

STD, MINMAX = StandardizeStrategy(), MinMaxStrategy((-1, 0.3))
X = np.random.default_rng(0).normal(5, 3, (6, 3, 4))
FIXED = StandardizeStrategy.from_stats([1, 2], [3, 4])


def saved(*transformers, **options):
    file = io.BytesIO()
    save_nd4j(file, *transformers, **options)
    return file.getvalue()


def fitted(transformer, data=X, **options):
    return clone(transformer).fit(data, **options)


def test_the_bytes(java):
    expected = java.header("STANDARDIZE") + b"\0" + java.arrays([1, 2], [3, 4])
    assert saved(FIXED) == expected
    low, high = MinMaxStrategy.from_stats([0.1], [2]), MinMaxStrategy().fit([[3], [4]])
    rows = java.arrays([0.1], [2], [3], [4], dtype="DOUBLE")
    assert (
        saved(low, high) == java.header("MIN_MAX") + b"\1" + java.doubles(0, 1) + rows
    )


@pytest.mark.parametrize(
    ("transformer", "kind"),
    [
        (STD, "STANDARDIZE"),
        (StandardizeStrategy(with_mean=False), "STANDARDIZE"),
        (StandardizeStrategy(with_std=False), "STANDARDIZE"),
        (StandardizeStrategy(with_mean=False, with_std=False), "STANDARDIZE"),
        (StandardizeStrategy(ddof=1), "STANDARDIZE"),
        (StandardizeStrategy(min_divisor=1e-5), "STANDARDIZE"),
        (MINMAX, "MIN_MAX"),
        (MinMaxStrategy(min_divisor=1e-5), "MIN_MAX"),
        (MinMaxStrategy(min_divisor=4), "MIN_MAX"),
        (MultiInputHybrid(), "STANDARDIZE"),
        (MultiInputHybrid([("a", MINMAX, [2, 0])], remainder=MINMAX), "MIN_MAX"),
        (MultiInputHybrid([("a", MINMAX, [2]), ("b", STD, [0])]), "STANDARDIZE"),
        (
            MultiInputHybrid(
                [("a", MinMaxStrategy(channel_axis=None), [0, 2])],
                remainder=MultiInputHybrid(remainder=MINMAX),
            ),
            "STANDARDIZE",
        ),
    ],
)
@pytest.mark.parametrize("shape", [(9, 3), (5, 3, 4), (2, 3, 4, 2)])
def test_nd4j_and_a_reload_scale_as_we_do(java, rng, transformer, kind, shape):
    train, new = rng.normal(rng.normal(0, 9), 10 ** rng.uniform(-2, 3), (2, *shape))
    train[:, 1] = 7.3  # a constant channel
    transformer = fitted(transformer, train)
    data, expected = saved(transformer), transformer.transform(new)
    found, inputs, outputs = java.restore(data)
    assert (found, outputs) == (kind, {})
    assert_allclose(inputs[0](new), expected, rtol=1e-9, atol=1e-11)
    reloaded = load_nd4j(io.BytesIO(data)).inputs
    assert_allclose(reloaded.transform(new), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    ("first", "second", "kind"),
    [
        (STD, STD, "STANDARDIZE"),
        (MINMAX, MINMAX, "MIN_MAX"),
        (STD, MINMAX, "STANDARDIZE"),
        (MinMaxStrategy(), MINMAX, "STANDARDIZE"),
    ],
)
def test_features_and_labels(java, first, second, kind):
    y = X[:, 0, :2] * 100
    first, second = fitted(first), fitted(second, y)
    found, inputs, outputs = java.restore(saved(first, second))
    assert found == kind
    assert_allclose(inputs[0](X), first.transform(X), atol=1e-14)
    assert_allclose(outputs[0](y), second.transform(y), atol=1e-14)


@pytest.mark.parametrize(
    ("groups", "remainder", "labels", "kind"),
    [
        ([], STD, None, "MULTI_STANDARDIZE"),
        ([], STD, STD, "MULTI_STANDARDIZE"),
        ([], MINMAX, MINMAX, "MULTI_MIN_MAX"),
        ([], MINMAX, MinMaxStrategy(), "MULTI_HYBRID"),
        ([("own", MINMAX, "a")], STD, STD, "MULTI_HYBRID"),
        ([("own", "passthrough", "m")], STD, None, "MULTI_HYBRID"),
        ([], "passthrough", MINMAX, "MULTI_HYBRID"),
    ],
)
def test_several_arrays(java, groups, remainder, labels, kind):
    features, y = {"z": X, "a": X[:, 0] * 9, "m": X[:, :1, 0]}, (X[:, 1], X[:, 2] + 9)
    first = MultiInputHybrid(groups, remainder=remainder).fit(MultiInput(**features))
    second = labels and MultiInputHybrid(remainder=labels).fit(y)
    data = saved(first, second)
    found, inputs, outputs = java.restore(data)
    assert found == kind
    for side, arrays, expected in [
        (inputs, features.values(), first.transform(features).values()),
        (outputs, y, second.transform(y) if second else y),
    ]:
        for at, (array, scaled) in enumerate(zip(arrays, expected, strict=True)):
            assert_allclose(side.get(at, np.asarray)(array), scaled, atol=1e-14)
    assert saved(*load_nd4j(io.BytesIO(data))) == data


def test_a_scaler_beside_a_hybrid_is_for_array_zero(java):
    hybrid = MultiInputHybrid([("a", STD, 1)]).fit((X, X))
    _, inputs, outputs = java.restore(saved(hybrid, FIXED))
    assert (list(inputs), outputs[0]([[4, 10]]).tolist()) == ([1], [[1, 2]])
    _, inputs, outputs = java.restore(saved(None, hybrid))
    assert (inputs, list(outputs)) == ({}, [1])


def test_one_statistic_for_everything(java):
    pixels = MinMaxStrategy.from_stats(0, 255, feature_range=(-1, 1), channel_axis=None)
    assert saved(pixels) == java.header("IMAGE_MIN_MAX") + java.doubles(-1, 1, 255)
    table = X[:, 0]
    pooled = StandardizeStrategy(channel_axis=None).fit(table)
    scale = java.restore(saved(pooled))[1][0]
    assert_allclose(scale(table), (table - table.mean()) / table.std())


def test_dtype(java):
    scaler = fitted(STD)
    rows = java.arrays(X.mean((0, 2)), X.std((0, 2)))
    assert saved(scaler, dtype="float32").endswith(rows)
    assert saved(FIXED, dtype=np.float64).endswith(java.arrays([3, 4], dtype="DOUBLE"))
    with pytest.raises(ValueError, match="dtype must be"):
        saved(scaler, dtype="float16")
    for narrow in ([1e6, 1e6 + 0.1], [0, 1e40]):
        with pytest.raises(ValueError, match="float32 cannot hold"):
            saved(MinMaxStrategy.from_stats(*narrow), dtype="float32")


@pytest.mark.parametrize("kind", ["STANDARDIZE", "MIN_MAX"])
def test_floored_float32_statistics_go_back_as_they_came(java, kind):
    low = np.array([0, 1, 10], "f")
    floored = low + np.float32(1e-5) if kind == "MIN_MAX" else [1e-5] * 3
    data = java.header(kind) + b"\0" + java.doubles(0, 1) * (kind == "MIN_MAX")
    data += java.arrays(low, floored)
    assert saved(*load_nd4j(io.BytesIO(data))) == data


@pytest.mark.parametrize(
    ("transformer", "data", "message"),
    [
        (MinMaxStrategy(clip=True), X, "clip=True"),
        (StandardizeStrategy(mask_value=0), X, "mask_value=0"),
        (StandardizeStrategy(fill_value=0), X, "fill_value=0"),
        (StandardizeStrategy(channel_axis=-1), X, "channel_axis=-1"),
        (StandardizeStrategy(channel_axis=None), X, "channel_axis=None"),
        (MinMaxStrategy(channel_axis=None), X, "channel_axis=None"),
        (MultiInputHybrid(channel_axis=2), X, "channel_axis=2"),
        (STD, X * [[1], [1e-7], [1]], r"\[1\] have a divisor below 1e-05"),
        (MINMAX, X * 1e-7, "divisor below"),
        (MinMaxStrategy((0, 1e-6)), X, "feature_range narrower"),
        (MINMAX, [[1e17], [1e17]], "float64 cannot hold"),
        (MINMAX, [[-1e308], [1e308]], "float64 cannot hold"),
        (MultiInputHybrid([("a", MINMAX, [0])]), [[1e17, 0]], "float64 cannot hold"),
        (StandardScaler(), X[:, 0], "StandardScaler of inputs"),
        (
            MultiInputHybrid([("a", StandardScaler(), [0])]),
            X,
            "Scaler of the group 'a'",
        ),
        (
            MultiInputHybrid(remainder=MinMaxStrategy(clip=True)),
            {"seq": X},
            r"inputs\['seq'\].*clip",
        ),
        (MultiInputHybrid(remainder=MultiInputHybrid()), (MultiInput(X),), "several"),
    ],
)
def test_what_the_format_lacks_is_named(tmp_path, transformer, data, message):
    path = tmp_path / "normalizer.bin"
    path.write_bytes(b"precious")
    with pytest.raises(ValueError, match=message):
        save_nd4j(path, fitted(transformer, data))
    assert path.read_bytes() == b"precious"


def test_other_refusals():
    with pytest.raises(NotFittedError):
        saved(STD)
    with pytest.raises(NotFittedError):
        saved(MultiInputHybrid())
    with pytest.raises(ValueError, match="inputs is None"):
        saved(None, FIXED)
    with pytest.raises(ValueError, match=r"outputs.*\[1\] have seen no data"):
        saved(FIXED, MinMaxStrategy().partial_fit([[1, np.nan]]))
    partly = MultiInputHybrid([("a", STD, [0])]).fit(X, mask=X[:, 0] > 4)
    with pytest.raises(ValueError, match="passes through"):
        saved(partly)
    with pytest.raises(TypeError, match="binary mode"):
        save_nd4j(io.StringIO(), FIXED)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "normalizer.bin"
    path.write_bytes(b"precious")

    def disk_fills_up(self, data):
        self.write_text("half")
        raise OSError("No space left")

    monkeypatch.setattr(Path, "write_bytes", disk_fills_up)
    with pytest.raises(OSError, match="No space"):
        save_nd4j(path, FIXED)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"precious"]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_a_link_and_the_permissions_survive(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    save_nd4j(str(link), FIXED)
    assert link.is_symlink()
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (saved(FIXED), 0o600)


def test_a_model_zip_keeps_its_model(tmp_path):
    path = tmp_path / "model.zip"
    model = {"configuration.json": b"{}", "coefficients.bin": X.tobytes()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in model.items():
            archive.writestr(name, data)
    for scaler in (fitted(MINMAX), FIXED):
        save_nd4j(path, scaler)
    with zipfile.ZipFile(path) as archive:
        found = [(name, archive.read(name)) for name in archive.namelist()]
    assert found == [*model.items(), ("normalizer.bin", saved(FIXED))]


def test_a_real_model_zip_keeps_its_model(tmp_path, real_files):
    original = real_files / "080_ModelSerializer_Regression_MLP_1.zip"
    path = tmp_path / "model.zip"
    path.write_bytes(original.read_bytes())
    save_nd4j(path, FIXED)
    assert_array_equal(load_nd4j(path).inputs.mean_, [1, 2])
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(path) as new:
        assert all(new.read(name) == old.read(name) for name in old.namelist())


def test_another_zip_is_left_alone(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X)
    before = path.read_bytes()
    for data, message in [(before, "no DL4J model"), (before[:-30], "cut short")]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=message):
            save_nd4j(path, FIXED)
        assert path.read_bytes() == data


@pytest.mark.parametrize("kind", STRATEGIES)
def test_any_strategy_is_written_as_nd4j_would_compute_it(java, kind):
    data, file = np.random.default_rng(0).normal(5, 3, (20, 3)), io.BytesIO()
    save_nd4j(file, scaler := kind().fit(data))
    _, inputs, _ = java.restore(file.getvalue())
    assert_allclose(inputs[0](data), scaler.transform(data), atol=1e-14)
