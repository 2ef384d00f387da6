"""A real Dask cluster: two worker processes on loopback."""

import os
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_normkit import MinMaxStrategy, MultiInputHybrid, StandardizeStrategy

from reference import SCALERS, expected_statistics, statistics

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

# What a killed worker leaves open is distributed's to clean up.
pytestmark = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore::ResourceWarning"
)
LIMIT = 500e6


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=LIMIT,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_results_equal_those_in_memory(client, rng):
    X, weight = rng.normal(1e9, 1, (200, 4, 5)), rng.random(200)
    data, keep = da.from_array(X, (30, 3, 5)), rng.random((200, 5)) < 0.7
    for kind in SCALERS:
        scaler = kind().fit(data, sample_weight=weight, mask=keep)
        local = kind().fit(X, sample_weight=weight, mask=keep)
        assert_allclose(statistics(scaler), statistics(local), 1e-12)
        result = scaler.transform(data, mask=keep).compute()
        assert_array_equal(result, scaler.transform(X, mask=keep))
    hybrid = MultiInputHybrid([("m", MinMaxStrategy(), [2, 0])], remainder=SCALERS[0]())
    result = hybrid.fit_transform(data).compute()
    assert_allclose(result, hybrid.fit_transform(X), atol=1e-6)


def test_an_array_of_four_times_the_clusters_memory(client):
    def make(block_id):
        return np.full((250_000, 10), float(block_id[0]))  # 20 MB

    X = da.map_blocks(make, chunks=((250_000,) * 200, (10,)), meta=np.empty((0, 0)))
    assert X.nbytes == 4 * 2 * LIMIT
    workers = set(client.nthreads())
    scaler = StandardizeStrategy().fit(X)
    assert_allclose(
        [scaler.mean_, scaler.var_], [[99.5] * 10, [(200**2 - 1) / 12] * 10]
    )
    assert set(client.nthreads()) == workers


def test_a_worker_that_dies_in_mid_fit_changes_nothing(client, rng, tmp_path):
    X, marker = rng.normal(5, 2, (400, 3)), tmp_path / "died"

    def load(block, block_id):
        time.sleep(0.02)
        if block_id[0] == 20 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    data = da.from_array(X, (10, 3)).map_blocks(load, meta=X[:0])
    disturbed = statistics(StandardizeStrategy().fit(data))
    assert marker.exists()
    client.wait_for_workers(2, timeout=60)
    assert_array_equal(disturbed, statistics(StandardizeStrategy().fit(data)))
    assert_allclose(disturbed, expected_statistics(StandardizeStrategy, X), 1e-13)
