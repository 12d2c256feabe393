"""The uses of Dask's internals that starting a cluster needs. Check them, like compat.py, when Dask's pin moves."""

from typing import Any

import pynvml
from distributed.diagnostics import nvml


def stop_watching_unreadable_gpu() -> None:
    """Every Dask server polls the first visible GPU, and does not start if NVML refuses, as it does for a MIG card."""
    try:
        if nvml.device_get_count():
            nvml.one_time()
            nvml.real_time()
    except (pynvml.NVMLError, ValueError):  # also a name that is not text, and a CUDA_VISIBLE_DEVICES of "none"
        nvml.NVML_STATE = nvml.NVMLState.DISABLED_CONFIG


def add_dashboard(cluster: Any) -> None:
    """To a local cluster whose scheduler was started with `dashboard=False`."""
    from distributed.dashboard.scheduler import connect  # noqa: TID251

    async def add() -> None:
        connect(cluster.scheduler.http_application, cluster.scheduler.http_server, cluster.scheduler)

    cluster.sync(add)
