"""However a job ends, its state ends with it, and it leaves a report."""

import asyncio
import signal
import time
from unittest.mock import Mock

import pytest

from lidar_dask import ClusterError, Report, connect, submit
from lidar_dask.cluster import scheduler_plugin
from lidar_dask.errors import TileError
from lidar_dask.jobs import halo_exchange
from lidar_dask.jobs import pipeline as job_pipeline
from lidar_dask.tiles import pipeline

from ..processes import SLOWLY, contents, logged, meddling, row_of_tiles, serving, started, until


@pytest.mark.parametrize(("detach", "raised"), [(False, ZeroDivisionError), (True, ClusterError)])
def test_an_exception_in_the_driver(run, client, tmp_path, monkeypatch, detach, raised):
    tiles = row_of_tiles(tmp_path / "in", 2, 30)
    with monkeypatch.context() as own:
        own.setattr(job_pipeline, "lay_out", lambda *arguments: 1 / 0)
        job = submit(tiles, tmp_path / "out", client=client, device="cpu", detach=detach)
        with pytest.raises(raised, match="division by zero"):
            job.wait(60)
    assert job.done() and job.progress()["state"] == "stopped"
    assert scheduler_plugin.status(client).jobs[job.id].progress.state == "stopped"
    report = Report.load(tmp_path / "out")
    assert not report.ok and "ZeroDivisionError" in str(report) and "in run_job" in report.to_dict()["traceback"]
    assert logged(tmp_path / "out", "job_ended")[0]["traceback"] == report.to_dict()["traceback"]
    assert run(tiles).ok


def test_a_job_that_gets_no_cluster_says_so_in_its_log(tmp_path):
    with pytest.raises(ClusterError):
        submit(row_of_tiles(tmp_path / "in", 1, 30), tmp_path / "out", cluster=tmp_path / "none.json")
    assert "no cluster is ready" in logged(tmp_path / "out", "job_ended")[0]["stopped"]


def test_a_tile_that_is_done_and_then_fails_to_give_strips(client, tmp_path, monkeypatch):
    tiles = row_of_tiles(tmp_path / "in", 2, 30)

    def fetch(worker, holders, number, real=halo_exchange.fetch):
        """The second tile finds its strips lost, and cannot cut them again."""
        if number == 0:
            return real(worker, holders, number)
        until(lambda: job.progress()["done"])
        monkeypatch.setattr(pipeline, "cut_strips", Mock(side_effect=TileError("It cannot be cut.")))
        return {}

    monkeypatch.setattr(halo_exchange, "fetch", fetch)
    job = submit(tiles, tmp_path / "out", client=client, device="cpu")
    assert [tile["status"] for tile in job.wait(60).tiles] == ["failed", "done"]
    assert job.progress()["points_done"] == scheduler_plugin.status(client).jobs[job.id].progress.points_done == 30


def test_a_result_on_a_frozen_worker_holds_up_no_other(client, tmp_path, monkeypatch):
    (worker,) = client.cluster.workers.values()

    async def frozen(*arguments, **options):
        await asyncio.sleep(600)

    monkeypatch.setitem(worker.handlers, "get_data", frozen)  # through which Dask fetches any result
    job = submit(row_of_tiles(tmp_path / "in", 12, 30), tmp_path / "out", client=client, device="cpu", halo=False)
    assert len(job.wait(60).outputs) == 12


@pytest.mark.slow
def test_a_stalled_scheduler_is_ridden_out(run, tmp_path):
    run(row_of_tiles(tmp_path / "in", 10, 30), tmp_path / "calm")
    command = ["submit", tmp_path / "in", "-o", tmp_path / "out", "--cluster", tmp_path / "cluster.json"]
    with (
        serving(tmp_path, "--device", "cpu", env=meddling(tmp_path / "meddle", SLOWLY)) as cluster,
        started(*command, log=tmp_path / "log") as job,
        connect(cluster.file) as client,
    ):
        until(lambda: contents(tmp_path / "out"), process=job)
        detached = submit(tmp_path / "in", tmp_path / "detached", client=client, detach=True)
        cluster.send_signal(signal.SIGSTOP)
        time.sleep(15)  # longer than a connection may take
        assert job.poll() is None, job.output()
        cluster.send_signal(signal.SIGCONT)
        assert job.wait(120) == 0 and "Traceback" not in job.output(), job.output()
        assert detached.wait(120).ok
    assert not logged(tmp_path / "out", "worker_frozen", "worker_lost")
    assert contents(tmp_path / "out") == contents(tmp_path / "detached") == contents(tmp_path / "calm")
