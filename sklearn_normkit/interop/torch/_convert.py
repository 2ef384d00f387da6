"""Which module stands for which estimator, and what none can stand for."""

from collections.abc import Iterator
from contextlib import contextmanager

from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import overrides
from sklearn_normkit._inputs.axes import names_in
from sklearn_normkit.compose import MultiInputHybrid, NormalizedRegressor, _routing
from sklearn_normkit.compose._steps import channel_axis_of, requires_mask, steps_of
from sklearn_normkit.interop.torch._chain import Chain
from sklearn_normkit.interop.torch._flatten import Flattener
from sklearn_normkit.interop.torch._hybrid import ChannelHybrid, InputHybrid
from sklearn_normkit.interop.torch._mlp import Classifier, Regressor
from sklearn_normkit.interop.torch._per_sample import SampleScaler
from sklearn_normkit.interop.torch._regression import Regression
from sklearn_normkit.interop.torch._scaler import Scaler
from sklearn_normkit.interop.torch._statistics import measure_of
from sklearn_normkit.interop.torch._step import Step
from sklearn_normkit.scalers import Strategy
from sklearn_normkit.scopes import PerGroup, PerSample
from sklearn_normkit.sequences import Flatten, PadSequences

_MLPS = (neural_network.MLPClassifier, neural_network.MLPRegressor)
_OURS = (Strategy, PerSample, MultiInputHybrid, Flatten, NormalizedRegressor)
_METHODS = ("transform", "inverse_transform", "revert", "predict", "predict_proba")


def convert(model: BaseEstimator) -> Step:
    if isinstance(model, type) or not hasattr(model, "fit"):
        raise TypeError(f"to_torch takes a fitted estimator, but got {model!r}.")
    return _chained(model)


def _chained(model: BaseEstimator, masks_stop: bool = False) -> Step:
    """With ``masks_stop``, no step after a ``Flatten`` gets the mask."""
    steps = [_converted(step) for step in steps_of(model)]
    for at, step in enumerate(steps):
        if masks_stop and any(isinstance(s, Flattener) for s in steps[:at]):
            step.takes_mask = False
    is_pipeline = len(steps) != 1 or hasattr(model, "steps")
    return Chain(*steps) if is_pipeline else steps[0]


def _converted(step: BaseEstimator) -> Step:
    _check(step)
    if isinstance(step, neural_network.MLPClassifier):
        return Classifier(step)
    if isinstance(step, neural_network.MLPRegressor):
        return Regressor(step)
    if isinstance(step, Flatten):
        return Flattener(step)
    if isinstance(step, NormalizedRegressor):
        return _regression(step)
    module: Step
    if isinstance(step, MultiInputHybrid):
        module = _hybrid(step)
    elif isinstance(step, PerSample):
        module = _sample_scaler(step)
    else:
        module = _scaler(step)
    request = _sklearn.own_requests(step).transform.requests.get("mask")
    if isinstance(request, str):
        raise _cannot(
            step, f"it asks for a mask named {request!r}, and a module has only one."
        )
    module.takes_mask = request is not False
    return module


def _check(step: BaseEstimator) -> None:
    if hasattr(step, "param_grid") or hasattr(step, "param_distributions"):
        check_is_fitted(step, "best_estimator_")
    if not isinstance(step, _OURS + _MLPS):
        raise _cannot(step, _why_not(step))
    check_is_fitted(step)
    for method in _METHODS:
        if overrides(step, method):
            raise _cannot(
                step,
                f"it overrides {method}, which the module would skip. Do that work in "
                "a torch module of your own.",
            )
    if names_in(channel_axis_of(step)):
        raise _cannot(
            step,
            "its channel_axis names dimensions, and a tensor has none. Give the axes "
            "by number, with set_params.",
        )


def _why_not(step: BaseEstimator) -> str:
    if isinstance(step, PerGroup):
        return "a module cannot look up keys. Scale the data before it enters."
    if isinstance(step, PadSequences):
        return (
            "a module takes no ragged input. Convert the steps after it, as in "
            "pipeline[1:], and pad the sequences first."
        )
    return (
        "it knows this package's strategies, PerSample, hybrids, Flatten and MLPs, and "
        "Pipelines and NormalizedRegressors made of those."
    )


def _scaler(strategy: Strategy) -> Scaler:
    state, scaling = strategy._fitted_scaling()
    try:
        return Scaler(strategy, scaling, state.schema)
    except ValueError as error:
        reason = "its statistics lie outside the range of float32."
        raise _cannot(strategy, reason) from error


def _sample_scaler(scope: PerSample) -> SampleScaler:
    strategy = scope._rules()
    measure = measure_of(strategy)
    if measure is None or overrides(strategy, "center_and_divisor"):
        raise _cannot(
            scope,
            f"the center_and_divisor of {strategy._name} is written for NumPy, and "
            "would have to run on the device. Use a built-in strategy.",
        )
    return SampleScaler(scope, measure)


def _hybrid(hybrid: MultiInputHybrid) -> Step:
    plan, members = hybrid._fitted(), []
    for group in plan.groups:
        if not group.dropped:
            with _inside(f"the group {group.name!r}"):
                members.append(_chained(group.transformer))
            if group.masked:
                _require_mask(members[-1], group.transformer)
    if not members and not plan.fixed:
        raise _cannot(hybrid, "it drops everything.")
    if plan.keys is None:
        return ChannelHybrid(hybrid, members)
    wheres = [group.where for group in plan.groups if not group.dropped]
    by_key = dict(zip(wheres, members, strict=True))
    keys = list(hybrid.input_transformers_) if plan.fixed else plan.kept_keys
    return InputHybrid(hybrid, {key: by_key.get(key, Chain()) for key in keys})


def _regression(model: NormalizedRegressor) -> Regression:
    parts = []
    for name in ("input_transformer", "regressor", "target_transformer"):
        masks_stop = name == "regressor" and not _routing.is_on()
        with _inside(f"the {name}"):
            parts.append(_chained(getattr(model, f"{name}_"), masks_stop))
    if model._fitted().schema.masked:
        _require_mask(parts[0], model.input_transformer_)
    return Regression(model, *parts)


def _require_mask(module: Step, frozen: BaseEstimator) -> None:
    """A frozen step has not learned that a mask hid something, so its holder has."""
    if requires_mask(frozen):
        for part in module.modules():
            if isinstance(part, Scaler | SampleScaler) and part.takes_mask:
                part._masked = True


@contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"It is in {place}.")
        raise


def _cannot(step: BaseEstimator, reason: str) -> ValueError:
    return ValueError(f"to_torch cannot convert {type(step).__name__}: {reason}")
