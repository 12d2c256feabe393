"""Says how far a long fit has come."""

import time
from collections.abc import Callable

from .. import text

SECONDS_APART = 10.0


class Pace:
    """Announces its `task` at once. Call it with the number of steps done, and it announces that now and then."""

    def __init__(self, announce: Callable[[str], None], task: str, steps: int) -> None:
        self._announce, self._task, self._steps = announce, task, steps
        self._began = self._spoke = time.monotonic()
        announce(f"{task}.")

    def __call__(self, done: int) -> None:
        now = time.monotonic()
        if now - self._spoke >= SECONDS_APART and 0 < done < self._steps:
            self._spoke, left = now, (now - self._began) * (self._steps - done) / done
            self._announce(f"{self._task}: {done / self._steps:.0%} done, about {text.duration(left)} left.")
