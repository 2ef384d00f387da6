import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)

from sklearn_normkit import (
    Flatten,
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    NormalizedRegressor,
    StandardizeStrategy,
    masked_scorer,
)


class Spy(RegressorMixin, BaseEstimator):
    """Keeps what it was given, and predicts the targets that it was trained on."""

    def fit(self, X, y, sample_weight=None, mask=None, target_mask=None):
        self.X_, self.y_, self.weight_ = X, y, sample_weight
        self.mask_, self.target_mask_ = mask, target_mask
        return self

    partial_fit = fit

    def predict(self, X):
        return self.y_


class TableSpy(Spy):
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def scaled(regressor, **params):
    both = dict.fromkeys(
        ["input_transformer", "target_transformer"], StandardizeStrategy()
    )
    return NormalizedRegressor(regressor, **both | params)


def each(scaler=None):
    return MultiInputHybrid(remainder=scaler or StandardizeStrategy())


def standard(values):
    return (values - values.mean(0)) / values.std(0)


@pytest.fixture
def X(rng):
    return rng.normal(50, 10, (20, 3))


@pytest.fixture
def y(rng, X):
    return X @ [1.0, -20.0, 3.0] + rng.normal(0, 30, 20)


@pytest.mark.parametrize("targets", [None, 1, 2])
@pytest.mark.parametrize("kind", [MinMaxStrategy, MinMaxScaler])
def test_equals_scikit_learns_composition(X, y, targets, kind):
    y = y if targets is None else np.c_[y, y**2][:, :targets]
    inner = make_pipeline(StandardScaler(), KNeighborsRegressor())
    peer = TransformedTargetRegressor(inner, transformer=MinMaxScaler()).fit(X, y)
    model = scaled(KNeighborsRegressor(), target_transformer=kind()).fit(X, y)
    assert_allclose(model.predict(X), peer.predict(X), strict=True)
    assert_allclose(model.score(X, y), peer.score(X, y))


@pytest.mark.parametrize(
    "regressor", [Ridge(5), make_pipeline(StandardScaler(), Ridge(5))]
)
def test_a_weight_repeats_its_row_in_all_three_parts(rng, X, y, regressor):
    weight = rng.integers(0, 4, 20)
    weighted = scaled(regressor).fit(X, y, weight)
    repeated = scaled(regressor).fit(X.repeat(weight, 0), y.repeat(weight))
    assert_allclose(weighted.target_transformer_.mean_, np.average(y, weights=weight))
    assert_allclose(weighted.predict(X), repeated.predict(X))
    expected = r2_score(y, repeated.predict(X), sample_weight=weight)
    assert_allclose(weighted.score(X, y, weight), expected)


@pytest.mark.parametrize(
    "marking", ["nan", "masked", "target_mask", "pandas", "polars"]
)
@pytest.mark.parametrize(
    "scaler", [None, StandardizeStrategy(fill_value=0), RobustScaler()]
)
def test_rows_without_targets_are_left_out(X, y, marking, scaler):
    keep, options = np.arange(20) % 4 > 0, {}
    marked = np.where(keep, y, np.nan)
    if marking == "masked":
        marked = np.ma.MaskedArray(np.where(keep, y, np.inf), ~keep)
    elif marking == "target_mask":
        marked, options = np.where(keep, y, -999), {"target_mask": keep}
    elif marking == "pandas":
        marked = pytest.importorskip("pandas").Series(marked, dtype="Float64")
    elif marking == "polars":
        marked = pytest.importorskip("polars").Series(marked, nan_to_null=True)
    peer = make_pipeline(StandardScaler(), Ridge(5)).fit(X[keep], y[keep])
    model = scaled(Ridge(5), target_transformer=scaler).fit(X, marked, **options)
    assert_allclose(model.predict(X), peer.predict(X))
    assert_allclose(model.score(X, marked, **options), peer.score(X[keep], y[keep]))


def test_partly_absent_rows_need_a_regressor_that_takes_target_mask():
    X, y = np.ones((4, 1)), np.array([[1, 10], [3, np.nan], [np.nan] * 2, [2, 30]])
    with pytest.raises(ValueError, match="Row 1 has some of its targets"):
        scaled(Ridge()).fit(X, y)
    model = scaled(Spy(), target_transformer=MinMaxStrategy((1, 3))).fit(X, y)
    assert_array_equal(model.regressor_.y_, [[1, 1], [3, 0], [2, 3]])
    assert_array_equal(model.regressor_.target_mask_, [[1, 1], [1, 0], [1, 1]])
    y[0] = [2, 12]
    expected = r2_score([2, 3, 2], [1, 3, 2]) / 2 + r2_score([12, 30], [10, 30]) / 2
    assert_allclose(model.score(X, y), expected)
    with pytest.raises(ValueError, match="no target is present in two rows"):
        model.score(X[:3], [[1, np.nan], [np.nan, 1], [1, 1]], [1, 1, 0])


