"""No value is lost on the way into a table, or out of it."""

import laspy
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from lidar_dask import RequestError

from ..clouds import make_las, street, write_las

STEPS = street(200)[0]


def tile_with(path, values, point_format=6, name="id", **description):
    las = make_las(STEPS, point_format=point_format, extra=[laspy.ExtraBytesParams(name, values.dtype, **description)])
    las.points.array[name] = values
    las.write(path)
    return path


def test_whole_numbers_of_both_signs(run, tmp_path):
    ids = [np.uint64(2**64 - 1) - np.arange(200, dtype=np.uint64), np.arange(200) - 2**62]
    run([tile_with(tmp_path / f"{i}.laz", own) for i, own in enumerate(ids)], format="parquet", halo=False)
    assert list(map(int, pd.read_parquet(tmp_path / "out")["id"])) == ids[0].tolist() + ids[1].tolist()


def test_whole_numbers_beside_floats_get_a_column_of_their_own(run, tmp_path):
    ids = [np.linspace(0, 1, 200), np.arange(200) + 2**62]
    tiles = [tile_with(tmp_path / f"{i}.laz", own) for i, own in enumerate(ids)]
    run(tiles, format="parquet", halo=False)
    table = pq.read_table(tmp_path / "out")
    assert [table[name].drop_null().to_pylist() for name in ("id", "id_int64")] == [own.tolist() for own in ids]
    assert [tile["status"] for tile in run(tiles, format="parquet", halo=False).tiles] == ["kept", "kept"]


@pytest.mark.parametrize(
    ("kind", "no_data", "scale"), [("u2", 65535, 0.01), ("i1", -128, None), ("f4", -9999.9, None), ("f8", np.nan, None)]
)
def test_no_data_becomes_null(run, device, tmp_path, kind, no_data, scale):
    values = np.where(np.arange(200) % 3, 7, no_data).astype(kind)
    scaling = {"scales": [scale], "offsets": [0]} if scale else {}
    source = tile_with(tmp_path / "a.laz", values, no_data=[no_data], **scaling)
    column = pq.read_table(run(source, format="parquet", device=device).outputs[0])["id"]
    assert column.to_pylist() == [7 * (scale or 1) if row % 3 else None for row in range(200)]


def test_formats_that_are_run_one_at_a_time(run, tmp_path):
    six, seven = (write_las(tmp_path / f"{own}.laz", STEPS, point_format=own) for own in (6, 7))
    options = {"format": "parquet", "halo": False}
    run(six, **options)
    assert "other columns than this job's (6.parquet)" in str(run(seven, **options))
    assert "other columns" not in str(run([six, seven], **options))
    for source in (seven, six):
        assert "other columns" not in str(run(source, tmp_path / "reversed", **options))
    assert [pd.read_parquet(tmp_path / folder)["red"].count() for folder in ("out", "reversed")] == [200, 200]


def test_a_name_that_readers_skip(run, tmp_path):
    assert "skip files whose names begin with _" in str(run(write_las(tmp_path / "_a.laz", STEPS), format="parquet"))


@pytest.mark.parametrize(("format", "length"), [("parquet", -1), ("parquet", 2000), ("parquet", 3), ("laz", 500)])
def test_an_output_that_is_cut_short_is_redone(run, tmp_path, format, length):
    source = write_las(tmp_path / "a.laz", STEPS)
    (output,) = run(source, format=format).outputs
    whole = output.read_bytes()
    output.write_bytes(whole[:length])
    assert run(source, format=format).tiles[0]["status"] == "done" and output.read_bytes() == whole


@pytest.mark.parametrize("name", ["NormalZ", "normal z"])
def test_a_dimension_that_pdal_would_hide(run, tmp_path, name):
    report = run(tile_with(tmp_path / "a.laz", np.arange(200.0), name=name))
    assert f"{name!r} is kept, but PDAL" in str(report)
    assert laspy.read(report.outputs[0])[name].tolist() == list(range(200))


def test_only_some_fields(run, device, tmp_path):
    source = tile_with(tmp_path / "a.laz", np.arange(200), name="Tree id")
    options = {"format": "parquet", "features": "planarity", "device": device}
    table = pd.read_parquet(run(source, fields="classification, tree ID", **options).outputs[0])
    assert list(table) == ["x", "y", "z", "classification", "Tree id", "planarity"]
    pd.testing.assert_frame_equal(
        table, pd.read_parquet(run(source, tmp_path / "all", **options).outputs[0])[list(table)]
    )
    for wrong, message in (
        (options, r"other settings \(fields\)"),
        ({**options, "fields": "intensty"}, "nearest is intensity"),
        ({"fields": "intensity"}, "Add --format parquet"),
    ):
        with pytest.raises(RequestError, match=message):
            run(source, **wrong)
