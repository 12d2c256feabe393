"""How tasks and strips move through a cluster, and what happens when they go astray."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache

import lazrs
import pytest

from lidar_dask import RequestError, start_cluster, submit
from lidar_dask.bench import simulation
from lidar_dask.cluster import compat, isolation, scheduler_plugin
from lidar_dask.compute import executor
from lidar_dask.jobs import halo_exchange, submitter, sweep, tasks
from lidar_dask.jobs.submit import start
from lidar_dask.machine.metrics import Meter
from lidar_dask.planning.plan import make_plan
from lidar_dask.products.features import Features
from lidar_dask.spec.settings import Settings
from lidar_dask.tiles import pipeline
from lidar_dask.tiles.location import Location

from ..clouds import street, write_las
from ..processes import contents, row_of_tiles, until, without_bounds


@pytest.mark.parametrize(("in_task", "count"), [(1, 60), pytest.param(3, 120, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_strips_are_released_as_the_job_moves_on(client, tmp_path, monkeypatch, in_task, count):
    monkeypatch.setattr(sweep, "MOST_TILES_IN_TASK", in_task)
    monkeypatch.setattr(sweep, "FEWEST_BLOCKS", 1)
    job = submit(row_of_tiles(tmp_path / "in", count, 30), tmp_path / "out", client=client, device="cpu")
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
    monkeypatch.setattr(
        halo_exchange,
        "fetch",
        lambda worker, holders, number, real=halo_exchange.fetch: real(worker, dict([*holders.items()][1:]), number),
    )
    report = run(tiles)
    assert report.ok and "cut again" in str(report)
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")


def test_a_worker_that_does_not_answer_is_not_waited_for(client, monkeypatch):
    monkeypatch.setattr(halo_exchange, "ANSWER_SECONDS", 0.2)
    (worker,) = client.cluster.workers.values()
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        assert halo_exchange.fetch(worker, {"strips": [f"tcp://127.0.0.1:{frozen.getsockname()[1]}"]}, 0) == {}


def test_a_task_that_outlives_its_job_replaces_nothing(client, run, tmp_path, monkeypatch):
    tiles, begun, go, ended = row_of_tiles(tmp_path / "in", 1, 30), *(threading.Event() for _ in range(3))

    def late(*arguments, real=pipeline.enrich):
        begun.set()
        go.wait(60)
        try:
            return real(*arguments)
        finally:
            ended.set()

    with monkeypatch.context() as own:
        own.setattr(pipeline, "enrich", late)
        job = submit(tiles, tmp_path / "out", client=client, device="cpu", k=5)
        assert begun.wait(60)
    job.driver.stop("interrupted.", at_once=True)
    assert not job.wait().ok and run(tiles).ok
    before = contents(tmp_path / "out")
    go.set()
    assert ended.wait(60) and contents(tmp_path / "out") == before


def test_jobs_are_isolated_in_turn_to_run_their_suspects(monkeypatch):
    own = isolation.Isolation()
    steps = [  # job, alone, busy, and whether it may start tasks
        ("a", False, False, True),
        ("b", False, True, True),
        ("a", True, False, False),
        ("b", True, True, False),
        ("a", True, False, False),
        ("b", True, False, False),
        ("a", True, False, True),
        ("c", False, False, False),
        ("a", False, False, False),
        ("b", True, False, True),
        ("b", False, False, True),
        ("c", True, False, False),
    ]
    assert [(*step[:3], own.ask(*step[:3])) for step in steps] == steps
    monkeypatch.setattr(isolation, "SILENT_SECONDS", 0)
    assert own.ask("c", True, False)


@pytest.fixture
def keys(monkeypatch):
    """Of the tasks that are submitted. Each is a step, a serial number and tiles. Short jobs get blocks too."""
    submitted = []

    def submit(client, calls, *rest, real=compat.submit):
        submitted.extend(calls)
        return real(client, calls, *rest)

    monkeypatch.setattr(compat, "submit", submit)
    monkeypatch.setattr(sweep, "FEWEST_BLOCKS", 1)
    return submitted


def blocks(keys, step):
    return [key[2:] for key in keys if key[0].startswith(step)]


@pytest.mark.parametrize("step", ["locate", "cut_strips", "enrich"])
def test_a_fault_in_a_block_fails_only_its_tile(run, tmp_path, monkeypatch, keys, step):
    real, tiles = getattr(pipeline, step), row_of_tiles(tmp_path / "in", 16, 30)

    def faulty(executor, meter, what, *rest):
        if getattr(what, "path", what).endswith("t01.laz"):
            raise ZeroDivisionError("by zero")
        return real(executor, meter, what, *rest)

    monkeypatch.setattr(pipeline, step, faulty)
    monkeypatch.setattr(sweep, "THREADS_PER_LOCATED", 1)
    report = run(without_bounds(tiles) if step == "locate" else tiles)
    assert any(1 in block and len(block) > 1 for block in blocks(keys, step)), "it should have shared a task"
    assert len(report.outputs) == 15 and "Unexpected ZeroDivisionError" in report.failed[0]["error"]


def test_small_tiles_share_tasks_and_get_the_same_outputs(run, tmp_path, monkeypatch, keys):
    tiles = row_of_tiles(tmp_path / "in", 20, 30)
    report = run(tiles)
    assert report.ok and "cut again" not in str(report)
    for step in ("cut_strips", "enrich"):
        sizes = list(map(len, blocks(keys, step)))
        assert sum(sizes) == 20 and max(sizes) > 4 and sizes[-1] == 1
    keys.clear()
    monkeypatch.setattr(sweep, "POINTS_PER_THREAD", 29)  # so that two tiles are too many for two threads
    assert run(tiles, tmp_path / "singly").ok and len(keys) == 40
    assert contents(tmp_path / "out") == contents(tmp_path / "singly")


def test_a_cancelled_job_begins_no_more_tiles_of_a_block(client, tmp_path, monkeypatch, keys):
    begun, go = [], threading.Event()

    def enrich(executor, meter, task, strips, real=pipeline.enrich):
        begun.append(task.name)
        go.wait(60)
        return real(executor, meter, task, strips)

    monkeypatch.setattr(pipeline, "enrich", enrich)
    job = submit(row_of_tiles(tmp_path / "in", 16, 30), tmp_path / "out", client=client, device="cpu", halo=False)
    until(lambda: len(begun) == 2)
    assert len(scheduler_plugin.halt(client, job.id)) == 2 and len(blocks(keys, "enrich")[0]) == 8
    go.set()
    assert len(job.wait(60).outputs) == 2 and set(contents(tmp_path / "out")) == set(begun) and len(begun) == 2


def test_a_result_that_cannot_be_fetched_at_first(run, tmp_path, monkeypatch):
    failures = [TimeoutError(), TimeoutError()]

    def call_scheduler(caller, operation, *arguments, real=compat.call_scheduler):
        if failures and operation.endswith("receipts"):
            raise failures.pop()
        return real(caller, operation, *arguments)

    monkeypatch.setattr(compat, "call_scheduler", call_scheduler)
    assert len(run(row_of_tiles(tmp_path / "in", 3, 30)).outputs) == 3 and not failures


@pytest.mark.slow
def test_our_own_cluster_without_workers_ends_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(submitter, "RESTART_SECONDS", 0.5)
    with start_cluster(device="cpu", dashboard_address="127.0.0.1:0") as client:
        client.cluster.scale(0)
        until(lambda: not client.nthreads())
        report = submit(row_of_tiles(tmp_path / "in", 2, 30), tmp_path / "out", client=client).wait(30)
    assert not report.ok and "did not start again" in str(report)


def test_outputs_that_appear_after_planning_are_not_replaced(run, client, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 2, 30)
    plan = make_plan(tiles, Features(Settings.of({"output": tmp_path / "out", "k": 5})))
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


@pytest.mark.slow
def test_the_simulation(monkeypatch):
    for name, value in {"SURVEY": (4, 3), "NODES": 2, "WORKERS_PER_NODE": 1, "ENRICH_SECONDS": 0.1}.items():
        monkeypatch.setattr(simulation, name, value)
    lines = list(simulation.simulate(None))
    assert len(lines) == 3 and all("12 tiles" in line and "on 2 workers" in line for line in lines)


def test_a_workers_threads_share_one_executor_and_so_one_budget(monkeypatch):
    monkeypatch.setattr(executor, "_engine", lambda *arguments: time.sleep(0.05))
    monkeypatch.setattr(tasks, "_executor_of", lru_cache(executor.Executor))
    settings = Settings(device="cpu", vram_limit=10**9)
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda _: tasks._executor(settings, settings.recipe()), range(8)))
    assert len(set(made)) == 1


def test_the_simulation_can_cut_a_strip_again():
    neighbours = {7: [simulation._box(3, 1)], 8: [simulation._box(3, 2)]}
    cut = simulation.Sleepers(0.01).cut_strips(None, Meter(), "/2_1.laz", Location("a", []), neighbours, False)
    assert [len(cut.strips[number]) for number in neighbours] == [26_000, 260]
