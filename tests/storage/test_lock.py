"""A job's claim on its output folder."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from lidar_dask import RequestError
from lidar_dask.storage import lock, store_for
from lidar_dask.storage.store import Life


def claim(folder, job):
    return store_for(str(folder)).claim(str(folder), job)


def test_one_job_at_a_time(tmp_path):
    first = claim(tmp_path, "first")
    with pytest.raises(RequestError, match=r"Another job is writing.*job first"):
        claim(tmp_path, "second")
    with store_for(str(tmp_path)).create(str(tmp_path / "output"), "first") as file:
        file.write(0, [b"still ours"])
    first.release()
    claim(tmp_path, "second").release()
    assert [path.name for path in tmp_path.iterdir()] == ["output"]


@pytest.mark.parametrize(("owner", "step"), [(os, "write"), (Path, "touch")])
def test_a_full_disk_while_claiming_leaves_the_folder_free(tmp_path, monkeypatch, owner, step):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as own, pytest.raises(RequestError, match=r"No space left.*Free some space"):
        own.setattr(owner, step, full)
        claim(tmp_path, "first")
    assert list(tmp_path.iterdir()) == []
    claim(tmp_path, "second").release()


@pytest.mark.parametrize("locks", [True, False])
def test_a_claim_is_alive_until_it_is_released(tmp_path, monkeypatch, locks):
    def no_locks(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if not locks:
        monkeypatch.setattr(fcntl, "flock", no_locks)
    store, own = store_for(str(tmp_path)), claim(tmp_path, "job")
    assert own.exclusive == locks and store.claimants(str(tmp_path)) == ["job"]
    assert store.probe_claim(str(tmp_path), "job") == Life.ALIVE
    own.release()
    assert store.probe_claim(str(tmp_path), "job") == Life.GONE and store.claimants(str(tmp_path)) == []


@pytest.mark.parametrize("clock_ahead", [0, 3600])
def test_a_fresh_claim_from_another_host_is_not_taken_for_alive(tmp_path, monkeypatch, clock_ahead):
    """Its process number is one that is alive here, or that is not: neither says anything of that host."""
    monkeypatch.setattr(lock, "PROBE_SECONDS", 0.4)
    monkeypatch.setattr(lock, "PULSE_SECONDS", 0.01)
    (path := tmp_path / ".lidar-dask-job.job").touch()
    os.utime(path, (path.stat().st_mtime + clock_ahead,) * 2)
    (tmp_path / lock.LOCK).write_text(f"job job, process {99_999_999 if clock_ahead else os.getpid()} on elsewhere")
    assert store_for(str(tmp_path)).probe_claim(str(tmp_path), "job") == Life.SILENT
