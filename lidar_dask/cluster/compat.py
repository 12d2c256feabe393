"""Every use of Dask's internals. They are why its version is pinned: check this file when that changes."""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from operator import getitem
from typing import Any

import psutil
import pynvml
from dask import annotate
from dask._expr import LLGExpr
from dask.task_spec import Task
from dask.typing import Key
from distributed import Client, Future, Nanny, Scheduler, Worker
from distributed.core import rpc
from distributed.deploy import Cluster
from distributed.diagnostics import nvml
from distributed.protocol import to_serialize
from distributed.protocol.pickle import dumps
from distributed.spans import SpanMetadata
from distributed.utils import get_ip_interface, sync
from tornado.ioloop import IOLoop, PeriodicCallback
from tornado.web import RedirectHandler

__all__ = ["Key", "dumps"]
GENTLE_STOP_SECONDS = 0.5
RECEIPT = "lidar-dask-receipt"


# Calls to the scheduler and between workers


def offer_on_scheduler(scheduler: Scheduler, operation: str, function: Callable[..., Any]) -> None:
    """Makes the scheduler answer `call_scheduler`. Arguments and results are pickled, so that they can be records."""
    scheduler.handlers[operation] = lambda arguments: pickle.dumps(function(*pickle.loads(arguments)))


def call_scheduler(caller: Client | Worker, operation: str, *arguments: Any) -> Any:
    """Calls the scheduler, and raises OSError if it does not answer. Do not use it on the caller's event loop."""
    loop: Any = caller.loop
    return pickle.loads(sync(loop, getattr(caller.scheduler, operation), arguments=pickle.dumps(arguments)))


def offer_on_worker(worker: Worker, operation: str, function: Callable[..., Any]) -> None:
    """Makes the worker answer `call_workers`. Arrays in the result travel without being copied."""
    worker.handlers[operation] = lambda arguments: to_serialize(function(*arguments))


def call_workers(worker: Worker, operation: str, calls: dict[str, tuple[Any, ...]], seconds: float) -> list[Any]:
    """From a task: calls the worker at each address with its arguments. Those that do not answer are left out."""

    async def call(address: str) -> Any:
        try:
            async with asyncio.timeout(seconds):
                return await getattr(worker.rpc(address), operation)(arguments=calls[address])
        except OSError:  # timeouts too
            return None

    async def call_others() -> list[Any]:
        return await asyncio.gather(*map(call, others))

    here = [worker.address] if worker.address in calls and operation in worker.handlers else []
    others = [address for address in calls if address not in here]
    answers = [worker.handlers[operation](calls[address]).data for address in here]  # with no wait for the event loop
    answers += sync(worker.loop, call_others) if others else []
    return [answer for answer in answers if answer is not None]


# A client's tasks


def submit(
    client: Client, calls: dict[Key, Callable[[], Any]], priorities: dict[Key, int], workers: dict[Key, list[str]]
) -> list[Future]:
    """Submits tasks that depend on no others, in one message. Each prefers its `workers`, if it has any.

    `Client.submit` sends a graph for each task. `Client.compute` builds, hashes and orders layers, at twice the cost.
    """
    graph = LLGExpr({key: Task(key, call) for key, call in calls.items()}, _determ_token=uuid.uuid4().hex)
    with annotate(priority=partial(getitem, priorities), workers=partial(getitem, workers), allow_other_workers=True):
        futures = client._graph_to_futures(
            graph, list(calls), SpanMetadata(collections=[]), internal_priority=dict.fromkeys(calls, 0)
        )
    return [futures[key] for key in calls]


# The scheduler


@dataclass(frozen=True)
class WorkerState:
    address: str
    name: str
    nanny: str | None  # the address of the process that restarts it; a restarted worker has the same nanny
    threads: int
    tasks: int
    metrics: dict[str, Any]  # this field and the next two come from its last heartbeat
    heartbeat: float = 0.0  # when it was sent, by the worker's clock
    executing: dict[Key, float] = field(default_factory=dict)  # the seconds for which each task had run


@dataclass(frozen=True)
class ProcessState:
    """A worker's process, as its operating system sees it."""

    id: int
    stopped: bool
    cpu_seconds: float  # user time, without time in the kernel


