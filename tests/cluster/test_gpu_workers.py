"""Workers of the GPU engine: on a real GPU, and with the real dask-cuda on imagined hosts."""

import json
import os
import subprocess
import sys
import urllib.request

import pytest

from lidar_dask import Report, connect, start_cluster

from ..hosts import GB, card, environment, needs_dask_cuda, pool_on, uuid_of
from ..processes import SLOWLY, cli, contents, meddling, row_of_tiles, serving, started, until

ALLOWED = sorted(os.sched_getaffinity(0))
LIMITS = {"LIDAR_DASK_THREADS": "2", "LIDAR_DASK_HOST_MEMORY": "8GB"}
MIG = [card(slices=[card(40, name="A100 MIG 3g.40gb"), None, card(10, name="A100 MIG 1g.10gb")])]
MIG_SHARES = [[uuid_of(0, place), pool_on(size), 1, ALLOWED, 4 * GB] for place, size in ((0, 40), (2, 10))]

SHARE = """
def share(dask_worker):
    import os, cupy, rmm
    from lidar_dask.machine import host

    resource = rmm.mr.get_current_device_resource()
    array = cupy.empty(1000, "u1")
    assert resource.get_allocated_bytes() == array.nbytes and dask_worker.nanny
    manager = dask_worker.memory_manager
    assert manager.memory_limit == host.memory() and not manager.memory_pause_fraction
    pool, pinned = resource.upstream_mr.pool_size(), sorted(os.sched_getaffinity(0))
    return [os.environ["CUDA_VISIBLE_DEVICES"], pool, host.cores(), pinned, host.memory()]

def shares(client, workers=None):
    return sorted(client.run(share, workers=workers).values())
"""


def shares_of(client, workers):
    """The device, pool, cores, affinity and memory that each worker finds itself with."""
    names = {"__name__": "__main__"}  # so that the function itself travels, and not its name
    exec(SHARE, names)
    return names["shares"](client, list(workers))


def own_and_joined(folder, own_options, env):
    """The shares of a cluster's own GPU workers, and of those that then join it from the same host."""
    with serving(folder, *own_options, env=env) as cluster, connect(cluster.file) as client:
        first = client.nthreads().keys()
        own = [] if "cpu" in own_options else shares_of(client, first)
        with started("worker", "--cluster", cluster.file, log=folder / "worker.log", env=env) as worker:
            until(lambda: "Joined. GPU engine" in worker.output(), process=worker)
            joined = shares_of(client, client.nthreads().keys() - first)
    assert worker.returncode == cluster.returncode == 0 and "Traceback" not in worker.output() + cluster.output()
    return own, joined


def run_script(code, env):
    """Returns what it prints, as JSON."""
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@needs_dask_cuda
@pytest.mark.slow
def test_mig_slices_join_a_cpu_cluster_in_their_container(tmp_path):
    assert own_and_joined(tmp_path, ["--device", "cpu"], environment(MIG, **LIMITS)) == ([], MIG_SHARES)


@needs_dask_cuda
@pytest.mark.slow
def test_wsl2(tmp_path):
    own, joined = own_and_joined(tmp_path, [], environment([card(12, 11, junk_name=True)], **LIMITS))
    assert own == joined == [[uuid_of(0), pool_on(11), 2, ALLOWED, 8 * GB]]


@needs_dask_cuda
@pytest.mark.skipif(len(ALLOWED) < 2, reason="needs two cores, to stand for two sockets")
@pytest.mark.slow
def test_reordered_cards_on_two_sockets(tmp_path):
    cards = [card(80, cores=ALLOWED[:1]), card(8, cores=ALLOWED[1:2])]
    own, joined = own_and_joined(tmp_path, ["--workers", 1], environment(cards, CUDA_VISIBLE_DEVICES="1,0", **LIMITS))
    assert own == [[uuid_of(1), pool_on(8), 2, ALLOWED, 8 * GB]]
    assert joined == [[uuid_of(n), pool_on(size), 1, [ALLOWED[n]], 4 * GB] for n, size in enumerate((80, 8))]


