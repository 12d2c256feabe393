"""A huge file on a RAM disk, which several threads write through mappings."""

import errno
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lidar_dask.errors import OutputError
from lidar_dask.storage import atomic


@pytest.fixture
def ram_disk(monkeypatch):
    if not os.path.isdir("/dev/shm") or atomic._file_system(os.stat("/dev/shm").st_dev) != "tmpfs":
        pytest.skip("needs a RAM disk at /dev/shm")
    monkeypatch.setattr(atomic, "LEAST_MAPPED", 3000)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_writes_of_any_size_and_order_give_the_same_bytes(ram_disk):
    random = np.random.default_rng(0)
    data = random.integers(0, 256, 400_003, np.uint8)
    edges = [0, *sorted(random.integers(0, len(data), 60).tolist()), len(data)]

    def write(at):
        start, end = edges[at : at + 2]
        assert file.write(start, [piece.data for piece in np.array_split(data[start:end], 3)]) == end

    with atomic.partial_file(ram_disk / "huge") as file:
        file.expect_huge()
        with ThreadPoolExecutor(file.writing_threads) as threads:
            list(threads.map(write, random.permutation(len(edges) - 1)))
        assert file.writing_threads > 1 and file.size() == len(data)
    assert (ram_disk / "huge").read_bytes() == data.tobytes()


def test_a_full_ram_disk_is_an_error_that_leaves_nothing(ram_disk, monkeypatch):
    def no_room(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", no_room)
    with pytest.raises(OutputError, match="is full"), atomic.partial_file(ram_disk / "huge") as file:
        file.expect_huge()
        file.write(0, [bytes(5000)])
    assert not list(ram_disk.iterdir())
