"""Times work on the GPU with CUDA events, and marks it for profilers with NVTX ranges."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy as cp

from ...machine.metrics import Meter


def record(stream: Any) -> Any:
    """An event whose `synchronize` sleeps, where a stream's would spin on a core."""
    event = cp.cuda.Event(block=True)
    event.record(stream)
    return event


class Stopwatch:
    def __init__(self, stream: Any) -> None:
        self._zero = record(stream)
        self._zero.synchronize()
        self._zero_time = time.time()
        self._spans: list[tuple[str, Any, Any]] = []

    @contextmanager
    def span(self, stage: str, stream: Any) -> Iterator[Any]:
        """Yields the event that will mark its end."""
        start, end = cp.cuda.Event(), cp.cuda.Event(block=True)
        cp.cuda.nvtx.RangePush(stage)
        try:
            start.record(stream)
            yield end
            end.record(stream)
            self._spans.append((stage, start, end))
        finally:
            cp.cuda.nvtx.RangePop()

    def read_into(self, meter: Meter) -> None:
        """Once all the work has ended."""
        for stage, *events in self._spans:
            start, end = (self._zero_time + cp.cuda.get_elapsed_time(self._zero, event) / 1000 for event in events)
            meter.spans.append((stage, start, end))
