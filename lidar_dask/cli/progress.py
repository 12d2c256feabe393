"""Follows a job on the terminal, and turns signals into stops."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ..jobs.job import Job
from ..reporting.progress import describe, finished
from ..reporting.report import Report

LINE_SECONDS = 5
TRY_AGAIN = 75  # EX_TEMPFAIL: stopped in good order, for a batch system to requeue


def follow(job: Job) -> tuple[Report, int]:
    """Returns the report and the exit status."""
    assert job._driver is not None
    driver, received = job._driver, []

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        if number == signal.SIGUSR1:
            driver.stop("the time limit is near.")
        else:
            driver.stop("interrupted.", at_once=True)
            signal.signal(number, signal.SIG_DFL)  # a second one ends us outright

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    before = [signal.signal(number, on_signal) for number in numbers]
    try:
        with _display() as show:
            while not job.done():
                show(job)
                with suppress(TimeoutError):
                    job.wait(0.2)
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, signal.SIG_IGN if number == signal.SIGUSR1 else handler)
    report = job.wait()
    if received and report.to_dict()["stopped"]:
        return report, TRY_AGAIN if received[-1] == signal.SIGUSR1 else 128 + received[-1]
    return report, 0 if report.ok else 1


@contextmanager
def _display() -> Iterator[Callable[[Job], None]]:
    if sys.stdout.isatty():
        with Progress(
            BarColumn(), TextColumn("{task.description}", markup=False), console=Console(), transient=True
        ) as bar:
            task = bar.add_task("")

            def draw(job: Job) -> None:
                progress = job.progress()
                bar.update(task, description=describe(progress), completed=finished(progress), total=progress["tiles"])

            yield draw
        return
    last_time, last_count = time.monotonic(), 0

    def line(job: Job) -> None:
        nonlocal last_time, last_count
        progress = job.progress()
        first = finished(progress) and not last_count
        if first or time.monotonic() - last_time >= LINE_SECONDS:
            last_time, last_count = time.monotonic(), finished(progress)
            print(describe(progress))

    yield line
