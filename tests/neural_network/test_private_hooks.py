"""The MLPs override private methods of scikit-learn, which any release may change."""

import inspect

import pytest

from sklearn_normkit.neural_network._base import InitializedMLP

LEADING_PARAMETERS = {
    "_fit": ["X", "y", "sample_weight", "incremental"],
    "_initialize": ["y", "layer_units", "dtype"],
    "_init_coef": ["fan_in", "fan_out", "dtype"],
    "_fit_lbfgs": ["X", "y", "sample_weight"],
    "_fit_stochastic": ["X", "y", "sample_weight"],
    "_forward_pass_fast": ["X", "check_input"],
}


@pytest.mark.parametrize(("hook", "expected"), LEADING_PARAMETERS.items())
def test_scikit_learn_has_the_hook_with_our_parameters(MLP, hook, expected):
    for method in (getattr(MLP._sklearn_class, hook), vars(InitializedMLP)[hook]):
        names = list(inspect.signature(method).parameters)[1:]
        assert names[: len(expected)] == expected


def test_no_other_private_method_is_overridden(MLP):
    overridden = {
        name
        for name, member in {**vars(InitializedMLP), **vars(MLP)}.items()
        if inspect.isfunction(member) and hasattr(MLP._sklearn_class, name)
    }
    private = {name for name in overridden if name[0] == "_" and name[1] != "_"}
    assert private == set(LEADING_PARAMETERS)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_scikit_learn_still_calls_every_hook(MLP, data, monkeypatch):
    called = set()

    def record(hook):
        original = getattr(MLP, hook)

        def recorded(*args, **kwargs):
            called.add(hook)
            return original(*args, **kwargs)

        monkeypatch.setattr(MLP, hook, recorded)

    for hook in LEADING_PARAMETERS:
        record(hook)
    for solver in ("lbfgs", "adam"):
        MLP(solver=solver, max_iter=1).fit(*data).predict(data[0])
    assert called == set(LEADING_PARAMETERS)
