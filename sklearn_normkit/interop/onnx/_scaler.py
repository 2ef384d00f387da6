"""A scaling as ONNX nodes, which compute in float64 and round once at the end."""

import math
from collections.abc import Sequence

import numpy as np

from sklearn_normkit._engines.portable import map_values, needed_steps
from sklearn_normkit._inputs.axes import Axes, Shape
from sklearn_normkit._inputs.masks import cast_mask_value
from sklearn_normkit._math import Affine
from sklearn_normkit._math.elementwise import Array, ElementwiseMap
from sklearn_normkit._plain_form import steps
from sklearn_normkit.interop.onnx._graph import Graph, Tensor, cannot_export
from sklearn_normkit.interop.onnx._traced import Traced, trace
from sklearn_normkit.scalers._scaling import Scaling


def scale(
    graph: Graph,
    step: steps.Scale,
    x: Tensor,
    *,
    is_inverse: bool = False,
    groups: str | None = None,
) -> Tensor:
    """Return x after the step or its inverse. A step of groups also gets the name of
    the value that holds each sample's group."""
    scaling = step.inverse if is_inverse else step.scaling
    ndim = len(x.shape)
    channel_axes = Axes.from_shape((1,) * ndim, scaling.channel_axis).kept_axes
    fix_channels(graph, x, channel_axes, step.schema.width)
    table_axes = channel_axes if groups is None else (0, *channel_axes)
    table = align_rows(scaling.affine.table, step.table_shape, table_axes, ndim)
    rows: Array = table if groups is None else RowsByGroup(graph, table, groups)

    def apply_maps(maps: Sequence[ElementwiseMap], values: Array) -> Array:
        for elementwise_map in maps:
            parameters = elementwise_map.parameters
            if not elementwise_map.is_shared:
                parameters = align_rows(parameters, step.table_shape, table_axes, ndim)
            values = elementwise_map.apply(np, values, *parameters)
        return values

    mapped = apply_maps(scaling.before, trace(graph, x))
    mapped = apply_affine(mapped, scaling.affine, rows)
    mapped = apply_maps(scaling.after, mapped)
    padding = find_padding(graph, x, scaling, channel_axes)
    return fill_and_cast(step, scaling, x, mapped, padding)


def apply_map(
    graph: Graph, step: steps.ApplyMap, x: Tensor, *, is_inverse: bool
) -> Tensor:
    """Return x after one function or its inverse, in the dtype that NumPy gives."""
    elementwise_map = step.map.inverted() if is_inverse else step.map
    mapped = elementwise_map.apply(np, trace(graph, x))
    keeps_dtype = x.dtype.kind == "f" and not elementwise_map.gives_float64
    dtype = x.dtype if keeps_dtype else np.float64
    return graph.cast(Tensor(mapped.name, mapped.dtype, x.shape), dtype)


def fix_channels(
    graph: Graph, x: Tensor, channel_axes: tuple[int, ...], fitted_width: int | None
) -> None:
    """Fix the lengths of the axes that the fit has fixed, in the graph's input."""
    if fitted_width is None:
        return
    if not channel_axes and len(x.shape) == 2:  # A table has a width even if pooled.
        channel_axes = (1,)
    for axis in channel_axes:
        graph.fix_length(x, axis)


def align_rows(
    table: np.ndarray, row_shape: Shape, axes: tuple[int, ...], ndim: int
) -> np.ndarray:
    """Return a table whose rows broadcast to an array of ``ndim`` axes. Each row holds
    the numbers of an array of ``row_shape``, which lies along those ``axes``."""
    padded_shape = (*row_shape, *[1] * (ndim - len(row_shape)))
    table = table.reshape(len(table), *padded_shape)
    return np.moveaxis(table, range(1, len(axes) + 1), [axis + 1 for axis in axes])


class RowsByGroup:
    """An aligned table with the groups on the axis of the samples. Reading a row gives
    each sample the entries of its own group."""

    def __init__(self, graph: Graph, table: np.ndarray, groups: str) -> None:
        self._graph = graph
        self._table = table
        self._groups = groups

    def __getitem__(self, index: Array) -> Traced:
        name = self._graph.op("Gather", self._table[index], self._groups, axis=0)
        return Traced(self._graph, name)


def apply_affine(values: Array, affine: Affine, rows: Array) -> Array:
    """Return the values mapped and clipped. ``rows`` is the map's aligned table."""
    mapped = map_values(np, values, rows, needed_steps(affine.table, affine.plain))
    if not affine.clip:
        return mapped
    # Unlike Clip, comparisons leave NaN alone in every runtime.
    low, high = affine.bounds
    return np.where(mapped < low, low, np.where(mapped > high, high, mapped))


def fill_and_cast(
    step: steps.Step, scaling: Scaling, x: Tensor, mapped: Array, padding: Array | None
) -> Tensor:
    """Return the mapped values of x, filled where x is absent, in their final dtype."""
    graph = mapped.graph
    output = scaling.output(np.empty(0, x.dtype))
    if output.dtype not in ("float16", "float32", "float64"):
        reason = f"its result would have the dtype {output.dtype}."
        raise cannot_export(step.title, reason)
    if not math.isnan(output.nan_fill):
        mapped = np.where(np.isnan(trace(graph, x)), output.nan_fill, mapped)
    if padding is not None:
        mapped = np.where(padding, output.hidden_fill, mapped)
    result: Tensor = graph.cast(
        Tensor(mapped.name, mapped.dtype, x.shape), output.dtype
    )
    return result


def find_padding(
    graph: Graph, x: Tensor, scaling: Scaling, channel_axes: tuple[int, ...]
) -> Array | None:
    """Return True where every channel holds ``mask_value``; None if none can."""
    if scaling.mask_value is None:
        return None
    padding = cast_mask_value(scaling.mask_value, np.empty(0, x.dtype))
    if padding is None:
        return None
    # float64 would round a large integer onto its neighbours.
    exact_dtype = np.float64 if x.dtype.kind == "f" else np.int64
    values = graph.cast(x, exact_dtype).name
    if math.isnan(padding):
        name = graph.op("IsNaN", values)
    else:
        name = graph.op("Equal", values, np.array(padding, x.dtype).astype(exact_dtype))
    is_equal = Traced(graph, name, np.bool_)
    if not channel_axes:
        return is_equal
    return is_equal.apply_operator("ReduceMin", channel_axes) == 1
