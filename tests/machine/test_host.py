"""The cores and memory that a process plans with."""

import pytest

from lidar_dask import RequestError
from lidar_dask.machine import host

from ..hosts import GB, confine, imagine


@pytest.mark.parametrize(
    ("variables", "cores", "memory"),
    [
        ({}, 128, 1024 * GB),
        ({"LIDAR_DASK_THREADS": 6, "LIDAR_DASK_HOST_MEMORY": "8GB"}, 6, 8 * GB),
        ({"LIDAR_DASK_HOST_MEMORY": 1000}, 128, 1000),
        ({"SLURM_CPUS_PER_TASK": 4, "SLURM_CPUS_ON_NODE": 8, "SLURM_MEM_PER_NODE": 2048}, 4, 2 << 30),
        ({"SLURM_CPUS_ON_NODE": 8, "SLURM_MEM_PER_CPU": 1024, "LIDAR_DASK_THREADS": 2}, 2, 8 << 30),
        ({"SLURM_CPUS_ON_NODE": 64, "SLURM_GPUS_ON_NODE": 4, "SLURM_MEM_PER_GPU": 32768}, 64, 128 << 30),
        ({"SLURM_MEM_PER_NODE": 0}, 128, 1024 * GB),  # --mem=0 asks for all of it
    ],
)
def test_variables(monkeypatch, variables, cores, memory):
    imagine(monkeypatch, [], **variables)
    assert (host.cores(), host.memory()) == (cores, memory)


@pytest.mark.parametrize("name", [host.CORES_VARIABLE, host.MEMORY_VARIABLE])
def test_a_wrong_variable_is_named(monkeypatch, name):
    imagine(monkeypatch, [], **{name: "lots"})
    with pytest.raises(RequestError, match=f"{name} cannot be 'lots': give a"):
        host.cores(), host.memory()


VERSION_1 = "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/"


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 4 * GB, "memory.high": "max"}, 3, 4 * GB),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 128, 1024 * GB),
        (
            "0::/job/step",
            {"job/cpu.max": "800000 100000", "job/memory.max": 9 * GB, "job/step/memory.max": "max"},
            8,
            9 * GB,
        ),
        (  # a container sees its own group at the top
            VERSION_1,
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 400000,
                "cpu,cpuacct/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2 * GB,
            },
            4,
            2 * GB,
        ),
        (
            VERSION_1,
            {
                "cpu,cpuacct/docker/abc/cpu.cfs_quota_us": -1,
                "cpu,cpuacct/docker/abc/cpu.cfs_period_us": 100000,
                "memory/docker/abc/memory.limit_in_bytes": 2**63 - 4096,
            },
            128,
            1024 * GB,
        ),
    ],
)
def test_cgroups(monkeypatch, tmp_path, membership, files, cores, memory):
    imagine(monkeypatch, [])
    confine(monkeypatch, tmp_path, membership, files)
    assert (host.cores(), host.memory()) == (cores, memory)


def test_work_in_the_pool_can_itself_be_parallel():
    rows = range(4 * host.cores())
    assert host.parallel(lambda row: host.parallel(lambda at: row + at, [0, 1]), rows) == [[r, r + 1] for r in rows]
