"""doctor, and what is said of a GPU that cannot be used."""

import pytest

from lidar_dask.cli import main
from lidar_dask.machine import devices

from ..conftest import ENGINE
from ..hosts import card, environment, needs_dask_cuda, uuid_of
from ..processes import cli


def test_doctor():
    result = cli("doctor")
    assert (
        result.returncode == 0
        and ("runs our kernels" if ENGINE == "gpu" else "Jobs run on the CPU engine") in result.text
    )


@needs_dask_cuda
@pytest.mark.slow
def test_doctor_gives_each_gpus_fault_or_plan():
    cards = [
        card(slices=[card(10, name="A100 MIG 1g.10gb")]),
        card(lost=True),
        card(free=0.7, junk_name=True),
        card(24, broken=True),
        card(slices=[]),
    ]
    result = cli("doctor", env=environment(cards, LIDAR_DASK_THREADS="8", LIDAR_DASK_HOST_MEMORY="16GB"))
    piece = uuid_of(0, 0)[:12]
    expected = [
        "ok  dask-cuda: 26.10",
        f"ok  {piece}: A100 MIG 1g.10gb, 10.0 GB of 10.0 GB free: runs our kernels",
        "BAD GPU 1: NVIDIA GPU: the driver does not report on it (GPU is lost)",
        "ok  GPU 2: NVIDIA GPU, 700.0 MB of 80.0 GB free: runs our kernels",
        "BAD GPU 3: H100, 24.0 GB of 24.0 GB free: ",
        "BAD GPU 4: H100: MIG is on, and it has no slice",
        "ok  Plan: 2 workers",
        f"    {piece}: a pool of 8.0 GB, 4 cores, 8.0 GB of host memory, 5 tiles in flight",
        "    GPU 1: left out. the driver does not report on it",
        "    GPU 2: left out. Only 100.0 MB of GPU memory is free",
        "    GPU 3: a pool of 19.9 GB, 4 cores, 8.0 GB of host memory, 5 tiles in flight",
    ]
    assert result.returncode == 1 and [line for line in expected if f"\n{line}" not in result.text] == [], result.text


def test_doctor_names_a_wrong_variable(monkeypatch, capsys):
    monkeypatch.setenv("LIDAR_DASK_HOST_MEMORY", "lots")
    assert main(["doctor"]) == 1 and "BAD CPU engine: LIDAR_DASK_HOST_MEMORY cannot be" in capsys.readouterr().out


def test_a_gpu_without_its_packages_says_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "machine", lambda: devices.Machine((devices.Gpu("RTX 3070", "", 1, 1),), "550", 12))
    engine, reason = devices.choose("auto", ("not_installed",))
    assert engine == "cpu" and 'pip install ".[cuda12-slim]"' in reason and "RTX 3070" in reason