@pytest.mark.parametrize("how", ["target_mask", "mask_value"])
def test_padded_target_sequences(how):
    y = np.array([[[1, 3], [10, 30]], [[2, -1], [20, -1]], [[-1, -1], [-1, -1]]])
    keep = np.array([[1, 1], [1, 0], [0, 0]])
    scaler = MinMaxStrategy(mask_value=-1 if how == "mask_value" else None)
    options = {"target_mask": keep} if how == "target_mask" else {}
    model = NormalizedRegressor(Spy(), target_transformer=scaler)
    spy = model.fit(np.ones((3, 1)), y, **options).regressor_
    assert_array_equal(spy.y_, [[[0, 1]] * 2, [[0.5, 0]] * 2])
    expected = keep[:2] if options else y[:2] != -1
    assert_array_equal(spy.target_mask_, expected)


def test_target_masks_follow_the_hybrids_axis_for_another_librarys_member():
    y, keep = np.array([[[1.0], [3.0], [99.0]]]), np.array([[1, 1, 0]])
    hybrid = MultiInputHybrid(remainder=StandardScaler(), channel_axis=-1)
    model = NormalizedRegressor(Spy(), target_transformer=hybrid)
    model.fit([[0]], MultiInput(y), target_mask=MultiInput(keep))
    assert_array_equal(model.regressor_.y_.inputs[0].ravel(), [-1, 1, 0])


def test_several_and_nd_targets_come_back_in_their_layout(X):
    y = MultiInput(price=X[:, 0] * 1000, curve=np.stack([X, -X], axis=1))
    model = scaled(LinearRegression(), target_transformer=each()).fit(X, y)
    predicted = model.predict(X)
    for key, target in y.inputs.items():
        assert_allclose(predicted.inputs[key], target, strict=True)
    assert_allclose(cross_val_score(model, X, y, cv=2), 1)
    curve = y.inputs["curve"]
    assert_allclose(scaled(LinearRegression()).fit(X, curve).predict(X), curve)


def test_a_flat_target_mask_follows_the_fitted_order_of_the_targets():
    model = NormalizedRegressor(TableSpy())
    model.partial_fit([[0]], MultiInput(a=[1], b=[2]))
    spy = model.partial_fit([[0]], MultiInput(b=[np.nan], a=[5])).regressor_
    assert (spy.y_.tolist(), spy.target_mask_.tolist()) == ([[5, 0]], [[True, False]])


@pytest.mark.parametrize("nested", [False, True])
def test_frames_of_targets(X, nested):
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(X, columns=list("abc"))
    power = PowerTransformer()
    scaler = MultiInputHybrid([("g", power, ["c", "a"])]) if nested else power
    model = scaled(KNeighborsRegressor(1), target_transformer=scaler).fit(frame, frame)
    assert_allclose(model.predict(frame), X)
    assert model.feature_names_in_.tolist() == list("abc")
    with pytest.raises(ValueError, match="same order"):
        model.score(frame, frame[list("cba")])
    with pytest.raises(ValueError, match="in another order"):
        model.score(frame, frame, target_mask=frame[list("cba")] > 0)
    model = NormalizedRegressor(Ridge()).fit(X, MultiInput(frame))
    with pytest.raises(ValueError, match="same order"):
        model.score(X, MultiInput(frame[list("cba")]))


@pytest.mark.parametrize(
    ("scaler", "slope"),
    [
        (None, lambda y: 1),
        (StandardizeStrategy(), np.std),
        (MinMaxStrategy((-1, 3), clip=True), lambda y: np.ptp(y) / 4),
        (StandardScaler(), np.std),
        (StandardScaler(with_std=False), lambda y: 1),
        (MinMaxScaler((-1, 3)), lambda y: np.ptp(y) / 4),
        (each(), np.std),
        (each(StandardScaler()), np.std),
    ],
)
def test_return_std_is_in_original_units(X, y, scaler, slope):
    process = GaussianProcessRegressor(alpha=0.1, optimizer=None)
    model = scaled(process, target_transformer=scaler).fit(X, y)
    mean, std = model.predict(X, return_std=True)
    _, inner = model.regressor_.predict(standard(X), return_std=True)
    assert_allclose(std, inner * slope(y))
    assert_array_equal(mean, model.predict(X))


def test_return_std_needs_an_affine_transformer(X, y):
    model = scaled(GaussianProcessRegressor(), target_transformer=PowerTransformer())
    with pytest.raises(ValueError, match="needs an affine"):
        model.fit(X, y).predict(X, return_std=True)


def test_fill_value_does_not_hide_a_nan_prediction(X, y):
    model = scaled(Spy(), target_transformer=each(MinMaxStrategy(fill_value=0)))
    model.fit(X, y).regressor_.y_ = np.array([np.nan, 1])
    assert_allclose(model.predict(X), [np.nan, y.max()])


def test_mask_goes_to_each_part_that_takes_it():
    X, y = np.array([[[1, 3]], [[99, 99]], [[2, 99]]]), [1, np.nan, 2]
    keep = np.array([[1, 1], [1, 1], [1, 0]])
    model = scaled(Spy(), input_transformer=MinMaxStrategy()).fit(X, y, mask=keep)
    assert_array_equal(model.regressor_.X_, [[[0, 1]], [[0.5, 0]]])
    assert_array_equal(model.regressor_.mask_, keep[[0, 2]])
    with pytest.raises(ValueError, match="no part takes it"):
        NormalizedRegressor(make_pipeline(Flatten(), Ridge())).fit(X, y, mask=keep)


