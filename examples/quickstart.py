"""Pad, scale, search, save and serve, on sequences of unequal length.

Each handwritten digit is cropped to its inked columns and read from left to right: a
sequence of up to 8 steps, whose 8 channels are the rows of pixels.
"""

import tempfile
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_normkit import (
    Flatten,
    HeNormal,
    MLPClassifier,
    PadSequences,
    StandardizeStrategy,
    show_versions,
)

show_versions()

digits = load_digits()
sequences = [image[:, image.any(axis=0)] for image in digits.images]
lengths = [sequence.shape[1] for sequence in sequences]
print(f"\n{len(sequences)} sequences of {min(lengths)} to {max(lengths)} steps")
train, test, train_labels, test_labels = train_test_split(
    sequences, digits.target, stratify=digits.target, random_state=0
)

model = make_pipeline(
    PadSequences(length=8),  # (channels, time) arrays -> one NaN-padded array
    StandardizeStrategy(fill_value=0),  # per channel; padding never counts
    Flatten(),
    MLPClassifier(weight_init=HeNormal(), max_iter=500, tol=1e-3, random_state=0),
)
grid = {"mlpclassifier__weight_init__gain": [0.3, 1.0, 3.0]}
search = GridSearchCV(model, grid, cv=3).fit(train, train_labels)
print("best:", search.best_params_)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "model.joblib")
    joblib.dump(search, path)
    served = joblib.load(path)

accuracy = np.mean(served.predict(test) == test_labels)
print(f"test accuracy of the reloaded model: {accuracy:.3f}")
