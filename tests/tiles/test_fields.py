"""Points carry the fields that a product's step asks for, in halos too."""

from dataclasses import replace

import laspy
import numpy as np
import pytest

from lidar_dask.compute.executor import Executor
from lidar_dask.errors import TileError
from lidar_dask.machine.metrics import Meter
from lidar_dask.spec.settings import Settings
from lidar_dask.spec.steps import CloudStep
from lidar_dask.spec.tags import ANY_POINT
from lidar_dask.tiles.pipeline import cut_strips, locate

from ..clouds import street, write_las

EXTRA = [laspy.ExtraBytesParams("id", "u8"), laspy.ExtraBytesParams("width", "i2", scales=[0.5], offsets=[3])]


def strip_with(device, path, names):
    settings = Settings.of({"device": device})
    step = CloudStep("test", 1, ((ANY_POINT, 12.0),), fields=names)
    executor = Executor(settings, None, replace(settings.recipe(), product_steps=(step,)))
    location, beside = locate(executor, Meter(), str(path), None), [[700_030, 6_600_000, 700_060, 6_600_030]]
    return cut_strips(executor, Meter(), str(path), location, {1: beside}, False).strips[1].points


@pytest.mark.parametrize(("suffix", "point_format"), [("laz", 6), ("las", 1)])
def test_a_strip_has_standard_fields_and_extra_dimensions_in_their_own_types(device, tmp_path, suffix, point_format):
    names = "id", "intensity", "return_number", "width"
    las = laspy.read(path := write_las(tmp_path / f"a.{suffix}", *street(500), point_format=point_format, extra=EXTRA))
    strip = strip_with(device, path, names)
    rows = [las.id.tolist().index(number) for number in strip.fields["id"].tolist()]
    assert sorted(rows) == np.flatnonzero(las.X >= 1799).tolist()
    assert np.array_equal(strip.xyz[:, 2], las.Z[rows])
    for name in names:
        expected = np.asarray(las[name])[rows]
        assert strip.fields[name].dtype == expected.dtype and np.array_equal(strip.fields[name], expected)


def test_a_missing_field_fails_the_tile(tmp_path):
    with pytest.raises(TileError, match=r"no field intensty.*intensity"):
        strip_with("cpu", write_las(tmp_path / "a.laz", *street(50)), ("intensty",))
