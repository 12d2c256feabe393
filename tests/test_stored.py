"""What releases have written still opens. `stored/` has a folder for each format version, which never changes.

Those named by a number hold a whole job, and `log-N` a log. planning/test_corrections.py reads `1-wrong`.
"""

import shutil
from pathlib import Path

import pytest

from lidar_dask import Report
from lidar_dask.reporting.folder import FolderStatus

STORED = Path(__file__).parent / "stored"
JOBS = sorted(path for path in STORED.iterdir() if path.name.isdigit())


@pytest.mark.parametrize("format", ["laz", "parquet"])
@pytest.mark.parametrize("stored", JOBS, ids=lambda path: path.name)
def test_a_stored_job_opens_and_resumes(run, tmp_path, stored, format):
    folder = shutil.copytree(stored, tmp_path / "survey")
    report = Report.load(folder / format)
    assert report.ok and "2 tiles done" in str(report) and list(report.table()["points"]) == [60, 60]
    status = FolderStatus.read(str(folder / format))
    assert "done, 2/2 tiles done" in str(status) and status.progress.id == report.to_dict()["job"]
    resumed = run(folder / "tiles", folder / format, format=format, config=folder / "job.yaml")
    assert [tile["status"] for tile in resumed.tiles] == ["kept", "kept"]
    assert all(path.read_bytes() == (stored / format / path.name).read_bytes() for path in resumed.outputs)


@pytest.mark.parametrize("stored", sorted(STORED.glob("log-*")), ids=lambda path: path.name)
def test_a_stored_log_opens_and_goes_on(run, tmp_path, stored):
    """It has a job that ended, and then one that was killed."""
    folder = shutil.copytree(stored, tmp_path / "out")
    job = FolderStatus.read(str(folder)).to_dict()
    assert [job[key] for key in ("state", "tiles", "done", "kept", "failed")] == ["killed", 6, 1, 3, 1]
    assert [[own["tile"] for own in job[key]] for key in ("failed_tiles", "seam_tiles", "in_hand")] == [
        ["t05.laz"],
        ["t04.laz"],
        ["t02.laz"],
    ]
    report = run(STORED / "1" / "tiles", folder)
    assert FolderStatus.read(str(folder)).progress.id == report.to_dict()["job"]
    assert (folder / "_log.jsonl").read_bytes().startswith((stored / "_log.jsonl").read_bytes())
