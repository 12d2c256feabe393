"""Times work on the GPU with CUDA events, and marks it for profilers with NVTX ranges."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy as cp

from ...machine.baton import baton
from ...machine.metrics import Meter

BRIEF_SECONDS = 0.0001  # about what it costs to pass the baton on


class Events:
    """One GPU's spare events. They are reused, since making one holds the GIL for as long as a kernel's launch does.

    Their `synchronize` sleeps, where a stream's would spin on a core.
    """

    def __init__(self) -> None:
        self._spare: list[Any] = []  # single operations on it need no lock

    def take(self) -> Any:
        try:
            return self._spare.pop()
        except IndexError:
            return cp.cuda.Event(block=True)

    def give_back(self, *events: Any) -> None:
        self._spare.extend(events)

    def wait_for(self, stream: Any) -> None:
        """Returns once the stream is idle. If it is already, the thread keeps the GIL."""
        if not stream.done:
            event = self.take()
            event.record(stream)
            wait_until(event)
            self.give_back(event)


def wait_until(event: Any) -> None:
    """Unlike `synchronize`, asking keeps the GIL. A thread that has the baton goes on asking for a moment."""
    patience = time.perf_counter() + BRIEF_SECONDS * baton.is_mine
    while not event.done:
        if time.perf_counter() >= patience:
            with baton.passed_on():
                return event.synchronize()
    return None


class Stopwatch:
    def __init__(self, stream: Any, events: Events) -> None:
        self._events, self._zero = events, events.take()
        self._zero.record(stream)
        wait_until(self._zero)
        self._zero_time = time.time()
        self._spans: list[tuple[str, Any, Any]] = []

    @contextmanager
    def span(self, stage: str, stream: Any) -> Iterator[Any]:
        """Yields the event that will mark its end."""
        start, end = self._events.take(), self._events.take()
        cp.cuda.nvtx.RangePush(stage)
        try:
            start.record(stream)
            yield end
            end.record(stream)
            self._spans.append((stage, start, end))
        finally:
            cp.cuda.nvtx.RangePop()

    def read_into(self, meter: Meter) -> None:
        """Once all the work has ended. The stopwatch is then used up."""
        for stage, *events in self._spans:
            start, end = (self._zero_time + cp.cuda.get_elapsed_time(self._zero, event) / 1000 for event in events)
            meter.spans.append((stage, start, end))
            self._events.give_back(*events)
        self._events.give_back(self._zero)
