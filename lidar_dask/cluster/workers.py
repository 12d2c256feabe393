"""How workers are sized, set up and checked, alike for a cluster's own and for those that join it."""

import os
import sys
import time
from dataclasses import dataclass
from typing import Any

import dask
from distributed import Client, Status, WorkerPlugin

from .. import text
from ..errors import ClusterError, RequestError
from ..machine import devices, host
from ..spec.settings import Settings
from . import compat

DEVICE_VARIABLE = "LIDAR_DASK_WORKER_DEVICE"
GPU_PACKAGES = ("cupy", "dask_cuda", "rmm")
CONTEXT_BYTES = 600_000_000  # of GPU memory that CUDA takes for itself
GPU_BYTES_PER_TILE, HOST_BYTES_PER_TILE = 3_000_000_000, 1_500_000_000
CPU_BYTES_PER_TILE = 4_000_000_000
FEW_GPU_TILES, MAX_GPU_TILES = 8, 16  # one for each core, within these; 16 nearly fill an H100
SETTLING_SECONDS = 1.0
GIL_SECONDS = 0.0005  # a tile takes the GIL hundreds of times, for moments


@dataclass(frozen=True)
class WorkerSpec:
    """How many workers this machine gets, and of what size."""

    engine: str
    reason: str
    count: int
    tiles_in_flight: int
    pool: int = 0
    gpus: tuple[devices.Gpu, ...] = ()

    @classmethod
    def of(cls, settings: Settings) -> "WorkerSpec":
        engine, reason = devices.choose(settings.device, GPU_PACKAGES)
        if engine == "cpu":
            count = settings.workers or 1
            tiles = min(2 if host.cores() // count < 8 else 3, host.memory() // count // CPU_BYTES_PER_TILE)
            return cls(engine, reason, count, settings.tiles_in_flight or max(1, tiles))
        gpus = devices.machine().gpus
        if (settings.workers or 0) > len(gpus):
            raise RequestError(
                f"{settings.workers} workers need as many GPUs, and this machine has {len(gpus)}. "
                "To share a GPU, join a second one with `lidar-dask worker --vram-limit SIZE`."
            )
        gpus = gpus[: settings.workers]
        free = min(gpu.free for gpu in gpus) - CONTEXT_BYTES
        if free < max(settings.vram_limit or 0, 100_000_000):
            raise RequestError(
                f"Only {text.size(max(free, 0))} of GPU memory is free. Close what holds it, or lower vram_limit, "
                "here or on the worker that shares the GPU."
            )
        pool = (settings.vram_limit or int(free * devices.FREE_SHARE)) // 256 * 256
        useful = min(MAX_GPU_TILES, max(FEW_GPU_TILES, host.cores() // len(gpus)))
        tiles = min(useful, max(2, pool // GPU_BYTES_PER_TILE), host.memory() // len(gpus) // HOST_BYTES_PER_TILE)
        return cls(engine, reason, len(gpus), settings.tiles_in_flight or max(1, tiles), pool, gpus)

    def describe(self) -> str:
        workers = text.counted(self.count, "worker")
        if self.engine == "cpu":
            return f"CPU engine, {workers} on {text.counted(host.cores(), 'core')}: {self.reason}"
        return f"GPU engine, {workers} on {self.gpus[0].name}, with a pool of {text.size(self.pool)}"

    def config(self) -> dict[str, Any]:
        """Dask's settings while the cluster is made."""
        cores = str(max(1, host.cores() // self.count))
        environment = {
            DEVICE_VARIABLE: self.engine,
            host.CORES_VARIABLE: cores,
            host.MEMORY_VARIABLE: str(host.memory() // self.count),
            "RAYON_NUM_THREADS": cores,
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # as NVML numbers them
            "CUDA_DEVICE_MAX_CONNECTIONS": "32",  # with the usual 8, streams wait for each other
        }
        routes = dask.config.get("distributed.scheduler.http.routes")
        return {
            "distributed.nanny.environ": environment,
            "distributed.scheduler.http.routes": [route for route in routes if route != "distributed.http.proxy"],
            "distributed.scheduler.allowed-failures": 1,  # the job then tries the suspects alone
            "distributed.worker.profile.enabled": False,  # it would take the GIL a hundred times a second
            # Tasks plan their own memory, and hold little that Dask could spill.
            **{f"distributed.worker.memory.{action}": False for action in ("target", "spill", "pause", "terminate")},
        }

    def options(self) -> dict[str, Any]:
        """Arguments that LocalCluster and Nanny, or LocalCUDACluster and CUDAWorker, have in common."""
        options: dict[str, Any] = {"memory_limit": host.memory() // self.count}
        if self.engine == "gpu":
            options |= {
                "rmm_pool_size": self.pool,
                "rmm_maximum_pool_size": self.pool,
                "rmm_allocator_external_lib_list": ["cupy"],
                "rmm_track_allocations": True,
            }
        return options


class WorkerSetup(WorkerPlugin):
    name = "lidar-dask-setup"
    idempotent = True

    def setup(self, worker: Any) -> None:
        self.safe_from = time.monotonic() + (0 if worker.status == Status.running else SETTLING_SECONDS)
        compat.add_gpu_name_to_heartbeats(worker)
        if DEVICE_VARIABLE not in os.environ:
            return
        sys.setswitchinterval(GIL_SECONDS)
        sys.unraisablehook = _unless_cuda
        if hasattr(os, "sched_getaffinity"):  # dask-cuda picks the cores near the GPU, allowed or not
            allowed = os.sched_getaffinity(os.getppid())
            os.sched_setaffinity(0, os.sched_getaffinity(0) & allowed or allowed)


def wait_until_settled(worker: Any) -> None:
    """A nanny gives up on a worker that dies before it has reported its start, as a fatal tile could make it."""
    if setup := compat.plugin_of(worker, WorkerSetup.name):
        time.sleep(max(0, setup.safe_from - time.monotonic()))


def _unless_cuda(unraisable: Any) -> None:
    """Once a CUDA context is ruined, every destructor fails too. The task meets the same error, and ends the worker."""
    if not unraisable.exc_type.__name__.startswith("CUDA"):
        sys.__unraisablehook__(unraisable)


def _self_test() -> dict[str, Any]:
    from ..engines.gpu.engine import self_test

    return self_test()


def check(client: Client, worker_spec: WorkerSpec, addresses: list[str]) -> None:
    """A CUDA context that fails to open is only logged, so each worker has to show that it runs a kernel."""
    if worker_spec.engine != "gpu":
        return
    results = client.run(_self_test, workers=addresses, on_error="return")
    for result in results.values():
        if isinstance(result, BaseException):
            raise ClusterError(f"A worker cannot run a kernel on its GPU: {result}. `lidar-dask doctor` says more.")
        if not result["pool"]:
            raise ClusterError("A worker has no RMM pool. `lidar-dask doctor` says more.")
    if len({result["id"] for result in results.values()}) < len(addresses):
        raise ClusterError("Two workers are on the same GPU. Check CUDA_VISIBLE_DEVICES for an entry that is repeated.")
