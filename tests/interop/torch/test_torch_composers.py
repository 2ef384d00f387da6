"""A module hands masks on as its estimator does, and saves the columns it found."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import clone, config_context
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

import sklearn_normkit as nk

torch = pytest.importorskip("torch")
tree_map = torch.utils._pytree.tree_map

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STD = nk.StandardizeStrategy
FILLING = STD(fill_value=-3)
MLP = nk.MLPRegressor(hidden_layer_sizes=(4,), max_iter=2, random_state=0)
ASINH = FunctionTransformer(np.arcsinh)
INDICATING = SimpleImputer(add_indicator=True)

RNG = np.random.default_rng(0)
SERIES = RNG.normal(5, 2, (20, 3, 6))
TABLE = SERIES[:, :, 0]


def draw_mask(*shape):
    return np.random.default_rng(1).random((20, *shape)) < 0.7


def assert_same(module, expected, X, mask=None):
    arguments = tree_map(torch.tensor, (X,) if mask is None else (X, mask))
    assert_allclose(module(*arguments).detach(), expected, atol=1e-5)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    "first",
    [ASINH, SimpleImputer(), STD(), nk.MultiInputHybrid([("a", "drop", [0])]), None],
)
def test_the_steps_of_a_regressor_that_get_the_mask(first, routing):
    steps = make_pipeline(first, FILLING, MLP)
    model = nk.NormalizedRegressor(steps, input_transformer=STD())
    mask = draw_mask()
    with config_context(enable_metadata_routing=routing):
        model.fit(TABLE, TABLE[:, 0], mask=mask)
        assert_same(nk.to_torch(model), model.predict(TABLE, mask=mask), TABLE, mask)


def test_without_routing_a_search_gets_no_mask():
    search = GridSearchCV(make_pipeline(FILLING, MLP), {}, cv=2)
    model = nk.NormalizedRegressor(search, input_transformer=STD())
    mask = draw_mask(3)
    model.fit(TABLE, TABLE[:, 0], mask=mask)
    assert_same(nk.to_torch(model), model.predict(TABLE, mask=mask), TABLE, mask)


@pytest.mark.parametrize(
    "model",
    [
        make_union(FILLING, ASINH),
        make_pipeline(STD(), make_column_transformer((FILLING, [2, 0]))),
        nk.MultiInputHybrid([("a", make_union(FILLING, ASINH), [0, 1])]),
    ],
)
def test_a_union_hands_the_mask_on(model):
    mask = draw_mask()
    with config_context(enable_metadata_routing=True):
        model = clone(model).fit(TABLE, mask=mask)
        assert_same(nk.to_torch(model), model.transform(TABLE, mask=mask), TABLE, mask)


@pytest.mark.parametrize("last", [FILLING, ASINH])
@pytest.mark.parametrize("X", [TABLE, SERIES], ids=["table", "series"])
def test_after_a_change_of_width_only_whole_rows_stay_hidden(X, last):
    mask = draw_mask(*X.shape[1:])
    member = make_pipeline(INDICATING, last)
    model = nk.MultiInputHybrid(remainder=member).fit((X,), mask=(mask,))
    (found,) = nk.to_torch(model)((torch.tensor(X),), (torch.tensor(mask),))
    assert_allclose(found, model.transform((X,), mask=(mask,))[0], atol=1e-12)


def test_a_mask_of_time_steps_reaches_a_step_without_channels():
    member = make_pipeline(ASINH, STD(channel_axis=None))
    X = (SERIES,)
    mask = (draw_mask(6),)
    model = nk.MultiInputHybrid(remainder=member).fit(X, mask=mask)
    (found,) = nk.to_torch(model)(*tree_map(torch.tensor, (X, mask)))
    assert_allclose(found, model.transform(X, mask=mask)[0], atol=1e-12)


def assert_loads(model, first_X, second_X, new_X):
    """Check the module of a first fit, once it has the state of a second one."""
    module = nk.to_torch(clone(model).fit(first_X))
    second = clone(model).fit(second_X)
    module.load_state_dict(nk.to_torch(second).state_dict())
    tensors = new_X.to_numpy() if hasattr(new_X, "columns") else new_X
    assert_same(module, second.transform(new_X), tensors)


def with_nan(rows, column):
    X = TABLE.copy()
    X[rows, column] = np.nan
    return X


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("rows", [slice(3), slice(None)], ids=["some", "all"])
def test_the_state_holds_the_columns_of_an_imputer(rows):
    assert_loads(INDICATING, with_nan(rows, 0), with_nan(rows, 2), with_nan(0, 2))


@pytest.mark.parametrize(
    "model",
    [
        nk.PerGroup(by="key", unseen="global"),
        make_column_transformer((STD(), make_column_selector("a|b"))),
    ],
)
def test_the_state_holds_the_positions_of_named_columns(model):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(TABLE, columns=list("abc")).assign(key=np.arange(20) % 2)
    reordered = frame[["key", "c", "a", "b"]]
    assert_loads(model, frame, reordered, reordered)


def test_the_state_of_groups_does_not_depend_on_the_order_of_inputs():
    X = {"a": TABLE, "b": TABLE * 9, "key": np.arange(20) % 2}
    model = nk.PerGroup(by="key", unseen="global")
    module = nk.to_torch(clone(model).fit(dict(reversed(X.items()))))
    module.load_state_dict(nk.to_torch(model.fit(X)).state_dict())
    assert_allclose(module(tree_map(torch.tensor, X))["a"], model.transform(X)["a"])


def test_the_state_of_inputs_in_another_order_is_refused():
    small, large = np.array([[1.0], [3.0]]), np.array([[100.0], [300.0]])

    def convert(**inputs):
        hybrid = nk.MultiInputHybrid(remainder=STD())
        return nk.to_torch(make_pipeline(hybrid).fit(inputs))

    file = io.BytesIO()
    torch.save(convert(a=small, b=large).state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()))
    x = {"a": torch.tensor(small), "b": torch.tensor(large)}
    reordered = convert(b=large, a=small)
    with pytest.raises(ValueError, match=r"\['a', 'b'\].*\['b', 'a'\].*same order"):
        reordered.load_state_dict(state)
    alike = convert(a=large, b=small)
    alike.load_state_dict(state)
    for module in (reordered, alike):
        assert [y.ravel().tolist() for y in module(x).values()] == [[-1, 1]] * 2
