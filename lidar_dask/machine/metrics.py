"""What a call cost: time by stage, transfers and memory. Also whether the process is compiling kernels."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from .baton import baton

STAGES = ("read", "upload", "decode", "index", "features", "encode", "download", "write")
LATELY_SECONDS = 2  # long enough for a worker's heartbeat to show it


class Compiler:
    """The engines note here when they compile a kernel, as opposed to loading it from a cache."""

    _last_used = -math.inf

    def note_use(self) -> None:
        self._last_used = time.monotonic()

    def was_used_lately(self) -> bool:
        return time.monotonic() - self._last_used < LATELY_SECONDS


compiler = Compiler()


def covered(spans: list[tuple[float, float]]) -> float:
    """The length of the union of time spans."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


@dataclass
class Meter:
    spans: list[tuple[str, float, float]] = field(default_factory=list)  # stage, start and end, in epoch seconds
    uploads: int = 0
    upload_bytes: int = 0
    downloads: int = 0
    download_bytes: int = 0
    peak_bytes: int = 0
    chunks: int = 0
    batches: int = 0
    pieces: int = 1
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Times work on the host."""
        with baton.passed_on():
            start = time.time()
            yield
            self.spans.append((name, start, time.time()))

    def seconds(self) -> dict[str, float]:
        """By stage. Time in which several threads were in one stage counts once."""
        spans = defaultdict(list)
        for stage, start, end in self.spans:
            spans[stage].append((start, end))
        return {stage: round(covered(spans[stage]), 6) if stage in spans else 0.0 for stage in STAGES}

    def stats(self) -> dict[str, Any]:
        """The public form."""
        counters = {name: value for name, value in vars(self).items() if name != "spans"}
        return {"seconds": self.seconds(), **counters}
