"""Follows a job on the terminal, and turns signals into stops."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar

from .. import text
from ..jobs.driver import Driver
from ..reporting.events import Event, JobStopping, TileFailed
from ..reporting.progress import Progress
from ..reporting.report import Report

REFRESH_SECONDS, LINE_SECONDS = 0.2, 5
TRY_AGAIN = 75  # EX_TEMPFAIL: stopped in good order, for a batch system to requeue


def follow(driver: Driver, verbose: bool) -> tuple[Report, int]:
    """Returns the report and the exit status."""
    received, printed = [], 0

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
            while True:
                ended, new = driver.result.done(), driver.state.events[printed:]
                printed += len(new)
                for event in new:
                    _print_event(event, verbose)
                if ended:
                    break
                show(driver.state.progress())
                wait([driver.result], REFRESH_SECONDS)
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, signal.SIG_IGN if number == signal.SIGUSR1 else handler)
    report = driver.result.result()
    if received and report.to_dict()["stopped"]:
        return report, TRY_AGAIN if received[-1] == signal.SIGUSR1 else 128 + received[-1]
    return report, 0 if report.ok else 1


def _print_event(event: Event, verbose: bool) -> None:
    if verbose or event.needs_attention:
        print(time.strftime("%H:%M:%S", time.localtime(event.time)), text.printable(event))
    if verbose and isinstance(event, TileFailed | JobStopping) and event.traceback:
        print("\n".join(f"    {text.printable(line)}" for line in event.traceback.splitlines()))


@contextmanager
def _display() -> Iterator[Callable[[Progress], None]]:
    if sys.stdout.isatty():
        with ProgressBar(
            BarColumn(), TextColumn("{task.description}", markup=False), console=Console(soft_wrap=True), transient=True
        ) as bar:
            task = bar.add_task("")

            def draw(progress: Progress) -> None:
                bar.update(task, description=str(progress), completed=progress.finished, total=progress.tiles)

            yield draw
        return
    last_time, last_count = time.monotonic(), 0

    def line(progress: Progress) -> None:
        nonlocal last_time, last_count
        first = progress.finished and not last_count
        if first or time.monotonic() - last_time >= LINE_SECONDS:
            last_time, last_count = time.monotonic(), progress.finished
            print(progress)

    yield line
