import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.model_selection import train_test_split

from sklearn_normkit import MultiInput

INDICES = [
    slice(1, 4),
    slice(None, None, -2),
    slice(3, 99),
    slice(4, 2),
    [4, -1, 0],
    np.array([True, False, True, False, False]),
    np.array([1, 3], np.uint8),
    [],
    2,
    -1,
]


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_indexing_picks_the_same_samples_of_every_kind_of_input(index):
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    ids = np.arange(5)
    X = MultiInput(
        array=ids,
        masked=np.ma.masked_equal(ids, 4),
        list=ids.tolist(),
        series=pd.Series(ids, index=ids[::-1]),
        pandas=pd.DataFrame({"x": ids}, index=ids[::-1]),
        polars=pl.DataFrame({"x": ids}),
        sparse=sparse.coo_array(ids[:, None]),
    )
    expected = np.atleast_1d(ids[index])
    picked = X[index, ...].to_dict()
    assert len(X[index]) == len(expected)
    assert_array_equal(picked.pop("sparse").toarray().ravel(), expected)
    assert_array_equal(np.ma.getmaskarray(picked["masked"]), expected == 4)
    for value in picked.values():
        assert_array_equal(np.asarray(value).ravel(), expected)


@pytest.mark.parametrize("dispatch", [False, True])
def test_indexing_stays_on_the_device(library, dispatch):
    ids = np.arange(10).reshape(5, 2)
    X = MultiInput(library(ids), ids)
    with config_context(array_api_dispatch=dispatch):
        for index in INDICES:
            expected = ids[index].reshape(-1, 2)
            assert_array_equal(library.host(X[index].inputs[0]), expected)
            assert_array_equal(X[index].inputs[1], expected)
    with pytest.raises(IndexError, match="Sample 5 is out of range"):
        MultiInput(library(ids))[[5]]


def test_scikit_learn_splits_it_by_sample():
    ids = np.arange(8)
    X = MultiInput(a=ids, b=np.ones((8, 2, 3)))
    _, test, _, test_ids = train_test_split(X, ids, random_state=0)
    assert_array_equal(test.inputs["a"], test_ids)
    assert repr(test) == "MultiInput(a=<ndarray (2,)>, b=<ndarray (2, 2, 3)>)"
    assert [row.inputs["a"].item() for row in X] == list(range(8))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: MultiInput(), TypeError, "one or more"),
        (lambda: MultiInput([1], b=[1]), TypeError, "all by position"),
        (lambda: MultiInput([1], [1, 2]), ValueError, "same number of samples"),
        (lambda: MultiInput({"a": [1]}), TypeError, r"MultiInput\(\*\*arrays\)"),
        (lambda: MultiInput(a=[1])["a"], TypeError, r"\.inputs\[key\]"),
        (lambda: MultiInput([1])[0, 0], TypeError, "picks samples"),
        (lambda: MultiInput([1, 2])[[True]], IndexError, "one boolean for each"),
        (lambda: MultiInput([1, 2])[[0.5]], IndexError, "float64"),
        (lambda: np.asarray(MultiInput([1])), TypeError, "Flatten"),
    ],
)
def test_misuse(call, error, message):
    with pytest.raises(error, match=message):
        call()
