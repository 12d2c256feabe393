"""GPU memory: how much there is, how tiles share it, and who is using what."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import cupy as cp

from ...machine.baton import baton
from ...machine.devices import FREE_SHARE
from ...machine.metrics import Meter

Allocator = Callable[[int], Any]
SMALL_BYTES = 1 << 20
MOST_LENT = 1 / 3
PLANNED_SHARE = 0.9  # of a reservation; the rest is for rounding and small arrays


def use_rmm_pool(size: int) -> None:
    """For all of this process's CuPy arrays. What is in use is tracked, for the dashboard and `status`."""
    import rmm
    from rmm.allocators.cupy import rmm_cupy_allocator

    rmm.reinitialize(pool_allocator=True, managed_memory=False, initial_pool_size=size, maximum_pool_size=size)
    rmm.mr.set_current_device_resource(rmm.mr.TrackingResourceAdaptor(rmm.mr.get_current_device_resource()))
    cp.cuda.set_allocator(rmm_cupy_allocator)


def rmm_pool_size() -> int | None:
    """The size of the RMM pool that this process has set up, if it has one."""
    rmm = sys.modules.get("rmm")
    resource = rmm.mr.get_current_device_resource() if rmm else None
    while resource is not None and not hasattr(resource, "pool_size"):
        resource = getattr(resource, "upstream_mr", None)
    return None if resource is None else resource.pool_size()


def usable_bytes() -> int:
    if pool := rmm_pool_size():
        return pool
    return int(FREE_SHARE * (cp.cuda.runtime.memGetInfo()[0] + cp.get_default_memory_pool().free_bytes()))


def limited_pool(limit: int) -> Allocator:
    pool = cp.cuda.MemoryPool()
    pool.set_limit(size=limit)
    return pool.malloc


def by_size(small: Allocator, large: Allocator) -> Allocator:
    """Small arrays would cut a pool of fixed size into fragments. And RMM gives up the GIL for each, and CuPy not."""
    return lambda size: (small if size < SMALL_BYTES else large)(size)


@dataclass
class Reservation:
    size: int
    fair_share: int  # what each session would get if all asked for more


class Budget:
    """Memory that sessions reserve before they start, first come, first served. What they can spare is lent out."""

    def __init__(self, measure: Callable[[], int], recall_loans: Callable[[], None]) -> None:
        self._measure, self._recall_loans = measure, recall_loans
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._total = self._reserved = 0
        self._loans: dict[object, int] = {}  # single operations on it need no lock

    @property
    def _lent(self) -> int:
        return sum(list(self._loans.values()))

    @property
    def _free(self) -> int:
        return self._total - self._lent - self._reserved

    @contextmanager
    def reserve(self, least: int, most: int, sharers: int) -> Iterator[Reservation]:
        ticket = object()
        must_wait = self._queue or (self._reserved and self._free < least)
        with baton.passed_on() if must_wait else nullcontext(), self._changed:
            self._queue.append(ticket)
            try:
                self._changed.wait_for(lambda: self._queue[0] is ticket and (not self._reserved or self._free >= least))
                if not self._reserved:
                    self._total = self._measure()
                if self._free < least:
                    self._recall_loans()
                    self._total = self._measure()
                fair_share = (self._total - self._lent) // sharers
                granted = Reservation(min(max(least, min(most, fair_share)), self._free), fair_share)
                self._reserved += granted.size
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
        try:
            yield granted
        finally:
            self.shrink(granted, granted.size)

    def shrink(self, reservation: Reservation, size: int) -> None:
        with self._changed:
            reservation.size -= size
            self._reserved -= size
            self._changed.notify_all()

    def can_lend(self, size: int, needed: int) -> bool:
        """Whether sessions would still have the memory that they need in all, and most of what there is."""
        return self._lent + size <= min(self._total - needed, self._total * MOST_LENT)

    @contextmanager
    def loan(self, size: int) -> Iterator[None]:
        """Of memory that a running session has reserved, and now leaves behind."""
        ticket = object()
        self._loans[ticket] = size
        try:
            yield
        finally:
            del self._loans[ticket]


class Share:
    """One session's reservations: in its job's budget if that has a limit, and in the GPU's."""

    def __init__(self, stack: ExitStack, budgets: list[Budget], least: int, most: int, sharers: int) -> None:
        """Waits for the memory, which is held until the stack closes."""
        self.budgets, self._reservations = budgets, list[Reservation]()
        for budget in budgets:
            self._reservations.append(stack.enter_context(budget.reserve(least, most, sharers)))
            least, most = min(least, self.size), self.size

    @property
    def size(self) -> int:
        return self._reservations[-1].size

    def give_back(self, spare: int) -> int:
        """Returns how much of it was beyond a fair share, and has gone."""
        size = max(0, min(spare, self.size - min(own.fair_share for own in self._reservations)))
        for budget, reservation in zip(self.budgets, self._reservations, strict=True):
            budget.shrink(reservation, size)
        return size


class LimitingAllocator:
    """An allocator that holds one session to its reservation, and records its peak."""

    def __init__(self, allocate: Allocator, share: Share, meter: Meter) -> None:
        self._allocate, self._share, self._meter = allocate, share, meter
        self._used = 0
        self._freed: deque[int] = deque()  # any thread may free

    def __call__(self, size: int) -> Any:
        while self._freed:
            self._used -= self._freed.popleft()
        if self._used + size > (limit := self._share.size):
            raise MemoryError(f"{self._used + size:,} bytes of GPU memory are needed, and {limit:,} are allowed")
        pointer = self._allocate(size)
        if not size:
            return pointer
        self._used += size
        self._meter.peak_bytes = max(self._meter.peak_bytes, self._used)
        owner = _Allocation(pointer, size, self._freed)
        return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(pointer.ptr, size, owner, pointer.device_id), 0)


class _Allocation:
    def __init__(self, pointer: Any, size: int, freed: deque[int]) -> None:
        self._pointer, self._size, self._freed = pointer, size, freed

    def __del__(self) -> None:
        self._freed.append(self._size)
