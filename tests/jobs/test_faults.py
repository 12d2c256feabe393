"""Faults, with real processes."""

import os
import signal
import time

import numpy as np
import pytest

from lidar_dask import Report, connect, submit
from lidar_dask.jobs import sweep
from lidar_dask.planning import location_cache
from lidar_dask.planning.plan import make_plan
from lidar_dask.products.features import Features
from lidar_dask.reporting.folder import FolderStatus
from lidar_dask.spec.settings import Settings
from lidar_dask.tiles.location import Location

from ..processes import (
    SLOWLY,
    cli,
    contents,
    group_of,
    logged,
    meddling,
    row_of_tiles,
    serving,
    started,
    until,
)

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.fixture
def job(run, tmp_path):
    """The command, and the outputs of an undisturbed run."""
    run(row_of_tiles(tmp_path / "in", 8), tmp_path / "calm")
    return ["submit", tmp_path / "in", "-o", tmp_path / "out", "--device", "cpu"], contents(tmp_path / "calm")


def assert_tidy(folder, expected):
    assert contents(folder) == expected
    assert {path.name for path in folder.iterdir()} - {location_cache.FILE_NAME} == {
        *expected,
        "_report.json",
        "_log.jsonl",
    }


@pytest.mark.slow
def test_a_worker_killed_in_mid_tile(job, tmp_path):
    """It claims to keep its tiles, as a GPU's does, so their tasks ask for a worker that is then gone."""
    code = f"""
from lidar_dask.engines.base import Session
Session.keep = lambda *arguments: True
if (task, name) == ("enrich", "t03.laz") and not (here / "died").exists():
    (here / "died").touch()
    os.fsync = lambda descriptor: {KILL}
"""
    result = cli(*job[0], env=meddling(tmp_path / "meddle", code))
    assert result.returncode == 0 and (tmp_path / "meddle" / "died").exists(), result.text
    assert_tidy(tmp_path / "out", job[1])
    lost, back = logged(tmp_path / "out", "worker_lost", "worker_back")
    assert "t03.laz" in lost["tiles"] and back["replaces"] == lost["worker"] != back["worker"]
    assert "t03.laz" in [entry["tile"] for entry in logged(tmp_path / "out", "tile_retried")]
    assert f"Worker {lost['worker']} was lost" in result.text and "Done:" not in result.text


@pytest.mark.parametrize("tasks", [("enrich",), ("cut_strips",), ("locate",)])
@pytest.mark.slow
def test_a_tile_that_always_kills_its_worker(job, tmp_path, tasks):
    if "locate" in tasks:  # it is a step of its own for a tile that has been seen before, and touched since
        (tmp_path / "out").mkdir()
        plan = make_plan([tmp_path / "in"], Features(Settings(output=str(tmp_path / "out"))))
        location_cache.LocationCache(plan).save({3: Location("old", [plan.tiles[3].claimed_box], stamp="old")}, True)
    result = cli(*job[0], env=meddling(tmp_path / "meddle", f"if name == 't03.laz' and task in {tasks}: {KILL}"))
    report = Report.load(tmp_path / "out")
    assert result.returncode == 1 and "Failed: t03.laz: It killed its worker" in result.text
    assert len(report.failed) == 1 and len(report.outputs) == 7
    assert any(own["tile"] == "t03.laz" and "alone" in own["cause"] for own in logged(tmp_path / "out", "tile_retried"))
    seamed = {name for name, data in contents(tmp_path / "out").items() if data != job[1][name]}
    assert seamed == (set() if tasks == ("enrich",) else {"t02.laz", "t04.laz"})
    assert seamed == {os.path.basename(tile["input"]) for tile in report.tiles if tile["missing_neighbors"]}


@pytest.mark.slow
def test_a_killing_tile_takes_none_of_its_block_with_it(job, tmp_path, monkeypatch):
    env = meddling(tmp_path / "meddle", f"if (task, name) == ('enrich', 't01.laz'): {KILL}")
    monkeypatch.setenv("PYTHONPATH", env["PYTHONPATH"])
    monkeypatch.setattr(sweep, "FEWEST_BLOCKS", 1)
    report = submit(tmp_path / "in", tmp_path / "out", device="cpu", workers=1, tiles_in_flight=1).wait(200)
    assert [tile["name"] for tile in report.failed] == ["t01.laz"] and "killed its worker" in report.failed[0]["error"]
    assert contents(tmp_path / "out") == {name: data for name, data in job[1].items() if name != "t01.laz"}
    assert "t00.laz" in [own["tile"] for own in logged(tmp_path / "out", "tile_retried") if "alone" in own["cause"]]


