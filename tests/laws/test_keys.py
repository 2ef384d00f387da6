"""Law 2: equal keys are one group and unequal keys are two, in any library."""

import datetime as dt
import itertools
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from sklearn_normkit import MultiInputHybrid as H
from sklearn_normkit import NormalizedRegressor as R
from sklearn_normkit import PerGroup
from sklearn_normkit import StandardizeStrategy as S

V, SCORES = np.array([1.0, 3, 100, 300]), [-1, 1, -1, 1]
BERLIN = "Europe/Berlin"


def numbers(first, second, *dtypes):
    keys = [first, first, second, second]
    yield keys
    yield pd.Series(keys, dtype=object)
    yield pd.Categorical(keys)
    for dtype in dtypes:
        array = np.array(keys, dtype)
        yield from (array, list(array), pd.Series(array), pd.array(array))
        yield from (pl.Series(array), pa.chunked_array([array]), pa.array(array))


def times(array, zones=(None,)):
    """Four times of NumPy's, in every holder that keeps them exactly."""
    for unit, zone in itertools.product(("ns", "us", "ms"), zones):
        exact = array.astype(f"{array.dtype.kind}8[{unit}]")
        if (exact != array).any():
            continue
        series = pd.Series(exact)
        if zone:
            series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
        else:
            yield from (exact, list(exact))
        arrow = pa.array(series)
        yield from (series, series.astype("category"), series.astype(object))
        yield from (
            pa.chunked_array([arrow]),
            arrow.dictionary_encode(),
            pl.Series(arrow),
        )
        yield pd.Series(pd.arrays.ArrowExtensionArray(arrow))
        if unit != "ns":
            yield pl.Series(arrow).to_list()
            yield pd.Series(pl.Series(arrow).to_list(), dtype=object)


def pairs(first, second, dtype):
    return np.array([first, first, second, second], dtype)


def days():
    array = pairs("2024-02-29", "2024-03-01", "M8[D]")
    yield from times(array)
    yield from (array, array.tolist(), pl.Series(array), pa.array(array))
    yield pa.array(array).cast(pa.date64())


def times_of_day():
    arrow = pa.array([1, 1, 2, 2], pa.time64("ns"))
    return [arrow, pl.Series(arrow), pd.Series(pd.arrays.ArrowExtensionArray(arrow))]


def text():
    keys = ["a", "a", "b", "b"]
    return [
        *(keys, np.array(keys), np.array(keys, "T"), pd.Categorical(keys)),
        *(pd.Series(keys, dtype="string"), pl.Series(keys, dtype=pl.Categorical)),
        *(
            pl.Series(keys, dtype=pl.Enum(["b", "a"])),
            pa.array(keys).dictionary_encode(),
        ),
    ]


def missing():
    keys = [5, 5, None, None]
    return [
        *(keys, [5.0, 5, np.nan, None], pd.Series(keys, dtype="Int8"), pl.Series(keys)),
        *(pa.array(keys), np.ma.array([5, 5, 5, 0], mask=[0, 0, 1, 1])),
        [5, 5, pd.NaT, np.datetime64("NaT", "s")],
    ]


FAMILIES = {
    "small numbers": lambda: [
        *numbers(0, 1, "?", "i1", "u8", "f4", "f8"),
        [Decimal(0), -0.0, Decimal("1.00"), True],
        pl.Series([0, 0, 1, 1]).cast(pl.Decimal(5, 2)),
    ],
    "ids": lambda: numbers(1234567890123456789, 1234567890123456790, "i8", "u8"),
    "text": text,
    "missing": missing,
    "dates": days,
    "nanoseconds": lambda: times(pairs(10**18, 10**18 + 1, "M8[ns]")),
    "zoned nanoseconds": lambda: times(pairs(10**18, 10**18 + 1, "M8[ns]"), [BERLIN]),
    "the repeated hour": lambda: times(
        pairs("2024-10-27T00", "2024-10-27T01", "M8[s]"), ["UTC", BERLIN, "Asia/Tokyo"]
    ),
    "durations": lambda: times(pairs(1, 2, "m8[s]")),
    "short durations": lambda: times(pairs(1, 2, "m8[ns]")),
    "times of day": times_of_day,
}


def scaled(scope, keys):
    return scope.transform({"key": keys, "v": V[:, None]})["v"][:, 0]


@pytest.mark.parametrize("family", FAMILIES)
def test_keys_move_between_libraries(family, rng):
    holders = list(FAMILIES[family]())
    for keys in holders:
        scope = PerGroup(by="key", unseen="global").fit({"key": keys, "v": V[:, None]})
        scope = pickle.loads(pickle.dumps(scope))
        assert len(scope.groups_) == 2, keys
        others = [holders[at] for at in (0, *rng.integers(len(holders), size=3))]
        for other in others:
            assert_allclose(scaled(scope, other), SCORES, err_msg=f"{keys}, {other}")
        scope.partial_fit({"key": others[-1], "v": V[:, None]})
        assert len(scope.groups_) == 2, (keys, others[-1])


