"""A submitted job, as its user holds it."""

import html
import sys
import time
from abc import ABC, abstractmethod
from concurrent.futures import wait
from typing import Any

from ..planning.plan import Plan
from ..reporting.progress import Progress
from ..reporting.records import Status
from ..reporting.report import Report
from ..reporting.state import JobState
from .driver import Driver
from .forecast import forecast
from .tasks import CANCELLED

REFRESH_SECONDS = 0.25


class Job(ABC):
    """A submitted job, as `submit` returns it."""

    def __init__(self, id: str) -> None:
        self._id = id

    @property
    def id(self) -> str:
        return self._id

    def progress(self) -> dict[str, Any]:
        """Its state, its tiles by outcome, its rate and the time left."""
        return self._progress().to_dict()

    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        return not self._progress().active

    @abstractmethod
    def cancel(self) -> None:
        """Starts no more tiles. Those in hand finish, and submitting again resumes."""

    def wait(self, timeout: float | None = None) -> Report:
        """Returns the report, also when tiles failed. In a notebook it shows a progress bar meanwhile.

        Raises TimeoutError after `timeout` seconds, and the job goes on.
        """
        if not self.done():
            self._follow(time.monotonic() + (float("inf") if timeout is None else timeout))
        return self._report()

    def _follow(self, deadline: float) -> None:
        view = _notebook_view(self)
        while not self.done():
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Job {self.id} is still running.")
            self._pause(min(left, REFRESH_SECONDS))
            if view is not None:
                view.update(self)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)

    @abstractmethod
    def _progress(self) -> Progress: ...

    @abstractmethod
    def _report(self) -> Report:
        """Called once the job has ended."""

    def __repr__(self) -> str:
        return f"<Job {self.id}: {self._progress()}>"

    def _repr_html_(self) -> str:
        progress = self._progress()
        bar = f'<progress value="{progress.finished}" max="{progress.tiles}"></progress>'
        return f"<p>{bar} Job {self.id}: {html.escape(str(progress))}</p>"


def _notebook_view(job: Job) -> Any:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return sys.modules["IPython"].display.display(job, display_id=True) if hasattr(shell, "kernel") else None


class AttachedJob(Job):
    """A job whose driver is a thread of this process."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.state.id)
        self.driver = driver

    def done(self) -> bool:
        return self.driver.result.done()  # which is also after the folder is released

    def cancel(self) -> None:
        self.driver.stop(CANCELLED)

    def _pause(self, seconds: float) -> None:
        wait([self.driver.result], seconds)

    def _progress(self) -> Progress:
        return self.driver.state.progress()

    def _report(self) -> Report:
        return self.driver.result.result()


class DryRun(Job):
    """A job that ends with its plan."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.id)
        self.forecast, self._state = forecast(plan), JobState.of_plan(plan)
        self._state.notes = self.forecast.notes
        for number, record in self._state.tiles.items():
            record.notes += self.forecast.remarks.get(number, [])
            if error := self.forecast.failing.get(number):
                self._state.settle(number, Status.FAILED, error)
        self._state.abort("this was a dry run, and nothing was written.")

    def cancel(self) -> None:
        """There is nothing to stop."""

    def _progress(self) -> Progress:
        return self._state.progress()

    def _report(self) -> Report:
        return self._state.report()
