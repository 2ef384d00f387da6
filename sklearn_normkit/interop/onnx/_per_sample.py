"""``PerSample`` as ONNX nodes, which take the statistics as the graph runs."""

from collections.abc import Sequence

import numpy as np

from sklearn_normkit._inputs.axes import Axes
from sklearn_normkit._math.elementwise import Array, ElementwiseMap, Namespace
from sklearn_normkit._plain_form import steps
from sklearn_normkit._plain_form.sample_maps import SampleMap, fit_sample_map
from sklearn_normkit.interop.onnx import _scaler
from sklearn_normkit.interop.onnx._graph import Graph, Tensor
from sklearn_normkit.interop.onnx._traced import Traced, trace
from sklearn_normkit.scopes._samples import check_series

_BEYOND_ANY_INDEX = np.iinfo(np.int64).max


class GraphReductions:
    """See ``_plain_form.series.Reductions``. Counts are float64, as all else is."""

    is_float64 = True

    @property
    def xp(self) -> Namespace:
        return np

    def count(self, flags: Traced) -> Traced:
        return self.sum(flags)

    def to_float(self, counts: Traced) -> Traced:
        return counts

    def floor_divide(self, counts: Traced, divisor: int) -> Array:
        return np.floor(counts / divisor)

    def sum(self, values: Traced) -> Traced:
        return values.apply_operator("ReduceSum", [2])

    def min(self, values: Traced) -> Traced:
        return values.apply_operator("ReduceMin", [2])

    def max(self, values: Traced) -> Traced:
        return values.apply_operator("ReduceMax", [2])

    def sort(self, values: Traced) -> Traced:
        # ONNX sorts by asking for as many of the smallest values as there are.
        length = values.graph.op("Shape", values.name, start=2)
        return values.apply_operator("TopK", length, largest=0, n_outputs=2)

    def pick(self, values: Traced, positions: Traced) -> Traced:
        indices = values.as_operand(positions, np.int64)
        return values.apply_operator("GatherElements", indices, axis=2)


def scale(graph: Graph, step: steps.ScaleEachSample, x: Tensor) -> Tensor:
    """Return x with each channel of each sample scaled by its own statistics."""
    scaling = step.scaling
    channel_axes = _find_channel_axes(step, x)
    _scaler.fix_channels(graph, x, channel_axes, step.width)
    sample_map = _align(graph, _fit_map(graph, step, x), x, channel_axes)
    mapped = _apply_maps(scaling.before, trace(graph, x))
    mapped = sample_map.forward(np, mapped)
    mapped = _scaler.apply_affine(mapped, scaling.affine, scaling.affine.table)
    mapped = _apply_maps(scaling.after, mapped)
    padding = _scaler.find_padding(graph, x, scaling, channel_axes)
    return _scaler.fill_and_cast(step, scaling, x, mapped, padding)


def revert(
    graph: Graph,
    step: steps.ScaleEachSample,
    y: Tensor,
    reference: Tensor,
    channels: list[int] | None,
) -> Tensor:
    """Return y in the units of the same samples of the reference. ``channels`` are
    those of the reference that y holds; None is all."""
    sample_map = _fit_map(graph, step, reference)
    if channels is not None and step.scaling.channel_axis is not None:
        fields = [
            field.apply_operator("Gather", channels, axis=1) for field in sample_map
        ]
        sample_map = SampleMap(*fields)
    if len(y.shape) > 2:
        channel_axes = Axes.from_shape(
            (1,) * len(y.shape), step.scaling.channel_axis
        ).kept_axes
        sample_map = _align(graph, sample_map, y, channel_axes)
    else:
        # The shape (samples, channels) broadcasts to columns of channels, and with one
        # channel also to columns of time steps.
        fields = [field.apply_operator("Squeeze", [2]) for field in sample_map]
        sample_map = SampleMap(*fields)

    inverse = step.inverse
    mapped = _apply_maps(inverse.before, trace(graph, y))
    mapped = _scaler.apply_affine(mapped, inverse.affine, inverse.affine.table)
    mapped = _apply_maps(inverse.after, sample_map.inverse(np, mapped))
    return _scaler.fill_and_cast(step, inverse, y, mapped, padding=None)


def _apply_maps(maps: Sequence[ElementwiseMap], values: Array) -> Array:
    for elementwise_map in maps:
        values = elementwise_map.apply(np, values, *elementwise_map.parameters)
    return values


def _find_channel_axes(step: steps.ScaleEachSample, x: Tensor) -> tuple[int, ...]:
    """Return the channel axes of x. A table has one series in each row, and so none."""
    channel_axis = step.scaling.channel_axis
    if len(x.shape) == 2:
        check_series(channel_axis, step.fitted_ndim, "X")
        return ()
    return Axes.from_shape((1,) * len(x.shape), channel_axis).kept_axes


def _fit_map(graph: Graph, step: steps.ScaleEachSample, x: Tensor) -> SampleMap:
    """Return the map of each series, in the shape (samples, channels, 1)."""
    channel_axes = _find_channel_axes(step, x)
    other_axes = [axis for axis in range(1, len(x.shape)) if axis not in channel_axes]
    values = trace(graph, x)
    padding = _scaler.find_padding(graph, x, step.scaling, channel_axes)
    if padding is not None:
        values = np.where(padding, np.nan, values)
    if step.window is not None:
        values = _cut_window(values, step.window, other_axes[-1])

    lengths = [
        _product_of_lengths(graph, values.name, axes)
        for axes in ([0], channel_axes, other_axes)
    ]
    values = values.apply_operator("Transpose", perm=[0, *channel_axes, *other_axes])
    shape = graph.op("Concat", *lengths, axis=0)
    series = values.apply_operator("Reshape", shape, allowzero=1)
    return fit_sample_map(step.rule, GraphReductions(), series, ~np.isnan(series))


def _product_of_lengths(
    graph: Graph, name: str, axes: Sequence[int]
) -> str | list[int]:
    """Return the number of entries along some axes of a value, as an operand."""
    if not axes:
        return [1]
    lengths = graph.op("Gather", graph.op("Shape", name), list(axes))
    return graph.op("ReduceProd", lengths)


def _align(
    graph: Graph, sample_map: SampleMap, x: Tensor, channel_axes: tuple[int, ...]
) -> SampleMap:
    """Return a map of the shape (samples, channels, 1) so that it broadcasts to x."""
    leading_axes = [0, *channel_axes]
    other_axes = [axis for axis in range(len(x.shape)) if axis not in leading_axes]
    lengths = graph.op("Gather", graph.op("Shape", x.name), leading_axes)
    shape = graph.op("Concat", lengths, [1] * len(other_axes), axis=0)
    order = np.argsort(leading_axes + other_axes).tolist()
    fields = []
    for field in sample_map:
        reshaped = field.apply_operator("Reshape", shape, allowzero=1)
        fields.append(reshaped.apply_operator("Transpose", perm=order))
    return SampleMap(*fields)


def _cut_window(values: Traced, window: slice, axis: int) -> Traced:
    step = int(window.step or 1)
    start, stop = (0, _BEYOND_ANY_INDEX) if step > 0 else (-1, -_BEYOND_ANY_INDEX)
    if window.start is not None:
        start = window.start
    if window.stop is not None:
        stop = window.stop
    return values.apply_operator("Slice", [start], [stop], [axis], [step])
