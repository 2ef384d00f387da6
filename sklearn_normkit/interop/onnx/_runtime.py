"""A graph, run in onnxruntime and compared with the model that it stands for."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse

from sklearn_normkit._engines.devices import Array
from sklearn_normkit._extras import require
from sklearn_normkit.interop.onnx._graph import Proto, cannot_export

Session = Any

# Far more than float32 rounds by, and far less than a wrong branch of a tree gives.
_TOLERANCE = 1e-4
# The most in one run, since some graphs hold a distance for each pair of samples.
_SAMPLES, _ENTRIES = 256, 1 << 22


def load(graph: Proto) -> Session:
    onnxruntime = require("onnxruntime", extra="onnx", needed_by="Checking a graph")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # whatever matters is also raised
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(
        graph.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def compare(
    title: str,
    graph: Proto,
    feeds: Mapping[str, Array],
    expected: Mapping[str, np.ndarray],
) -> None:
    """Raise if the graph does not run, or if an output differs from the model's."""
    try:
        outputs = _run(load(graph), feeds, list(expected))
    except ImportError:
        raise
    except Exception as error:  # onnxruntime's share no narrower base
        raise cannot_export(
            title, f"onnxruntime cannot run its graph on X: {error}"
        ) from error
    for (name, wanted), found in zip(expected.items(), outputs, strict=False):
        if found.size != wanted.size:
            raise cannot_export(
                title,
                f"skl2onnx gives {name!r} the shape {found.shape}, where the model "
                f"gives {wanted.shape}.",
            )
        samples = len(wanted)
        found, wanted = found.reshape(samples, -1), wanted.reshape(samples, -1)
        if name == "label" or wanted.dtype.kind in "OU":
            wrong, size = _as_labels(found) != _as_labels(wanted), ""
        else:
            wrong, gap = _beyond_rounding(found, wanted)
            size = f", by up to {gap:.3g}"
        if count := np.count_nonzero(wrong.any(axis=1)):
            raise cannot_export(
                title,
                f"in onnxruntime, the output {name!r} differs from the model's own for "
                f"{count} of the {samples} samples of X{size}. The usual cause is a "
                "step that ONNX computes in float32, such as a tree: fitting on "
                "float32 data may then help. To take the graph as it is, pass "
                "check=False.",
            )


def _run(
    session: Session, feeds: Mapping[str, Array], names: list[str]
) -> list[np.ndarray]:
    feeds = {given.name: feeds[given.name] for given in session.get_inputs()}
    samples = next(iter(feeds.values())).shape[0]
    sample_size = sum(math.prod(values.shape[1:]) for values in feeds.values())
    step = max(min(_SAMPLES, _ENTRIES // max(sample_size, 1)), 1)
    runs = []
    for start in range(0, samples, step):
        batch = {name: dense(x[start : start + step]) for name, x in feeds.items()}
        runs.append([dense(result) for result in session.run(names, batch)])
    return [np.concatenate(parts) for parts in zip(*runs, strict=True)]


def dense(values: Array) -> np.ndarray:
    """As one array. A list holds a table for each target of a classifier."""
    if isinstance(values, list):
        return np.hstack(values)
    return np.ascontiguousarray(values.toarray() if issparse(values) else values)


def _as_labels(values: np.ndarray) -> np.ndarray:
    first = values.flat[0]
    return values.astype(str) if isinstance(first, str) else values.astype(object)


@np.errstate(all="ignore")
def _beyond_rounding(found: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, float]:
    """Which entries differ, and the largest difference among those."""
    precision = np.finfo(wanted.dtype if wanted.dtype.kind == "f" else np.float64).eps
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    finite = np.where(np.isfinite(wanted), wanted, 0.0)
    size, spread = np.abs(finite).max(axis=0), np.ptp(finite, axis=0)
    # An offset must not hide an error, nor a column of nearly zeros magnify one.
    scale = np.where(spread > 0, np.minimum(size, 100 * spread), size)
    scale = np.maximum(scale, min(size.max(), 1.0))
    allowed = _TOLERANCE * scale + 4 * float(precision) * np.abs(finite)
    gap = np.abs(found - wanted)
    same = (gap <= allowed) | (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return ~same, float(gap.max(initial=0.0, where=~same))
