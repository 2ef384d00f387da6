"""Pickles, skops files and state_dicts of released formats give their old results."""

import io
import pickle
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from sklearn import clone

from sklearn_normkit import to_torch
from sklearn_normkit._saving import FORMAT

from file_cases import CASES, GROUPS, result

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]

FROZEN = {
    number: pickle.loads(
        Path(__file__).with_name(f"files_{number}.pickle").read_bytes()
    )
    for number in range(2, FORMAT + 1)
}


def saved_as(kind):
    cases = [
        pytest.param(name, files[kind], expected, id=f"format {number}, {name}")
        for number, frozen in FROZEN.items()
        for name, (files, expected) in frozen.items()
        if kind in files
    ]
    return pytest.mark.parametrize(("name", "saved", "expected"), cases)


@saved_as("pickle")
def test_a_pickle(name, saved, expected):
    model = pickle.loads(saved)
    assert_allclose(result(model, name), expected, rtol=1e-12)
    assert_allclose(result(pickle.loads(pickle.dumps(model)), name), expected, 1e-12)


@pytest.mark.parametrize("name", GROUPS)
def test_old_groups_go_on_with_the_same_keys(name):
    model, X = pickle.loads(FROZEN[2][name][0]["pickle"]), CASES[name][1]
    model = pickle.loads(pickle.dumps(model)).partial_fit(X)
    twice = clone(model).partial_fit(X).partial_fit(X)
    assert len(model.groups_) == 3
    assert_allclose(result(model, name), result(twice, name), rtol=1e-9)


@saved_as("skops")
def test_a_skops_file(name, saved, expected):
    skops = pytest.importorskip("skops.io")
    model = skops.loads(saved, trusted=skops.get_untrusted_types(data=saved))
    assert_allclose(result(model, name), expected, rtol=1e-12)


@saved_as("torch")
def test_a_state_dict(name, saved, expected):
    """It loads into the module of a fit on other numbers."""
    torch = pytest.importorskip("torch")
    model, X, y = CASES[name]
    module = to_torch(clone(model).fit(3 * X + 1, None if y is None else -y))
    module.load_state_dict(torch.load(io.BytesIO(saved)))
    assert_allclose(module(torch.tensor(X)).detach(), expected, rtol=1e-6, atol=1e-12)