@pytest.mark.slow
def test_a_fatal_tile_takes_none_of_another_job_with_it(tmp_path):
    fatal, good = (row_of_tiles(tmp_path / name, 1, 30)[0].rename(tmp_path / f"{name}.laz") for name in ("bad", "good"))
    env = meddling(tmp_path / "meddle", f"time.sleep(3 if name == 'good.laz' else 0.5)\nif name == 'bad.laz': {KILL}")
    with (
        serving(tmp_path, "--device", "cpu", "--tiles-in-flight", 2, env=env) as cluster,
        connect(cluster.file) as client,
    ):
        jobs = [submit(path, path.with_suffix(".out"), client=client) for path in (good, fatal)]
        assert [job.wait(200).ok for job in jobs] == [True, False]


@pytest.mark.slow
def test_the_whole_job_killed_at_random_moments(job, tmp_path):
    rng, out = np.random.default_rng(0), tmp_path / "out"
    slow_disk = meddling(tmp_path / "meddle", "os.fsync = lambda descriptor: time.sleep(0.3)")
    for _ in range(3):
        before = set(out.glob(".*partial"))
        with started(*job[0], log=tmp_path / "log", env=slow_disk) as process:
            until(lambda before=before: set(out.glob(".*partial")) - before, process=process)
            time.sleep(rng.uniform(0, 0.6))
            os.killpg(process.pid, signal.SIGKILL)
        assert contents(out).items() <= job[1].items()
    assert FolderStatus.read(str(out)).progress.state == "killed" and len(logged(out, "job_started")) == 3
    assert cli(*job[0]).returncode == 0
    assert_tidy(out, job[1])


@pytest.mark.slow
def test_workers_do_not_outlive_a_killed_client(job, tmp_path):
    with started(*job[0], log=tmp_path / "log", env=meddling(tmp_path / "meddle", SLOWLY)) as process:
        until(lambda: contents(tmp_path / "out"), process=process)
        process.kill()
        assert until(lambda: not group_of(process), 20)


@pytest.mark.slow
def test_ctrl_c(job, tmp_path):
    stuck = meddling(tmp_path / "meddle", "time.sleep(600 * (task == 'enrich' and name > 't01.laz'))")
    with started(*job[0], "--tiles-in-flight", 8, log=tmp_path / "log", env=stuck) as process:
        until(lambda: len(contents(tmp_path / "out")) == 2, process=process)
        second = cli(*job[0])
        assert second.returncode == 2 and "Another job is writing" in second.text
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130
        until(lambda: not group_of(process), 5)
        assert "run the same command again" in process.output() and "Traceback" not in process.output()
    assert len(Report.load(tmp_path / "out").outputs) == 2
    stopping, ended = logged(tmp_path / "out", "job_stopping", "job_ended")
    assert stopping["reason"] == ended["stopped"] == "interrupted."
    assert "6 tiles done" in cli(*job[0]).text
    assert_tidy(tmp_path / "out", job[1])


@pytest.mark.gpu
def test_a_ruined_cuda_context(run, tmp_path):
    run(row_of_tiles(tmp_path / "in"), tmp_path / "calm", device="gpu")
    code = """
if (task, name) == ("enrich", "t03.laz") and not (here / "died").exists():
    import cupy
    (here / "died").touch()
    cupy.RawKernel('extern "C" __global__ void fail() { __trap(); }', "fail")((1,), (1,), ())
"""
    result = cli(
        "submit",
        tmp_path / "in",
        "-o",
        tmp_path / "out",
        "--vram-limit",
        "2GB",
        env=meddling(tmp_path / "meddle", code),
    )
    assert result.returncode == 0 and (tmp_path / "meddle" / "died").exists(), result.text
    assert_tidy(tmp_path / "out", contents(tmp_path / "calm"))