@pytest.mark.parametrize("scaler", [StandardizeStrategy(), StandardScaler()])
def test_lost_mask_is_an_error(X, y, scaler):
    model = scaled(Ridge(), input_transformer=scaler).fit(X, y, mask=X < 60)
    with pytest.raises(ValueError, match="got no mask"):
        model.predict(X)


@pytest.mark.parametrize("inside", [False, True])
def test_routed_masks_reach_every_fold(rng, X, y, inside):
    keep, known = rng.uniform(size=X.shape) < 0.8, np.arange(20) % 5 > 0
    filling = scaled(Ridge(), input_transformer=StandardizeStrategy(fill_value=0))
    marked = np.where(keep, X, np.nan), np.where(known, y, np.nan)
    expected = cross_val_score(filling, *marked, cv=KFold(2))
    pipeline = make_pipeline(StandardizeStrategy(), Ridge())
    model = NormalizedRegressor(pipeline) if inside else scaled(Ridge())
    padded = np.nan_to_num(marked[0], nan=-999), np.nan_to_num(marked[1], nan=-999)
    with config_context(enable_metadata_routing=True):
        params = {"mask": keep, "target_mask": known}
        scores = cross_val_score(model, *padded, cv=KFold(2), params=params)
    assert_allclose(scores, expected)


def test_fit_batches_trains_on_the_final_scales(X, y):
    cuts = [slice(0), slice(7), slice(7, 8), slice(8, None)]
    model = scaled(SGDRegressor(random_state=0))
    model.fit_batches([(X[cut], y[cut]) for cut in cuts])
    peer = SGDRegressor(random_state=0)
    for cut in cuts[1:]:
        peer.partial_fit(standard(X)[cut], standard(y)[cut])
    assert_allclose(model.predict(X), peer.predict(standard(X)) * y.std() + y.mean())
    with pytest.raises(TypeError, match="read twice"):
        model.fit_batches(iter([(X, y)]))
    with pytest.raises(ValueError, match="nothing to fit"):
        model.fit_batches([(X, y * np.nan)])


def test_partial_fit_updates_the_scales_first(X, y):
    model = scaled(Spy()).partial_fit(X[:0], y[:0]).partial_fit(X[:9], y[:9])
    spy = model.partial_fit(X[9:], y[9:]).regressor_
    assert_allclose(spy.X_, standard(X)[9:])
    assert_allclose(spy.y_, standard(y)[9:])
    assert not hasattr(scaled(Ridge()), "partial_fit")
    assert not hasattr(scaled(Spy(), input_transformer=RobustScaler()), "fit_batches")


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_when_the_regressor_fails_no_part_has_changed(X, y, method):
    model = scaled(SGDRegressor()).partial_fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="NaN"):
        getattr(model, method)(np.where(X > 60, np.nan, X), y + 1)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X, y: scaled(Ridge()).fit(X, y[1:]), ValueError, "but y has 19"),
        (lambda X, y: scaled(Ridge()).fit(y, y), ValueError, "two or more axes"),
        (lambda X, y: scaled(Ridge()).fit(X, y * np.nan), ValueError, "nothing to fit"),
        (lambda X, y: scaled(Ridge()).fit(X, y, y), ValueError, "not negative"),
        (lambda X, y: scaled(Ridge()).fit(X, (y, y)), TypeError, "but got several"),
        (lambda X, y: scaled(Ridge).fit(X, y), ValueError, "'regressor' parameter"),
        (
            lambda X, y: scaled(KNeighborsRegressor()).fit(X, y, y**2),
            ValueError,
            "fit takes none",
        ),
        (
            lambda X, y: scaled(Spy(), input_transformer=each()).fit([X, X], y[:2]),
            ValueError,
            "list of arrays",
        ),
        (
            lambda X, y: scaled(Ridge()).fit(X, y).score(X, y * np.nan),
            ValueError,
            "Nothing to score",
        ),
    ],
)
def test_misuse(X, y, call, error, message):
    with pytest.raises(error, match=message):
        call(X, y)


def test_scoring_refuses_targets_that_agree_only_once_flattened():
    table = np.random.default_rng(0).normal(size=(9, 6))
    cube = table.reshape(9, 2, 3)
    pair = MultiInput(a=table[:, :2], b=table[:, 2:])
    for fitted, other, message in [
        (cube, cube.transpose(0, 2, 1), r"y has shape \(9, 3, 2\)"),
        (pair, MultiInput(a=table[:, :4], b=table[:, 4:]), "target 'a' has shape"),
    ]:
        model = NormalizedRegressor(LinearRegression()).fit(table, fitted)
        assert model.score(table, fitted) == pytest.approx(1)
        with pytest.raises(ValueError, match=message):
            model.score(table, other)
        with (
            config_context(enable_metadata_routing=True),
            pytest.raises(ValueError, match=message),
        ):
            masked_scorer("r2")(model, table, other)
