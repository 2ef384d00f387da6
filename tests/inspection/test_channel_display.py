import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from sklearn_normkit import (
    ChannelDisplay,
    Flatten,
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    PerGroup,
    PerSample,
    StandardizeStrategy,
)

X = np.random.default_rng(0).normal(5, 3, (20, 3, 6))
TABLE = X[:, :, 0]


def quartiles(table):
    return np.percentile(table, [0, 25, 50, 75, 100], axis=0).T


def assert_standardizes(display, table):
    assert_allclose(display.before, quartiles(table))
    scaled = (table - table.mean(0)) / table.std(0)
    assert_allclose(display.after, quartiles(scaled), atol=1e-12)


def labels(display):
    return [text.get_text() for text in display.axes_[0].get_yticklabels()]


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("how", ["nan", "ma", "mask", "mask_value", "in a hybrid"])
def test_absent_values_are_left_out_on_both_sides(plt, rng, how, axis):
    keep = rng.random((20, 6)) < 0.7
    hidden = np.broadcast_to(~keep[:, None], X.shape)
    data = np.where(hidden, np.nan if how == "nan" else -999, X)
    data = np.ma.masked_equal(data, -999) if how == "ma" else data
    data, mask = data.swapaxes(1, axis), keep if how == "mask" else None
    scaler = StandardizeStrategy(channel_axis=axis, fill_value=50, copy=False)
    if how in ("mask_value", "in a hybrid"):
        scaler.set_params(mask_value=-999)
    if how == "in a hybrid":
        scaler = MultiInputHybrid(remainder=scaler, channel_axis=axis)
    original = data.copy()

    display = ChannelDisplay.from_estimator(
        scaler.fit(data, mask=mask), data, mask=mask
    )

    assert_standardizes(display, X.transpose(0, 2, 1)[keep])
    assert_array_equal(np.asarray(data), np.asarray(original))


@pytest.mark.parametrize(
    "transformer",
    [StandardScaler(), make_pipeline("passthrough", StandardizeStrategy())],
)
def test_what_is_drawn_is_what_was_measured(plt, transformer):
    display = ChannelDisplay.from_estimator(transformer.fit(TABLE), TABLE.tolist())
    assert_standardizes(display, TABLE)
    for at, side in enumerate([display.before, display.after]):
        ranges = np.array(display.ranges_[at].get_segments())
        bars = np.array(display.bars_[at].get_segments())
        assert_array_equal(ranges[..., 0], side[:, [0, 4]])
        assert_array_equal(bars[..., 0], side[:, [1, 3]])
        assert_array_equal(display.medians_[at].get_data(), [side[:, 2], [0, 1, 2]])
    assert labels(display) == ["0", "1", "2"]


def test_a_tensor_with_a_gradient(plt):
    tensor = pytest.importorskip("torch").tensor(TABLE, requires_grad=True) * 1
    scaler = StandardizeStrategy().fit(tensor)
    assert_standardizes(ChannelDisplay.from_estimator(scaler, tensor), TABLE)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_names_stay_text(plt, library):
    names = [r"$\bad{$", "_private", "a" * 50 + "_end", "city"]
    columns = dict(zip(names, [*TABLE.T, ["Oslo"] * 20], strict=True))
    frame = pytest.importorskip(library).DataFrame(columns)
    hybrid = MultiInputHybrid([("a", MinMaxStrategy(), names[:3])]).fit(frame)
    display = ChannelDisplay.from_estimator(hybrid, frame)
    display.figure_.canvas.draw()
    assert display.names == names[:3]
    assert labels(display) == [*names[:2], "a" * 16 + "…" + "a" * 11 + "_end"]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("encoder", [OneHotEncoder(), OrdinalEncoder(), "passthrough"])
def test_a_hybrid_shows_only_what_it_scales(plt, library, encoder):
    columns = {"id": range(20), "city": ["Oslo", "Rome"] * 10, "a": TABLE[:, 0]}
    columns |= {"year": range(2000, 2020), "b": TABLE[:, 1]}
    frame = pytest.importorskip(library).DataFrame(columns)
    inner = MultiInputHybrid([("g", StandardizeStrategy(), ["b", "a"])])
    groups = [("id", "drop", "id"), ("city", encoder, "city")]
    hybrid = MultiInputHybrid(groups, remainder=inner).fit(frame)
    display = ChannelDisplay.from_estimator(hybrid, frame)
    assert display.names == ["a", "b"]
    assert_standardizes(display, TABLE[:, :2])
    display = ChannelDisplay.from_estimator(hybrid, frame[["b", "year", "a", "city"]])
    assert display.names == ["b", "a"]
    assert_standardizes(display, TABLE[:, [1, 0]])


def test_a_hybrid_shows_only_the_inputs_that_it_scales(plt):
    data = (TABLE, np.array(["a", "b"] * 10), 1e9 * TABLE, TABLE[:, 1])
    members = ["drop", OneHotEncoder(), "passthrough", StandardizeStrategy()]
    hybrid = MultiInputHybrid([(f"g{k}", m, k) for k, m in enumerate(members)])
    display = ChannelDisplay.from_estimator(hybrid.fit(data), data)
    assert display.names == ["input 3"]
    assert_standardizes(display, TABLE[:, [1]])


