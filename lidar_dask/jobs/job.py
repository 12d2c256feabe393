"""Submitting tiles, and following the job."""

import html
import os
import sys
import time
from collections.abc import Iterable
from concurrent.futures import wait
from contextlib import nullcontext
from typing import Any

from distributed import Client

from ..cluster import launch, scheduler_plugin
from ..errors import RequestError
from ..planning.plan import Plan, make_plan
from ..reporting.progress import describe, finished
from ..reporting.report import Report
from ..spec.settings import Settings
from .detached import Detached
from .driver import Driver
from .journal import Journal

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
REFRESH_SECONDS = 0.25


class Job:
    """A submitted job, as `submit` returns it."""

    def __init__(self, plan: Plan, driver: Driver | None = None, detached: Detached | None = None) -> None:
        self._plan, self._driver, self._detached = plan, driver, detached
        self._journal = driver.journal if driver else None
        self._report: Report | None = None
        if driver is None and detached is None:  # a dry run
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
        source = self._journal or self._detached
        assert source is not None
        return source.progress()

    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return self._driver.result.done() if self._driver else self.progress()["state"] not in scheduler_plugin.ACTIVE

    def cancel(self) -> None:
        """Starts no more tiles. Those in hand finish, and submitting again resumes."""
        if self._driver is not None:
            self._driver.stop(scheduler_plugin.CANCELLED)
        elif self._detached is not None:
            self._detached.cancel()

    def wait(self, timeout: float | None = None) -> Report:
        """Returns the report, also when tiles failed. In a notebook it shows a progress bar meanwhile.

        Raises TimeoutError after `timeout` seconds, and the job goes on.
        """
        if not self.done():
            with self._detached.connected() if self._detached else nullcontext():
                self._follow(time.monotonic() + (float("inf") if timeout is None else timeout))
        if self._driver is not None:
            return self._driver.result.result()
        if self._report is None:
            assert self._detached is not None
            self._report = self._detached.report()
        return self._report

    def _follow(self, deadline: float) -> None:
        view = _notebook_view(self)
        while not self.done():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Job {self.id} is still running.")
            if self._driver is not None:
                wait([self._driver.result], min(left, REFRESH_SECONDS))
            else:
                time.sleep(min(left, REFRESH_SECONDS))
            if view is not None:
                view.update(self)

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
    for name, owner in (("dtype", "arrays; files have `precision`"), ("interface", "`lidar-dask cluster`")):
        if options.get(name) is not None:
            raise RequestError(f"Leave {name} out: it is an option of {owner}.")
    settings = Settings.of({**options, "output": output}, config)
    return start(make_plan([paths] if isinstance(paths, str | os.PathLike) else paths, settings), client)


def start(plan: Plan, client: Client | None = None) -> Job:
    settings = plan.settings
    if settings.dry_run:
        return Job(plan)
    plan.check_space()
    if settings.detach:
        return Job(plan, detached=Detached(plan, client))
    driver, ours = Driver(plan), client is None
    try:
        client = client or (launch.open_client(settings.cluster) if settings.cluster else launch.launch(settings))
    except BaseException:
        driver.folder.release()
        raise
    driver.start(client, client.close if ours else None)
    return Job(plan, driver)
