"""Progress, the log, the scheduler's copy and the report all follow from one state."""

import json
import time
from dataclasses import replace

import numpy as np
import pytest

from lidar_dask import Report
from lidar_dask.cluster.compat import WorkerState
from lidar_dask.cluster.monitor import DRIVER_SILENT_SECONDS, Monitor, task_key
from lidar_dask.planning.plan import Plan
from lidar_dask.planning.tile import PlannedTile
from lidar_dask.products.features import Features
from lidar_dask.reporting import events
from lidar_dask.reporting.log import LogWriter, read_latest_job
from lidar_dask.reporting.records import Status
from lidar_dask.reporting.state import JobState
from lidar_dask.reporting.summary import Summary
from lidar_dask.spec.settings import Settings


def state_of(points):
    tiles = [PlannedTile(f"/{i}.laz", False, f"/out/{i}.laz", points=count) for i, count in enumerate(points)]
    return JobState.of_plan(Plan(Features(Settings()), "/out", tiles, 0))


@pytest.mark.parametrize("seed", range(20))
def test_every_view_agrees_with_the_report(seed, tmp_path):
    rng = np.random.default_rng(seed)
    state, monitor = state_of(rng.integers(0, 1000, 8).tolist()), Monitor(list)
    state.start_running({0: [], 1: ["x.laz"]} if seed % 2 else {})
    for number in rng.integers(0, 8, rng.integers(0, 40)).tolist():
        first = state.tiles[number].status == Status.PENDING
        status = [Status.FAILED, Status.DONE, Status.KEPT][rng.integers(3) if first else 0]
        state.settle(number, status, missing=["x.laz"] if status != Status.FAILED and rng.random() < 0.3 else [])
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
    seams = [bool(tile["missing_neighbors"]) and tile["status"] != "failed" for tile in report.tiles]
    assert [tile.seam for tile in view.map_tiles.values()] == seams and view.progress.seams == sum(seams)
    assert LogWriter(str(tmp_path), state.id, state.events).close() is None
    views = [
        state.progress(),
        view.progress,
        Summary.of_report(report).progress(),
        read_latest_job(tmp_path).progress(),
    ]
    assert [views[0].done, views[0].kept, views[0].failed] == list(map(statuses.count, ("done", "kept", "failed")))
    assert len({replace(progress, seconds=0, points_per_second=0) for progress in views}) == 1
    assert views[0].points_done == sum(tile["points"] for tile in report.tiles if tile["status"] == "done")
    assert views[0].points_left == sum(tile["points"] for tile in report.tiles if tile["status"] == "pending")


def test_waiting_is_not_counted_as_work():
    now = time.time()
    start = events.JobStarted(time=now - 300, software="", host="", process=0, tiles=8, points=800, settings={})
    waiting = [events.JobRunning(time=now - 300, kept=0, kept_points=0), events.JobWaiting(time=now - 300)]
    summary = Summary.of_events("job", start, waiting)
    assert str(summary.progress()) == "waiting for a free worker, 0/8 tiles done"
    summary.add(events.TileBegun(time=now - 11, number=0, step="enrich", worker="a"))
    summary.add(events.TileDone(time=now - 10, number=0, points=100, missing_neighbors=[], worker="a", seconds=1))
    summary.add(events.JobWaiting(time=now - 10))
    assert summary.progress().seconds_left == pytest.approx(7) and "left" not in str(summary.progress())


def test_a_slow_step_is_in_hand_until_it_ends():
    state = state_of([1, 1])
    executing = {task_key("locate", state.id, 1, [0]): 0.1, task_key("locate", state.id, 2, [1]): 60, "another's": 99}
    monitor = Monitor(lambda: [WorkerState("a", "0", None, 3, 3, {}, 0, executing)])

    def in_hand():
        monitor.sample()
        reply = monitor.check_in("client", state.take_update(), False, False)
        state.hear(reply.news, reply.at_work)
        begun = Summary.of_events(state.id, state.events[0], state.events[1:]).in_hand.values()
        return [(own.tile, own.step, round(time.time() - own.time, -1)) for own in begun]

    assert [in_hand() for _ in range(3)] == [[], [("1.laz", "locate", 60)], [("1.laz", "locate", 60)]]
    executing.clear()
    assert in_hand() == []


def test_the_scheduler_does_not_show_a_silent_or_lost_driver_as_running():
    state, monitor = state_of([1]), Monitor(list)
    state.start_running({})
    monitor.check_in("client", state.take_update(), False, False)
    assert monitor.status().jobs[state.id].shown.state == "running"
    monitor.jobs[state.id].checked_in -= DRIVER_SILENT_SECONDS + 1
    assert str(monitor.status().jobs[state.id].shown).startswith("unresponsive (its driver has been silent for")
    monitor.lose_client("client")
    assert str(monitor.status().jobs[state.id].shown).startswith("stopped (the process that ran it was killed")
