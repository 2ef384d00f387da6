"""Which metadata each part of a composer gets: weights, masks, and what it asks for.

With routing on, scikit-learn's requests decide, but a request for weights or masks that
was never set counts as True. With routing off, they go to every part that takes them.
"""

from collections.abc import Iterator, Mapping
from inspect import Parameter, signature
from types import MappingProxyType
from typing import TypeAlias

from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import BaseEnsemble
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import get_scorer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from sklearn_normkit import _sklearn
from sklearn_normkit._base.estimator import Estimator
from sklearn_normkit._base.streaming import StreamingTransformer
from sklearn_normkit._engines.devices import Array

Metadata = Mapping[str, Array]
"""What comes with X and y, by keyword."""
Calls = Mapping[str, tuple[str, ...]]
"""For each method of a composer, the methods of a part that it calls."""
Routing: TypeAlias = MetadataRequest | MetadataRouter

NOTHING: Metadata = MappingProxyType({})
WEIGHT = "sample_weight"
UNASKED = (WEIGHT, "mask", "target_mask")
"""What a part gets without asking."""

_METHODS = ("fit", "partial_fit", "predict", "score", "transform", "inverse_transform")


def is_on() -> bool:
    return bool(_sklearn.current_config()["enable_metadata_routing"])


def given(**metadata: Array) -> dict[str, Array]:
    return {name: value for name, value in metadata.items() if value is not None}


# Between a composer and its caller --------------------------------------------------


def router_of(
    composer: BaseEstimator, parts: Mapping[str, tuple[BaseEstimator, Calls]]
) -> MetadataRouter:
    """What a composer asks for. Its own requests rule what its methods name, such as
    ``mask``; for weights, those of its parts stand in if it has none."""
    own = _sklearn.own_requests(composer)
    router = MetadataRouter(owner=type(composer).__name__)
    for name, (part, calls) in parts.items():
        routing, mapping = _routing_of(part), MethodMapping()
        for method in ("fit", "partial_fit"):
            mine = getattr(own, method).requests
            if mine.get(WEIGHT, False) is None and _asked(routing, WEIGHT, method):
                mine[WEIGHT] = True
        for method, requests in _requests_in(routing):
            for param in {*UNASKED, "return_std"} & requests.keys():
                ruled = param != WEIGHT or "transform" not in method
                if ruled and not isinstance(requests[param], str):
                    del requests[param]
        for caller, callees in calls.items():
            for callee in callees:
                mapping.add(caller=caller, callee=callee)
        router.add(method_mapping=mapping, **{name: routing})
    return router.add_self_request(own)


def check_requested(composer: BaseEstimator, method: str, params: Metadata) -> None:
    """With routing on, refuse further keywords that no part has asked for."""
    if params and is_on():
        router = composer.get_metadata_routing()
        router.validate_metadata(method=method, params=params)
        router.route_params(caller=method, params=params)


# Between a composer and one estimator -----------------------------------------------


def call(
    part: BaseEstimator, method: str, data: tuple[Array, ...], offered: Metadata
) -> Array:
    """Call the part's method with what it gets of the ``offered`` metadata. If it is
    being fitted, it must be the composer's own copy."""
    options = arguments(part, method, offered)
    if isinstance(part, TargetEncoder) and not options:  # see explaining_lost_groups
        with config_context(enable_metadata_routing=False):
            return getattr(part, method)(*data)
    if WEIGHT not in offered or "fit" not in method or not _must_route(part):
        return getattr(part, method)(*data, **options)
    with (
        config_context(enable_metadata_routing=True),
        _sklearn.explaining_lost_groups(),
    ):
        _request_weights(part)
        options |= arguments(part, method, {WEIGHT: offered[WEIGHT]})
        return getattr(part, method)(*data, **options)


def arguments(part: BaseEstimator, method: str, offered: Metadata) -> dict[str, Array]:
    """The keywords for the part's method."""
    if not (offered and is_on()):
        return {
            name: value
            for name, value in offered.items()
            if name not in UNASKED or takes(part, method, name)
        }
    if "return_std" in offered:  # a request for a result, and no metadata
        rest = {name: value for name, value in offered.items() if name != "return_std"}
        asked = {"return_std": offered["return_std"]} if method == "predict" else {}
        return arguments(part, method, rest) | asked
    routing = _routing_of(part)
    unknown = {name for name in UNASKED if name in offered}
    for callee, requests in _requests_in(routing):
        for name in requests.keys() & UNASKED:
            requests[name] = True if requests[name] is None else requests[name]
            if callee == method or method == "fit_transform":
                unknown.discard(name)
    mapping = MethodMapping().add(caller=method, callee=method)
    router = MetadataRouter(owner="its composer").add(
        part=routing, method_mapping=mapping
    )
    routed = router.route_params(caller=method, params=offered)["part"][method]
    return {n: offered[n] for n in unknown if takes(part, method, n)} | dict(routed)


