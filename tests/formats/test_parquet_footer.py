"""Parquet footers, as Arrow and DuckDB read them."""

import shutil
from pathlib import Path

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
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


@pytest.mark.parametrize("redone", ["t0.parquet", "t1.parquet"])
def test_a_new_file_makes_one_table_with_one_whose_columns_may_all_be_null(run, tmp_path, redone):
    duckdb = pytest.importorskip("duckdb", reason="needs DuckDB: install the test extra")
    folder = shutil.copytree(Path(__file__).parents[1] / "stored" / "1", tmp_path / "survey")
    outputs = folder / "parquet"
    before = pd.read_parquet(outputs)
    (outputs / redone).unlink()
    assert run(folder / "tiles", outputs, format="parquet", config=folder / "job.yaml").ok
    assert {pq.read_schema(path).field("x").nullable for path in outputs.glob("*.parquet")} == {True, False}
    pd.testing.assert_frame_equal(pd.read_parquet(outputs), before)
    by_dask = dask.dataframe.read_parquet(outputs).compute(scheduler="sync")
    pd.testing.assert_frame_equal(by_dask.reset_index(drop=True), before)
    assert duckdb.sql(f"select count(x) from '{outputs}/*.parquet'").fetchall() == [(len(before),)]


@pytest.mark.parametrize("rows", [0, 1, 100_000, 400_000])
@pytest.mark.parametrize("name", ["x", "intensity", "other"])
def test_values_that_do_not_compress_fit_the_room_for_their_row_group(name, rows):
    rng = np.random.default_rng(rows)
    for kind in ("u1", "u2", "u4", "f4", "f8", "i8"):
        values = np.frombuffer(rng.bytes(rows * np.dtype(kind).itemsize), kind)
        table = pa.table({name: pa.array(values, mask=rng.random(rows) < 0.01)}, metadata={"las": "m" * 200_000})
        for own in (table, table.replace_schema_metadata()):
            stream = pa.BufferOutputStream()
            pq.write_table(own, stream, **parquet._encodings(own.schema, [name]))
            assert stream.tell() < parquet._most_bytes(own)
