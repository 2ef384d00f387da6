"""What a wrapped regressor takes, and how to hand it over."""

from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

_FRAMEWORK = ("sklearn.base", "sklearn.utils", "sklearn.callback")


def takes(regressor: Any, method: str, name: str) -> bool:
    """Whether ``method`` names this argument, or routes it to a step that wants it."""
    if name in signature(getattr(regressor, method)).parameters:
        return True
    routing = get_config()["enable_metadata_routing"]
    return routing and bool(get_routing_for_object(regressor).consumes(method, [name]))


def weight_arguments(regressor: Any, method: str, weight: Any) -> dict[str, Any]:
    """The keyword arguments that bring sample weights to all of the regressor."""
    if weight is None:
        return {}
    if takes(regressor, method, "sample_weight"):
        return {"sample_weight": weight}
    if not isinstance(regressor, Pipeline):
        parameters = signature(getattr(regressor, method)).parameters.values()
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            return {"sample_weight": weight}
        raise ValueError(
            f"sample_weight was given, but {type(regressor).__name__}.{method} takes "
            "none, and would count every sample alike."
        )
    if get_config()["enable_metadata_routing"]:
        return {"sample_weight": weight}  # scikit-learn says which request is missing
    *steps, (last, final) = regressor.steps
    arguments = {
        f"{last}__{k}": v for k, v in weight_arguments(final, method, weight).items()
    }
    for name, step in steps:
        if has_fit_parameter(step, "sample_weight"):
            arguments[f"{name}__sample_weight"] = weight
    return arguments


def wants_table(regressor: Any) -> bool:
    """Whether the regressor's targets have at most two axes, as scikit-learn's do."""
    if isinstance(regressor, Pipeline):
        return wants_table(regressor.steps[-1][1])
    modules = [cls.__module__ for cls in type(regressor).__mro__]
    built_in = any(
        m.startswith("sklearn.") and not m.startswith(_FRAMEWORK) for m in modules
    )
    return built_in or get_tags(regressor).target_tags.multi_output
