"""What releases have written still opens. `stored/` has a folder for each format version, which never changes.

Those named by a number hold a whole job, and the others what their names say.
planning/test_corrections.py reads `1-wrong`.
"""

import shutil
from pathlib import Path

import laspy
import numpy as np
import pandas as pd
import pytest

from lidar_dask import Model, Report, classify, classify_points, map_tiles, raster
from lidar_dask.formats.header import read_header
from lidar_dask.reporting.folder import FolderStatus
from lidar_dask.storage.excerpts import load_excerpts

from .maps.scenes import assert_same_mosaics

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


@pytest.mark.parametrize("stored", [STORED / "model-1", STORED / "model-2"], ids=lambda path: path.name)
def test_a_stored_model_gives_its_classes_and_its_job_resumes(client, device, tmp_path, stored):
    folder = shutil.copytree(stored, tmp_path / "survey")
    model = Model.load(folder / "street.model")
    assert model.classes == {2: [2], 5: [3, 4, 5], 6: [6]} and model.scores["mean_iou"] > 80 and model.importance
    options = {"model": model, "confidence": True, "device": device}
    resumed = classify(folder / "tiles", folder / "classified", client=client, **options).wait()
    assert [tile["status"] for tile in resumed.tiles] == ["kept"]
    raw, before = (laspy.read(stored / name / "t.laz") for name in ("tiles", "classified"))
    now = classify_points(raw.xyz, fields=raw, **options)
    assert np.array_equal(now["classification"], before.classification)
    given = ~np.isnan(before["confidence"])
    assert np.array_equal(np.isnan(now["confidence"]), ~given)
    if stored.name == "model-1":  # its release let points that keep their class shape the others' features
        now = classify_points(raw.xyz, fields={"number_of_returns": raw.number_of_returns}, **options)
    assert np.allclose(now["confidence"][given], before["confidence"][given], atol=1e-6)


@pytest.mark.slow
def test_a_stored_network_gives_its_classes_and_its_job_resumes(client, device, tmp_path):
    """Its weights are random."""
    folder = shutil.copytree(STORED / "model-3", tmp_path / "survey")
    model = Model.load(folder / "random.model")
    assert model.classes == {1: [1], 2: [2], 5: [1, 3, 4, 5], 6: [6]}
    options = {"model": model, "confidence": True, "device": device}
    resumed = classify(folder / "tiles", folder / "classified", client=client, **options).wait()
    assert [tile["status"] for tile in resumed.tiles] == ["kept"]
    raw, before = (laspy.read(folder / name / "t.laz") for name in ("tiles", "classified"))
    now = classify_points(raw.xyz, fields=raw, **options)
    assert {1, 2, 5, 6} <= set(before.classification)
    if device == "cpu":
        assert np.array_equal(now["classification"], before.classification)
        assert np.array_equal(now["confidence"], before["confidence"], equal_nan=True)
    else:  # the CPU made it, and the engines' features may differ in their last bits
        assert np.mean(now["classification"] == before.classification) > 0.98


@pytest.mark.parametrize("stored", sorted(STORED.glob("headers-*")), ids=lambda path: path.name)
def test_stored_headers_of_remote_tiles_are_used(stored):
    (excerpt,) = load_excerpts(str(stored)).values()
    assert excerpt.stamp and read_header(excerpt.read, excerpt.size).count == 60


@pytest.mark.parametrize("stored", sorted(STORED.glob("raster-*")), ids=lambda path: path.name)
def test_stored_rasters_resume_and_are_what_is_made_today(client, device, tmp_path, stored):
    folder, products = shutil.copytree(stored, tmp_path / "survey"), ("dtm", "chm", "class", "p95")
    options = {"config": folder / "job.yaml", "client": client, "device": device}
    assert [tile["status"] for tile in raster(folder / "tiles", folder / "maps", **options).wait().tiles] == [
        "kept"
    ] * 2
    assert_same_mosaics(folder / "maps", stored / "maps", products)
    assert raster(folder / "tiles", tmp_path / "anew", **options).wait().ok
    assert_same_mosaics(tmp_path / "anew", stored / "maps", products)


def stored_function(tile):
    z = tile.xyz[:, 2]
    return {"t0.laz": {"level": (z * 10).astype("int16")}, "t1.laz": pd.DataFrame({"top": [z.max()]})}.get(tile.name)


@pytest.mark.parametrize("stored", sorted(STORED.glob("map-*")), ids=lambda path: path.name)
def test_a_functions_stored_outputs_resume_and_are_what_is_made_today(client, tmp_path, stored):
    """One tile has new values, one a table, and one has neither."""
    folder, options = shutil.copytree(stored, tmp_path / "survey"), {"reach": 5, "version": 1, "device": "cpu"}
    for output, status in ((folder / "mapped", "kept"), (tmp_path / "anew", "done")):
        report = map_tiles(stored_function, folder / "tiles", output, client=client, **options).wait()
        assert [tile["status"] for tile in report.tiles] == [status] * 3
        assert laspy.read(output / "t0.laz").points == laspy.read(stored / "mapped" / "t0.laz").points
        assert pd.read_parquet(output / "t1.parquet").equals(pd.read_parquet(stored / "mapped" / "t1.parquet"))
