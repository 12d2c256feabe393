"""A session's single passes over points, against NumPy."""

import numpy as np
import pytest

from lidar_dask.compute.executor import Executor
from lidar_dask.engines.base import Demand
from lidar_dask.machine.metrics import Meter
from lidar_dask.spec.settings import Settings


def computed(device, work):
    executor = Executor(Settings.of({"device": device}))
    return executor.run(lambda session: session.to_host(work(session)), Meter(), Demand(1 << 26, 1 << 26))


@pytest.mark.parametrize("wide", [False, True])
def test_each_run_is_snapped_with_its_own_terms(device, wide):
    rng = np.random.default_rng(0)
    runs = [rng.integers(-(10**6), 10**6, (count, 3), np.int32) for count in (1, 300, 2, 1, 85, 500, 1)]
    terms = rng.uniform(-9, 9, (len(runs), 3, 3)) * (10**5 if wide else 1)
    expected = np.vstack([np.rint((run - own[0]) * own[1] + own[2]) for run, own in zip(runs, terms, strict=True)])
    found = computed(device, lambda session: session.snap_joined(runs, terms, wide))
    assert found.dtype == (np.int64 if wide else np.int32) and np.array_equal(found, expected)


def test_arrays_of_several_types_are_joined_across_buffers(device):
    """Neighbours may store one extra dimension in different types."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 200, count).astype(kind) for count, kind in ((7, "u1"), (2_200_000, "f8"), (0, "f8"))]
    arrays += [np.arange(90, dtype=np.int16)[::3]]
    found = computed(device, lambda session: session.upload_joined(arrays))
    assert found.dtype == np.float64 and np.array_equal(found, np.concatenate(arrays))


def test_values_are_counted(device):
    values = np.random.default_rng(0).geometric(0.1, 1001).clip(1, 50).astype(np.int32) - 1

    def count_twice(session):
        counts = session.xp.zeros(50, np.int64)
        for _ in range(2):
            session.count_values(session.upload(values), counts)
        return counts

    assert np.array_equal(computed(device, count_twice), 2 * np.bincount(values, minlength=50))
