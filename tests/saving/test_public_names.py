"""Public classes and functions go by the package's name, wherever they are defined."""

import inspect
import pickle

import pytest

import sklearn_normkit as nk

pytestmark = pytest.mark.parametrize("name", nk.__all__)


def test_the_module_is_a_plain_string(name):
    module = getattr(nk, name).__module__
    assert type(module) is str
    assert module == "sklearn_normkit"


def test_pickles_hold_the_public_name(name):
    item = getattr(nk, name)
    assert b"sklearn_normkit." not in pickle.dumps(item)
    assert pickle.loads(pickle.dumps(item)) is item


def test_tools_find_the_source_of_functions_and_methods(name):
    item = getattr(nk, name)
    # inspect looks for a class in the file that __module__ names, so it cannot find it.
    members = vars(item) if inspect.isclass(item) else {name: item}
    for member in filter(inspect.isfunction, members.values()):
        assert f"def {member.__name__}(" in inspect.getsource(member)
