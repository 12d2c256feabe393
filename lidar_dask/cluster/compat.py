"""Every use of Dask's internals. They are why its version is pinned: check this file when that changes."""

import asyncio
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from dask.typing import Key
from distributed import Client, Future, Nanny, Scheduler, Worker
from distributed.deploy import Cluster
from distributed.protocol import to_serialize
from distributed.utils import get_ip_interface, sync
from tornado.ioloop import IOLoop, PeriodicCallback

__all__ = ["Key"]
GENTLE_STOP_SECONDS = 0.5


# Calls to the scheduler and between workers


def offer_on_scheduler(scheduler: Scheduler, operation: str, function: Callable[..., Any]) -> None:
    """Makes the scheduler answer `call_scheduler`. Arguments and results are pickled, so that they can be records."""
    scheduler.handlers[operation] = lambda arguments: pickle.dumps(function(*pickle.loads(arguments)))


def call_scheduler(caller: Client | Worker, operation: str, *arguments: Any) -> Any:
    """From any thread but the caller's event loop. Raises OSError if the scheduler does not answer."""
    loop: Any = caller.loop
    return pickle.loads(sync(loop, getattr(caller.scheduler, operation), arguments=pickle.dumps(arguments)))


def offer_on_worker(worker: Worker, operation: str, function: Callable[..., Any]) -> None:
    """Makes the worker answer `call_workers`. Arrays in the result travel without being copied."""
    worker.handlers[operation] = lambda arguments: to_serialize(function(*arguments))


def call_workers(worker: Worker, operation: str, calls: dict[str, tuple[Any, ...]], seconds: float) -> list[Any]:
    """From a task: calls the worker at each address with its arguments. Those that do not answer are left out."""

    async def call(address: str) -> Any:
        if address == worker.address and operation in worker.handlers:
            return worker.handlers[operation](calls[address]).data
        try:
            async with asyncio.timeout(seconds):
                return await getattr(worker.rpc(address), operation)(arguments=calls[address])
        except OSError:  # timeouts too
            return None

    async def call_all() -> list[Any]:
        return [answer for answer in await asyncio.gather(*map(call, calls)) if answer is not None]

    return sync(worker.loop, call_all) if calls else []


def gather_within(client: Client, futures: list[Future], seconds: float) -> list[Any]:
    """`Client.gather`, with a TimeoutError. Without one it waits while Dask makes a lost result again."""
    return client.sync(partial(client.gather, futures, direct=False, asynchronous=True), callback_timeout=seconds)


# The scheduler


@dataclass(frozen=True)
class WorkerState:
    address: str
    threads: int
    tasks: int
    metrics: dict[str, Any]  # from its last heartbeat


def worker_states(scheduler: Scheduler) -> list[WorkerState]:
    return [WorkerState(name, w.nthreads, len(w.processing), w.metrics) for name, w in scheduler.workers.items()]


def holders_of(scheduler: Scheduler, keys: Sequence[Key]) -> dict[Key, list[str]]:
    """The workers that hold each result."""
    return scheduler.get_who_has(keys)


def repeat_on_scheduler(scheduler: Scheduler, name: str, function: Callable[[], None], seconds: float) -> None:
    """Until the scheduler closes."""
    callback = scheduler.periodic_callbacks[name] = PeriodicCallback(function, 1000 * seconds)
    callback.start()


# A worker


def held_results(worker: Worker, keys: Sequence[Key]) -> dict[Key, Any]:
    return {key: worker.data[key] for key in keys if key in worker.data}


def thread_count(worker: Worker) -> int:
    return worker.state.nthreads


def plugin_of(worker: Worker, name: str) -> Any:
    return worker.plugins.get(name)


def add_gpu_name_to_heartbeats(worker: Worker) -> None:
    worker.metrics["gpu_name"] = lambda worker: worker.monitor.gpu_name


# Starting and stopping


def interface_address(interface: str) -> str:
    """Raises ValueError if it has no IPv4 address."""
    return get_ip_interface(interface)


def keep_slow_nannies(cluster: Any) -> None:
    """A local cluster would close a nanny for good if its worker is still restarting 15 s after a death."""
    cluster._update_worker_status = partial(Cluster._update_worker_status, cluster)


async def stop_at_once(nannies: list[Nanny]) -> None:
    """Dask would wait for running tasks. An unfinished tile leaves only a hidden file, which the job removes."""
    for nanny in nannies:
        process = nanny.process and nanny.process.process
        closing = asyncio.ensure_future(nanny.close(reason="cluster-closed"))
        await asyncio.wait([closing], timeout=GENTLE_STOP_SECONDS)
        if process and process.is_alive():
            await process.kill()
        await closing


def close_at_once(cluster: Any) -> None:
    cluster.sync(stop_at_once, list(cluster.workers.values()))
    cluster.close()


# The dashboard. Bokeh is slow to import, and workers do not need it.


def dashboard_socket(cluster: Any) -> tuple[str, int]:
    """Where the dashboard listens. Dask's own link names the scheduler's interface, which need not be the same."""
    return next(iter(cluster.scheduler.http_server._sockets.values())).getsockname()[:2]


def remove_stock_page(path: str) -> None:
    """From the schedulers that this process starts afterwards."""
    from distributed.dashboard.scheduler import applications

    applications.pop(path, None)


def add_page(scheduler: Scheduler, name: str, build: Callable[[Any], None]) -> None:
    """Puts a page first in the dashboard's menu, if there is a dashboard. `build` fills a visitor's Bokeh document."""
    from distributed.dashboard.components.scheduler import BOKEH_THEME, env
    from distributed.dashboard.core import BokehApplication

    stock = next((app for app in scheduler.http_application.applications if hasattr(app, "app_paths")), None)
    if stock is None:
        return
    variables = stock._applications["/status"].application.handlers[0]._func.args[1]
    variables["pages"].insert(0, name)
    variables["plots"][:] = [plot for plot in variables["plots"] if f"/{plot['url']}" in stock.app_paths]

    def serve(scheduler: Scheduler, variables: dict[str, Any], document: Any) -> None:
        build(document)
        document.template, document.theme = env.get_template("simple.html"), BOKEH_THEME
        document.template_variables.update(variables)

    page = BokehApplication({f"/{name}": serve}, scheduler, variables["prefix"], variables)
    scheduler.http_application.add_application(page)
    page.initialize(IOLoop.current())
    page.start()