def worker_state(scheduler: Scheduler, address: str) -> WorkerState:
    worker = scheduler.workers[address]
    executing = {task.key: seconds for task, seconds in worker.executing.items()}
    tasks, heartbeat = len(worker.processing), worker.metrics.get("time", 0.0)
    return WorkerState(
        address, str(worker.name), worker.nanny, worker.nthreads, tasks, worker.metrics, heartbeat, executing
    )


def worker_states(scheduler: Scheduler) -> list[WorkerState]:
    return [worker_state(scheduler, address) for address in scheduler.workers]


async def ask_nanny(scheduler: Scheduler, nanny: str, seconds: float) -> ProcessState | None:
    """Asks a nanny about its worker's process. Returns None if it does not answer or has no worker."""
    try:
        async with asyncio.timeout(seconds), rpc(nanny, connection_args=scheduler.connection_args) as remote:
            answer = await remote.run(function=pickle.dumps(_process_of))
    except OSError:  # timeouts too
        return None
    return ProcessState(*answer["result"]) if answer["result"] else None


def _process_of(dask_worker: Nanny) -> tuple[int, bool, float] | None:
    if dask_worker.pid is None:
        return None
    try:
        process = psutil.Process(dask_worker.pid)
        return process.pid, process.status() == psutil.STATUS_STOPPED, process.cpu_times().user
    except psutil.NoSuchProcess:
        return None


def vouch_for_worker(scheduler: Scheduler, address: str) -> None:
    """Dask restarts a worker that has sent no heartbeat for five minutes. This resets that timer."""
    if address in scheduler.workers:
        scheduler.workers[address].last_seen = time.time()


async def replace_worker(scheduler: Scheduler, address: str) -> None:
    """Has the nanny kill the worker and start another. The worker's tasks run again."""
    await scheduler.restart_workers([address], wait_for_workers=False, on_error="return", stimulus_id="frozen")


async def drop_worker(scheduler: Scheduler, address: str) -> None:
    """Removes the worker, so that its tasks run elsewhere. If it wakes, the scheduler rejects it and it exits."""
    await scheduler.remove_worker(address, stimulus_id="frozen")


def holders_of(scheduler: Scheduler, keys: Sequence[Key]) -> dict[Key, list[str]]:
    """The workers that hold each result."""
    return scheduler.get_who_has(keys)


def receipts_of(scheduler: Scheduler, keys: Sequence[Key]) -> list[bytes]:
    """What some finished tasks gave to `leave_receipt`."""
    return [(scheduler.tasks[key].metadata or {})[RECEIPT] for key in keys]


def repeat_on_scheduler(scheduler: Scheduler, name: str, function: Callable[[], None], seconds: float) -> None:
    """Calls the function at this interval until the scheduler closes."""
    callback = scheduler.periodic_callbacks[name] = PeriodicCallback(function, 1000 * seconds)
    callback.start()


# A worker


def held_results(worker: Worker, keys: Sequence[Key]) -> dict[Key, Any]:
    """Any thread may call it."""
    return {key: result for key in keys if (result := worker.data.get(key)) is not None}


def leave_receipt(worker: Worker, receipt: Any) -> None:
    """Attaches a value to the current task. The scheduler gets it when the task ends, and stores it with the task."""
    worker.state.tasks[worker.get_current_task()].metadata[RECEIPT] = pickle.dumps(receipt)


def thread_count(worker: Worker) -> int:
    return worker.state.nthreads


def plugin_of(worker: Worker, name: str) -> Any:
    return worker.plugins.get(name)


def add_gpu_name_to_heartbeats(worker: Worker) -> None:
    worker.metrics["gpu_name"] = lambda worker: worker.monitor.gpu_name


def add_to_heartbeats(worker: Worker, name: str, measure: Callable[[], Any]) -> None:
    worker.metrics[name] = lambda worker: measure()


# Starting and stopping


def interface_address(interface: str) -> str:
    """Raises ValueError if it has no IPv4 address."""
    return get_ip_interface(interface)


def stop_watching_unreadable_gpu() -> None:
    """Every Dask server polls the first visible GPU, and does not start if NVML refuses, as it does for a MIG card."""
    try:
        if nvml.device_get_count():
            nvml.one_time()
            nvml.real_time()
    except (pynvml.NVMLError, ValueError):  # also a name that is not text, and a CUDA_VISIBLE_DEVICES of "none"
        nvml.NVML_STATE = nvml.NVMLState.DISABLED_CONFIG


def keep_slow_nannies(cluster: Any) -> None:
    """Stops a local cluster from closing a nanny whose worker takes more than 15 s to restart."""
    cluster._update_worker_status = partial(Cluster._update_worker_status, cluster)


