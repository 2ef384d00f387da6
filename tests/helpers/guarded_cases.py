"""Models that remember more than statistics: names, masks, empty batches, files."""

import io

import numpy as np
import pandas as pd
from scipy import sparse

import sklearn_normkit as nk

TABLE = np.array([[1.0, 10, 100], [3, 30, 300], [5, 20, 800], [7, 60, 400]])
FRAME = pd.DataFrame(TABLE, columns=["a", "b", "c"])
NUMBERED = pd.DataFrame(TABLE, columns=[7, 8, 9])
CUBE = np.arange(24.0).reshape(4, 3, 2) ** 2
KEEP = np.array([True, True, True, False])
S, M, H = nk.StandardizeStrategy, nk.MinMaxStrategy, nk.MultiInputHybrid


def through_nd4j(*transformers):
    file = io.BytesIO()
    nk.save_nd4j(file, *transformers)
    return nk.load_nd4j(io.BytesIO(file.getvalue()))


def hybrid():
    return H([("first", M(), [0])], remainder=S())


def regressor():
    mlp = nk.MLPRegressor(hidden_layer_sizes=(3,), max_iter=3, random_state=0)
    return nk.NormalizedRegressor(mlp, input_transformer=S(), target_transformer=M())


MODELS = {
    "unfitted": lambda: S(ddof=1),
    "frame": lambda: S().set_output(transform="pandas").fit(FRAME),
    "integer labels": lambda: M().fit(NUMBERED),
    "mask": lambda: S().fit(TABLE, mask=KEEP),
    "series": lambda: S.from_stats(FRAME.mean(), FRAME.std(ddof=0)),
    "series, fitted": lambda: M.from_stats(FRAME.min(), FRAME.max()).fit(FRAME),
    "empty batch": lambda: S().partial_fit(FRAME, mask=np.zeros(4, bool)),
    "empty channel": lambda: M().partial_fit(TABLE * [1, np.nan, 1]),
    "pooled table": lambda: M(channel_axis=None).fit(TABLE),
    "sparse": lambda: S(with_mean=False).fit(sparse.csr_array(TABLE)),
    "changed since": lambda: S().fit(TABLE).set_params(with_mean=False, ddof=1),
    "hybrid, unfitted": hybrid,
    "hybrid, frame": lambda: hybrid().fit(FRAME),
    "hybrid, integer labels": lambda: hybrid().fit(NUMBERED),
    "hybrid, mask": lambda: hybrid().fit(TABLE, mask=KEEP),
    "hybrid, empty batch": lambda: hybrid().partial_fit(TABLE[:0]),
    "hybrid, nested": lambda: H([("t", hybrid(), "t")], remainder=M()).fit(
        {"t": FRAME, "cube": CUBE}
    ),
    "pad": lambda: nk.PadSequences(4).fit(FRAME),
    "flatten": lambda: nk.Flatten().fit({"t": FRAME, "cube": CUBE}),
    "flatten, integer labels": lambda: nk.Flatten().fit(NUMBERED),
    "regressor": lambda: regressor().fit(FRAME, FRAME[["a", "b"]], mask=KEEP),
    "nd4j": lambda: through_nd4j(S().fit(TABLE), S().fit(TABLE[:, :1])),
    "nd4j, image": lambda: through_nd4j(M.from_stats(0, 255, channel_axis=None)),
    "nd4j, multi": lambda: through_nd4j(H(remainder=M()).fit((TABLE, CUBE))),
    "nd4j, hybrid": lambda: through_nd4j(H([("b", M(), 1)]).fit((TABLE, CUBE))),
}
