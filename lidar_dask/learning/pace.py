"""Says how far a long fit has come."""

import time
from collections.abc import Callable

from .. import text

SECONDS_APART = 10.0


class Pace:
    """Announces its `task` at once. Call it with the share that is done, and it announces that now and then."""

    def __init__(self, announce: Callable[[str], None], task: str, check: Callable[[], None] = lambda: None) -> None:
        """`check` runs at every call, and may raise to end the task."""
        self._announce, self._task, self._check = announce, task, check
        self._began = self._spoke = time.monotonic()
        announce(f"{task}.")

    def __call__(self, done: float) -> None:
        self._check()
        now = time.monotonic()
        if now - self._spoke >= SECONDS_APART and 0 < done < 1:
            self._spoke, left = now, (now - self._began) * (1 - done) / done
            self._announce(f"{self._task}: {done:.0%} done, about {text.duration(left)} left.")
