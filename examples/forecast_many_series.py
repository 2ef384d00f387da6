"""Forecast many series whose levels differ by orders of magnitude with one model.

The series are made up: a weekly pattern and a trend, at levels from 1 to 100,000. With
one scale for all, the small series vanish beside the large ones. Scaled window by
window, they all teach the model the same thing.
"""

import numpy as np
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsRegressor

from sklearn_normkit import (
    NormalizedRegressor,
    PerSample,
    RobustStrategy,
    StandardizeStrategy,
)

rng = np.random.default_rng(0)
days = np.arange(70)
level = 10 ** rng.uniform(0, 5, (60, 1))
week = np.sin(2 * np.pi * (days / 7 + rng.random((60, 1))))
trend = rng.uniform(-0.005, 0.005, (60, 1)) * days
series = level * (1 + 0.3 * week + trend + rng.normal(0, 0.02, (60, 70)))

# Four weeks of history, and the week that follows.
windows = np.lib.stride_tricks.sliding_window_view(series, 35, axis=1)[:, ::4]
source = np.repeat(np.arange(60), windows.shape[1])
X, y = np.hsplit(windows.reshape(-1, 35), [28])

# "input" scales each week by its own history, and takes the forecast back again.
model = NormalizedRegressor(KNeighborsRegressor(), target_transformer="input")
scalers = {
    "one scale for all": StandardizeStrategy(channel_axis=None),
    "per window": PerSample(),
    "per window, robust": PerSample(RobustStrategy()),
}
search = GridSearchCV(
    model,
    {"input_transformer": list(scalers.values())},
    scoring="neg_mean_absolute_percentage_error",
    cv=GroupKFold(3),
).fit(X, y, groups=source)

errors = dict(zip(scalers, -search.cv_results_["mean_test_score"], strict=True))
for name, error in errors.items():
    print(f"{name:>20}: off by {error:.1%} on series that it has not seen")
assert errors["per window"] < errors["one scale for all"] / 3
