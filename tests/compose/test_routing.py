"""Weights, masks and other metadata reach every part of both composers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone, config_context
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, VotingRegressor
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, RobustScaler, StandardScaler

from sklearn_normkit import Flatten
from sklearn_normkit import MinMaxStrategy as M
from sklearn_normkit import MultiInputHybrid as H
from sklearn_normkit import NormalizedRegressor as R
from sklearn_normkit import StandardizeStrategy as S

LOG = FunctionTransformer(np.log, np.exp)
TWO, ONE_NINE = np.array([[0.0], [10.0]]), np.array([1, 9])


@pytest.fixture(params=[False, True], ids=["off", "on"])
def either_routing(request):
    with config_context(enable_metadata_routing=request.param):
        yield


@pytest.fixture
def routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def X(rng):
    return rng.uniform(1, 9, (24, 2))


@pytest.fixture
def y(rng, X):
    return X @ [2.0, 3.0] + rng.uniform(size=24)


def deep(step):
    return make_pipeline(make_pipeline(make_pipeline(step)))


def deep_hybrid(step):
    """A hybrid with two Pipelines on each side. Each Pipeline doubles the time."""
    inner = H(remainder=make_pipeline(make_pipeline(step)))
    return H(remainder=make_pipeline(make_pipeline(inner)))


def search(model, grid=None, **params):
    return GridSearchCV(model, grid or {}, **{"cv": 2} | params)


WEIGHTED = {
    "nested": R(make_pipeline(deep(S()), deep(Ridge()))),
    "foreign": R(make_pipeline(deep(StandardScaler()), Ridge())),
    "union": R(make_pipeline(make_union(deep(S()), M()), Ridge())),
    "columns": R(make_pipeline(make_column_transformer((S(), [0, 1])), Ridge())),
    "search": R(search(make_pipeline(S(), Ridge()))),
    "scored search": R(search(make_pipeline(S(), Ridge()), scoring="r2")),
    "voting": R(VotingRegressor([("a", make_pipeline(S(), Ridge())), ("b", Ridge())])),
    "regressors": R(make_pipeline(M(), R(Ridge(), input_transformer=deep(S())))),
    "hybrids": R(Ridge(), input_transformer=deep_hybrid(S())),
    "log target": R(Ridge(), target_transformer=make_pipeline(LOG, S())),
    "log input": R(Ridge(), input_transformer=H([("a", LOG, 0)], remainder=S())),
}
REPEATED = {
    "neighbors": R(KNeighborsRegressor(), input_transformer=S()),
    "step": R(make_pipeline(deep(RobustScaler()), PCA(1), Ridge())),
    "last step": R(make_pipeline(S(), KNeighborsRegressor())),
    "transformers": R(
        Ridge(), input_transformer=PCA(1), target_transformer=RobustScaler()
    ),
    "member": R(
        Ridge(), input_transformer=H([("a", RobustScaler(), 0)], remainder=S())
    ),
    "inner hybrid": R(make_pipeline(H(remainder=RobustScaler()), Ridge())),
    "inner columns": R(
        make_pipeline(make_column_transformer((RobustScaler(), [0])), Ridge())
    ),
}


@pytest.mark.usefixtures("either_routing")
@pytest.mark.parametrize("name", WEIGHTED | REPEATED)
def test_whole_weights_equal_repeated_rows(rng, X, y, name):
    model, weight = (WEIGHTED | REPEATED)[name], rng.integers(0, 4, 24)
    junk_X, junk_y = np.where(weight[:, None], X, -1e6), np.where(weight, y, -1e9)
    weighted = clone(model).fit(junk_X, junk_y, weight)
    repeated = clone(model).fit(X.repeat(weight, 0), y.repeat(weight))
    assert_allclose(weighted.predict(X), repeated.predict(X), rtol=1e-6)


@pytest.mark.usefixtures("either_routing")
@pytest.mark.parametrize(
    "model",
    [
        *WEIGHTED.values(),
        REPEATED["step"],
        REPEATED["inner columns"],
        R(search(make_pipeline(RobustScaler(), Ridge()))),
        R(TransformedTargetRegressor(Ridge(), transformer=RobustScaler())),
    ],
)
def test_rows_of_weight_zero_change_nothing_among_fractions(rng, X, y, model):
    weight = rng.uniform(0.5, 2, 24) * (np.arange(24) % 4 > 0)
    junk_X, junk_y = np.where(weight[:, None], X, -1e6), np.where(weight, y, -1e9)
    kept = weight > 0
    clean = clone(model).fit(X[kept], y[kept], weight[kept])
    found = clone(model).fit(junk_X, junk_y, weight).predict(X)
    assert_allclose(found, clean.predict(X), rtol=1e-6)


@pytest.mark.parametrize("name", ["neighbors", "last step", "transformers", "member"])
@pytest.mark.parametrize("weight", [0.5, 1e6])
def test_other_weights_for_a_part_that_takes_none(X, y, name, weight):
    with pytest.raises(ValueError, match=r"takes none.*at most 100 times"):
        clone(REPEATED[name]).fit(X, y, np.full(24, weight))


def test_a_given_split_keeps_its_rows(X, y):
    inner = search(Ridge(), cv=PredefinedSplit(np.arange(24) % 2))
    weight = np.arange(24) % 3 > 0
    model = R(make_pipeline(SimpleImputer(), inner)).fit(X, y, weight)
    assert_allclose(model.predict(X), Ridge().fit(X, y, weight).predict(X))


@pytest.mark.usefixtures("either_routing")
def test_bagging(X, y):
    model = R(KNeighborsRegressor(3), input_transformer=S(), target_transformer=LOG)
    bag = BaggingRegressor(model, n_estimators=3, random_state=0).fit(X, y)
    each = [
        TransformedTargetRegressor(
            make_pipeline(StandardScaler(), KNeighborsRegressor(3)), transformer=LOG
        )
        .fit(X[rows], y[rows])
        .predict(X)
        for rows in bag.estimators_samples_
    ]
    assert_allclose(bag.predict(X), np.mean(each, axis=0))


def test_an_ensemble_gets_weights_as_it_always_does(rng, X, y):
    weight = rng.uniform(size=24)
    for kind in (BaggingRegressor, AdaBoostRegressor):
        inner = kind(KNeighborsRegressor(), n_estimators=2, random_state=0)
        found = R(inner).fit(X, y, weight).predict(X)
        assert_allclose(found, inner.fit(X, y, weight).predict(X))


@pytest.mark.usefixtures("either_routing")
def test_groups_reach_a_search_and_lose_the_rows_that_y_does(X, y):
    groups, kept = np.arange(24) // 4, np.arange(24) % 5 > 0
    inner = search(Ridge(), {"alpha": [0.1, 9]}, cv=GroupKFold(3))
    model = R(inner).fit(X, np.where(kept, y, np.nan), groups=groups)
    inner.fit(X[kept], y[kept], groups=groups[kept])
    found = model.regressor_.cv_results_["mean_test_score"]
    assert_allclose(found, inner.cv_results_["mean_test_score"])


class Shifted(RegressorMixin, TransformerMixin, BaseEstimator):
    """It adds ``shift``, which it keeps from its fit, to X."""

    def fit(self, X, y=None, shift=None):
        self.shift_ = shift
        return self

    partial_fit = fit

    def transform(self, X, shift=None):
        return X if shift is None else X + np.reshape(shift, (-1, 1))

    def fit_transform(self, X, y=None, shift=None):
        return self.fit(X, y, shift).transform(X, shift)

    def inverse_transform(self, X, shift=None):
        return self.transform(X, None if shift is None else -shift)

    def predict(self, X, shift=None):
        return self.transform(X, shift)[:, 0]

    def asking(self, name=True):
        for method in (
            "fit",
            "partial_fit",
            "transform",
            "inverse_transform",
            "predict",
        ):
            getattr(self, f"set_{method}_request")(shift=name)
        return self


@pytest.mark.parametrize("weight", [None, [1, 1]])
def test_further_keywords_go_to_the_regressor(weight):
    model = R(Shifted(), input_transformer=M()).fit(TWO, [0, 1], weight, shift=7)
    assert model.regressor_.shift_ == 7
    assert_array_equal(model.predict(TWO, shift=2), [2, 3])
    model = R(make_pipeline(M(), Shifted())).fit(TWO, [0, 1], weight, shifted__shift=7)
    assert model.regressor_[-1].shift_ == 7
    assert_array_equal(model.predict(TWO, shift=2, mask=True), [2, 3])
    with pytest.raises(ValueError, match="shift"):
        model.fit(TWO, [0, 1], weight, shift=7)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize(
    "wrap", [lambda step: step, deep, lambda s: H(remainder=deep(s))]
)
def test_requested_metadata_reaches_a_member(wrap):
    shift, hybrid = np.array([1, 2]), H(remainder=wrap(Shifted().asking("by")))
    assert_array_equal(make_pipeline(hybrid).fit_transform(TWO, by=shift), [[1], [12]])
    assert_array_equal(hybrid.fit(TWO, by=shift).transform(TWO, by=shift), [[1], [12]])
    assert_array_equal(hybrid.inverse_transform(TWO, by=shift), [[-1], [8]])
    assert_array_equal(hybrid.partial_fit(TWO, by=shift).transform(TWO), TWO)
    cube = np.zeros((2, 1, 3))
    assert_array_equal(hybrid.fit_transform(cube, by=shift), [[[1] * 3], [[2] * 3]])
    model = R(input_transformer=hybrid, target_transformer=Shifted().asking("less"))
    model.fit(TWO, [6, 17], by=shift, less=-5)
    assert_allclose(
        [*model.regressor_.coef_, model.regressor_.intercept_], [1, 0], atol=1e-9
    )
    assert_allclose(model.predict(TWO, by=shift, less=-5), [6, 17])
    assert model.score(TWO, [6, 17], by=shift, less=-5) == pytest.approx(1)


def test_metadata_that_nothing_asks_for():
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        H(remainder=Shifted()).fit(TWO, shift=1)
    with config_context(enable_metadata_routing=True):
        for model in (H(remainder=Shifted()), R(Shifted())):
            with pytest.raises(UnsetMetadataPassedError):
                model.fit(TWO, [0, 1], shift=1)
            with pytest.raises(TypeError, match="not routed to any object"):
                model.fit(TWO, [0, 1], shfit=1)


PLACES = {
    "member": lambda step: H(remainder=step),
    "deep member": deep_hybrid,
    "union member": lambda step: H(remainder=make_union(step)),
    "input": lambda step: R(input_transformer=step),
    "deep input": lambda step: R(input_transformer=H(remainder=deep(step))),
    "regressor": lambda step: R(make_pipeline(deep(step), LinearRegression())),
}


def found_mean(model, **options):
    """The value that the one scaler in a fitted model takes to 0."""
    if isinstance(model, R):
        model = model.input_transformer_ or model.regressor_[0]
    if isinstance(model, S):
        return model.mean_[0]
    low, high = model.transform(TWO, **options).ravel()
    return 10 * low / (low - high)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", [S, StandardScaler])
@pytest.mark.parametrize(
    ("asked", "mean"), [(None, 9), (True, 9), (False, 5), ("w", 2)]
)
def test_a_request_for_weights_is_honoured(place, kind, asked, mean):
    model = PLACES[place](kind().set_fit_request(sample_weight=asked))
    other = {"w": np.array([4, 1])} if asked == "w" else {}
    assert_allclose(found_mean(model.fit(TWO, [0, 1], ONE_NINE, **other)), mean)


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("asked", "mean"), [(True, 1), (False, 4), ("own", 6)])
def test_a_request_for_a_mask_is_honoured(place, asked, mean):
    scaler = S().set_fit_request(mask=asked).set_transform_request(mask=asked)
    masks = {"mask": np.array([1, 1, 0]), "own": np.array([0, 1, 1])}
    if asked != "own":
        del masks["own"]
    model = PLACES[place](scaler)
    if place == "regressor" and asked is not True:
        model.set_params(input_transformer=H())
    model.fit([[0], [2], [10]], [0, 1, 2], **masks)
    model = model.regressor_[0] if place == "regressor" else model
    shown = {} if asked is False else {"mask" if asked is True else asked: True}
    assert_allclose(found_mean(model, **shown), mean)


@pytest.mark.usefixtures("routing")
def test_an_aliased_mask_is_cut_to_its_group():
    own = S().set_fit_request(mask="own")
    X, keep = np.array([[1, 0], [3, 2], [5, 10]]), np.array([[0, 1], [1, 1], [1, 0]])
    hybrid = H([("a", own, [1])], remainder=S()).fit(X, own=keep)
    assert [member.mean_[0] for member in hybrid.named_transformers_.values()] == [1, 3]


@pytest.mark.usefixtures("routing")
def test_the_composers_own_request_rules_in_a_pipeline():
    def mean(hybrid, **weights):
        last = LinearRegression().set_fit_request(sample_weight=True)
        model = make_pipeline(hybrid, last).fit(TWO, [0, 1], **weights)
        return found_mean(model[0])

    asking = S().set_fit_request(sample_weight=True)
    assert mean(H(remainder=asking), sample_weight=ONE_NINE) == pytest.approx(9)
    refusing = H(remainder=asking).set_fit_request(sample_weight=False)
    assert mean(refusing, sample_weight=ONE_NINE) == pytest.approx(5)
    other = H(remainder=asking).set_fit_request(sample_weight="w")
    assert mean(other, sample_weight=ONE_NINE, w=[4, 1]) == pytest.approx(2)
    with pytest.raises(UnsetMetadataPassedError):
        mean(H(remainder=S()), sample_weight=ONE_NINE)


@pytest.mark.usefixtures("routing")
def test_a_part_that_refuses_weights_keeps_the_rows_of_weight_zero(X, y):
    weight, free = np.arange(24) % 2, Ridge().set_fit_request(sample_weight=False)
    model = R(free, input_transformer=RobustScaler()).fit(X, y, weight)
    scaled = RobustScaler().fit(X[1::2]).transform(X)
    assert_allclose(model.predict(X), Ridge().fit(scaled, y).predict(scaled))


@pytest.mark.usefixtures("routing")
def test_the_given_parts_keep_their_requests(X, y):
    inner = search(make_pipeline(S(), Ridge()), scoring="r2")
    before = str(inner.get_metadata_routing())
    R(inner).fit(X, y, np.ones(24))
    assert (str(inner.get_metadata_routing()), inner.scoring) == (before, "r2")


@pytest.mark.usefixtures("either_routing")
def test_a_mask_reaches_a_scaler_in_the_regressor(rng, X, y):
    keep = rng.uniform(size=X.shape) < 0.8
    filling = make_pipeline(S(fill_value=0), Ridge()).fit(np.where(keep, X, np.nan), y)
    padded = np.where(keep, X, -999)
    for step in (deep(S()), FrozenEstimator(filling[0])):
        model = R(make_pipeline(step, Ridge())).fit(padded, y, mask=keep)
        expected = filling.predict(np.where(keep, X, np.nan))
        assert_allclose(model.predict(padded, mask=keep), expected)


def test_without_routing_a_mask_stops_where_the_entries_move(rng, y):
    X, keep = rng.normal(size=(24, 2, 3)), rng.uniform(size=(24, 3)) < 0.8
    inner = make_pipeline(Flatten(), S(), Ridge())
    model = R(inner, input_transformer=S()).fit(X, y, mask=keep)
    scaled = S().fit_transform(X, mask=keep)
    assert_allclose(model.predict(X, mask=keep), inner.fit(scaled, y).predict(scaled))


@pytest.mark.usefixtures("either_routing")
def test_return_std_needs_no_request(X, y):
    model = R(GaussianProcessRegressor(optimizer=None), input_transformer=S()).fit(X, y)
    peer = model.regressor_.predict(S().fit_transform(X), return_std=True)
    assert_allclose(model.predict(X, mask=True, return_std=True), peer, atol=1e-6)


def test_the_default_regressor(X, y):
    peer = TransformedTargetRegressor(transformer=LOG).fit(X, y)
    assert_allclose(R(target_transformer=LOG).fit(X, y).predict(X), peer.predict(X))


def test_epochs_over_batches_from_disk(X, y, tmp_path):
    for at in range(3):
        np.savez(tmp_path / f"{at}", X=X[at::3], y=y[at::3])

    def batches():
        for path in sorted(tmp_path.iterdir()):
            with np.load(path) as file:
                yield file["X"], file["y"]

    model = R(
        SGDRegressor(random_state=0),
        input_transformer=S(),
        target_transformer=make_pipeline(LOG, S()),
    ).fit_batches(batches, epochs=4)
    logs, peer = np.log(y), SGDRegressor(random_state=0)
    table, target = (X - X.mean(0)) / X.std(0), (logs - logs.mean()) / logs.std()
    for at in [0, 1, 2] * 4:
        peer.partial_fit(table[at::3], target[at::3])
    expected = np.exp(peer.predict(table) * logs.std() + logs.mean())
    assert_allclose(model.predict(X), expected)
    for epochs in (0, 1.5, True):
        with pytest.raises(ValueError, match="epochs must be"):
            model.fit_batches(batches, epochs=epochs)
    with pytest.raises(AttributeError, match="Ridge in regressor has no partial_fit"):
        R(Ridge()).fit_batches(batches)


def test_a_target_transformer_may_change_the_width(X, y):
    both = np.c_[y, 2 * y]
    assert_allclose(
        R(target_transformer=PCA(1)).fit(X, both).predict(X),
        LinearRegression().fit(X, both).predict(X),
    )
    twice = FunctionTransformer(lambda y: y * [1, 2], lambda y: y[:, :1])
    found = R(target_transformer=twice).fit(X, y).predict(X)
    assert_allclose(found, LinearRegression().fit(X, y).predict(X), strict=True)
