"""Running the same command again does only what is missing."""

import errno
import os
import shutil
import threading
from unittest.mock import Mock

import laspy
import numpy as np
import pytest

from lidar_dask import Report, RequestError, submit
from lidar_dask.cli import main
from lidar_dask.cluster import scheduler_plugin
from lidar_dask.engines.host_codec import HostCodec
from lidar_dask.formats import provenance
from lidar_dask.jobs import locations, tasks
from lidar_dask.planning.location_cache import LocationCache
from lidar_dask.spec import raster_step
from lidar_dask.storage import local
from lidar_dask.tiles import pipeline, reader

from ..clouds import street, write_las
from ..lasfiles import Raw, patch
from ..processes import contents, row_of_tiles, until


@pytest.fixture
def tiles(tmp_path):
    return row_of_tiles(tmp_path / "in", 4, 300)


def statuses(report):
    return " ".join(tile["status"] for tile in report.tiles)


def test_nothing_is_redone_or_decoded(run, tiles, tmp_path, monkeypatch):
    assert statuses(run(tiles[:3], context=tiles[3])) == "done done done"
    (tmp_path / "out" / "_report.json").unlink()
    moved = shutil.copytree(tmp_path / "in", tmp_path / "moved")
    monkeypatch.setattr(HostCodec, "decode", None)
    report = run(sorted(moved.iterdir())[:3], context=tiles[3], chunk_size=5, vram_limit="1GB")
    assert statuses(report) == "kept kept kept" and report.ok and len(report.outputs) == 3
    assert Report.load(tmp_path / "out").to_dict() == report.to_dict()


