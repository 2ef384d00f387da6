"""Stream a mixed table from disk, and predict a scaled target in its own units.

The diabetes study has 442 patients, measured in their original units. Its file is
read in chunks, as one too large for memory would be. The patient id, which no float
could hold, passes through the scaling untouched.
"""

import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_diabetes
from sklearn.linear_model import SGDRegressor
from sklearn.model_selection import train_test_split

from sklearn_normkit import (
    MinMaxStrategy,
    MultiInputHybrid,
    NormalizedRegressor,
    StandardizeStrategy,
)

table = load_diabetes(as_frame=True, scaled=False).frame
table.insert(0, "id", 2**53 + 1 + table.index)
train, test = train_test_split(table, random_state=0)


class Chunks:
    """A CSV file that can be read in pieces, again and again."""

    def __init__(self, path):
        self.path = path

    def __iter__(self):
        with pd.read_csv(self.path, chunksize=50) as reader:
            yield from reader


def features(frame):
    return frame.drop(columns=["id", "target"])


bounded = ("bounded", MinMaxStrategy((-1, 1)), ["age", "sex"])
whole = MultiInputHybrid(
    [("id", "passthrough", ["id"]), bounded], remainder=StandardizeStrategy()
)
model = NormalizedRegressor(
    SGDRegressor(eta0=0.03, random_state=0),
    input_transformer=MultiInputHybrid([bounded], remainder=StandardizeStrategy()),
    target_transformer=StandardizeStrategy(),
)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "patients.csv"
    train.to_csv(path, index=False)
    whole.fit_batches(Chunks(path))
    # One pass finds the scales, and a second trains on them.
    model.fit_batches(
        Chunks(path), unpack=lambda chunk: {"X": features(chunk), "y": chunk["target"]}
    )

scaled = whole.transform(test)
print(scaled[["id", "age", "sex", "bmi", "target"]].head(3).round(2), end="\n\n")
print("The ids are unchanged:", scaled["id"].equals(test["id"]))
(high,) = whole.inverse_transform([2.0], channels="bmi")
print(f"A BMI two standard deviations above the mean is {high:.1f}.")

print("\nDisease progression, in the study's own units:")
print("  predicted", model.predict(features(test))[:5].round())
print("  observed ", test["target"].to_numpy()[:5])
print(
    f"  R² after one training pass: {model.score(features(test), test['target']):.2f}"
)
