"""Puts a `Monitor` and a `Watchdog` on the scheduler, and lets drivers, tasks and commands call the monitor."""

import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from distributed import Client, Scheduler, SchedulerPlugin, Status, Worker

from ..errors import ClusterLostError
from ..reporting.update import Update
from ..storage.pacing import Pacer
from . import compat, watchdog
from .compat import Key
from .monitor import ClusterStatus, Monitor, Reply

NAME = "lidar-dask"
PAGE = "lidar"  # of the dashboard
SAMPLE_SECONDS = 0.5
PATIENCE_SECONDS = 300  # with a scheduler that is connected but does not answer; Dask gives workers as long
RETRY_SECONDS = 0.25
CLUSTER_GONE = "the cluster went away."
Result = TypeVar("Result")
Holders = dict[Key, list[str]]  # the workers that have each result


class MonitorPlugin(SchedulerPlugin):
    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        from . import dashboard  # Bokeh is slow to import, and only the scheduler needs it

        self.monitor = monitor = Monitor(partial(compat.worker_states, scheduler))

        def begin(job: str, tile: int, worker: str, keys: list[Key]) -> Holders | None:
            return compat.holders_of(scheduler, keys) if monitor.begin(job, tile, worker) else None

        def holders(key: Key) -> list[str]:
            return compat.holders_of(scheduler, [key])[key]

        def receipts(keys: list[Key]) -> list[bytes]:
            return compat.receipts_of(scheduler, keys)

        pacer = Pacer()
        for function in (
            monitor.check_in,
            monitor.halt,
            monitor.status,
            begin,
            holders,
            receipts,
            pacer.ask_turn,
            pacer.hold_back,
        ):
            compat.offer_on_scheduler(scheduler, f"lidar_dask_{function.__name__}", function)
        compat.repeat_on_scheduler(scheduler, NAME, monitor.sample, SAMPLE_SECONDS)
        look = watchdog.Watchdog(scheduler, monitor.tell).look
        compat.repeat_on_scheduler(scheduler, f"{NAME}-watchdog", look, watchdog.ROUND_SECONDS)
        self._visitors = dashboard.Visitors(monitor)
        compat.add_page(scheduler, PAGE, self._visitors.build, dashboard.HEAD, dashboard.MENU)
        for worker in compat.worker_states(scheduler):
            compat.unlink_worker_dashboard(scheduler, worker.address)

    async def before_close(self) -> None:
        await self._visitors.tell_of_the_end()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        compat.unlink_worker_dashboard(scheduler, worker)
        self.monitor.add_worker(worker, compat.worker_state(scheduler, worker).nanny)

    def remove_worker(self, scheduler: Scheduler, worker: str, **cause: Any) -> None:
        self.monitor.lose_worker(worker)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.monitor.lose_client(client)


def patiently(caller: Client | Worker, call: Callable[[], Result]) -> Result:
    """Repeats a call that is safe to repeat, for as long as the scheduler is only stalled, as on a busy host."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while caller.status in ("running", Status.running, Status.paused):
        try:
            return call()
        except OSError as error:
            if time.monotonic() > deadline:
                raise ClusterLostError(f"the scheduler has not answered for {PATIENCE_SECONDS} s ({error}).") from None
            time.sleep(RETRY_SECONDS)
    raise ClusterLostError(CLUSTER_GONE)


def _call(caller: Client | Worker, name: str, *arguments: Any) -> Any:
    return patiently(caller, partial(compat.call_scheduler, caller, f"lidar_dask_{name}", *arguments))


def install(client: Client) -> None:
    patiently(client, partial(client.register_plugin, MonitorPlugin()))


def check_in(client: Client, update: Update, alone: bool = False, busy: bool = False) -> Reply:
    return _call(client, "check_in", client.id, update, alone, busy)


def begin(worker: Worker, job: str, tile: int, keys: list[Key]) -> Holders | None:
    """A task asks before it begins a tile. Returns the workers that hold the results `keys`, or None to refuse."""
    return _call(worker, "begin", job, tile, worker.address, keys)


def holders(worker: Worker, key: Key) -> list[str]:
    """The workers that hold a task's result."""
    return _call(worker, "holders", key)


def receipts(client: Client, keys: list[Key]) -> list[Any]:
    """Those that some finished tasks have left."""
    return [pickle.loads(receipt) for receipt in _call(client, "receipts", keys)] if keys else []


class SharedGate:
    """A worker's way to the scheduler's `Pacer`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def ask_turn(self, server: str, gap: float) -> float:
        return _call(self._worker, "ask_turn", server, gap)

    def hold_back(self, server: str, seconds: float) -> None:
        _call(self._worker, "hold_back", server, seconds)


def halt(client: Client, job: str) -> set[int] | None:
    """See `Monitor.halt`. A driver that finds its job halted by somebody else takes it as cancelled."""
    return _call(client, "halt", job)


def status(client: Client) -> ClusterStatus:
    return _call(client, "status")
