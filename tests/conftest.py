"""One suite runs over the CPU engine, the GPU engine, and the GPU engine's code on an emulated GPU."""

import os
import shutil
import sys
from pathlib import Path

import dask
import pytest

from lidar_dask.machine import devices

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # else the tree libraries of parallel tests spin on every core
# Dask's profiler calls sys._current_frames, which can deadlock Python 3.11 if garbage is collected meanwhile.
dask.config.set({"distributed.worker.profile.enabled": False})
DATA = Path(os.environ.get("LIDAR_DASK_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).absolute()
ENGINE, WHY_NO_GPU = devices.choose("auto")
HAS_GPU = ENGINE == "gpu"
if not HAS_GPU:
    sys.path.insert(0, str(Path(__file__).parent / "emulator"))
    sys.modules["rmm"] = None  # the real one, if installed, would look for the emulated GPU
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
EMULATED = pytest.param("emulated", marks=pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip(f"needs a GPU: {WHY_NO_GPU}")


def _device(request, monkeypatch):
    if request.param != "emulated":
        return request.param
    if HAS_GPU:
        pytest.skip("the real GPU runs this instead")
    if not shutil.which("g++"):
        pytest.skip("needs g++ to compile the kernels for the host")
    gpu = devices.Gpu("emulated GPU", "emulated", 4 << 30, 4 << 30)
    monkeypatch.setattr(devices, "machine", lambda: devices.Machine((gpu,), "0", 13))
    return "gpu"


@pytest.fixture(params=["cpu", EMULATED, GPU])
def device(request, monkeypatch):
    return _device(request, monkeypatch)


@pytest.fixture(params=[EMULATED, GPU])
def gpu(request, monkeypatch):
    return _device(request, monkeypatch)


@pytest.fixture(params=["cpu", GPU])
def real_device(request):
    """For other processes, and for work too large to emulate."""
    return request.param


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("needs the public sample files: set LIDAR_DASK_TEST_DATA to their folder")
    return DATA


@pytest.fixture(scope="session")
def client():
    """A cluster inside this process, which starts at once and can use the emulated GPU."""
    from distributed import Client

    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with Client(processes=False, protocol="tcp://", set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def run(client, tmp_path):
    """Submits tiles, and returns the report."""
    from lidar_dask import submit

    def run(paths, output=tmp_path / "out", device="cpu", **options):
        return submit(paths, output, client=client, device=device, **options).wait()

    return run
