"""Runs an exported graph in onnxruntime, and compares its results with the model's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._extras import require
from sklearn_normkit.interop.onnx._graph import Proto, cannot_export

Session = Any
"""An ``onnxruntime.InferenceSession``."""

# This is far above float32's rounding, and far below what a tree's wrong branch gives.
_RELATIVE_TOLERANCE = 1e-4
# The tolerance is relative to a column's magnitude, but to at most this many ranges.
_MAX_SCALE_IN_RANGES = 100
# Each entry may also be off by this many roundings in its own dtype.
_N_ROUNDINGS = 4

# Runs are kept small, since some graphs hold a distance for each pair of samples.
_MAX_SAMPLES_PER_RUN = 256
_MAX_ENTRIES_PER_RUN = 2**22

_LOG_ONLY_FATAL_ERRORS = 4


def start_session(graph: Proto) -> Session:
    """Return an onnxruntime session that runs an ONNX model on one CPU thread."""
    onnxruntime = require("onnxruntime", extra="onnx", needed_by="Checking a graph")
    options = onnxruntime.SessionOptions()
    # Errors reach the caller as exceptions, so logging them would only repeat them.
    options.log_severity_level = _LOG_ONLY_FATAL_ERRORS
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def check_graph_outputs(
    title: str,
    graph: Proto,
    feeds: Mapping[str, Array],
    expected: Mapping[str, np.ndarray],
) -> None:
    """Run a graph on ``feeds``, and raise if it fails or differs from ``expected``.

    ``feeds`` holds the inputs, and ``expected`` the model's own results, each by its
    name in the graph. ``title`` names the model in errors.
    """
    try:
        outputs = _run_in_batches(start_session(graph), feeds, list(expected))
    except ImportError:  # That onnxruntime is missing is no fault of the graph.
        raise
    except Exception as error:  # onnxruntime's errors share no narrower base class.
        raise cannot_export(
            title, f"onnxruntime cannot run its graph on X: {error}"
        ) from error
    # If ``expected`` is empty, onnxruntime returns all outputs, hence strict=False.
    for name, actual in zip(expected, outputs, strict=False):
        _check_output(title, name, actual, expected[name])


def _check_output(
    title: str, name: str, actual: np.ndarray, expected: np.ndarray
) -> None:
    """Raise if the graph's output ``name`` differs from the model's own result.

    Labels and text must be equal, and other numbers equal but for rounding. ``title``
    names the model in errors.
    """
    if actual.size != expected.size:
        raise cannot_export(
            title,
            f"skl2onnx gives {name!r} the shape {actual.shape}, where the model "
            f"gives {expected.shape}.",
        )
    n_samples = len(expected)
    actual = actual.reshape(n_samples, -1)
    expected = expected.reshape(n_samples, -1)
    if name == "label" or expected.dtype.kind in "OU":
        differs = _as_comparable_labels(actual) != _as_comparable_labels(expected)
        by_how_much = ""
    else:
        differs, largest_difference = _find_differences(actual, expected)
        by_how_much = f", by up to {largest_difference:.3g}"

    n_wrong_samples = np.count_nonzero(differs.any(axis=1))
    if n_wrong_samples:
        raise cannot_export(
            title,
            f"in onnxruntime, the output {name!r} differs from the model's own for "
            f"{n_wrong_samples} of the {n_samples} samples of X{by_how_much}. The "
            "usual cause is a step that ONNX computes in float32, such as a tree: "
            "fitting on float32 data may then help. To take the graph as it is, pass "
            "check=False.",
        )


def _run_in_batches(
    session: Session, feeds: Mapping[str, Array], output_names: list[str]
) -> list[np.ndarray]:
    """Return a graph's outputs for all samples of the ``feeds``, run a few at a time.

    Feeds that the graph has no input for, such as a column of dates, are ignored.
    """
    input_names = [graph_input.name for graph_input in session.get_inputs()]
    inputs = {name: feeds[name] for name in input_names}
    n_samples = next(iter(inputs.values())).shape[0]
    sample_size = sum(math.prod(values.shape[1:]) for values in inputs.values())
    n_samples_that_fit = _MAX_ENTRIES_PER_RUN // max(sample_size, 1)
    batch_size = max(min(n_samples_that_fit, _MAX_SAMPLES_PER_RUN), 1)

    outputs_by_batch = []
    for start in range(0, n_samples, batch_size):
        rows = slice(start, start + batch_size)
        batch = {name: to_dense_array(values[rows]) for name, values in inputs.items()}
        outputs = session.run(output_names, batch)
        outputs_by_batch.append([to_dense_array(output) for output in outputs])
    batches_by_output = zip(*outputs_by_batch, strict=True)
    return [np.concatenate(batches) for batches in batches_by_output]


def to_dense_array(values: Array) -> np.ndarray:
    """Return an array, a sparse matrix or a list of tables as one dense NumPy array.

    A classifier of several targets gives such a list. Its tables go side by side.
    """
    if isinstance(values, list):
        return np.hstack(values)
    if issparse(values):
        values = values.toarray()
    return np.ascontiguousarray(values)


def _as_comparable_labels(labels: np.ndarray) -> np.ndarray:
    """Return labels as strings or as Python objects, so that any two compare."""
    if isinstance(labels.flat[0], str):
        return labels.astype(str)
    return labels.astype(object)


@np.errstate(all="ignore")
def _find_differences(
    actual: np.ndarray, expected: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return where two tables differ by more than rounding, and the largest such gap.

    Both tables, and the flags that are returned, have the shape (samples, columns).
    """
    tolerance = _compute_tolerance(expected)
    actual = actual.astype(np.float64)
    expected = expected.astype(np.float64)
    difference = np.abs(actual - expected)
    # The difference is NaN for two equal infinities, and for two NaN.
    both_nan = np.isnan(actual) & np.isnan(expected)
    agrees = (difference <= tolerance) | (actual == expected) | both_nan
    differs = ~agrees
    return differs, float(difference.max(initial=0.0, where=differs))


def _compute_tolerance(expected: np.ndarray) -> np.ndarray:
    """Return how far rounding may move each entry of a table of expected results.

    That is a small fraction of its column's scale, plus a few roundings of the entry.
    """
    float_dtype = expected.dtype if expected.dtype.kind == "f" else np.float64
    epsilon = float(np.finfo(float_dtype).eps)
    expected = expected.astype(np.float64)
    finite = np.where(np.isfinite(expected), expected, 0.0)
    column_magnitude = np.abs(finite).max(axis=0)
    column_range = np.ptp(finite, axis=0)

    # The scale is the column's magnitude, capped at a multiple of its range. Otherwise
    # values from 1e9 to 1e9 + 1 would tolerate errors far larger than their range.
    capped = np.minimum(column_magnitude, _MAX_SCALE_IN_RANGES * column_range)
    scale = np.where(column_range > 0, capped, column_magnitude)
    # A column of nearly zeros would tolerate no rounding at all. So the scale is at
    # least 1, or the whole table's magnitude if that is smaller.
    scale = np.maximum(scale, min(column_magnitude.max(), 1.0))
    rounding_error = _N_ROUNDINGS * epsilon * np.abs(finite)
    return np.asarray(_RELATIVE_TOLERANCE * scale + rounding_error)
