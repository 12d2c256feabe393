"""A job's Parquet files open as one table."""

import base64
import json

import dask.dataframe
import laspy
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pyproj
import pytest

from ..clouds import street, write_las


def test_mixed_tiles_make_one_table(run, device, tmp_path):
    steps, classes = street(600)
    extra = [
        laspy.ExtraBytesParams("Intensity", "u4"),
        laspy.ExtraBytesParams("scaled", "2i2", scales=[0.5, 2], offsets=[1, 0]),
    ]
    sources = [
        write_las(tmp_path / "a.laz", steps, classes, 1, crs=2154),
        write_las(tmp_path / "b.laz", steps + np.array([3000, 0, 0]), classes, 8, crs=2154, extra=extra),
        write_las(tmp_path / "c.las", steps[:0], crs=2154),
    ]
    report = run(sources, format="parquet", device=device)
    plain = run(sources, tmp_path / "plain", device=device)
    folder = tmp_path / "out"
    table = pd.read_parquet(folder)
    assert len(table) == len(dask.dataframe.read_parquet(folder).compute(scheduler="sync")) == 1200

    for rows, path in zip((table[:600], table[600:]), plain.outputs, strict=False):
        las = laspy.read(path)
        for name in {*las.point_format.dimension_names, *"xyz"} - {"X", "Y", "Z", "Intensity", "scaled"}:
            np.testing.assert_array_equal(rows[name], np.asarray(las[name]), name)
    np.testing.assert_array_equal(rows[["scaled_0", "scaled_1"]], np.asarray(las["scaled"]))
    np.testing.assert_array_equal(rows["Intensity_extra"], las.points.array["Intensity"])

    metadata = pq.read_metadata(report.outputs[1]).metadata
    assert pyproj.CRS(metadata[b"crs"].decode()).to_epsg() == 2154
    assert json.loads(metadata[b"lidar-dask"])["settings"]["k"] == [20]
    assert sources[1].read_bytes().startswith(base64.b64decode(json.loads(metadata[b"las"])["head"]))
    assert [tile["status"] for tile in run(sources, format="parquet").tiles] == ["kept"] * 3


def test_redoing_a_tile_keeps_the_columns_of_the_others(run, tmp_path):
    sources = [write_las(tmp_path / f"{number}.laz", street(100)[0], point_format=number) for number in (1, 8)]
    outputs = run(sources, format="parquet", halo=False).outputs
    write_las(sources[0], street(90)[0], point_format=1)
    assert run(sources[0], format="parquet", halo=False).tiles[0]["status"] == "done"
    assert pq.read_schema(outputs[0]).equals(pq.read_schema(outputs[1]))


def test_large_waveform_data_stays_out_of_the_footer(run, tmp_path):
    las = laspy.read(write_las(tmp_path / "a.las", street(100)[0]))
    las.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("LASF_Spec", 65535, "", bytes(90_000_000))])
    las.write(tmp_path / "a.las")
    report = run(tmp_path / "a.las", format="parquet")
    assert len(pd.read_parquet(tmp_path / "out")) == 100 and "too large for Parquet" in str(report)
    assert json.loads(pq.read_metadata(report.outputs[0]).metadata[b"las"])["tail"] is None


def test_duckdb(run, tmp_path):
    duckdb = pytest.importorskip("duckdb", reason="needs DuckDB: install the test extra")
    sources = [write_las(tmp_path / f"{number}.laz", street(100)[0], point_format=number) for number in (1, 8)]
    run(sources, format="parquet", halo=False)
    query = f"select count(*), count(nir), count(density) from '{tmp_path}/out/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(200, 100, 200)]
