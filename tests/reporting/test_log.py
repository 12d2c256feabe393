"""The log in an output folder."""

import errno
import json
import os
from datetime import UTC, datetime

import pandas as pd
import pytest

from lidar_dask import RequestError
from lidar_dask.jobs import tasks
from lidar_dask.reporting import events, log
from lidar_dask.reporting.folder import FolderStatus
from lidar_dask.reporting.records import Status
from lidar_dask.storage.local import LocalFile, LocalStore
from lidar_dask.tiles import pipeline

from ..processes import logged, row_of_tiles, until
from ..test_docs import page
from .test_state import state_of


def write_job(folder, tiles):
    state = state_of([10] * tiles)
    state.start_running({})
    for number in range(tiles):
        state.settle(number, Status.DONE)
    state.end()
    assert log.LogWriter(str(folder), state.id, state.events).close() is None
    return state.id


def test_each_job_appends_its_events(run, tmp_path):
    tiles, out, before = (
        row_of_tiles(tmp_path / "in", 3, 300),
        tmp_path / "out",
        datetime.now(UTC).replace(microsecond=0),
    )
    tiles[2].write_bytes(tiles[2].read_bytes()[:-100])
    first, second = (run(tiles, format="parquet").to_dict()["job"] for _ in range(2))
    entries = logged(out, "job_started", "tile_done", "tile_kept", "tile_failed", "job_ended")
    assert [(own["job"], own["event"]) for own in entries] == [
        *((first, name) for name in ("job_started", "tile_failed", "tile_done", "tile_done", "job_ended")),
        *((second, name) for name in ("job_started", "tile_failed", "tile_kept", "job_ended")),
    ]
    assert all(own["version"] == 1 and before <= datetime.fromisoformat(own["time"]) for own in logged(out))
    assert "damaged" in entries[1]["error"] and entries[-2]["missing_neighbors"] == ["t02.laz"]
    running = [(own["job"], own["kept"]) for own in logged(out, "job_running")]
    assert running == [(first, 0), (first, 0), (second, 1)]  # only the first job begins on provisional outputs
    assert len(pd.read_parquet(out)) == 600


def test_retries_and_whole_tracebacks(run, tmp_path, monkeypatch):
    faults = [OSError(errno.ESTALE, "Stale file handle")] * 2
    calls = {}
    exec("".join(f"def step_{i}(): step_{i + 1}()\n" for i in range(200)) + "def step_200(): {}['root cause']", calls)

    def enrich(executor, meter, task, strips, real=pipeline.enrich):
        if task.name == "t01.laz":
            try:
                calls["step_0"]()
            except KeyError as error:
                raise RuntimeError("first line\nsecond line") from error
        if faults:
            raise faults.pop()
        return real(executor, meter, task, strips)

    monkeypatch.setattr(pipeline, "enrich", enrich)
    monkeypatch.setattr(tasks, "RETRY_PAUSES", (0, 0, 0))
    report = run(row_of_tiles(tmp_path / "in", 2, 30))
    retries, (failure,) = logged(tmp_path / "out", "tile_retried"), logged(tmp_path / "out", "tile_failed")
    assert [(own["tile"], "Stale file handle" in own["cause"]) for own in retries] == [("t00.laz", True)] * 2
    assert failure["error"] == report.failed[0]["error"] and "_log.jsonl" in failure["error"]
    assert all(words in failure["traceback"] for words in ("step_0", "step_99", "root cause", "second line"))


def test_a_log_that_cannot_be_written_costs_only_a_note(run, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    tiles = row_of_tiles(tmp_path / "in", 2, 30)
    run(tiles[0])
    monkeypatch.setattr(LocalStore, "append_lines", full)
    (tmp_path / "out" / "_log.jsonl").write_text(
        json.dumps(logged(tmp_path / "out")[0] | {"time": "2020-01-01"}) + "\n"
    )
    report = run(tiles)
    assert report.ok and "The log could not be written to its end: No space left" in str(report)
    progress = FolderStatus.read(str(tmp_path / "out")).progress
    assert (progress.id, progress.state) == (report.to_dict()["job"], "done")


def test_the_log_catches_up_once_the_disk_has_room(tmp_path, monkeypatch):
    refusals = []

    def write(descriptor, data, real=os.write):
        if b'"event"' not in bytes(data):
            return real(descriptor, data)
        refusals.append(real(descriptor, data[:20]))
        raise OSError(errno.ENOSPC, "No space left on device")

    state = state_of([1])
    writer = log.LogWriter(str(tmp_path), state.id, state.events)
    with monkeypatch.context() as own:
        own.setattr(os, "write", write)
        state.start_running({})
        until(lambda: len(refusals) > 1)
    state.abort("why.")
    assert writer.close() is None
    assert [own["event"] for own in logged(tmp_path)] == ["job_started", "job_running", "job_ended"]


def test_a_link_in_the_logs_place_is_not_followed(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "out" / "_log.jsonl").symlink_to(tmp_path / "notes")
    report = run(row_of_tiles(tmp_path / "in", 1, 30))
    assert report.ok and "The log could not be written" in str(report) and (tmp_path / "notes").read_text() == "mine"


def test_only_the_latest_job_is_read(tmp_path, monkeypatch):
    write_job(tmp_path, 3000)
    path = tmp_path / "_log.jsonl"
    one_job = path.stat().st_size
    path.write_bytes(path.read_bytes() * 30)
    latest, sizes = write_job(tmp_path, 3000), []

    def read(file, offset, size, real=LocalFile.read):
        sizes.append(size)
        return real(file, offset, size)

    monkeypatch.setattr(LocalFile, "read", read)
    monkeypatch.setattr(log, "READ_BYTES", 1000)  # so that many lines lie across two blocks
    progress = log.read_latest_job(str(tmp_path)).progress()
    assert (progress.id, progress.done, progress.state) == (latest, 3000, "done") and sum(sizes) < one_job + 2000


def test_damaged_and_unknown_lines_are_passed_over(tmp_path):
    write_job(tmp_path, 1)
    path = tmp_path / "_log.jsonl"
    path.write_bytes(path.read_bytes()[:-20])  # as a power cut may leave it
    job = write_job(tmp_path, 2)
    done = json.loads(path.read_text().splitlines()[-2])
    changes = [
        {"event": "of a later release"},
        {"points": "ten"},
        {"time": 1},
        {"missing_neighbors": [1]},
        {"job": "x"},
    ]
    with path.open("ab") as file:
        file.write(b"\0\0\xff\n[]\n1\n{}\n" + "".join(json.dumps(done | own) + "\n" for own in changes).encode())
    progress = log.read_latest_job(str(tmp_path)).progress()
    assert (progress.id, progress.done, progress.state) == (job, 2, "done")
    with path.open("a") as file:
        file.write(json.dumps(done | {"version": 2}))
    with pytest.raises(RequestError, match=r"version 2\. Upgrade"):
        log.read_latest_job(str(tmp_path))


def test_every_event_is_documented():
    rows = page("unattended.md").splitlines()
    for name, kind in events.EVENTS.items():
        (row,) = [row for row in rows if row.startswith(f"| `{name}` |")]
        shared = {"time", "number", "tile", *(["worker", "tiles"] if issubclass(kind, events.WorkerEvent) else [])}
        assert [
            key
            for key in kind.__dataclass_fields__.keys() - shared - {"name", "needs_attention"}
            if f"`{key}`" not in row
        ] == []
