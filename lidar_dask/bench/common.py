"""What the suites share."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import LidarDaskError, RequestError
from ..reporting.report import Report
from .tiles import BenchTile

CLASSES = "2,5=3+4+5,6"  # that models learn: ground, vegetation and buildings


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


def check_succeeded(report: Report) -> None:
    if not report.ok:
        raise LidarDaskError(f"The benchmark's job failed. {report}")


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


def table_row(name: str, columns: Iterable[str]) -> str:
    return f"  {name:<24}" + "".join(f"{column:>15}" for column in columns)


def files_of(site: Path) -> list[Path]:
    """A site is one file, or a folder of tiles."""
    files = sorted(site.glob("*.[lL][aA][sSzZ]")) if site.is_dir() else [site]
    if not files or not site.exists():
        raise RequestError(f"{site} is not a LAS or LAZ file, or a folder of them.")
    return files
