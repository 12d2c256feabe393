"""What a call cost: time by stage, transfers and memory."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

STAGES = ("read", "upload", "decode", "index", "features", "encode", "download", "write")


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
        start = time.time()
        yield
        self.spans.append((name, start, time.time()))

    def seconds(self) -> dict[str, float]:
        """By stage. Time in which several threads were in one stage counts once."""
        return {stage: round(covered([span[1:] for span in self.spans if span[0] == stage]), 6) for stage in STAGES}

    def stats(self) -> dict[str, Any]:
        """The public form."""
        counters = {name: value for name, value in vars(self).items() if name != "spans"}
        return {"seconds": self.seconds(), **counters}
