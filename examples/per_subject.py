"""Scale each subject by their own statistics, when every test subject is new.

The recordings are made up. A task raises two of six sensors a little, but each subject
has offsets and gains that are far larger than that.
"""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

from sklearn_normkit import PerGroup, StandardizeStrategy

rng = np.random.default_rng(0)
subject, task = np.repeat(np.arange(12), 60), rng.integers(0, 2, 720)
signal = rng.normal(size=(720, 6)) + np.outer(task, [2, 2, 0, 0, 0, 0])
gain, offset = rng.uniform(0.5, 4, (12, 6)), rng.normal(0, 20, (12, 6))
X = pd.DataFrame(signal * gain[subject] + offset[subject]).add_prefix("sensor ")
X["subject"] = [f"S{number:02}" for number in subject]

scalers = {
    "one scale for all": make_column_transformer(
        ("drop", "subject"), remainder=StandardizeStrategy()
    ),
    # A new subject has no fitted statistics, so "own" takes them from their rows.
    "per subject": PerGroup(by="subject", unseen="own", drop=True),
}
accuracy = {}
for name, scaler in scalers.items():
    model = make_pipeline(scaler, LogisticRegression())
    scores = cross_val_score(model, X, task, groups=subject, cv=GroupKFold(4))
    accuracy[name] = scores.mean()
    print(f"{name:>18}: {accuracy[name]:.1%} right on new subjects")
assert accuracy["per subject"] > accuracy["one scale for all"] + 0.2
