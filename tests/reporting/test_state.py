"""Progress, the scheduler's copy and the report all follow from one state."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lidar_dask import Report
from lidar_dask.cluster.monitor import Monitor
from lidar_dask.planning.plan import Plan
from lidar_dask.planning.tile import PlannedTile
from lidar_dask.reporting.records import Status
from lidar_dask.reporting.state import JobState
from lidar_dask.spec.settings import Settings


def state_of(points):
    tiles = [PlannedTile(f"/{i}.laz", False, f"/out/{i}.laz", points=count) for i, count in enumerate(points)]
    return JobState.of_plan(Plan(Settings(), "/out", tiles, 0))


@pytest.mark.parametrize("seed", range(20))
def test_every_view_agrees_with_the_report(seed):
    rng = np.random.default_rng(seed)
    state, monitor = state_of(rng.integers(0, 1000, 8).tolist()), Monitor(list)
    state.start_running()
    for number in rng.integers(0, 8, rng.integers(0, 40)).tolist():
        first = state.tiles[number].status == Status.PENDING
        state.settle(number, [Status.FAILED, Status.DONE, Status.KEPT][rng.integers(3) if first else 0])
        if rng.random() < 0.3:
            monitor.check_in("client", state.take_update(), False, False)
    if state.has_pending_tiles:
        state.stop("first.")
    state.stop("second.")
    state.end()
    monitor.check_in("client", state.take_update(), False, False)

    report = Report(json.loads(json.dumps(state.report().to_dict())))
    statuses = [tile["status"] for tile in report.tiles]
    assert report.to_dict()["stopped"] == ("first." if "pending" in statuses else None)
    view = monitor.jobs[state.id]
    assert [tile.status for tile in view.map_tiles.values()] == statuses
    views = [state.progress(), view.progress, JobState.of_report(report).progress()]
    assert len({replace(progress, seconds=0, points_per_second=0) for progress in views}) == 1
    assert views[0].points_done == sum(tile["points"] for tile in report.tiles if tile["status"] == "done")
    assert views[0].points_left == sum(tile["points"] for tile in report.tiles if tile["status"] == "pending")
