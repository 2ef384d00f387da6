"""Models to be kept as pickles, skops files and torch state_dicts, with their data."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn import clone

import sklearn_normkit as nk

RNG = np.random.default_rng(0)
VALUES = RNG.normal([0, 100, 1e4], [1, 10, 500], (8, 3)).ravel()
MOSTLY_ZERO = np.r_[np.zeros(20), 500, 2000, 0, 0]
CUBE = RNG.normal(1e3, 3, (12, 3, 8))
TABLE = CUBE[:, :, 0]
DAYS = [dt.date(2024, 10, day) for day in (26, 27, 28)] * 8
HOURS = [dt.datetime(2024, 10, 26, hour) for hour in (0, 1, 2)] * 8
NANOSECONDS = np.array(HOURS, "M8[ns]") + np.timedelta64(1000, "ns")
MLP = nk.MLPRegressor(hidden_layer_sizes=(3,), max_iter=3, random_state=0)


def frame(library, keys, values=VALUES):
    return library({"key": keys, "value": values})


KEYED = {
    "pandas times": frame(pd.DataFrame, HOURS),
    "pandas nanoseconds": frame(pd.DataFrame, NANOSECONDS + np.timedelta64(1, "ns")),
    "pandas zones": frame(pd.DataFrame, pd.DatetimeIndex(HOURS, tz="Europe/Berlin")),
    "pandas dates": frame(pd.DataFrame, DAYS),
    "pandas missing times": frame(pd.DataFrame, [*HOURS[:2], pd.NaT] * 8),
    "pandas durations": frame(pd.DataFrame, pd.to_timedelta([1, 2, 3] * 8, "h")),
    "pandas periods": frame(pd.DataFrame, pd.PeriodIndex(DAYS, freq="D")),
    "polars dates": frame(pl.DataFrame, DAYS),
    "polars times": frame(pl.DataFrame, HOURS),
    "polars zones": frame(
        pl.DataFrame, pl.Series(HOURS).dt.replace_time_zone("Europe/Berlin")
    ),
    "polars times of day": frame(pl.DataFrame, [hour.time() for hour in HOURS]),
    "polars durations": frame(pl.DataFrame, [hour - HOURS[0] for hour in HOURS]),
    "Arrow dates": frame(pa.table, DAYS),
    "Arrow decimals": frame(pa.table, [Decimal(n) / 10 for n in (1, 5, 20)] * 8),
    "NumPy days": {"key": np.array(DAYS, "M8[D]"), "value": VALUES[:, None]},
    "NumPy nanoseconds": {"key": NANOSECONDS, "value": VALUES[:, None]},
    "text": frame(pd.DataFrame, [*"abc"] * 8),
    "a constant group": frame(pd.DataFrame, [1, 2, 3] * 8, MOSTLY_ZERO),
}
GROUPS = {
    f"{name}, {type(strategy).__name__}": (nk.PerGroup(strategy, by="key"), X, None)
    for name, X in KEYED.items()
    for strategy in (nk.StandardizeStrategy(), nk.RobustStrategy())
}
MODULES = {
    "standardize": (nk.StandardizeStrategy(), CUBE, None),
    "minmax": (nk.MinMaxStrategy((-1, 2), clip=True), CUBE, None),
    "maxabs": (nk.MaxAbsStrategy(), CUBE, None),
    "robust": (nk.RobustStrategy(), CUBE, None),
    "robust, mostly zero": (nk.RobustStrategy(), MOSTLY_ZERO[:, None], None),
    "grid": (nk.StandardizeStrategy(channel_axis=(2, 1)), CUBE, None),
    "samples": (nk.PerSample(nk.MinMaxStrategy((1, 3))), CUBE, None),
    "hybrid": (
        nk.MultiInputHybrid(
            [("a", nk.MinMaxStrategy(), [2])], remainder=nk.RobustStrategy()
        ),
        TABLE,
        None,
    ),
    "regressor": (
        nk.NormalizedRegressor(
            MLP,
            input_transformer=nk.StandardizeStrategy(),
            target_transformer=nk.RobustStrategy(),
        ),
        TABLE,
        CUBE[:, 0, 1],
    ),
}
CASES = GROUPS | MODULES


def fitted(name):
    model, X, y = CASES[name]
    return clone(model).fit(X, y)


def result(model, name):
    """What the model makes of the case's own data, as a plain array."""
    X = CASES[name][1]
    found = model.predict(X) if hasattr(model, "predict") else model.transform(X)
    return np.asarray(found["value"] if name in GROUPS else found)
