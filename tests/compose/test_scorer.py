import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, mean_absolute_error, r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInput,
    NormalizedRegressor,
    StandardizeStrategy,
    masked_scorer,
)


@pytest.fixture(autouse=True)
def _routing():
    with config_context(enable_metadata_routing=True):
        yield


@pytest.fixture
def X(rng):
    return rng.normal(size=(40, 3))


@pytest.mark.parametrize(
    ("final", "names"),
    [
        (Ridge(), ["r2", "neg_mean_absolute_error"]),
        (LogisticRegression(), ["accuracy", "neg_log_loss", "roc_auc"]),
        (LinearSVC(random_state=0), ["f1_macro", "roc_auc"]),
    ],
)
def test_a_separate_mask_scores_as_nan_does(rng, X, final, names):
    keep, y = rng.uniform(size=X.shape) < 0.8, X.sum(1)
    y = y if isinstance(final, Ridge) else np.where(y > 0, "yes", "no")
    model = make_pipeline(StandardizeStrategy(fill_value=0), final)
    expected = cross_validate(model, np.where(keep, X, np.nan), y, cv=2, scoring=names)
    scoring = {name: masked_scorer(name) for name in names}
    found = cross_validate(
        model, np.where(keep, X, -999), y, cv=2, scoring=scoring, params={"mask": keep}
    )
    for name in names:
        assert_allclose(found[f"test_{name}"], expected[f"test_{name}"])


@pytest.mark.parametrize("marking", ["nan", "masked", "target_mask", "none"])
def test_rows_without_targets_are_left_out(rng, X, marking):
    y, known, weight = X[:, 0] ** 3, np.arange(40) % 3 > 0, rng.uniform(size=40)
    model = Ridge().fit(X, y)
    marked, options = {
        "nan": (np.where(known, y, np.nan), {}),
        "masked": (np.ma.MaskedArray(np.where(known, y, 999), ~known), {}),
        "target_mask": (np.where(known, y, 999), {"target_mask": known}),
        "none": (np.where(known, y, None).tolist(), {}),
    }[marking]
    score = masked_scorer("r2")(model, X, marked, sample_weight=weight, **options)
    assert_allclose(score, model.score(X[known], y[known], weight[known]))


def test_absent_class_labels(X):
    pd = pytest.importorskip("pandas")
    y, known = pd.Series(np.where(X[:, 0] ** 2 > 0.5, "a", "b")), np.arange(40) % 3 > 0
    model = LogisticRegression().fit(X, y)
    expected = get_scorer("roc_auc")(model, X[known], y[known])
    for marked in (y.where(known), y.astype("category").where(known)):
        assert_allclose(masked_scorer("roc_auc")(model, X, marked), expected)


def test_the_padding_of_a_target_transformer_is_known_through_a_search(X):
    y = np.stack([X, X**2], axis=1)
    y[:5] = -1
    model = NormalizedRegressor(
        Ridge(), target_transformer=MinMaxStrategy(mask_value=-1)
    )
    search = GridSearchCV(make_pipeline(model), {}, cv=2).fit(X, y)
    expected = r2_score(y[5:].reshape(35, -1), search.predict(X[5:]).reshape(35, -1))
    assert_allclose(masked_scorer("r2")(search, X, y), expected)


def test_several_targets_are_matched_by_key(X):
    a, b = X[:, 0] ** 3, X[:, 1:] ** 2
    model = NormalizedRegressor(Ridge()).fit(X, MultiInput(a=a, b=b))
    expected = Ridge().fit(X, np.c_[a, b]).score(X, np.c_[a, b])
    assert_allclose(masked_scorer("r2")(model, X, MultiInput(b=b, a=a)), expected)


@pytest.mark.parametrize("inner", [False, True])
def test_weights_are_routed_on_request(rng, X, inner):
    y, params = X[:, 0] ** 3, {"sample_weight": rng.uniform(size=40)}
    plain = make_scorer(mean_absolute_error).set_score_request(sample_weight=True)
    outer = masked_scorer(make_scorer(mean_absolute_error))
    ours = (
        masked_scorer(plain) if inner else outer.set_score_request(sample_weight=True)
    )
    model = Ridge().set_fit_request(sample_weight=False)
    found, expected = (
        cross_validate(model, X, y, cv=KFold(2), scoring=scoring, params=params)
        for scoring in (ours, plain)
    )
    assert_allclose(found["test_score"], expected["test_score"])


def test_a_scoring_function_of_the_users_own(X):
    keep, y = X < 1, X[:, 0]
    model = make_pipeline(StandardizeStrategy(), Ridge()).fit(X, y, mask=keep)
    predicted = model.predict(X, mask=keep)
    by_score = masked_scorer(lambda estimator, X, y: estimator.score(X, y))
    assert_allclose(by_score(model, X, y, mask=keep), r2_score(y, predicted))
    unsupervised = masked_scorer(lambda estimator, X, y: estimator.predict(X).max())
    assert unsupervised(model, X, mask=keep) == predicted.max()


def test_misuse(X):
    model, scorer = Ridge().fit(X, X), masked_scorer("r2")
    with pytest.raises(ValueError, match="Row 0 has some of its targets"):
        scorer(model, X, X * [1, 1, np.nan])
    with pytest.raises(ValueError, match="Nothing to score"):
        scorer(model, X, X * np.nan)
    with pytest.raises(TypeError, match="mask"):
        scorer(model, X, X, mask=X > 0)
    with pytest.raises(ValueError, match="not a valid scoring value"):
        masked_scorer("r3")
    with pytest.raises(TypeError, match="name of a scorer"):
        masked_scorer(None)
    with (
        config_context(enable_metadata_routing=False),
        pytest.raises(RuntimeError, match="enable_metadata_routing=True"),
    ):
        scorer(model, X, X)


def test_nested_cross_validation(rng, X):
    keep, y = rng.uniform(size=X.shape) < 0.8, X.sum(1)
    model, grid = (
        make_pipeline(StandardizeStrategy(fill_value=0), Ridge()),
        {"ridge__alpha": [1, 9]},
    )

    def nested(data, scoring, **params):
        search = GridSearchCV(model, grid, scoring=scoring, cv=2)
        return cross_validate(search, data, y, cv=2, scoring=scoring, params=params)[
            "test_score"
        ]

    found = nested(np.where(keep, X, -999), masked_scorer("r2"), mask=keep)
    assert_allclose(found, nested(np.where(keep, X, np.nan), "r2"))


def test_absent_targets_inside_lists_and_object_arrays(X):
    model = Ridge().fit(X, X[:, :1])
    rows = list(np.ma.MaskedArray(X[:, :1] + (X[:, 1:2] > 0) * 999, X[:, 1:2] > 0))
    shown = X[X[:, 1] <= 0]
    assert_allclose(
        masked_scorer("r2")(model, X, rows), model.score(shown, shown[:, :1])
    )
    model = LogisticRegression().fit(X, 1 * (X[:, 0] > 0))
    labels = np.array([None, *(X[1:, 2] > 0) * 1], dtype=object)
    expected = model.score(X[1:], X[1:, 2] > 0)
    assert masked_scorer("accuracy")(model, X, labels) == expected
