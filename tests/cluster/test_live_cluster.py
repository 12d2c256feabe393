"""Clusters that stay up: TLS, several jobs, detaching, cancelling and joining."""

import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import urllib.request

import psutil
import pytest
from distributed import Client, LocalCluster, Security

from lidar_dask import ClusterError, Report, connect, submit
from lidar_dask.reporting.summary import Summary

from ..processes import SLOWLY, cli, contents, group_of, meddling, row_of_tiles, serving, started, until


def status(file, **options):
    return json.loads(cli("status", "--cluster", file, "--json", **options).stdout)


def port(cluster):
    return int(json.loads(cluster.file.read_text())["address"].rpartition(":")[2])


@pytest.mark.slow
def test_a_cluster_is_closed_to_others(tmp_path):
    with serving(tmp_path, "--device", "cpu") as cluster:
        access = json.loads(cluster.file.read_text())
        assert stat.S_IMODE(cluster.file.stat().st_mode) == 0o600 and access["address"].startswith("tls://127.0.0.1:")
        listening = [
            c for process in group_of(cluster) for c in process.net_connections() if c.status == psutil.CONN_LISTEN
        ]
        assert len(listening) >= 4 and {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

        with pytest.raises(OSError, match=r"Timed out|closed"):
            Client(access["address"].replace("tls", "tcp"), timeout=1, set_as_default=False)
        other = Security.temporary()
        strangers = {
            "not those of the cluster": {"certificate": other.tls_ca_file, "key": other.tls_client_key},
            "with credentials": {"key": ""},
        }
        for message, changes in strangers.items():
            (tmp_path / "other.json").write_text(json.dumps(access | changes))
            with pytest.raises(ClusterError, match=message):
                connect(tmp_path / "other.json")
        for route in ("proxy/1/127.0.0.1/", "api/v1", "hardware"):
            with pytest.raises(OSError, match="404"):
                urllib.request.urlopen(access["dashboard"].removesuffix("lidar") + route)

        assert "still running" in cli("cluster", "--cluster", cluster.file).text
        shutil.copy(cluster.file, tmp_path / "stale.json")
        cluster.terminate()
        assert cluster.wait(30) == 0 and not cluster.file.exists() and "Traceback" not in cluster.output()
        until(lambda: not group_of(cluster), 10)
    assert "has stopped" in cli("status", "--cluster", tmp_path / "stale.json").text
    assert "no cluster is ready" in cli("status", "--cluster", cluster.file).text


@pytest.mark.slow
def test_detached_jobs_share_a_cluster_and_can_be_cancelled(run, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 4, 300)
    run(tiles, tmp_path / "calm")
    row_of_tiles(tmp_path / "many", 200, 20)
    with serving(tmp_path, "--device", "cpu", env=meddling(tmp_path / "meddle", SLOWLY)) as cluster:
        sent = cli("submit", "many", "-o", "long", "--no-halo", "--cluster", "cluster.json", "--detach", cwd=tmp_path)
        assert sent.returncode == 0 and "runs on" in sent.text
        again = cli(
            "submit",
            tiles[0],
            "-o",
            tmp_path / "long",
            "--no-halo",
            "--overwrite",
            "--cluster",
            cluster.file,
            "--detach",
        )
        assert again.returncode == 2 and "Another job" in again.text
        with connect(cluster.file) as client:
            job = submit(tiles, tmp_path / "short", client=client, detach=True)
            report = job.wait(120)
        assert (
            job.done()
            and job.wait() is report
            and job.progress().keys() == Summary.of_report(report).progress().to_dict().keys()
        )
        assert report.ok and contents(tmp_path / "short") == contents(tmp_path / "calm")

        long, short = status(cluster.file)["jobs"]
        assert (long["state"], short["state"]) == ("running", "done") and long["points_per_second"] > 0
        both = json.loads(cli("status", tmp_path / "long", "--cluster", cluster.file, "--json").stdout)
        assert [(own["id"], own["state"]) for own in both["jobs"]] == [(long["id"], "running")] and both["workers"]
        (tmp_path / "job.yaml").write_text(f"cluster: {cluster.file}\nk: 10\n")
        assert cli("cancel", "--config", tmp_path / "job.yaml").returncode == 0
        until((tmp_path / "long" / "_report.json").exists)
        assert "cancelled" in str(Report.load(tmp_path / "long")) and 0 < len(contents(tmp_path / "long")) < 200
        assert f"Job {long['id']}: stopped" in cli("status", "--cluster", cluster.file).text
        assert cli("cancel", long["id"], "--cluster", cluster.file).returncode == 2

        with connect(cluster.file) as client:
            orphan = submit(tmp_path / "many", tmp_path / "cut", client=client, detach=True, halo=False)
        with pytest.raises(ClusterError, match="client is closed"):
            orphan.wait()
        by_file = submit(tiles[0], tmp_path / "by_file", cluster=cluster.file, detach=True)
        assert by_file.wait(120).ok
        assert not [own for own in psutil.Process().net_connections() if own.raddr and own.raddr.port == port(cluster)]
        os.killpg(cluster.pid, signal.SIGINT)
        assert cluster.wait(30) == 0 and "Traceback" not in cluster.output()
        assert "cluster was stopped" in str(orphan.wait()) and orphan.progress()["state"] == "stopped"


@pytest.mark.slow
def test_a_joined_worker_gives_the_same_bytes(run, real_device, tmp_path):
    tiles = row_of_tiles(tmp_path / "in", 12, 20_000)
    run(tiles, tmp_path / "calm", device=real_device)
    options = ["--device", real_device, "--tiles-in-flight", 1, "--vram-limit", "1GB"]
    slowly = meddling(tmp_path / "meddle", SLOWLY)
    with (
        serving(tmp_path, *options, env=slowly) as cluster,
        started("worker", "--cluster", cluster.file, *options, log=tmp_path / "worker.log", env=slowly) as worker,
    ):
        until(lambda: "Joined" in worker.output(), process=worker)
        assert cli("submit", tmp_path / "in", "-o", tmp_path / "out", "--cluster", cluster.file).returncode == 0
        report, workers = Report.load(tmp_path / "out"), status(cluster.file)["workers"]
        assert {tile["worker"] for tile in report.tiles} == {own["address"] for own in workers} and len(workers) == 2
        assert {tile["engine"] for tile in report.tiles} == {real_device}
        assert all(own["gpu"] is None if real_device == "cpu" else own["gpu"]["pool_bytes"] == 10**9 for own in workers)
        assert contents(tmp_path / "out") == contents(tmp_path / "calm")
        cluster.terminate()
        assert worker.wait(60) == 0 and "Traceback" not in worker.output()


@pytest.mark.slow
def test_a_lost_cluster_ends_the_job(tmp_path):
    row_of_tiles(tmp_path / "in", 60, 20)
    with (
        serving(tmp_path, "--device", "cpu", env=meddling(tmp_path / "meddle", SLOWLY)) as cluster,
        started(
            "submit", tmp_path / "in", "-o", tmp_path / "out", "--cluster", cluster.file, log=tmp_path / "log"
        ) as job,
    ):
        until(lambda: contents(tmp_path / "out"), process=job)
        os.killpg(cluster.pid, signal.SIGKILL)
        assert job.wait(90) == 1 and "cluster went away" in job.output() and "Traceback" not in job.output()


@pytest.mark.slow
def test_a_client_of_the_users_own(run, tmp_path, monkeypatch):
    run(row_of_tiles(tmp_path / "in", 3, 300), tmp_path / "calm")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster, set_as_default=False) as client:
        monkeypatch.chdir(tmp_path)
        job = submit("in/*.laz", client=client, device="cpu")
        monkeypatch.chdir("/")
        with pytest.raises(TimeoutError):
            job.wait(0.5)
        cluster.scale(1)  # as with dask-jobqueue, the workers come later
        assert job.wait().ok and job.done() and "3/3 tiles" in job._repr_html_() and client.status == "running"
    assert contents(tmp_path / "enriched") == contents(tmp_path / "calm")


