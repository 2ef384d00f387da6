"""Members that learn nothing, and Pipelines of them around a scaler."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from sklearn_normkit import Flatten, RobustStrategy
from sklearn_normkit import MinMaxStrategy as M
from sklearn_normkit import MultiInputHybrid as H
from sklearn_normkit import StandardizeStrategy as S

LOG = FunctionTransformer(np.log, np.exp)


@pytest.mark.parametrize("shape", [(24, 3), (24, 3, 4)])
@pytest.mark.parametrize("how", ["mask", "masked array"])
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize(
    "scaler", [S(), S(channel_axis=-1), StandardScaler()], ids=repr
)
def test_a_log_before_a_scaler_streams_with_masks_and_weights(
    rng, shape, how, axis, scaler
):
    if len(shape) > 2 and axis == 1 and getattr(scaler, "channel_axis", 1) == -1:
        scaler = S(min_divisor=1e-9)
    X, keep = rng.lognormal(size=shape), rng.uniform(size=shape) < 0.7
    weight = rng.integers(0, 3, 24) / 2
    keep[:3] = False
    counted = (keep.T * weight).T
    others = tuple(at for at in range(len(shape)) if at != axis % len(shape))
    mean = np.average(np.log(X), others, counted, keepdims=True)
    std = np.average((np.log(X) - mean) ** 2, others, counted, keepdims=True) ** 0.5
    expected = np.where(keep, (np.log(X) - mean) / std, 0)

    def batch(rows):
        data = np.where(keep, X, -999)[rows]
        if how == "mask":
            return {"X": data, "mask": keep[rows]}
        return {"X": np.ma.MaskedArray(data, ~keep[rows])}

    hybrid = H(remainder=make_pipeline(LOG, scaler), channel_axis=axis)
    cuts = [slice(0), slice(3), slice(3, 14), slice(14, 15), slice(15, None)]
    batches = [batch(cut) | {"sample_weight": weight[cut]} for cut in cuts]
    whole = batch(slice(None))
    fitted = [clone(hybrid).fit(**whole, sample_weight=weight)]
    fitted += [clone(hybrid).fit_batches(batches, unpack=dict)]
    if hasattr(scaler, "merge"):
        halves = (
            clone(hybrid).fit_batches(b, unpack=dict)
            for b in (batches[:3], batches[3:])
        )
        fitted += [next(halves).merge(pickle.loads(pickle.dumps(next(halves))))]
    results = [each.transform(**whole) for each in fitted]
    for result in [*results, hybrid.fit_transform(**whole, sample_weight=weight)]:
        assert_allclose(np.asarray(result), expected, atol=1e-12)
        assert_array_equal(np.ma.getmaskarray(result), ~keep & (how != "mask"))
    back = hybrid.inverse_transform(result, whole.get("mask"))
    assert_allclose(np.asarray(back), np.where(keep, X, 0))
    one = np.take(result, [1], axis)
    mask = np.take(keep, [1], axis) if how == "mask" else None
    back = hybrid.inverse_transform(one, mask, channels=1)
    assert_allclose(np.asarray(back), np.take(np.where(keep, X, 0), [1], axis))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_log_on_a_masked_frame(library):
    frame = pytest.importorskip(library).DataFrame(
        {"t": list("abc"), "x": [1, -5, 100]}
    )
    hybrid = H([("g", make_pipeline(LOG, M(fill_value=-1)), "x")])
    assert list(hybrid.fit_transform(frame, mask=[1, 0, 1])["x"]) == [0, -1, 1]
    with pytest.raises(ValueError, match="got no mask"):
        hybrid.transform(frame[::2])
    assert list(hybrid.transform(frame[::2], mask=True)["x"]) == [0, 1]


@pytest.mark.parametrize("shape", [(9, 2), (9, 2, 3)])
@pytest.mark.parametrize("fill", [None, -1])
def test_a_pipeline_of_scalers_on_masked_data_is_as_it_is_alone(rng, shape, fill):
    X, keep = rng.normal(size=shape), rng.uniform(size=shape) < 0.8
    steps = make_pipeline(M(), S(fill_value=fill))
    masked = np.ma.MaskedArray(X, ~keep)
    alone = clone(steps).fit_transform(masked)
    found = H(remainder=steps).fit_transform(masked)
    assert type(found) is type(alone)
    assert_array_equal(np.asarray(found), np.asarray(alone))
    assert_allclose(H(remainder=steps).fit_transform(X, mask=keep), np.asarray(alone))


def test_a_mask_outlives_a_flattening():
    X, keep = np.array([[[1.0, 9]], [[3, 5]], [[9, 7]]]), [[1, 0], [1, 1], [0, 1]]
    hybrid = H(remainder=make_pipeline(Flatten(), M(fill_value=-1)))
    (result,) = hybrid.fit_transform((X,), mask=(keep,))
    assert_array_equal(result, [[0, -1], [1, 0], [-1, 1]])


def test_a_member_that_learns_nothing_takes_nothing_away():
    X = np.array([[-1.0, 1], [2, 3], [np.inf, 9]])
    hybrid = H([("sign", Binarizer(), 0)], remainder=M())
    first = clone(hybrid).partial_fit(X[:1], sample_weight=[0.5])
    second = clone(hybrid).fit(X[1:], sample_weight=[0.5, 0], mask=[[1, 1], [0, 1]])
    result = first.merge(second).transform(X, mask=[[1, 1], [1, 1], [0, 1]])
    assert_array_equal(result, [[0, 0], [1, 1], [0, 4]])


@pytest.mark.parametrize(
    "mixer", [Normalizer(), FunctionTransformer(lambda X: X / X.sum(1)[:, None])]
)
def test_hiding_may_not_spread_within_a_row(mixer):
    X, hybrid = np.array([[0.0, 2], [5, 7]]), H([("g", mixer, [0, 1])])
    assert_array_equal(hybrid.fit_transform(X, mask=[1, 0]), [[0, 1], [0, 0]])
    with pytest.raises(ValueError, match=r"group 'g'.*turned a visible one into NaN"):
        hybrid.transform(X, mask=[[1, 1], [1, 0]])


def test_in_new_columns_only_whole_rows_are_hidden_again():
    sums = FunctionTransformer(lambda X: np.c_[X, X.sum(1)])
    X, hybrid = np.array([[1.0, 2], [5, 7]]), H(remainder=sums)
    assert_array_equal(hybrid.fit_transform(X, mask=[1, 0]), [[1, 2, 3], [0, 0, 0]])
    result = hybrid.transform(X, mask=[[1, 1], [1, 0]])
    assert_array_equal(result, [[1, 2, 3], [5, np.nan, np.nan]])


def test_an_imputer_leaves_hidden_entries_hidden():
    X, keep = np.array([[1.0], [np.nan], [99], [3]]), [1, 1, 0, 1]
    hybrid = H(remainder=make_pipeline(SimpleImputer(), M()))
    assert_array_equal(hybrid.fit_transform(X, mask=keep).ravel(), [0, 0.5, 0, 1])


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_hidden_text_never_reaches_an_encoder(library):
    frame = pytest.importorskip(library).DataFrame({"t": ["a", "junk", "b"]})
    result = H(remainder=OneHotEncoder()).fit_transform(frame, mask=[1, 0, 1])
    assert "t_junk" not in result.columns
    assert_array_equal(result[["t_a", "t_b"]].to_numpy(), [[1, 0], [0, 0], [0, 1]])


def test_a_missing_method_names_the_member():
    hybrid = H([("two", make_pipeline(M(), S()), 0)])
    with pytest.raises(
        AttributeError, match=r"group 'two'.*only one of its steps learns"
    ):
        hybrid.fit_batches([])
    hybrid = H([("p", make_pipeline(LOG, PolynomialFeatures()), 0)])
    with pytest.raises(
        AttributeError, match="PolynomialFeatures in the group 'p' has no merge"
    ):
        hybrid.merge(hybrid)


def test_pipelines_with_other_steps_do_not_merge():
    first, second = (
        H(remainder=make_pipeline(FunctionTransformer(func), S())).fit([[1], [2]])
        for func in (np.log, np.sqrt)
    )
    with pytest.raises(ValueError, match="steps that learn nothing differ"):
        first.merge(second)


def test_a_quantile_stays_exact_on_scattered_columns(rng, monkeypatch):
    monkeypatch.setattr("sklearn_normkit._inputs.splitting.base.ENTRIES_PER_BLOCK", 600)
    X, picked = rng.normal(size=(5000, 4)), [3, 0, 1]
    for member in (
        RobustStrategy(),
        make_pipeline(FunctionTransformer(), RobustStrategy()),
    ):
        fitted = H([("g", member, picked)]).fit(X).named_transformers_.g
        scaler = fitted[-1] if hasattr(fitted, "steps") else fitted
        assert_allclose(scaler.center_, np.median(X[:, picked], 0), rtol=1e-14)