MODELS = {
    "alone": lambda scope: scope,
    "hybrid": lambda scope: H(remainder=scope),
    "nested": lambda scope: H(remainder=H([("g", scope, ["key", "v"])])),
}
FRAMES = {
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.DataFrame,
    "lazy": lambda table: pl.DataFrame(table).lazy(),
    "arrow": lambda table: table,
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("fitted", "later"), list(itertools.product(FRAMES, FRAMES)))
def test_a_key_column_moves_between_frames(model, fitted, later):
    hours = pairs("2024-10-27T00", "2024-10-27T01", "M8[us]")
    zoned = pa.array(hours).cast(pa.timestamp("us", BERLIN))
    for keys in (
        zoned,
        pa.array(pairs(3, 4, "M8[D]")),
        pa.array(pairs(1, 2, "m8[ns]")),
    ):
        table = pa.table({"key": keys, "v": V})
        scaler = MODELS[model](PerGroup(by="key", unseen="global"))
        result = scaler.fit(FRAMES[fitted](table)).transform(FRAMES[later](table))
        result = result.collect() if later == "lazy" else result
        assert_allclose(result["v"], SCORES)


def test_the_key_of_a_target():
    X = pl.DataFrame({"day": pairs(3, 4, "M8[D]"), "x": [-1.0, 1, -1, 1]})
    model = R(
        input_transformer=H([("d", "drop", "day")]),
        target_transformer=PerGroup(by="day"),
    )
    assert_allclose(model.fit(X, V).predict(X.to_pandas()), V)


@pytest.mark.parametrize("member", ["passthrough", "drop"])
def test_a_lazy_frame_with_a_date_that_is_left_alone(member):
    X = pl.DataFrame({"day": pairs(3, 4, "M8[D]"), "v": V})
    hybrid = H([("d", member, "day")], remainder=S())
    assert (
        hybrid.fit(X.lazy())
        .transform(X.lazy())
        .collect()
        .equals(hybrid.fit_transform(X))
    )
    with pytest.raises(ValueError, match="holds dates"):
        S().fit(X.lazy())


@pytest.mark.parametrize(
    "model", [PerGroup(by=0), H(remainder=PerGroup(by=0))], ids=str
)
def test_ids_in_a_list_of_rows(model):
    ids = [1234567890123456789 + at // 2 for at in range(4)]
    result = model.fit_transform(list(map(list, zip(ids, V.tolist(), strict=True))))
    assert result[:, 0].tolist() == ids
    assert result[:, 1].tolist() == SCORES


def test_a_large_integer_differs_from_the_float_beside_it():
    keys = [np.int64(2**53 + 1), 2**53 + 1, 2.0**53, np.float64(2**53)]
    for held in (keys, pd.Series(keys, dtype=object)):
        assert_allclose(
            scaled(PerGroup(by="key").fit({"key": held, "v": V[:, None]}), held), SCORES
        )


def test_times_with_and_without_a_zone():
    naive = [dt.datetime(2024, 1, 1)] * 4
    zoned = [time.replace(tzinfo=ZoneInfo(BERLIN)) for time in naive]
    scope = PerGroup(by="key", unseen="global").fit({"key": naive, "v": V[:, None]})
    for call in (
        lambda: scaled(scope, zoned),
        lambda: scope.partial_fit({"key": zoned, "v": V[:, None]}),
        lambda: scope.fit({"key": naive[:2] + zoned[:2], "v": V[:, None]}),
    ):
        with pytest.raises(ValueError, match="times with a zone"):
            call()


@pytest.mark.parametrize(
    "family", ["dates", "nanoseconds", "the repeated hour", "durations"]
)
def test_times_survive_skops(family):
    skops = pytest.importorskip("skops.io")
    keys = pd.Series(next(iter(FAMILIES[family]())))
    scope = PerGroup(by="key").fit({"key": keys, "v": V[:, None]})
    saved = skops.dumps(scope)
    loaded = skops.loads(saved, trusted=skops.get_untrusted_types(data=saved))
    assert loaded.groups_.tolist() == scope.groups_.tolist() == keys[::2].tolist()
    assert_allclose(scaled(loaded, keys), SCORES)


def test_ids_in_a_list_of_rows_for_a_regressor():
    rows = [
        [1234567890123456789 + at // 2, value] for at, value in enumerate(V.tolist())
    ]
    model = R(input_transformer=PerGroup(by=0, drop=True)).fit(rows, SCORES)
    assert_allclose(model.predict(rows), SCORES)
