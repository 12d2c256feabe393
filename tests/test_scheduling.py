"""How tasks and strips move through a cluster, and what happens when they go astray."""

import os
from collections import Counter
from contextlib import suppress

import lazrs
import pytest

from lidar_dask import RequestError, start_cluster, submit, tile
from lidar_dask.bench import simulation
from lidar_dask.service import graph, shelf, window
from lidar_dask.service.job import start
from lidar_dask.service.plan import make_plan
from lidar_dask.settings import Settings

from .clouds import street, write_las
from .processes import contents, row_of_tiles, until


def test_strips_are_released_as_the_job_moves_on(client, tmp_path):
    job = submit(row_of_tiles(tmp_path / "in", 60, 30), tmp_path / "out", client=client, device="cpu")
    held = []
    while not job.done():
        held.append(sum(len(worker.data) for worker in list(client.cluster.workers.values())))
        with suppress(TimeoutError):
            job.wait(0.01)
    assert job.wait().ok and 0 < max(held) < 25
    until(lambda: not client.cluster.scheduler.tasks, 10)


def test_lost_strips_are_cut_again(run, tmp_path, monkeypatch):
    tiles = row_of_tiles(tmp_path / "in", 4, 300)
    assert "cut again" not in str(run(tiles, tmp_path / "calm"))
    monkeypatch.setattr(shelf, "fetch", lambda worker, keys, number, real=shelf.fetch: real(worker, keys[1:], number))
    report = run(tiles)
    assert report.ok and "cut again" in str(report)
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")


def test_a_fault_in_a_batch_fails_only_its_tile(run, tmp_path, monkeypatch):
    calls = Counter()

    def locate(pipeline, meter, path, known, real=tile.locate):
        calls[os.path.basename(path)] += 1
        if path.endswith("t01.laz"):
            raise ZeroDivisionError("by zero")
        return real(pipeline, meter, path, known)

    monkeypatch.setattr(tile, "locate", locate)
    monkeypatch.setattr(graph, "THREADS_PER_LOCATED", 1)
    report = run(row_of_tiles(tmp_path / "in", 16, 30))
    assert calls["t00.laz"] == 2, "it should have shared a task with the faulty tile"
    assert len(report.outputs) == 15 and "Unexpected ZeroDivisionError" in report.failed[0]["error"]


def test_a_result_that_cannot_be_fetched_at_first(run, client, tmp_path, monkeypatch):
    failures = [TimeoutError(), TimeoutError()]

    def gather(*arguments, real=client.gather, **options):
        if failures:
            raise failures.pop()
        return real(*arguments, **options)

    monkeypatch.setattr(client, "gather", gather)
    assert len(run(row_of_tiles(tmp_path / "in", 3, 30)).outputs) == 3 and not failures


def test_our_own_cluster_without_workers_ends_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(window, "RESTART_SECONDS", 0.5)
    with start_cluster(device="cpu", dashboard_address="127.0.0.1:0") as client:
        client.cluster.scale(0)
        until(lambda: not client.nthreads())
        report = submit(row_of_tiles(tmp_path / "in", 2, 30), tmp_path / "out", client=client).wait(30)
    assert not report.ok and "did not start again" in str(report)


def test_outputs_that_appear_after_planning_are_not_replaced(run, client, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 2, 30)
    plan = make_plan(tiles, Settings.of({"output": tmp_path / "out", "k": 5}))
    run(tiles)
    with pytest.raises(RequestError, match="other settings"):
        start(plan, client)
    assert run(tiles).ok  # so the folder was released


def test_a_tile_of_format_3_is_decoded_three_times_at_most(run, tmp_path, monkeypatch):
    decoded = []

    def decompress(data, settings, records, *rest, real=lazrs.decompress_points_with_chunk_table):
        real(data, settings, records, *rest)
        decoded.append(len(records) // 34)

    monkeypatch.setattr(lazrs, "decompress_points_with_chunk_table", decompress)
    steps = street(500)[0]
    paths = [write_las(tmp_path / f"{i}.laz", steps + i * 3000, point_format=3) for i in (0, 1)]
    assert run(paths).ok and 2 * 1000 <= sum(decoded) <= 3 * 1000


def test_the_simulation(monkeypatch):
    for name, value in {"SURVEY": (4, 3), "NODES": 2, "WORKERS_PER_NODE": 1, "ENRICH_SECONDS": 0.1}.items():
        monkeypatch.setattr(simulation, name, value)
    lines = list(simulation.simulate(None))
    assert len(lines) == 2 and all("12 tiles" in line and "on 2 workers" in line for line in lines)
