"""Starts a worker on its share of the machine. A cluster's own workers and those that join it all start here."""

import logging
import os
import time
from typing import Any

import dask
from distributed import Nanny, Status, WorkerPlugin

from ..machine import host
from ..machine.metrics import compiler
from . import compat
from .preload import PreparedWorker
from .sizing import Share

DEVICE_VARIABLE = "LIDAR_DASK_WORKER_DEVICE"
LOOPBACK = "127.0.0.1"
START_UP_SECONDS = 1.0
DASK_SETTINGS = {
    "distributed.worker.profile.enabled": False,  # it would take the GIL a hundred times a second
    # Tasks plan their own memory, and hold little that Dask could spill.
    **{f"distributed.worker.memory.{action}": False for action in ("target", "spill", "pause", "terminate")},
}


def nanny_for(scheduler: str, share: Share, **options: Any) -> Nanny:
    """Makes a nanny, which starts its worker when awaited and restarts it if it dies. `options` go to `Nanny`."""
    with dask.config.set(DASK_SETTINGS):  # for the nanny itself
        return Nanny(
            scheduler,
            worker_class=PreparedWorker,
            share=share,
            nthreads=share.tiles_in_flight,
            memory_limit=share.memory,
            env=_environment(share),
            config={**DASK_SETTINGS, "distributed.diagnostics.nvml": share.gpu is not None},
            dashboard=False,
            dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,
            **options,
        )


def _environment(share: Share) -> dict[str, str]:
    defaults = {
        "RAYON_NUM_THREADS": str(share.cores),
        "CUDA_DEVICE_MAX_CONNECTIONS": "32",  # with the usual 8, streams wait for each other
    }
    return {
        **{name: os.environ.get(name, value) for name, value in defaults.items()},
        DEVICE_VARIABLE: "gpu" if share.gpu else "cpu",
        host.CORES_VARIABLE: str(share.cores),
        host.MEMORY_VARIABLE: str(share.memory),
        # The GPU is named by UUID, since NVML and CUDA number GPUs differently and MIG slices have no number.
        **({"CUDA_VISIBLE_DEVICES": share.gpu.uuid} if share.gpu else {}),
    }


class WorkerSetup(WorkerPlugin):
    """Runs on every worker of a cluster that we started, including those that join it later."""

    name = "lidar-dask-setup"
    idempotent = True

    def setup(self, worker: Any) -> None:
        self.safe_from = time.monotonic() + (0 if worker.status == Status.running else START_UP_SECONDS)
        compat.add_gpu_name_to_heartbeats(worker)
        compat.add_to_heartbeats(worker, "compiling", compiler.was_used_lately)


def wait_until_started(worker: Any) -> None:
    """Delays a new worker's first tile. If that killed it before it reported its start, it would not be restarted."""
    setup = compat.plugin_of(worker, WorkerSetup.name)
    if setup and (seconds := setup.safe_from - time.monotonic()) > 0:
        time.sleep(seconds)
