"""Provides a sweep with its tiles' files: it downloads remote ones ahead, within the job's scratch limit.

The sweep lists its readings in advance, each after all that it depends on. They become available in that order, and a
file stays until its available readings are done. So the earliest can always finish and make room for the next.
"""

import math
from collections import Counter, defaultdict, deque
from functools import partial
from typing import NamedTuple

from ..planning.plan import Plan
from ..reporting.events import Step
from . import tile_file
from .outcome import Outcome
from .submitter import TASKS_PER_THREAD, Submitter, Task
from .tile_file import TileFile

READINGS_PER_TILE = 2  # it is cut, and later enriched


class Reading(NamedTuple):
    step: Step
    number: int


def _receipt(download: Outcome) -> Outcome:
    """A failure is left out, because the tasks that read the file report it."""
    return Outcome(worker=download.worker)


class Downloads:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._is_needed = plan, plan.has_remote_tiles
        self._held: dict[int, Outcome] = {}  # the receipts of finished downloads
        self._running: dict[int, tuple[str | None, list[Reading]]] = {}  # with the worker, and the readings that wait
        self._bytes = 0  # of both
        self._soon = READINGS_PER_TILE * plan.tiles_in_scratch  # a file needed within so many readings is worth a wait
        self.follow([])

    def follow(self, readings: list[Reading]) -> None:
        """Begins a sweep. Files that an earlier one has left are used again."""
        self._readings, self._next = readings, 0
        self._available: list[Reading] = []
        self._in_use = Counter[int]()  # each tile's readings that have been let through, and are not done
        self._uses: dict[int, deque[int]] = defaultdict(deque)  # and the places of those still to come
        for place, reading in enumerate(readings if self._is_needed else ()):
            self._uses[reading.number].append(place)
        if not self._is_needed:
            self._available, self._next = readings, len(readings)

    def file(self, number: int) -> TileFile:
        tile = self._plan.tiles[number]
        return TileFile(tile.path, self._held[number].held.key if number in self._held else None, tile.size)

    def holder(self, number: int) -> str | None:
        """The worker that has the tile's download."""
        return self._held[number].worker if number in self._held else None

    def take_available(self) -> list[Reading]:
        available, self._available = self._available, []
        return available

    def was_read(self, number: int, is_finished: bool) -> None:
        """A file that the job is not finished with stays until its room is needed."""
        if self._is_needed:
            self._in_use -= Counter([number])
            if is_finished and number not in self._in_use and not self._uses[number]:
                self._release(number)

    def crowds_out_work(self, submitter: Submitter) -> bool:
        """Only so many tasks are out at once, and on a small cluster slow downloads could take all those places."""
        return len(self._running) >= (TASKS_PER_THREAD - 1) * submitter.threads

    def can_advance(self, submitter: Submitter) -> bool:
        """Whether the next reading can be let through. It may release other files to make room for its own."""
        most_ahead = READINGS_PER_TILE * (TASKS_PER_THREAD * submitter.threads + self._plan.settings.downloads)
        if self._next == len(self._readings) or self._in_use.total() >= most_ahead:
            return False
        number = self._readings[self._next].number
        if not self._lacks(number):
            return True
        # With no other file in use, one that is larger than the limit is downloaded all the same.
        return len(self._running) < self._plan.settings.downloads and (self._make_room(number) or not self._in_use)

    def next_task(self, submitter: Submitter) -> Task | None:
        """Lets readings through, up to the first that needs a download."""
        task = None
        while task is None and self.can_advance(submitter):
            _, number = reading = self._readings[self._next]
            self._next += 1
            self._uses[number].popleft()
            self._in_use[number] += 1
            task = self._start(number, submitter) if self._lacks(number) else None
            (self._running[number][1] if number in self._running else self._available).append(reading)
        return task

    def ended(self, number: int, outcome: Outcome) -> None:
        """If the task itself broke down, each of the tile's other tasks downloads the file for itself."""
        self._available += self._running.pop(number)[1]
        if outcome.error:
            self._bytes -= self._plan.tiles[number].size
        else:
            self._held[number] = outcome

    def close(self) -> None:
        for number in list(self._held):
            self._release(number)

    def _lacks(self, number: int) -> bool:
        return self._plan.tiles[number].is_remote and number not in self._held and number not in self._running

    def _make_room(self, number: int) -> bool:
        """Releases the files that are needed last, until the tile fits. Returns whether it does."""
        room = self._plan.settings.scratch_limit - self._plan.tiles[number].size
        if self._bytes > room:
            spare = sorted((other for other in self._held if other not in self._in_use), key=self._next_use)
            while spare and self._bytes > room and (self._next_use(spare[-1]) > self._soon or not self._in_use):
                self._release(spare.pop())
        return self._bytes <= room

    def _next_use(self, number: int) -> float:
        return self._uses[number][0] - self._next if self._uses[number] else math.inf

    def _start(self, number: int, submitter: Submitter) -> Task:
        """The tile's other tasks follow its download, so that goes to the worker with the fewest for its threads."""
        load = Counter([*map(self.holder, self._held), *(worker for worker, _ in self._running.values())])
        threads = submitter.threads_of
        worker = min(threads, key=lambda address: load[address] / threads[address], default=None)
        self._running[number] = worker, []
        self._bytes += self._plan.tiles[number].size
        call = partial(tile_file.download, self._plan.settings, self.file(number))
        return Task(Step.DOWNLOAD, {number: call}, receipt=_receipt, worker=worker)

    def _release(self, number: int) -> None:
        if number in self._held:
            self._held.pop(number).held.release()
            self._bytes -= self._plan.tiles[number].size
