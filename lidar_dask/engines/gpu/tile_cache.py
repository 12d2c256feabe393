"""Decoded tiles that stay on the GPU, from the cutting of their strips until they are enriched.

Tiles are taken in about the order in which they were cached. So when there is no more room, the new one is refused:
to drop the oldest would drop each tile just before its turn.
"""

import threading
import time
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ..base import POINT_BYTES, Points
from .memory import Budget

WORKING_BYTES = 100  # for each point of each tile in flight. Only memory beyond that is spare
FORGOTTEN_SECONDS = 30  # after which a tile gives way: its job has ended, or another worker has enriched it


class _Entry(NamedTuple):
    points: Points
    since: float
    loans: ExitStack


class TileCache:
    """Decoded tiles cached on one GPU."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.RLock()

    def has_room(self, count: int, budgets: Sequence[Budget], sharers: int) -> bool:
        self.drop(FORGOTTEN_SECONDS)
        return all(budget.can_lend(count * POINT_BYTES, count * WORKING_BYTES * sharers) for budget in budgets)

    def add(self, key: Hashable, points: Points, budgets: Sequence[Budget], sharers: int) -> bool:
        """The points must be ready, and no stream may still use them."""
        with self._lock:
            if key not in self._entries and self.has_room(len(points), budgets, sharers):
                self._entries[key] = entry = _Entry(points, time.monotonic(), ExitStack())
                for budget in budgets:
                    entry.loans.enter_context(budget.loan(len(points) * POINT_BYTES))
            return key in self._entries

    def remove(self, key: Hashable) -> tuple[Points | None, ExitStack]:
        """The points, and their memory's loans, which the caller ends once it has let go of them."""
        with self._lock:
            entry = self._entries.pop(key, None)
        return (entry.points, entry.loans) if entry else (None, ExitStack())

    def drop(self, older_than: float = 0) -> None:
        with self._lock:
            for key in [key for key, entry in self._entries.items() if time.monotonic() - entry.since >= older_than]:
                self._entries.pop(key).loans.close()
