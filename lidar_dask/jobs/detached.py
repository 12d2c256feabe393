"""Jobs whose driver runs in the scheduler's process: starting and stopping them there, and following them from afar."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client

from .. import text
from ..cluster import launch, scheduler_plugin
from ..errors import ClusterError, RequestError
from ..planning.plan import Plan
from ..reporting import progress
from ..reporting.report import Report
from .driver import Driver

_drivers: dict[str, Driver] = {}


class Detached:
    """Without a client, it connects through the plan's cluster file for as long as each call takes."""

    def __init__(self, plan: Plan, client: Client | None) -> None:
        if client is None and plan.settings.cluster is None:
            raise RequestError(
                "A detached job needs a cluster that stays up. Start `lidar-dask cluster`, and give its file."
            )
        self._plan, self._client, self._file = plan, client, os.path.abspath(plan.settings.cluster or "")
        self._final: dict[str, Any] | None = None
        with self.connected() as client:
            scheduler_plugin.install(client)
            client.run_on_scheduler(_start, plan)

    @contextmanager
    def connected(self) -> Iterator[Client]:
        if self._client is None:
            try:
                with launch.open_client(self._file) as self._client:
                    yield self._client
            finally:
                self._client = None
        elif self._client.status == "running":
            yield self._client
        else:
            raise ClusterError("The client is closed, or has lost its cluster.")

    def progress(self) -> dict[str, Any]:
        if self._final is not None:
            return self._final
        try:
            with self.connected() as client:
                known = {job["id"]: job for job in scheduler_plugin.status(client)["jobs"]}
            if self._plan.id not in known:
                raise ClusterError("The cluster no longer knows the job.")
            state = {name: value for name, value in known[self._plan.id].items() if name != "folder"}
        except (ClusterError, OSError) as error:
            state = progress.at_end(self.report(f"{error} "))
        if state["state"] not in scheduler_plugin.ACTIVE:
            self._final = state
        return state

    def report(self, cause: str = "") -> Report:
        with suppress(RequestError):
            if (report := Report.load(self._plan.folder)).to_dict()["job"] == self._plan.id:
                return report
        raise ClusterError(
            f"{cause}{self._plan.folder} has no report of job {self._plan.id}. If `lidar-dask status` still shows it "
            "running, use Report.load once it ends. Otherwise submit it again, which resumes it."
        )

    def cancel(self) -> None:
        if self.progress()["state"] in scheduler_plugin.ACTIVE:
            with self.connected() as client:
                scheduler_plugin.cancel(client, self._plan.id)


async def _start(plan: Plan, dask_scheduler: Any) -> None:
    await asyncio.to_thread(_start_here, plan, dask_scheduler.address, dask_scheduler.security)


def _start_here(plan: Plan, address: str, security: Any) -> None:
    """Called in the scheduler's process, off its event loop."""
    driver = Driver(plan)
    try:
        client = Client(address, security=security, set_as_default=False)
    except BaseException:
        driver.folder.release()
        raise
    _drivers[plan.id] = driver
    driver.result.add_done_callback(lambda _: _drivers.pop(plan.id))
    scheduler_plugin.publish(
        client,
        {
            "job": plan.id,
            "client": client.id,
            "folder": text.printable(plan.folder),
            "progress": driver.journal.progress(),
        },
    )
    driver.start(client, client.close)


def stop_all() -> None:
    """Before this process's cluster closes, so that its jobs still write their reports."""
    drivers = list(_drivers.values())
    for driver in drivers:
        driver.stop("the cluster was stopped.", at_once=True)
    for driver in drivers:
        driver.result.exception()
