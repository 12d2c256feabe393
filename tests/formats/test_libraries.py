"""The host's codec in its helper processes."""

import numpy as np
import psutil
import pytest

from lidar_dask.errors import TileError
from lidar_dask.formats import laz, libraries, records
from lidar_dask.formats.source import read_source

from ..clouds import street, write_las
from ..lasfiles import Raw, assert_nothing_lost, rechunk


@pytest.fixture(autouse=True)
def only_in_helpers(monkeypatch):
    monkeypatch.setattr(records, "BRIEF_POINTS", 0)
    monkeypatch.delattr(libraries, "call_here")


@pytest.mark.parametrize("point_format", [3, 10], ids=["lazrs", "LASzip"])
def test_both_ways(run, tmp_path, point_format):
    source = write_las(tmp_path / "a.las", *street(laz.CHUNK_POINTS + 10, size=100), point_format)
    (packed,) = run(source, format="laz", features="normal_z").outputs
    assert_nothing_lost(source, packed, 1)
    (plain,) = run(packed, tmp_path / "again", format="las", features="density").outputs
    assert_nothing_lost(packed, plain, 1)


def test_neither_damage_nor_a_killed_helper_spoils_the_next_call(tmp_path):
    sound, short = (write_las(tmp_path / name, *street(300), point_format=1) for name in ("a.laz", "b.laz"))
    with pytest.raises(TileError, match=r"cannot be decoded.*damaged"):
        records.read_records(read_source(str(rechunk(short, [300], variable=False, cut=500))), slice(0, 1))
    for helper in libraries._idle:
        helper.process.kill()
        helper.process.wait()
    assert np.array_equal(records.read_records(read_source(str(sound)), slice(0, 1)), Raw(sound).records())


def test_a_helper_ends_with_its_connection():
    helper = libraries.Helper()
    process = psutil.Process(helper.process.pid)
    helper.connection.close()
    assert helper.process.wait(60) == 0 and not process.is_running()
