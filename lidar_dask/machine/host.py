"""This process's share of the machine: cores, memory, and one pool of threads."""

import math
import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import psutil

from ..errors import RequestError
from ..spec.settings import OPTIONS

CORES_VARIABLE = "LIDAR_DASK_THREADS"
MEMORY_VARIABLE = "LIDAR_DASK_HOST_MEMORY"
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
RECYCLED_SIZES = range(1 << 22, 1 << 28)
MOST_IDLE = 48  # buffers; Parquet's row groups come and go by dozens
Item = TypeVar("Item")
Result = TypeVar("Result")


def allowed_cores() -> frozenset[int]:
    """The numbers of the cores that this process may run on."""
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def cores() -> int:
    """How many cores to plan with. Slurm does not always enforce its allocation, so its variables are read."""
    if given := os.environ.get(CORES_VARIABLE):
        try:
            return max(1, int(given))
        except ValueError:
            raise RequestError(f"{CORES_VARIABLE} cannot be {given!r}: give a whole number.") from None
    return min(filter(None, (len(allowed_cores()), _slurm_cores(), cgroup_cores())))


def memory() -> int:
    """Bytes of host memory to plan with."""
    if given := os.environ.get(MEMORY_VARIABLE):
        try:
            return int(given) if given.isdigit() else OPTIONS["vram_limit"]["parse"](given)
        except ValueError as error:
            raise RequestError(f"{MEMORY_VARIABLE} cannot be {given!r}: {error}.") from None
    return min(filter(None, (psutil.virtual_memory().total, _slurm_memory(), cgroup_memory())))


def _slurm(name: str) -> int:
    """0 if it is not set."""
    return int(os.environ.get(f"SLURM_{name}") or 0)


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm_memory() -> int:
    by_gpu, by_core = (
        _slurm("MEM_PER_GPU") * _slurm("GPUS_ON_NODE"),
        _slurm("MEM_PER_CPU") * (_slurm_cores() or cores()),
    )
    return (_slurm("MEM_PER_NODE") or by_gpu or by_core) * 2**20


# A container's limits. Dask reads them too, but work on arrays must not wait for Dask to import.


@cache
def cgroup_cores() -> int | None:
    quotas = []
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us")
        if quota:
            microseconds, period = quota
            quotas.append(math.ceil(microseconds / period))
    return min(quotas, default=None)


@cache
def cgroup_memory() -> int | None:
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    return min(
        (size for folder in _cgroups("memory") for name in names for size in _numbers(folder / name)), default=None
    )


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in versions 1 and 2. The limits of all apply."""
    with suppress(FileNotFoundError):  # not Linux
        for line in os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(group.lstrip("/"))
                yield from (CGROUPS / controllers / folder for folder in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Those in a cgroup's files. There are none if a file is absent, or says "max" or -1, which mean no limit."""
    try:
        words = [word for file in files for word in file.read_text().split()]
    except OSError:
        return []
    return list(map(int, words)) if all(word.isdigit() for word in words) else []


_this_thread = threading.local()


@cache
def threads() -> ThreadPoolExecutor:
    """For work that releases the GIL and never waits for other work in this pool."""
    return ThreadPoolExecutor(cores(), "lidar-dask", lambda: setattr(_this_thread, "is_pooled", True))


os.register_at_fork(after_in_child=threads.cache_clear)


def parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map over the pool. Even on an error, nothing is still running on return.

    A thread of the pool does the work itself: if all of them waited for others, they would wait for ever.
    """
    items = list(items)
    if len(items) == 1 or hasattr(_this_thread, "is_pooled"):
        return list(map(function, items))
    futures = [threads().submit(function, item) for item in items]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


_idle: deque[mmap.mmap] = deque(maxlen=MOST_IDLE)


def recycled_bytes(size: int) -> np.ndarray:
    """A buffer that reuses an earlier tile's pages. Faulting in fresh ones takes longer than reading a file does."""
    if size not in RECYCLED_SIZES:
        return np.empty(size, np.uint8)
    try:
        pages = _idle.pop()
    except IndexError:
        pages = mmap.mmap(-1, RECYCLED_SIZES.stop, mmap.MAP_PRIVATE)  # only what is touched takes memory
        with suppress(AttributeError, OSError):  # only Linux has huge pages, and not every build of it
            pages.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(pages, np.uint8, size)
    weakref.finalize(array, _idle.append, pages)  # its views keep it alive
    return array
