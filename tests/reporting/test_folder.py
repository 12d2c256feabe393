"""`status DIR`, and what `submit` prints meanwhile."""

import json
import os
import signal

import pytest

from lidar_dask import RequestError
from lidar_dask.cli import main
from lidar_dask.reporting.folder import FolderStatus
from lidar_dask.storage import lock, store_for

from ..processes import logged, meddling, row_of_tiles, started, until


@pytest.fixture
def status(tmp_path, capsys):
    def status(*flags):
        assert main(["status", str(tmp_path / "out"), *map(str, flags)]) == 0
        shown = capsys.readouterr().out
        return json.loads(shown) if "--json" in flags else shown

    return status


@pytest.mark.slow
def test_a_job_that_runs_is_suspended_and_is_killed(status, tmp_path, monkeypatch):
    tiles, out = row_of_tiles(tmp_path / "in", 5, 300), tmp_path / "out"
    tiles[4].write_bytes(tiles[4].read_bytes()[:-100])
    code = "if task == 'enrich': time.sleep(600 * (name == 't01.laz')); 1 / (name != 't00.laz')"
    command = ["submit", tmp_path / "in", "-o", out, "--device", "cpu", "--tiles-in-flight", 2, "-v"]
    with started(*command, log=tmp_path / "log", env=meddling(tmp_path / "meddle", code)) as job:
        until(lambda: len(logged(out, "tile_done", "tile_failed")) == 4, process=job)
        until(lambda: any(own["tile"] == "t01.laz" and own["step"] == "enrich" for own in logged(out, "tile_begun")))
        live = ("Failed: t04.laz: ", "Failed: t00.laz: Unexpected Zero", "in enrich", "Done: t03.laz", "Begun: t01.laz")
        until(lambda: all(words in job.output() for words in live), 20)
        shown, (own,) = status(), status("--json")["jobs"]
        assert ": running, 2/5 tiles done, 2 failed, 1 with a seam" in shown and "Last progress" in shown
        assert all(words in shown for words in ("t04.laz: The", "t03.laz: lacks a halo from t04", "t01.laz: enrich on"))
        assert [tile["tile"] for tile in own["in_hand"]] == ["t01.laz"] and own["in_hand"][0]["seconds"] > 0
        assert "ZeroDivisionError" in own["failed_tiles"][1]["traceback"] and own["seconds_since_progress"] > 0

        monkeypatch.setattr(lock, "PROBE_SECONDS", 2)
        os.killpg(job.pid, signal.SIGSTOP)
        assert ": unresponsive, 2/5 tiles done" in status()
        os.killpg(job.pid, signal.SIGKILL)
    shown = status("--cluster", tmp_path / "gone.json")
    assert (
        ": killed, 2/5 tiles done, 2 failed, 1 with a seam, 1 left to do" in shown
        and "running" not in shown.replace(str(tmp_path), "")
    )
    assert "In hand when last heard of (1):\n  t01.laz" in shown and "The cluster cannot be asked" in shown
    (out / lock.LOCK).write_text(f"job {own['id']}, process {job.pid} on another-host")
    assert status("--json")["jobs"][0]["state"] == "unresponsive"


def test_an_ended_job_reads_alike_from_its_log_and_its_report(run, status, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 4, 300)
    tiles[3] = tiles[3].rename(tiles[3].with_name("\x1b[2J\n.laz"))
    tiles[3].write_bytes(tiles[3].read_bytes()[:-100])
    run(tiles[:3], context=tiles[3])
    report, views = (tmp_path / "out" / "_report.json").read_bytes(), []
    for only in ("_log.jsonl", "_report.json"):
        if only == "_log.jsonl":
            (tmp_path / "out" / "_report.json").write_text("damaged")
        else:
            (tmp_path / "out" / "_report.json").write_bytes(report)
            (tmp_path / "out" / "_log.jsonl").unlink()
        shown, (own,) = status(), status("--json")["jobs"]
        assert "ended with failures, 3/4 tiles done, 1 failed, 1 with a seam" in shown and "\\x1b[2J\\n.laz: " in shown
        views.append({key: value for key, value in own.items() if "second" not in key and key != "started"})
    assert views[0] == views[1] and views[0]["state"] == "failed"
    (tmp_path / "out" / "_report.json").write_text('{"version": 1}')
    with pytest.raises(RequestError, match="is damaged"):
        FolderStatus.read(str(tmp_path / "out"))


def test_a_job_that_is_not_in_the_log_is_named(run, status, tmp_path):
    run(row_of_tiles(tmp_path / "in", 1, 30))
    claim = store_for(str(tmp_path)).claim(str(tmp_path / "out"), "unlogged")
    assert "Another job, unlogged, is running in this folder" in status()
    claim.release()
    assert "Another job" not in status()
