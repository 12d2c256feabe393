"""Jobs whose driver runs in the scheduler's process: starting and stopping them there, and following them from afar."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client

from ..cluster import scheduler_plugin
from ..cluster.launch import open_client
from ..errors import ClusterError, RequestError
from ..planning.plan import Plan
from ..reporting.progress import Progress
from ..reporting.report import Report
from ..reporting.summary import Summary
from .driver import Driver
from .job import Job

_drivers: dict[str, Driver] = {}  # in the scheduler's process


class DetachedJob(Job):
    """Without a client, it connects through the plan's cluster file for as long as each call takes."""

    def __init__(self, plan: Plan, client: Client | None) -> None:
        if client is None and plan.settings.cluster is None:
            raise RequestError(
                "A detached job needs a cluster that stays up. Start `lidar-dask cluster`, and give its file."
            )
        super().__init__(plan.id)
        self._folder, self._client, self._file = plan.folder, client, os.path.abspath(plan.settings.cluster or "")
        self._final_progress: Progress | None = None
        self._final_report: Report | None = None
        with self._connected() as client:
            client.run_on_scheduler(_start, plan)

    @contextmanager
    def _connected(self) -> Iterator[Client]:
        if self._client is None:
            try:
                with open_client(self._file) as self._client:
                    yield self._client
            finally:
                self._client = None
        elif self._client.status == "running":
            yield self._client
        else:
            raise ClusterError("The client is closed, or has lost its cluster.")

    def cancel(self) -> None:
        if not self.done():
            with self._connected() as client:
                scheduler_plugin.halt(client, self.id)

    def _follow(self, deadline: float) -> None:
        with self._connected():
            super()._follow(deadline)

    def _progress(self) -> Progress:
        progress = self._final_progress or self._ask_progress()
        self._final_progress = None if progress.active else progress
        return progress

    def _ask_progress(self) -> Progress:
        """From the scheduler, or else from the report."""
        try:
            with self._connected() as client:
                jobs = scheduler_plugin.status(client).jobs
            if self.id in jobs:
                return jobs[self.id].progress
            cause = "The cluster no longer knows the job."
        except ClusterError as error:
            cause = str(error)
        return Summary.of_report(self._load_report(f"{cause[0].upper()}{cause[1:]} ")).progress()

    def _report(self) -> Report:
        report = self._final_report = self._final_report or self._load_report()
        if traceback := report.to_dict().get("traceback"):
            raise ClusterError(f"Job {self.id} was stopped by {report.to_dict()['stopped']}\n{traceback}")
        return report

    def _load_report(self, cause: str = "") -> Report:
        with suppress(RequestError):
            if (report := Report.load(self._folder)).to_dict()["job"] == self.id:
                return report
        raise ClusterError(
            f"{cause}{self._folder} has no report of job {self.id}. If `lidar-dask status` still shows it "
            "running, use Report.load once it ends. Otherwise submit it again, which resumes it."
        )


async def _start(plan: Plan, dask_scheduler: Any) -> None:
    await asyncio.to_thread(_start_here, plan, dask_scheduler.address, dask_scheduler.security)


def _start_here(plan: Plan, address: str, security: Any) -> None:
    """Called in the scheduler's process, off its event loop."""
    driver = Driver(plan)
    driver.start(lambda: Client(address, security=security, set_as_default=False), close_client=True)
    _drivers[plan.id] = driver
    driver.result.add_done_callback(lambda _: _drivers.pop(plan.id))
    driver.announced.wait()


def stop_all() -> None:
    """Before this process's cluster closes, so that its jobs still write their reports."""
    drivers = list(_drivers.values())
    for driver in drivers:
        driver.stop("the cluster was stopped.", at_once=True)
    for driver in drivers:
        driver.result.exception()
