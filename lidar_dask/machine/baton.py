"""Lets the threads that launch many short kernels run one at a time, each until it has to wait.

Every call to CUDA gives up the GIL. If another thread wants it, it goes to another core, which takes far longer than
the call. A thread that waits for the baton does not want the GIL, so the one that has the baton runs on undisturbed.
The baton protects nothing: if a thread keeps it for long, the others go on without it, one by one.

In a worker, those threads also share one core, whose caches then hold the interpreter's code and objects. Now and then
the baton moves to a core that the operating system has chosen, so it does not stay on one that others need.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

LONGEST_SECONDS = 0.03
SECONDS_ON_A_CORE = 0.5
FEWEST_CORES = 4  # with fewer, the other work needs them all
Cores = frozenset[int]


class _Runner(threading.local):
    wants = has = False
    cores: Cores | None = None  # that it is held to


class Baton:
    def __init__(self) -> None:
        self._lock, self._runner, self._taken_at = threading.Lock(), _Runner(), 0.0
        self._allowed = self._home = Cores()  # both are empty unless it keeps to one core
        self._moved_at = 0.0

    def keep_to_one_core(self) -> None:
        """For a worker's process, whose thread pools must call `use_any_core`."""
        if len(allowed := Cores(os.sched_getaffinity(0))) >= FEWEST_CORES:
            self._allowed, self._present_core = allowed, ctypes.PyDLL(None).sched_getcpu

    def use_any_core(self) -> None:
        """For a new thread, which is held to the cores of the one that started it."""
        if self._allowed:
            self._hold_to(self._allowed)

    @property
    def is_mine(self) -> bool:
        return self._runner.has

    @contextmanager
    def held(self, wanted: bool = True) -> Iterator[None]:
        cores = self._runner.cores
        try:
            with self._wanting(wanted):
                yield
        finally:
            if self._runner.cores != cores:
                self._hold_to(cores or self._allowed)

    def passed_on(self) -> AbstractContextManager[None]:
        """Surrounds a wait. It does nothing in a thread that wants no baton."""
        return self._wanting(False)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """The same for long work that needs no GIL, which leaves the baton's core to the next thread."""
        if self._home and self._runner.cores and len(self._runner.cores) == 1:
            self._hold_to(self._allowed - self._home)
        with self._wanting(False):
            yield

    @contextmanager
    def _wanting(self, wanted: bool) -> Iterator[None]:
        before = self._runner.wants
        try:
            self._want(wanted)
            yield
        finally:
            self._want(before)

    def _want(self, wanted: bool) -> None:
        runner = self._runner
        runner.wants = wanted
        if wanted and not runner.has:
            self._go_home()
            runner.has = self._take()
        elif runner.has and not wanted:
            runner.has = False
            self._lock.release()

    def _go_home(self) -> None:
        if not self._allowed:
            return
        if time.monotonic() > self._moved_at + SECONDS_ON_A_CORE:
            self._home, self._moved_at = Cores([self._present_core()]), time.monotonic()
        self._hold_to(self._home)

    def _hold_to(self, cores: Cores) -> None:
        if cores != self._runner.cores:
            os.sched_setaffinity(0, cores)
            self._runner.cores = cores

    def _take(self) -> bool:
        while not self._lock.acquire(timeout=max(0, self._patience())):
            if self._patience() <= 0:
                self._taken_at = time.monotonic()  # if all went on at once, they would slow each other for good
                return False
        self._taken_at = time.monotonic()
        return True

    def _patience(self) -> float:
        return self._taken_at + LONGEST_SECONDS - time.monotonic()


baton = Baton()
