"""Drawing new values into the weights of a module."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from sklearn_normkit._engines.threads import ordered_map, single_threaded, thread_count
from sklearn_normkit.initializers import Orthogonal
from sklearn_normkit.initializers._base import Initializer, precision_of
from sklearn_normkit.initializers._request import Request, Writer
from sklearn_normkit.initializers._sampling import Randomness
from sklearn_normkit.neural_network._lsuv import LSUV
from sklearn_normkit.neural_network._torch.choosing import Rule
from sklearn_normkit.neural_network._torch.weights import (
    Weight,
    fills_its_storage,
)

_TINY = 2**13  # entries that take less time to draw than to hand to a thread


class _Job(NamedTuple):
    """A weight, and a checked way to draw it."""

    weight: Weight
    rule: Initializer
    request: Request
    draw: Writer


@contextmanager
def _naming(weight: Weight) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot initialize {weight.names[0]!r}. {error}") from error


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