def test_added_and_changed_neighbours(run, tiles, tmp_path):
    run(tiles[:3])
    assert statuses(run(tiles)) == "kept kept done done"
    before = tiles[0].stat()
    patch(tiles[0], 147, "<d", 0.011)
    os.utime(tiles[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert statuses(run(tiles)) == "done done kept kept"
    run(tiles, tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_a_neighbour_that_moved_away(run, tiles):
    run(tiles)
    write_las(tiles[3], street(300)[0] + np.array([500_000, 0, 0]))
    assert statuses(run(tiles)) == "kept kept done done"


def test_fewer_tiles_never_bring_a_seam(run, tiles, tmp_path):
    run(tiles)
    before = contents(tmp_path / "out")
    report = run(tiles[1])
    assert statuses(report) == "kept" and "t00.laz, t02.laz, which this job lacks" in str(report)
    tiles[2].write_bytes(tiles[2].read_bytes()[:-50])
    assert statuses(run(tiles)) == "kept kept failed kept"
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_tile_redone_without_its_neighbours_says_so(run, tiles, overwrite):
    run(tiles)
    if not overwrite:
        patch(tiles[1], 26, "4s", b"edit")
    report = run(tiles[1], overwrite=overwrite)
    assert report.tiles[0]["missing_neighbors"] == ["t00.laz", "t02.laz"] and "has a seam" in str(report)
    assert run(tiles).tiles[1]["status"] == "done"
    write_las(tiles[1], street(300)[0] + np.array([500_000, 0, 0]))
    assert run(tiles[1], overwrite=overwrite).tiles[0]["missing_neighbors"] == []


def test_a_broken_context_tile_matters_only_if_it_borders(run, tiles):
    run(tiles[2])
    tiles[3].write_bytes(tiles[3].read_bytes()[:-50])
    report = run(tiles[0], context=tiles[1:])
    assert report.ok and "t03.laz was not needed" in str(report)
    report = run(tiles[2], context=tiles[3])
    assert [(tile["status"], tile["context"]) for tile in report.tiles] == [("kept", False), ("failed", True)]
    assert report.tiles[0]["missing_neighbors"] == ["t03.laz"]


def test_keys_that_a_later_release_adds_are_ignored(run, tiles, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(provenance, "vars", lambda made: {**vars(made), "added": 1}, raising=False)
        assert Raw(run(tiles[0]).outputs[0]).provenance()["added"] == 1
    assert statuses(run(tiles[0])) == "kept"


def test_a_neighbour_under_a_new_name(run, tiles):
    run(tiles)
    assert statuses(run([*tiles[:3], tiles[3].rename(tiles[3].with_name("v2.laz"))])) == "kept kept kept done"
    other = patch(tiles[3].with_name("v2.laz"), 26, "4s", b"edit").rename(tiles[3].with_name("v3.laz"))
    assert statuses(run([*tiles[:3], other])) == "kept kept done done"


def test_a_namesake_in_the_context_is_missed_too(run, tiles, tmp_path):
    (tmp_path / "context").mkdir()
    run(tiles[0], context=tiles[1].rename(tmp_path / "context" / tiles[0].name))
    assert statuses(run(tiles[0])) == "kept"


def test_a_neighbour_that_can_no_longer_be_cut_brings_no_seam(run, tiles, tmp_path):
    run(tiles)
    before, raw = contents(tmp_path / "out"), Raw(tiles[1])
    patch(tiles[1], raw.start + 8 + raw.length + 8, "<I", 9)
    assert statuses(run(tiles)) == "kept failed kept kept" and contents(tmp_path / "out") == before


def test_failing_to_cut_strips_fails_the_job(run, tiles, monkeypatch):
    def cut_strips(*arguments):
        raise MemoryError("none left")

    monkeypatch.setattr(pipeline, "cut_strips", cut_strips)
    report = run(tiles[:2])
    assert not report.ok and "none left" in str(report)


def test_an_edited_output_is_not_replaced(run, tiles):
    (output,) = run(tiles[0]).outputs
    las = laspy.read(output)
    las.classification[:100] = 6
    las.write(output)
    with pytest.raises(RequestError, match="was edited"):
        run(tiles[0])


def test_cancelling_starts_no_more_tiles(client, tmp_path, monkeypatch):
    tiles, begun, go = row_of_tiles(tmp_path / "in", 12, 30), [], threading.Event()

    def enrich(*arguments, real=pipeline.enrich):
        begun.append(1)
        go.wait(60)
        return real(*arguments)

    monkeypatch.setattr(pipeline, "enrich", enrich)
    monkeypatch.setattr(local, "SETTLING_SECONDS", -1)
    job = submit(tiles, tmp_path / "out", client=client, device="cpu")
    until(lambda: len(begun) == 2)
    job.cancel()
    until(lambda: not client.cluster.scheduler.plugins[scheduler_plugin.NAME].monitor.jobs[job.id].admits_tiles)
    go.set()
    assert len(job.wait().outputs) == len(begun) == 2
    monkeypatch.setattr(pipeline, "find_location", None)  # the footprints were kept
    assert submit(tiles, tmp_path / "out", client=client, device="cpu").wait().ok


def test_outputs_that_are_not_whole_are_redone(run, tiles, tmp_path):
    outputs = run(tiles).outputs
    before = contents(tmp_path / "out")
    outputs[0].write_bytes(before["t00.laz"][:-1])
    outputs[1].write_bytes(b"")
    outputs[2].unlink()
    assert statuses(run(tiles)) == "done done done kept" and contents(tmp_path / "out") == before


def test_other_settings_and_other_files_need_overwrite(run, tiles, tmp_path):
    run(tiles[:2])
    for options, changed in (({"k": 10}, "k"), ({"halo": False}, "halo"), ({"precision": "compact"}, "precision")):
        with pytest.raises(RequestError, match=rf"other settings \({changed}\).*--overwrite"):
            run(tiles[:2], **options)
    shutil.copy(tiles[3], tmp_path / "out")
    with pytest.raises(RequestError, match=r"t03\.laz was not made by"):
        run(tiles)
    assert (tmp_path / "out" / "t03.laz").read_bytes() == tiles[3].read_bytes()
    assert statuses(run(tiles, overwrite=True, resume=True)) == "kept done done done"
    assert statuses(run(tiles, overwrite=True)) == "done done done done"


def test_a_neighbour_found_damaged_only_when_its_strips_are_cut(run, tiles):
    whole, raw = tiles[1].read_bytes(), Raw(tiles[1])
    patch(tiles[1], raw.start + 8 + raw.length + 8, "<I", 9)  # the size of the Z layer
    report = run(tiles)
    assert statuses(report) == "done failed done done"
    assert [tile["missing_neighbors"] for tile in report.tiles] == [["t01.laz"], [], ["t01.laz"], []]
    tiles[1].write_bytes(whole)
    assert statuses(run(tiles)) == "done done done kept"


def test_an_input_that_changes_during_the_job(run, tiles, monkeypatch):
    def cut_and_change(*arguments, real=pipeline.cut_strips):
        cut = real(*arguments)
        if arguments[2].endswith("t03.laz"):
            patch(tiles[3], 26, "4s", b"edit")
        return cut

    with monkeypatch.context() as own:
        own.setattr(pipeline, "cut_strips", cut_and_change)
        report = run(tiles)
    assert report.tiles[3]["status"] == "failed" and "changed while the job ran" in report.tiles[3]["error"]
    assert statuses(run(tiles)) == "kept kept done done"


def test_passing_faults_are_retried_and_lasting_ones_are_not(run, tiles, monkeypatch):
    calls = []

    def flaky(path, digest, real=reader.read_source):
        calls.append(os.path.basename(path))
        if calls[-1] == "t00.laz" and calls.count("t00.laz") < 3:
            raise OSError(errno.ESTALE, "Stale file handle")
        return real(path, digest)

    monkeypatch.setattr(reader, "read_source", flaky)
    monkeypatch.setattr(tasks, "RETRY_PAUSES", (0, 0, 0))
    raw = Raw(tiles[1])
    patch(tiles[1], raw.start + 8 + raw.length, "<I", 9)
    report = run(tiles[:2], halo=False)
    assert statuses(report) == "done failed" and "Stale file handle" in str(report)
    assert (calls.count("t00.laz"), calls.count("t01.laz")) == (3, 1)


def test_a_full_disk_stops_the_job_at_once(run, tmp_path, monkeypatch):
    tiles, calls = row_of_tiles(tmp_path / "in", 30, 50), []

    def full(*arguments):
        calls.append(1)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwritev", full)
    report = run(tiles)
    assert not report.ok and not report.failed and str(report).count("Stopped: The disk of") == 1
    assert len(calls) < 15 and [path.name for path in (tmp_path / "out").iterdir()] == ["_log.jsonl"]


def test_a_job_that_will_not_fit_does_not_start(run, tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 1000))
    with pytest.raises(RequestError, match=r"need about .* has 1\.0 kB free"):
        run(tiles)
    assert not (tmp_path / "out").exists()


def test_an_unwritable_folder(run, tiles):
    with pytest.raises(RequestError, match="not a folder"):
        run(tiles[0], tiles[1] / "out")
    with pytest.raises(RequestError, match=r"cannot be written|free"):
        run(tiles[0], "/proc/lidar-dask")


def test_a_worker_that_cannot_see_a_file_says_so(run, tiles, monkeypatch):
    monkeypatch.setattr(
        reader, "read_source", lambda path, digest, real=reader.read_source: real(path + ".gone", digest)
    )
    report = run(tiles)
    assert "Every worker must see it" in report.to_dict()["stopped"] and not report.failed


def test_a_file_that_is_gone_fails_alone(run, tiles, tmp_path):
    tiles[3].unlink()
    tiles[3].symlink_to(tmp_path / "nowhere")
    assert statuses(run(tiles)) == "done done done failed"


def test_both_dry_runs_check_the_disk_space(tiles, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 1000))
    with pytest.raises(RequestError, match="need about"):
        submit(tiles, tmp_path / "out", dry_run=True)
    assert main(["submit", *map(str, tiles), "-o", str(tmp_path / "out"), "--dry-run"]) == 2
    assert "need about" in capsys.readouterr().err


def test_a_dry_run_writes_nothing(tiles, tmp_path):
    report = submit(tiles, tmp_path / "out", dry_run=True).wait()
    assert statuses(report) == "pending pending pending pending" and report.to_dict()["estimated_bytes"] > 50_000
    assert not (tmp_path / "out").exists() and "_report.json" not in str(report)


def test_a_neighbour_that_touches_only_across_its_lake_is_missed(run, tmp_path):
    """The neighbour's largest box lies beyond the lake, far from this tile."""
    shore, land = street(300)[0], [street(300)[0] + np.array([x, y, 0]) for x in (60_000, 70_000) for y in (0, 9000)]
    lake = write_las(tmp_path / "in" / "a.laz", np.vstack([shore + np.array([3000, 0, 0]), *land]))
    tile = write_las(tmp_path / "in" / "b.laz", shore)
    run(lake)
    assert run(tile).tiles[0]["missing_neighbors"] == ["a.laz"]
    run(tile, tmp_path / "other", context=lake)
    patch(tile, 26, "4s", b"edit")
    assert run(tile, tmp_path / "other").tiles[0]["missing_neighbors"] == ["a.laz"]


@pytest.mark.parametrize("now_at", [0, 500_000], ids=["without its stray", "moved away"])
def test_a_tile_that_is_mended_alone_has_its_old_neighbours_redone(run, tmp_path, now_at):
    far = write_las(tmp_path / "in" / "d.laz", street(300)[0] + np.array([9000, 0, 0]))
    mended = write_las(tmp_path / "in" / "b.laz", np.vstack([street(300)[0], [[9500, 500, -5000]]]))
    run([mended, far])
    write_las(mended, street(300)[0] - np.array([now_at, 0, 0]))
    run(mended, context=far)
    report = run([mended, far])
    assert statuses(report) == "kept done" and "lacks" not in str(report)
    run([mended, far], tmp_path / "fresh")
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


def test_a_cache_that_cannot_be_saved_is_only_a_note(run, tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(LocationCache, "save", Mock(side_effect=OSError(errno.ESTALE, "Stale file handle")))
    monkeypatch.setattr(locations, "SAVE_SECONDS", 0)
    assert run(tiles).ok
    assert str(Report.load(tmp_path / "out")).count("locations could not be saved") == 1


def test_outputs_of_another_revision_of_a_step_are_kept_with_one_note(run, tiles, monkeypatch):
    run(tiles[:2], context=tiles[2], features="above_lowest_3m")
    monkeypatch.setattr(raster_step, "REVISION", raster_step.REVISION + 1)
    report = run(tiles[:3], features="above_lowest_3m")
    assert statuses(report) == "kept kept done" and str(report).count("add --overwrite") == 1
    assert Raw(report.outputs[2]).provenance()["revisions"] == {"rasters": raster_step.REVISION}
    assert "--overwrite" not in str(run(tiles[2], features="above_lowest_3m"))