def takes(part: BaseEstimator, method: str, name: str) -> bool:
    """Whether the method has this keyword. A regressor's ``**kwargs`` take weights."""
    if isinstance(part, StreamingTransformer):
        return name == "mask" or (name == WEIGHT and "fit" in method)
    if name == WEIGHT and "fit" not in method:
        return False
    function = getattr(part, "fit" if method == "fit_transform" else method)
    parameters = signature(function).parameters
    if name in parameters:
        return True
    open_ended = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
    return name == WEIGHT and open_ended and hasattr(part, "predict")


def requests_for(part: BaseEstimator, name: str, *methods: str) -> set[bool | str]:
    """The requests that were set for this metadata anywhere in the part; none while
    routing is off."""
    every = all_in(part) if is_on() else ()
    return {r for one in every for r in _asked(_routing_of(one), name, *methods)}


def mask_names(part: BaseEstimator) -> set[str]:
    """The keywords under which masks come for this part: "mask", and its aliases."""
    return {"mask", *(r for r in requests_for(part, "mask") if isinstance(r, str))}


def parts_in(estimator: BaseEstimator) -> list[BaseEstimator]:
    """The estimators that it fits as it is fitted."""
    if isinstance(estimator, FrozenEstimator) or not hasattr(estimator, "get_params"):
        return []
    return list(_fittable(*estimator.get_params(deep=False).values()))


def all_in(estimator: BaseEstimator) -> Iterator[BaseEstimator]:
    """It, and its parts at any depth."""
    yield estimator
    for part in parts_in(estimator):
        yield from all_in(part)


def is_router(part: BaseEstimator) -> bool:
    """Whether it is another library's, and passes metadata on by request."""
    return (
        not isinstance(part, Estimator)
        and bool(parts_in(part))
        and isinstance(_routing_of(part), MetadataRouter)
    )


def _routing_of(part: BaseEstimator) -> Routing:
    """A copy of its requests."""
    if isinstance(part, FrozenEstimator):
        routing = _routing_of(part.estimator)
        for _, requests in _requests_in(routing):
            requests.pop(WEIGHT, None)
        return routing
    try:
        routing = get_routing_for_object(part)
    except NotImplementedError:  # as AdaBoost, which still takes weights
        return MetadataRequest(owner=type(part).__name__)
    if type(part) is Pipeline:  # which streams in a composer
        mapping = MethodMapping().add(caller="partial_fit", callee="partial_fit")
        mapping.add(caller="partial_fit", callee="transform")
        steps = {f"{name}__batches": _routing_of(step) for name, step in part.steps}
        routing.add(method_mapping=mapping, **steps)
    return routing


def _requests_in(
    routing: Routing,
) -> Iterator[tuple[str, dict[str, bool | str | None]]]:
    """Each method of each estimator in it, with the requests themselves."""
    if isinstance(routing, MetadataRouter):
        for _, pair in routing:
            yield from _requests_in(pair.router)
    else:
        yield from ((name, getattr(routing, name).requests) for name in _METHODS)


def _asked(routing: Routing, name: str, *methods: str) -> set[bool | str]:
    return {
        request
        for method, requests in _requests_in(routing)
        if method in (methods or _METHODS)
        and (request := requests.get(name)) is not None
    }


def _fittable(*values: object) -> Iterator[BaseEstimator]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _fittable(*value)
        elif hasattr(value, "fit") and not isinstance(value, type):
            yield value


def _must_route(part: BaseEstimator) -> bool:
    """Whether weights reach what is in the part only by scikit-learn's routing."""
    if isinstance(part, BaseEnsemble) or not is_router(part):
        return False
    if hasattr(part, "predict"):
        return is_on() or _holds_steps(part)
    return is_on() or any(takes(one, "fit", WEIGHT) for one in all_in(part))


def _holds_steps(part: BaseEstimator) -> bool:
    if isinstance(part, Pipeline | FeatureUnion | ColumnTransformer):
        return True
    return any(map(_holds_steps, parts_in(part)))


def _request_weights(part: BaseEstimator) -> None:
    """Set each request for weights that is unset, a search's scorers' too."""
    if isinstance(part, FrozenEstimator) or not isinstance(part, BaseEstimator):
        return
    own = _sklearn.own_requests(part)
    for method in ("fit", "partial_fit", "score"):
        if getattr(own, method).requests.get(WEIGHT, False) is None:
            getattr(part, f"set_{method}_request")(sample_weight=True)
    if (scoring := getattr(part, "scoring", None)) is not None:
        part.scoring = _weighted(scoring)
    for inner in parts_in(part):
        _request_weights(inner)


def _weighted(scoring: object) -> object:
    if isinstance(scoring, list | tuple | set):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        return {name: _weighted(scorer) for name, scorer in scoring.items()}
    scorer = get_scorer(scoring)
    if get_routing_for_object(scorer).score.requests.get(WEIGHT, False) is None:
        return scorer.set_score_request(sample_weight=True)
    return scoring