async def stop_at_once(nannies: list[Nanny]) -> None:
    """Stops workers without waiting for their tasks. A tile then leaves only a hidden file, which the job removes."""

    async def stop(nanny: Nanny) -> None:
        process = nanny.process and nanny.process.process
        closing = asyncio.ensure_future(nanny.close(reason="cluster-closed"))
        await asyncio.wait([closing], timeout=GENTLE_STOP_SECONDS)
        if process and process.is_alive():
            await process.kill()
        await closing

    await asyncio.gather(*map(stop, nannies))


def close_at_once(cluster: Any) -> None:
    cluster.sync(stop_at_once, list(cluster.workers.values()))
    cluster.close()


# The dashboard. Bokeh is slow to import, and workers do not need it.


def dashboard_socket(cluster: Any) -> tuple[str, int]:
    """Where the dashboard listens. Dask's own link names the scheduler's interface, which need not be the same."""
    return next(iter(cluster.scheduler.http_server._sockets.values())).getsockname()[:2]


def add_dashboard(cluster: Any, home: str) -> None:
    """Adds the dashboard to a local cluster whose scheduler was started with `dashboard=False`.

    Its bare address leads to the page `home`.
    """
    from distributed.dashboard.scheduler import connect

    async def add() -> None:
        connect(cluster.scheduler.http_application, cluster.scheduler.http_server, cluster.scheduler)
        cluster.scheduler.http_application.add_handlers(
            ".*", [("/", RedirectHandler, {"url": home, "permanent": False})]
        )

    cluster.sync(add)


def remove_stock_page(path: str) -> None:
    """Removes one of Dask's pages from the dashboards that this process starts afterwards."""
    from distributed.dashboard.scheduler import applications

    applications.pop(path, None)


def unlink_worker_dashboard(scheduler: Scheduler, address: str) -> None:
    """Removes the link from Dask's Info page to a worker's dashboard if there is no proxy, since it would be dead."""
    rules = scheduler.http_application.wildcard_router.rules
    if not any("proxy" in rule.matcher.regex.pattern for rule in rules):
        scheduler.workers[address].services.pop("dashboard", None)


def has_browser(document: Any) -> bool:
    """Whether one is connected to this Bokeh document, which outlasts its visitor by some seconds."""
    session = document.session_context and document.session_context.session
    return bool(session and session.connection_count)


@cache  # the templates are shared by all dashboards of the process
def _make_room_in_template(templates: Any) -> None:
    """Lets a dashboard add the variable `lidar_dask_menu` to the head of its pages."""
    from jinja2 import ChoiceLoader, DictLoader, PrefixLoader

    base = '{% extends "dask/base.html" %}{% block css_resources %}{{ super() }}{{ lidar_dask_menu }}{% endblock %}'
    stock = templates.loader
    templates.loader = ChoiceLoader([DictLoader({"base.html": base}), PrefixLoader({"dask": stock}), stock])


def add_page(scheduler: Scheduler, name: str, build: Callable[[Any], None], head: str, menu: str) -> None:
    """Puts a page first in the dashboard's menu, if there is a dashboard.

    `build` fills a visitor's Bokeh document, and `head` is HTML for the head of Dask's template.
    `menu` is HTML for the head of every page that has the menu.
    """
    from distributed.dashboard.components.scheduler import BOKEH_THEME, env
    from distributed.dashboard.core import BokehApplication

    stock = next((app for app in scheduler.http_application.applications if hasattr(app, "app_paths")), None)
    if stock is None:
        return
    variables = stock._applications["/status"].application.handlers[0]._func.args[1]
    variables["pages"].insert(0, name)
    variables["plots"][:] = [plot for plot in variables["plots"] if f"/{plot['url']}" in stock.app_paths]
    variables["lidar_dask_menu"] = menu
    _make_room_in_template(env)
    template = env.from_string('{% extends "simple.html" %}{% block extra_resources %}{{ head | safe }}{% endblock %}')

    def serve(scheduler: Scheduler, variables: dict[str, Any], document: Any) -> None:
        build(document)
        document.template, document.theme = template, BOKEH_THEME
        document.template_variables.update(variables, head=head)

    page = BokehApplication({f"/{name}": serve}, scheduler, variables["prefix"], variables)
    scheduler.http_application.add_application(page)
    page.initialize(IOLoop.current())
    page.start()