@pytest.fixture
def two_hosts():
    """Command prefixes for two network namespaces, each with an eth0, joined to each other and to nothing else."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root and iproute2, to make network namespaces")
    names = [f"lidar-dask-{os.getpid()}-{number}" for number in (1, 2)]
    steps = [f"netns add {name}" for name in names] + [
        f"-n {names[0]} link add eth0 type veth peer name eth0 netns {names[1]}"
    ]
    for number, name in enumerate(names, 1):
        steps += [
            f"-n {name} {step}"
            for step in (f"addr add 192.0.2.{number}/24 dev eth0", "link set eth0 up", "link set lo up")
        ]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.slow
def test_workers_on_two_hosts(run, two_hosts, tmp_path):
    run(row_of_tiles(tmp_path / "in", 10, 300), tmp_path / "calm")
    options, slowly = ["--device", "cpu", "--interface", "eth0"], meddling(tmp_path / "meddle", SLOWLY)
    with (
        serving(tmp_path, *options, prefix=two_hosts[0], env=slowly) as cluster,
        started(
            "worker", "--cluster", cluster.file, *options, log=tmp_path / "worker.log", prefix=two_hosts[1], env=slowly
        ) as worker,
    ):
        until(lambda: "Joined" in worker.output(), process=worker)
        result = cli("submit", tmp_path / "in", "-o", tmp_path / "out", "--cluster", cluster.file, prefix=two_hosts[1])
        assert result.returncode == 0 and "Dashboard: http://127.0.0.1:" in result.text
    assert {tile["worker"].split(":")[1] for tile in Report.load(tmp_path / "out").tiles} == {
        "//192.0.2.1",
        "//192.0.2.2",
    }
    assert contents(tmp_path / "out") == contents(tmp_path / "calm")


def test_importing_touches_neither_cuda_nor_dask():
    code = (
        "import sys, lidar_dask; lidar_dask.compute_features; print({'cupy', 'rmm', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
