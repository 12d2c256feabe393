"""Lets the threads that launch many short kernels run one at a time, each until it has to wait.

Every call to CUDA gives up the GIL. If another thread wants it, it goes to another core, which takes far longer than
the call. A thread that waits for the baton does not want the GIL, so the one that has the baton runs on undisturbed.
The baton protects nothing: if a thread keeps it for long, the others go on without it, one by one.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

LONGEST_SECONDS = 0.03


class _Runner(threading.local):
    wants = has = False


class Baton:
    def __init__(self) -> None:
        self._lock, self._runner, self._taken_at = threading.Lock(), _Runner(), 0.0

    @property
    def is_mine(self) -> bool:
        return self._runner.has

    @contextmanager
    def held(self, wanted: bool = True) -> Iterator[None]:
        before = self._runner.wants
        try:
            self._want(wanted)
            yield
        finally:
            self._want(before)

    def passed_on(self) -> AbstractContextManager[None]:
        """Surrounds a wait, or long work that needs no GIL. It does nothing in a thread that wants no baton."""
        return self.held(False)

    def _want(self, wanted: bool) -> None:
        runner = self._runner
        runner.wants = wanted
        if wanted and not runner.has:
            runner.has = self._take()
        elif runner.has and not wanted:
            runner.has = False
            self._lock.release()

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
