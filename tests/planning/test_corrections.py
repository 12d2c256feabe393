"""`stored/1-wrong` has outputs that the first release got wrong, beside some that it got right."""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored" / "1-wrong"


@pytest.mark.parametrize(
    ("case", "statuses", "said"),
    [
        ("mercator", "done", "lengths were those on the map"),
        ("geocentric", "failed", "geocentric"),
        ("heights", "done done kept", "a neighbour's units or CRS were misread"),
        ("stale_keys", "done done", "the input's units were misread"),
        ("two_codes", "done done", "redone, to get its halo"),
        ("buffered", "kept kept", "run the job again with --buffered"),
        ("parquet_ids", "done done", "whole numbers were rounded"),
        ("parquet_no_data", "done kept", "no_data"),
    ],
)
def test_wrong_outputs_are_redone_and_others_kept(run, tmp_path, case, statuses, said):
    folder = shutil.copytree(STORED / case, tmp_path / "survey")
    options = {"features": "normal_z", "format": "parquet" if "parquet" in case else None}
    report = run(folder / "tiles", folder / "out", **options)
    assert [tile["status"] for tile in report.tiles] == statuses.split() and said in str(report)
    fresh = run(folder / "tiles", **options)
    for tile, new in zip(report.tiles, fresh.tiles, strict=True):
        assert tile["status"] != "done" or Path(tile["output"]).read_bytes() == Path(new["output"]).read_bytes()
    assert "done" not in [tile["status"] for tile in run(folder / "tiles", folder / "out", **options).tiles]