@needs_dask_cuda
@pytest.mark.parametrize("gpu", ["emulated"], indirect=True)
def test_a_job_uses_four_cards_and_gives_one_workers_bytes(run, gpu, tmp_path):
    run(row_of_tiles(tmp_path / "in", 12, 300), tmp_path / "one", device=gpu)
    cards = [card(), card(8), card(free=0.1), card(24), card()]
    note = f"task == 'enrich' and (here / os.environ['CUDA_VISIBLE_DEVICES']).touch(); {SLOWLY}"
    env = environment(cards, meddling(tmp_path / "meddle", note))
    result = cli("submit", "in", "-o", "four", "--tiles-in-flight", 1, "--dashboard-address", 0, cwd=tmp_path, env=env)
    assert result.returncode == 0 and "4 workers" in result.text and "Left out: GPU 2 (H100)" in result.text, (
        result.text
    )
    assert sorted(path.name for path in (tmp_path / "meddle").glob("GPU-*")) == [uuid_of(n) for n in (0, 1, 3, 4)]
    assert {tile["engine"] for tile in Report.load(tmp_path / "four").tiles} == {"gpu"}
    assert len(contents(tmp_path / "one")) == 12 and contents(tmp_path / "four") == contents(tmp_path / "one")


LIFE_OF_A_CLUSTER = f"""
import json, multiprocessing, os, signal, time, urllib.request
import dask_cuda, lidar_dask
{SHARE}
def until(condition):
    while not condition():
        time.sleep(0.05)

with lidar_dask.start_cluster(dashboard_address="0") as client:
    cluster, seen = client.cluster, {{"at first": shares(client)}}
    assert isinstance(cluster, dask_cuda.LocalCUDACluster)
    assert len(cluster.workers) == len(cluster.scheduler.workers) == 2
    for page in ("gpu", "individual-rmm-memory", "individual-gpu-utilization", "lidar"):
        assert urllib.request.urlopen(cluster.dashboard_link.replace("status", page)).status == 200
    metrics = [worker.metrics for worker in cluster.scheduler.workers.values()]
    seen["pools"] = sorted(own["rmm"]["rmm-total"] for own in metrics if "gpu_utilization" in own)

    cluster.scale(1)
    until(lambda: len(cluster.workers) == 1)
    ((address, pid),) = client.run(os.getpid).items()
    os.kill(pid, signal.SIGKILL)
    cluster.scale(2)
    until(lambda: len(cluster.workers) == 2 and len(client.nthreads().keys() - {{address}}) == 2)
    seen["after a death and scaling"] = shares(client)
    try:
        cluster.scale(3)
    except ValueError as error:
        seen["beyond"] = str(error)
assert not multiprocessing.active_children()
print(json.dumps(seen))
"""


@needs_dask_cuda
@pytest.mark.slow
def test_a_cluster_on_mig_scales_restarts_and_reports():
    assert run_script(LIFE_OF_A_CLUSTER, environment(MIG, **LIMITS)) == {
        "at first": MIG_SHARES,
        "pools": [pool_on(10), pool_on(40)],
        "after a death and scaling": MIG_SHARES,
        "beyond": "The cluster cannot have more workers than it has GPUs, which is 2.",
    }


FAILED_START = """
import json, multiprocessing, lidar_dask
try:
    lidar_dask.start_cluster(dashboard_address="0")
except lidar_dask.ClusterError as error:
    print(json.dumps([str(error), len(multiprocessing.active_children())]))
"""


@needs_dask_cuda
@pytest.mark.slow
def test_a_card_that_runs_no_kernel_is_named_and_nothing_is_left_running():
    message, processes = run_script(FAILED_START, environment([card(), card(broken=True)]))
    assert "GPU 1 (H100) cannot run a kernel" in message and "cudaErrorECCUncorrectable" in message and not processes


@pytest.mark.gpu
def test_cupy_allocates_from_the_rmm_pool():
    def taken():
        import cupy
        import rmm

        resource = rmm.mr.get_current_device_resource()
        before, array = resource.get_allocated_bytes(), cupy.empty(50_000_000, "u1")
        return resource.get_allocated_bytes() - before >= array.nbytes, cupy.get_default_memory_pool().total_bytes()

    with start_cluster(vram_limit="1GB", dashboard_address="127.0.0.1:0") as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        assert set(client.run(taken).values()) == {(True, 0)}
        for page in ("gpu", "individual-rmm-memory", "individual-gpu-utilization", "lidar"):
            with urllib.request.urlopen(client.dashboard_link.replace("status", page)) as response:
                assert response.status == 200
