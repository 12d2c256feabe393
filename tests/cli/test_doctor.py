"""doctor, and what is said of a GPU that cannot be used."""

from lidar_dask.machine import devices

from ..conftest import ENGINE
from ..processes import cli


def test_doctor():
    result = cli("doctor")
    assert (
        result.returncode == 0
        and ("runs our kernels" if ENGINE == "gpu" else "Jobs run on the CPU engine") in result.text
    )


def test_a_gpu_without_its_packages_says_what_to_install(monkeypatch):
    monkeypatch.setattr(devices, "machine", lambda: devices.Machine((devices.Gpu("RTX 3070", "", 1, 1),), "550", 12))
    engine, reason = devices.choose("auto", ("not_installed",))
    assert engine == "cpu" and 'pip install ".[cuda12-slim]"' in reason and "RTX 3070" in reason
