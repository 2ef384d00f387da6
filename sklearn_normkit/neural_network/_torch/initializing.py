"""Check every weight's rule, and only then draw."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from sklearn_normkit._engines.threads import ordered_map, single_threaded, thread_count
from sklearn_normkit.initializers import Constant, Orthogonal, Uniform
from sklearn_normkit.initializers._base import Initializer, precision_of
from sklearn_normkit.initializers._request import Request, Writer
from sklearn_normkit.initializers._sampling import Randomness, branches
from sklearn_normkit.initializers._streams import Stream
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.choosing import Rule, choose_rules
from sklearn_normkit.neural_network._torch.probing import seeded
from sklearn_normkit.neural_network._torch.rescaling import rescale
from sklearn_normkit.neural_network._torch.weights import (
    Weight,
    check_module,
    fills_its_storage,
    find_weights,
    is_dense,
    restoring,
)

_TINY = 2**13  # entries that take less time to draw than to hand to a thread


class _Job(NamedTuple):
    """A weight, and a checked way to draw it."""

    weight: Weight
    rule: Initializer
    request: Request
    draw: Writer


def initialize(
    module: nn.Module,
    by_kind: Mapping[str, Rule | None],
    overrides: Mapping[str, Rule | None],
    forget_bias: float | None,
    X: Any,
    randomness: Randomness,
) -> dict[str, Rule | None]:
    """The work of ``initialize_module``, whose arguments are checked by now."""
    check_module(module)
    weights = find_weights(module)
    rules, protected = choose_rules(weights, by_kind, overrides)
    adaptive = {w: rule for w, rule in rules.items() if isinstance(rule, LSUV)}
    if adaptive and X is None:
        raise ValueError(
            "LSUV rescales on data. Pass a batch of the module's input as X."
        )
    gates = [
        weight
        for weight in weights
        if forget_bias is not None
        and weight.role.forget_share is not None
        and weight not in protected
    ]
    changed = list(dict.fromkeys([*rules, *gates]))
    # Computed weights can fail in writing, so they go first, with a copy to put back.
    # A step that can fail after that needs a copy of everything.
    computed = [weight for weight in changed if weight.is_computed]
    late = adaptive or any(weight.is_computed for weight in gates)
    at_risk = changed if late else computed
    owners = {layer for weight in computed for layer in weight.layer.modules()}

    branch = branches(randomness, quick=True)
    seed = 0
    if not isinstance(randomness, Stream):  # whose every draw is accounted for
        seed = int(Uniform(0, 2**32)((), random_state=branch(len(weights))))
    with (
        torch.no_grad(),
        seeded(module, seed) if at_risk else nullcontext(),
        restoring((p for w in at_risk for p in w.parameters), owners, always=False),
    ):
        for weight in changed:
            with _naming(weight):
                _check_writable(weight)
        jobs = [
            _plan(weight, rules[weight], branch(position))
            for position, weight in enumerate(weights)
            if weight in rules
        ]
        forgetting = [_plan_forget_gate(weight, forget_bias or 0) for weight in gates]
        _draw_all(jobs, in_order=isinstance(randomness, Stream))
        for weight, value in zip(gates, forgetting, strict=True):
            values = weight.read().clone()
            values.chunk(4)[1].fill_(value)
            with _naming(weight):
                weight.write(values)
        rescaled = rescale(module, X, adaptive) if adaptive else set()

    torch.clear_autocast_cache()
    given: dict[nn.Parameter, Rule] = {}
    for weight, rule, *_ in jobs:
        final = adaptive[weight] if weight in rescaled else rule
        given.update(dict.fromkeys(weight.parameters, final))
    for weight in changed:
        for parameter in weight.parameters:
            parameter.grad = None
    return {name: given.get(parameter) for name, parameter in module.named_parameters()}


@contextmanager
def _naming(weight: Weight) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot initialize {weight.names[0]!r}. {error}") from error


def _check_writable(weight: Weight) -> None:
    for parameter in weight.parameters:
        if not is_dense(parameter):
            raise ValueError(
                "It is sparse, sharded or quantized. Initialize the module before it "
                "is converted, or give this parameter the override None."
            )
        if parameter.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError("It was made in inference mode, and is read-only outside.")


def _plan(weight: Weight, rule: Rule, randomness: Randomness) -> _Job:
    start = Orthogonal() if isinstance(rule, LSUV) else rule
    with _naming(weight):
        like, role = weight.read(), weight.role
        request = Request(
            type(start).__name__,
            tuple(like.shape),
            "out_in",
            randomness,
            precision_of(like.dtype, like),
            role.stacked,
            role.transposed,
        )
        return _Job(weight, start, request, start._plan(request))


def _plan_forget_gate(weight: Weight, total: float) -> float:
    """This bias's share of the total, once it is known to fit the dtype."""
    with _naming(weight):
        share = Constant(total * (weight.role.forget_share or 0))
        return float(share((), like=weight.read()))


def _draw_all(jobs: list[_Job], *, in_order: bool) -> None:
    """Draw first what can fail; share the rest out among threads."""
    # A large weight keeps every thread busy by itself, and so does a QR decomposition.
    small = sum(job.weight.parameters[0].numel() for job in jobs) / (4 * thread_count())
    together: list[_Job] = []
    apart: list[_Job] = []
    for job in jobs:
        memory = None if in_order else _memory(job.weight)
        worth_a_thread = memory is not None and _TINY < memory.size <= small
        shared = worth_a_thread and not isinstance(job.rule, Orthogonal)
        (together if shared else apart).append(job)
    if in_order and any(job.weight.is_computed for job in jobs):
        # They are written first, which must not change the order of a stream's draws.
        apart = [job._replace(draw=job.request.ahead(job.draw)) for job in jobs]

    for job in sorted(apart, key=lambda job: not job.weight.is_computed):
        _draw(job)

    def draw_alone(job: _Job) -> None:
        with single_threaded():
            _draw(job)

    for _ in ordered_map(draw_alone, together):
        pass


def _memory(weight: Weight) -> np.ndarray | None:
    """The weight in NumPy, if it can be drawn in place and overlaps no other."""
    tensor = weight.parameters[0].detach()
    if (
        not weight.is_computed
        and tensor.is_cpu
        and tensor.is_contiguous()
        and fills_its_storage(tensor)
    ):
        packed = tensor.dtype == torch.bfloat16
        return np.asarray((tensor.view(torch.uint16) if packed else tensor).numpy())
    return None


def _draw(job: _Job) -> None:
    weight, memory = job.weight, _memory(job.weight)
    values = memory
    if values is None:
        values = np.empty(job.request.shape, job.request.precision.holder)
    job.draw(values)
    for row in weight.padding_rows:
        values[row] = 0

    if memory is not None:
        torch.autograd.graph.increment_version(weight.parameters[0])
    elif not weight.is_computed:
        weight.write(torch.from_numpy(values))
    else:
        with _naming(weight):
            weight.write(
                torch.empty_like(weight.read()).copy_(torch.from_numpy(values))
            )
            if not weight.read().isfinite().all():
                raise ValueError(
                    f"Its parametrization turns the values of {job.rule} into NaN or "
                    "infinity, as a norm does with zeros. Choose another initializer, "
                    "or give overrides to the parameters behind it."
                )
