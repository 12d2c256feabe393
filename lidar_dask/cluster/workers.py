"""Starts a worker on its share of the machine. A cluster's own workers and those that join it all start here."""

import logging
import os
import time
from typing import Any

import dask
from distributed import Nanny, Status, WorkerPlugin

from ..machine import host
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
    """Awaiting it starts the worker, which it restarts after a death. `options` are further ones of `Nanny`."""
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
        # Not by number: NVML and CUDA count in different orders, and MIG slices have none.
        **({"CUDA_VISIBLE_DEVICES": share.gpu.uuid} if share.gpu else {}),
    }


class WorkerSetup(WorkerPlugin):
    """For every worker of a cluster of ours, whoever started it."""

    name = "lidar-dask-setup"
    idempotent = True

    def setup(self, worker: Any) -> None:
        self.safe_from = time.monotonic() + (0 if worker.status == Status.running else START_UP_SECONDS)
        compat.add_gpu_name_to_heartbeats(worker)


def wait_until_started(worker: Any) -> None:
    """A nanny gives up on a worker that dies before it has reported its start, as a fatal tile could make it."""
    if setup := compat.plugin_of(worker, WorkerSetup.name):
        time.sleep(max(0, setup.safe_from - time.monotonic()))
