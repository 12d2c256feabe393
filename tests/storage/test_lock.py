"""A job's claim on its output folder."""

import errno
import os
from pathlib import Path

import pytest

from lidar_dask import RequestError
from lidar_dask.storage import store_for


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