def test_several_inputs(plt):
    data = MultiInput(seq=X.swapaxes(1, 2), age=TABLE[:, 0])
    mask = {"seq": np.tile(np.arange(6) < 1, (20, 1))}
    hybrid = MultiInputHybrid(
        [("seq", StandardizeStrategy(channel_axis=-1), "seq")],
        remainder=StandardizeStrategy(),
    )
    display = ChannelDisplay.from_estimator(
        hybrid.fit(data, mask=mask), data, mask=mask
    )
    assert labels(display) == ["seq: 0", "seq: 1", "seq: 2", "age"]
    assert_standardizes(display, TABLE[:, [0, 1, 2, 0]])


def test_many_channels_get_few_labels(plt, rng):
    data = rng.normal(size=(9, 300))
    display = ChannelDisplay.from_estimator(MinMaxStrategy().fit(data), data)
    assert len(display.bars_[1].get_segments()) == 300
    assert labels(display) == [str(at) for at in range(0, 300, 10)]


def test_given_axes(plt):
    figure, (one, *two) = plt.subplots(3)
    display = ChannelDisplay(before=quartiles(TABLE), after=quartiles(-TABLE))
    assert list(display.plot(two).axes_) == two
    assert list(display.plot(one).axes_) == one.child_axes
    assert (display.figure_, plt.get_fignums()) == (figure, [figure.number])
    with pytest.raises(ValueError, match="one matplotlib Axes or two"):
        display.plot([one, *two])


def test_bad_input():
    swap = make_column_transformer((StandardScaler(), [2]), remainder="passthrough")
    for transformer, data, error, message in [
        (StandardizeStrategy(), X, NotFittedError, "not fitted"),
        (Ridge(), TABLE, TypeError, "needs a transformer, got Ridge"),
        (swap.fit(TABLE), TABLE, ValueError, "ColumnTransformer turned the columns"),
        (Flatten().fit(X), X, ValueError, r"Flatten turned \(20, 3, 6\) into"),
        (Flatten().fit((X, X)), (X, X), ValueError, "Flatten turned several inputs"),
        (MinMaxStrategy().fit(X), X[:, :2], ValueError, "expecting 3 features"),
        (
            StandardizeStrategy(with_mean=False).fit(TABLE),
            sparse.csr_array(TABLE),
            TypeError,
            "dense",
        ),
    ]:
        with pytest.raises(error, match=message):
            ChannelDisplay.from_estimator(transformer, data)


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"ChannelDisplay.*sklearn-normkit\[plot\]"):
        ChannelDisplay.from_estimator(MinMaxStrategy().fit(X), X)


@pytest.mark.parametrize("member", [StandardScaler(), "passthrough"])
def test_an_input_without_an_axis_of_its_own_has_the_hybrids(plt, member):
    hybrid = MultiInputHybrid(remainder=member, channel_axis=-1).fit((X,))
    display = ChannelDisplay.from_estimator(hybrid, (X,))
    assert_allclose(display.before, quartiles(X.reshape(-1, 6)))


class OwnTransform(StandardizeStrategy):
    def transform(self, X, **options):
        return super().transform(X, **options)


class Untraceable(StandardizeStrategy):
    def center_and_divisor(self, stats):
        return stats.mean, np.cbrt(stats.std)


SETTINGS = {"channel_axis": 2, "mask_value": 0}


@pytest.mark.parametrize(
    "transformer",
    [
        MultiInputHybrid([("a", OwnTransform(**SETTINGS), "x")]),
        MultiInputHybrid([("a", PerSample(Untraceable(**SETTINGS)), "x")]),
        PerGroup(StandardizeStrategy(**SETTINGS), by="key"),
    ],
)
def test_a_step_that_cannot_be_exported_keeps_its_axis_and_padding(plt, transformer):
    padded = X.copy()
    padded[:, -1] = 0
    inputs = {"x": padded, "key": np.arange(20) % 2}
    display = ChannelDisplay.from_estimator(transformer.fit(inputs), inputs)
    assert_allclose(display.before[:6], quartiles(X[:, :-1].reshape(-1, 6)))


def test_a_named_axis_is_refused(plt):
    xarray = pytest.importorskip("xarray")
    data = xarray.DataArray(X, dims=("sample", "time", "channel"))
    scaler = StandardizeStrategy(channel_axis="channel").fit(data)
    with pytest.raises(ValueError, match="give the axes by number"):
        ChannelDisplay.from_estimator(scaler, data)


def test_a_function_that_changes_nothing_is_shown(plt):
    groups = [("a", FunctionTransformer(), [0]), ("b", StandardizeStrategy(), [2])]
    display = ChannelDisplay.from_estimator(MultiInputHybrid(groups).fit(TABLE), TABLE)
    assert display.names == ["0", "2"]


def test_the_channels_of_a_hybrids_subclass_are_followed(plt):
    class OwnHybrid(MultiInputHybrid):
        def transform(self, X, **options):
            return super().transform(X, **options)

    hybrid = OwnHybrid([("a", "drop", [0]), ("b", StandardizeStrategy(), [2])])
    display = ChannelDisplay.from_estimator(hybrid.fit(TABLE), TABLE)
    assert_standardizes(display, TABLE[:, 2:])
