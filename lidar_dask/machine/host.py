"""This process's share of the machine: cores, memory, and one pool of threads."""

import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import TypeVar

import numpy as np
import psutil

CORES_VARIABLE = "LIDAR_DASK_THREADS"
MEMORY_VARIABLE = "LIDAR_DASK_HOST_MEMORY"
RECYCLED_SIZES = range(1 << 22, 1 << 28)
Item = TypeVar("Item")
Result = TypeVar("Result")


def cores() -> int:
    if given := os.environ.get(CORES_VARIABLE):
        return max(1, int(given))
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allocated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(usable, int(allocated)) if allocated else usable


def memory() -> int:
    """Bytes of host memory. Slurm does not always enforce its allocation, so its variables are read."""
    if given := os.environ.get(MEMORY_VARIABLE):
        return int(given)
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * cores()
    total = psutil.virtual_memory().total
    return min(total, megabytes * 2**20) if megabytes else total


@cache
def threads() -> ThreadPoolExecutor:
    """For work that releases the GIL and never waits for other work in this pool."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="lidar-dask")


os.register_at_fork(after_in_child=threads.cache_clear)


def parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over the pool. Even on an error, nothing is still running on return."""
    items = list(items)
    if len(items) == 1:
        return [function(items[0])]
    futures = [threads().submit(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


_idle: deque[mmap.mmap] = deque(maxlen=16)


def recycled_bytes(size: int) -> np.ndarray:
    """A buffer that reuses an earlier tile's pages. Faulting in fresh ones takes longer than reading a file does."""
    if size not in RECYCLED_SIZES:
        return np.empty(size, np.uint8)
    try:
        pages = _idle.pop()
    except IndexError:
        pages = mmap.mmap(-1, RECYCLED_SIZES.stop, mmap.MAP_PRIVATE)  # only what is touched takes memory
    array = np.frombuffer(pages, np.uint8, size)
    weakref.finalize(array, _idle.append, pages)  # its views keep it alive
    return array
