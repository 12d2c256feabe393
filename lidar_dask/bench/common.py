"""What the suites share."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .tiles import BenchTile


@dataclass(frozen=True)
class Bench:
    tile: BenchTile
    folder: Path
    engine: str
    block: int
    peers: bool
    disk: str | None


def isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """In a new process: its peak memory is its own, and its CUDA context ends with it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def timed(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    result = function()
    seconds = time.perf_counter() - start
    del result  # freeing it is the caller's cost
    return seconds


def median_time(function: Callable[[], Any], repeats: int = 5) -> float:
    """After one run to warm up."""
    function()
    return statistics.median(timed(function) for _ in range(repeats))


def line(what: str, seconds: float, more: str = "") -> str:
    figure = f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
    return f"  {what:<58}{figure:>10}  {more}".rstrip()
