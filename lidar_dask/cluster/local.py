"""A scheduler in this process, with this machine's workers: a `LocalCUDACluster`, or else a `LocalCluster`."""

import asyncio
import logging
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import LocalCluster, Nanny, Security

from ..machine import host
from . import compat
from .scheduler_plugin import PAGE
from .sizing import WorkerSpec
from .workers import nanny_for

POLL_SECONDS = 0.01


@contextmanager
def starting(machine: WorkerSpec, address: str, dashboard_address: str) -> Iterator[LocalCluster]:
    """Runs the `with` block while the workers start, then waits for them all to join. An error closes the cluster."""
    cluster = _without_workers(machine, address, dashboard_address)
    try:
        compat.keep_slow_nannies(cluster)
        cluster.sync(cluster.spawn_workers, machine, address)
        compat.remove_stock_page("/hardware")  # it would let any visitor start benchmarks on the workers
        compat.add_dashboard(cluster, PAGE)  # only now, since Bokeh takes as long to import as Dask does
        yield cluster
        cluster.sync(lambda: cluster.joined)
    except BaseException:
        compat.close_at_once(cluster)
        raise


def _without_workers(machine: WorkerSpec, address: str, dashboard_address: str) -> "_OurWorkers":
    credentials = host.threads().submit(Security.temporary)  # while dask-cuda is imported
    kind: Any = LocalCluster
    options: dict[str, Any] = {"n_workers": 0}
    if machine.engine == "gpu":
        from dask_cuda import LocalCUDACluster as kind  # type: ignore[no-redef]

        uuids = [share.gpu.uuid for share in machine.shares if share.gpu]
        options = {"CUDA_VISIBLE_DEVICES": uuids, "device_memory_limit": None}  # a limit needs the whole card's size
    routes = dask.config.get("distributed.scheduler.http.routes")
    settings = {
        "distributed.scheduler.http.routes": [route for route in routes if route != "distributed.http.proxy"],
        "distributed.scheduler.allowed-failures": 1,  # the job then reruns a dead worker's tasks one by one
    }
    with dask.config.set(settings):
        return type(kind.__name__, (_OurWorkers, kind), {})(
            threads_per_worker=machine.shares[0].tiles_in_flight,  # these two let `scale` count in cores or memory
            memory_limit=machine.shares[0].memory,
            host=address,
            protocol="tls://",
            security=credentials.result(),
            dashboard_address=dashboard_address,
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        )


class _OurWorkers(LocalCluster):
    """Makes either kind of cluster start its workers as `lidar-dask worker` does.

    By default they give all workers the same size, and dask-cuda makes NVML calls that fail under MIG and WSL2.
    """

    _machine: WorkerSpec | None = None

    async def spawn_workers(self, machine: WorkerSpec, address: str) -> None:
        """Returns once the workers' processes exist. `joined` completes when all have joined, or one has failed."""
        self._machine, self._address = machine, address
        self._nannies: weakref.WeakSet[Nanny] = weakref.WeakSet()
        for _ in machine.shares:
            self.worker_spec.update(self.new_worker_spec())
        self.joined = asyncio.ensure_future(self)
        while not self.joined.done() and sum(nanny.is_alive() for nanny in self._nannies) < len(machine.shares):
            await asyncio.sleep(POLL_SECONDS)

    def scale(self, n: int = 0, memory: Any = None, cores: Any = None) -> Any:
        """Ignores the call from dask-cuda's constructor, which would wait for workers and not clean up on errors."""
        return super().scale(n, memory, cores) if self._machine else None

    def new_worker_spec(self) -> dict[int, Any]:
        """Dask asks for this whenever the cluster grows."""
        assert self._machine is not None
        shares, number = self._machine.shares, min(set(range(len(self.worker_spec) + 1)) - self.worker_spec.keys())
        if self._machine.engine == "gpu" and number >= len(shares):
            raise ValueError(f"The cluster cannot have more workers than it has GPUs, which is {len(shares)}.")
        options = {"share": shares[number % len(shares)], "host": self._address, "security": self.security}
        return {number: {"cls": self._make_nanny, "options": options}}

    def _make_nanny(self, scheduler: str, **options: Any) -> Nanny:
        nanny = nanny_for(scheduler, **options)
        self._nannies.add(nanny)
        return nanny
