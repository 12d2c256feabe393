"""What a job's progress says of its last step, its model and the time left."""

import time

import pytest

from lidar_dask.cli.jobs import _show_plan
from lidar_dask.cluster.monitor import DRIVER_SILENT_SECONDS, Monitor
from lidar_dask.learning.train import SCRATCH_PREFIX, Draw, training
from lidar_dask.planning.plan import make_plan
from lidar_dask.reporting import events
from lidar_dask.reporting.folder import FolderStatus
from lidar_dask.reporting.log import LogWriter
from lidar_dask.reporting.records import Status
from lidar_dask.reporting.state import IDLE_SECONDS, JobState
from lidar_dask.reporting.summary import Summary

from ..processes import row_of_tiles
from .test_state import state_of


@pytest.fixture
def clock(monkeypatch):
    """Sets the time at which the progress is asked for."""
    return lambda now: monkeypatch.setattr(time, "time", lambda: now)


@pytest.fixture
def train_plan(tmp_path):
    with training({}, Draw(None, None, 0), tmp_path, str(tmp_path / "m"), "lightgbm") as product:
        yield make_plan(row_of_tiles(tmp_path / "in", 1, 30), product)


def running(tiles):
    start = events.JobStarted(time=1000, software="", host="", process=0, tiles=tiles, points=100 * tiles, settings={})
    return Summary.of_events("job", start, [events.JobRunning(time=1000, kept=0, kept_points=0)])


def done(number, when, seconds):
    return events.TileDone(time=when, number=number, points=100, missing_neighbors=[], worker="a", seconds=seconds)


def test_the_time_left_follows_from_the_pace_since_the_workers_were_last_shared(clock):
    summary = running(10)

    def left_after(event):
        summary.add(event)
        clock(event.time)
        return summary.progress().seconds_left

    assert left_after(done(0, 1001, 1)) == pytest.approx(9)
    assert left_after(events.JobSharing(time=1001, sharing=True)) is None
    assert left_after(done(1, 1020, 1)) is None
    assert str(summary.progress()).endswith("10 points/s, sharing the workers with another job")
    assert left_after(events.JobSharing(time=1029.9, sharing=False)) is None
    assert left_after(done(2, 1030, 1)) is None, "most of that tile was done before"
    assert left_after(done(3, 1031, 1)) == pytest.approx(6 * 1.1)


def test_only_a_job_that_needs_workers_shares_them():
    monitor, job, other = Monitor(list), state_of([1]), state_of([1])

    def is_sharing(state):
        return monitor.check_in("client", state.take_update(), False, False).sharing

    assert not is_sharing(job) and is_sharing(other) and is_sharing(job)
    monitor.jobs[other.id].checked_in -= DRIVER_SILENT_SECONDS + 1
    assert not is_sharing(job) and is_sharing(other) and is_sharing(job)
    other.announce("Fitting.")
    assert is_sharing(other) and not is_sharing(job)


def test_a_last_step_is_neither_waiting_nor_work_on_tiles(clock):
    state = state_of([100])
    state.start_running({})
    state.settle(0, Status.DONE)
    state.announce("Fitting.")
    rate, now = state.progress().points_per_second, time.time()
    for seconds in (0, 2 * IDLE_SECONDS):
        clock(now + seconds)
        state.hear([], at_work=False, sharing=True)
    progress = state.progress()
    assert str(progress).startswith("finishing (Fitting), 1/1 tiles done") and str(progress).endswith("points/s")
    assert (progress.state, progress.waiting, progress.seconds_left) == ("running", False, None)
    assert progress.points_per_second == rate
    state._emit(events.JobEnded(time=now + 600, stopped="Too few points.", failed=True))
    report = state.report().to_dict()
    assert report["seconds"] + report["last_step_seconds"] == pytest.approx(state.progress().seconds, abs=1e-4)
    assert report["last_step_seconds"] >= 600
    for progress in (state.progress(), Summary.of_report(state.report()).progress()):
        assert str(progress).startswith("failed (Too few points), 1/1 tiles done") and progress.seconds >= 600


def test_a_job_that_closes_its_cluster_is_not_taken_for_killed():
    monitor, state = Monitor(list), state_of([])
    state.announce("Fitting.")
    monitor.check_in("client", state.take_update(ends_cluster=True), False, False)
    monitor.lose_client("client")
    assert monitor.status().jobs[state.id].shown.state_in_words == "finishing"


def test_train_names_its_model_and_not_its_temporary_folder(train_plan, tmp_path, capsys):
    _show_plan(train_plan)
    opening = capsys.readouterr().out
    assert f"of temporary files in {tmp_path} " in opening and SCRATCH_PREFIX not in opening
    state = JobState.of_plan(train_plan)
    state.start_running({})
    assert state.progress().lines(state.folder) == [
        f"Job {state.id}: sampling, 0/1 tiles done",
        f"  Command: train. The model is to be {tmp_path / 'm'}",
    ]
    state.settle(0, Status.DONE)
    state.end()
    LogWriter(state.folder, state.id, state.events).close()
    status = FolderStatus.read(state.folder)
    assert f"The model is {tmp_path / 'm'}" in str(status) and SCRATCH_PREFIX not in str(status)
    assert [status.to_dict()[key] for key in ("command", "model", "temporary_folder")] == [
        "train",
        str(tmp_path / "m"),
        True,
    ]
