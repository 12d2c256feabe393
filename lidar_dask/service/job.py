"""Submitting tiles, and following the job."""

import asyncio
import html
import os
import sys
import time
from collections.abc import Iterable
from concurrent.futures import wait
from typing import Any

from distributed import Client

from ..errors import ClusterError, RequestError
from ..settings import Settings
from . import cluster, monitor
from .driver import Driver, start_detached
from .journal import Journal
from .plan import Plan, make_plan
from .progress import describe, finished
from .report import Report

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
REFRESH_SECONDS = 0.25


class Job:
    """A submitted job, as `submit` returns it."""

    def __init__(self, plan: Plan, client: Client | None, driver: Driver | None) -> None:
        self._plan, self._client, self._driver = plan, client, driver
        self._journal = driver.journal if driver else None
        self._report: Report | None = None
        if client is None:  # a dry run
            self._journal = Journal(plan, lambda news: None)
            for number, tile in enumerate(plan.tiles):
                if tile.error and not tile.context:
                    self._journal.entries[number].update(status="failed", error=tile.error)
            self._journal.stopped = "this was a dry run, and nothing was written."
            self._report = self._journal.close()

    @property
    def id(self) -> str:
        return self._plan.id

    def progress(self) -> dict[str, Any]:
        """Its state, its tiles by outcome, its rate and the time left."""
        if self._journal is not None:
            return self._journal.progress()
        for job in monitor.status(self._client)["jobs"]:
            if job["id"] == self.id:
                return job
        raise ClusterError(f"The cluster no longer knows job {self.id}. Its report is in {self._plan.folder}.")

    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return self._driver.result.done() if self._driver else self.progress()["state"] not in monitor.ACTIVE

    def cancel(self) -> None:
        """Starts no more tiles. Those in hand finish, and submitting again resumes."""
        if self._driver is not None:
            self._driver.stop("the job was cancelled.")
        elif self._client is not None:
            monitor.cancel(self._client, self.id)

    def wait(self, timeout: float | None = None) -> Report:
        """Returns the report, also when tiles failed. In a notebook it shows a progress bar meanwhile.

        Raises TimeoutError after `timeout` seconds, and the job goes on.
        """
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        view = None if self.done() else _notebook_view(self)
        while not self.done():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Job {self.id} is still running.")
            if self._driver is not None:
                wait([self._driver.result], min(left, REFRESH_SECONDS))
            else:
                time.sleep(min(left, REFRESH_SECONDS))
            if view is not None:
                view.update(self)
        if self._report is None:
            report = self._driver.result.result() if self._driver else Report.load(self._plan.folder)
            if report.to_dict()["job"] != self.id:
                raise ClusterError(f"The report in {self._plan.folder} is not that of job {self.id}. Submit it again.")
            self._report = report
        return self._report

    def __repr__(self) -> str:
        return f"<Job {self.id}: {describe(self.progress())}>"

    def _repr_html_(self) -> str:
        progress = self.progress()
        bar = f'<progress value="{finished(progress)}" max="{progress["tiles"]}"></progress>'
        return f"<p>{bar} Job {self.id}: {html.escape(describe(progress))}</p>"


def _notebook_view(job: Job) -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return sys.modules["IPython"].display.display(job, display_id=True) if hasattr(shell, "kernel") else None


def submit(
    paths: Paths,
    output: str | os.PathLike[str] | None = None,
    *,
    client: Client | None = None,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Job:
    """Starts a job on files, folders or patterns, and returns at once.

    The options are those of `lidar-dask submit`, with underscores. Without a client or a `cluster` file,
    the job starts a cluster of its own, and stops it at the end.
    """
    settings = Settings.of({**options, "output": output}, config)
    return start(make_plan([paths] if isinstance(paths, str | os.PathLike) else paths, settings), client)


def start(plan: Plan, client: Client | None = None) -> Job:
    settings = plan.settings
    if settings.dry_run:
        return Job(plan, None, None)
    plan.check_space()
    if settings.detach:
        if client is None and settings.cluster is None:
            raise RequestError(
                "A detached job needs a cluster that stays up. Start `lidar-dask cluster`, and give its file."
            )
        client = client or cluster.open_client(settings.cluster or "")
        monitor.install(client)
        client.run_on_scheduler(_detach, plan)
        return Job(plan, client, None)
    driver, ours = Driver(plan), client is None
    try:
        client = client or (cluster.open_client(settings.cluster) if settings.cluster else cluster.launch(settings))
    except BaseException:
        driver.folder.release()
        raise
    driver.start(client, client.close if ours else None)
    return Job(plan, client, driver)


async def _detach(plan: Plan, dask_scheduler: Any) -> None:
    await asyncio.to_thread(start_detached, plan, dask_scheduler.address, dask_scheduler.security)
