"""Parquet footers, as Arrow and DuckDB read them."""

import pandas as pd
import pyarrow.parquet as pq
import pytest

from lidar_dask.formats import parquet

from ..clouds import street, write_las


def test_row_groups_that_were_encoded_apart_make_one_file(run, tmp_path, monkeypatch):
    duckdb = pytest.importorskip("duckdb", reason="needs DuckDB: install the test extra")
    source = write_las(tmp_path / "a.laz", *street(1700), point_format=3)
    (whole,) = run(source, tmp_path / "whole", format="parquet").outputs
    monkeypatch.setattr(parquet, "ROW_GROUP", 100)
    (joined,) = run(source, format="parquet").outputs
    assert (pq.read_metadata(joined).num_row_groups, pq.read_metadata(joined).num_rows) == (17, 1700)
    pd.testing.assert_frame_equal(pd.read_parquet(joined), pd.read_parquet(whole))
    query = "select * from '{}' where gps_time > 0.005"  # skips row groups by their statistics
    pd.testing.assert_frame_equal(*(duckdb.sql(query.format(path)).df() for path in (joined, whole)))
