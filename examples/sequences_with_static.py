"""Tune the scaling of sequences and of static features in one search.

Each handwritten digit becomes a sequence: its columns of 8 pixels from left to right,
without the faint ones at either side, so that the lengths differ. The static features
are its total ink and its width.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from sklearn_normkit import (
    Flatten,
    MinMaxStrategy,
    MultiInput,
    MultiInputHybrid,
    PadSequences,
    StandardizeStrategy,
)


def trimmed(image):
    inked = np.flatnonzero(image.sum(axis=0) >= 16)
    return image[:, inked[0] : inked[-1] + 1]


digits = load_digits()
sequences = [trimmed(image) for image in digits.images]
static = np.array([(sequence.sum(), sequence.shape[1]) for sequence in sequences])
widths = static[:, 1]
print(f"{len(sequences)} sequences of {widths.min():.0f} to {widths.max():.0f} steps")

# Padding to a given length learns nothing, so it can come before the split. The
# padding is NaN: it travels inside X, and no fold can lose it.
X = MultiInput(seq=PadSequences(8).fit_transform(sequences), static=static)
X_train, X_test, y_train, y_test = train_test_split(X, digits.target, random_state=0)

hybrid = MultiInputHybrid(
    [("seq", StandardizeStrategy(fill_value=0), "seq")], remainder=MinMaxStrategy()
)
model = Pipeline(
    [("scale", hybrid), ("flatten", Flatten()), ("classify", RidgeClassifier())]
)
grid = {
    "scale__seq": [StandardizeStrategy(fill_value=0), MinMaxStrategy(fill_value=0)],
    "scale__seq__channel_axis": [1, None],  # per row of pixels, or one scale for all
    "classify__alpha": [0.1, 100],
}
search = GridSearchCV(model, grid, cv=3).fit(X_train, y_train)

fitted = search.best_estimator_["scale"].input_transformers_
print("Best for the sequences:", fitted["seq"])
print("Best alpha:", search.best_params_["classify__alpha"])
print("Most ink and greatest width in training:", fitted["static"].data_max_)
print(f"Accuracy on held-out digits: {search.score(X_test, y_test):.3f}")
