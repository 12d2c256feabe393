"""What releases have written still opens. `stored/` has a folder for each format version, which never changes."""

import shutil
from pathlib import Path

import pytest

from lidar_dask import Report


@pytest.mark.parametrize("format", ["laz", "parquet"])
@pytest.mark.parametrize("stored", sorted((Path(__file__).parent / "stored").iterdir()), ids=lambda path: path.name)
def test_a_stored_job_opens_and_resumes(run, tmp_path, stored, format):
    folder = shutil.copytree(stored, tmp_path / "survey")
    report = Report.load(folder / format)
    assert report.ok and "2 tiles done" in str(report) and list(report.table()["points"]) == [60, 60]
    resumed = run(folder / "tiles", folder / format, format=format, config=folder / "job.yaml")
    assert [tile["status"] for tile in resumed.tiles] == ["kept", "kept"]
    assert all(path.read_bytes() == (stored / format / path.name).read_bytes() for path in resumed.outputs)
