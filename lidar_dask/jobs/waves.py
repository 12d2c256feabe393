"""Takes a job with remote tiles through its waves: downloads ahead, and locates or sweeps what has arrived.

Waves overlap. A later one downloads while an earlier one computes, as far as the scratch limit allows.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ..planning.plan import Plan
from ..planning.waves import Wave
from ..reporting.events import Step
from ..tiles.location import Location
from . import tasks
from .downloads import Downloads
from .schedule import Result, Sweep
from .submitter import TASKS_PER_THREAD, Submitter, Task


@dataclass(eq=False)
class _OpenWave:
    wave: Wave
    sweep: Sweep
    unasked: deque[int]  # of the tiles that it reads, those that may yet need a download
    awaited: set[int] = field(default_factory=set)  # those that are being downloaded or located
    arrived: set[int] = field(default_factory=set)


class Waves:
    def __init__(
        self,
        plan: Plan,
        downloads: Downloads,
        waves: list[Wave],
        unlocated: dict[int, Location | None],
        sweep_of: Callable[[list[int]], Sweep],
    ) -> None:
        """`unlocated` has the tiles to locate if a wave reads them, with where each was last time. They are taken out.

        `sweep_of` is called with a wave's tiles.
        """
        self._plan, self._downloads, self._unlocated, self._sweep_of = plan, downloads, unlocated, sweep_of
        self._coming, self._open = deque(waves), list[_OpenWave]()
        self._uses: dict[int, deque[int]] = defaultdict(deque)  # the coming waves that read each tile
        for serial, wave in enumerate(waves):
            for number in wave.reads:
                self._uses[number].append(serial)
        self._in_use = Counter[int]()  # by how many open waves
        self._to_locate, self._locating = deque[int](), set[int]()
        self._keeps_copies = False

    def run(self, submitter: Submitter, keep_copies: bool = False) -> Iterator[Result]:
        """With `keep_copies`, those that fit stay for a later run."""
        self._keeps_copies = keep_copies
        self._downloads.release_all(but=self._uses)
        try:
            for task, number, outcome in submitter.run(lambda: self._next_task(submitter)):
                if task.kind == Step.DOWNLOAD:
                    self._downloads.ended(number, outcome)
                    self._arrived(number)
                elif task.kind == Step.LOCATE:
                    self._locating.remove(number)
                    yield Result(number, outcome)
                    self._arrived(number)
                elif result := task.owner.sweep.take(task.kind, number, outcome):
                    yield result
        finally:
            for own in self._open:
                own.sweep.release_strips()

    def _next_task(self, submitter: Submitter) -> Task | None:
        threads = submitter.threads
        while True:
            # Only so many tasks are out at once, and on a small cluster slow downloads could take all those places.
            is_crowded = len(self._downloads.running) >= (TASKS_PER_THREAD - 1) * threads
            task = (self._locate() or self._work(submitter)) if is_crowded else None
            task = task or self._download(TASKS_PER_THREAD * threads) or self._locate() or self._work(submitter)
            if task or not self._close_waves():
                return task

    # Downloading and locating

    def _download(self, tiles_ahead: int) -> Task | None:
        downloads = self._downloads
        while own := self._wave_to_fill(tiles_ahead):
            number, task = own.unasked[0], None
            if downloads.lacks(number):
                if downloads.is_busy:
                    return None
                if downloads.make_room(number, self._in_use, self._next_use):
                    task = downloads.start(number)
                elif own is not self._open[0]:
                    return None  # the first wave cannot wait for room, so its tasks download what does not fit
                elif self._plan.tiles[number].is_huge and number in own.wave.tiles:
                    task = downloads.start(number)  # one copy beyond the limit, in place of one for each part
            own.awaited.add(own.unasked.popleft())
            if task:
                return task
            if number not in downloads.running and number not in self._locating:
                self._arrived(number)
        return None

    def _wave_to_fill(self, tiles_ahead: int) -> _OpenWave | None:
        if self._open and self._open[-1].unasked:
            return self._open[-1]
        ahead = sum(max(len(own.wave.tiles), 1) for own in self._open[1:])
        if not self._coming or ahead >= tiles_ahead + self._plan.settings.downloads:
            return None
        wave = self._coming.popleft()
        self._in_use.update(wave.reads)
        for number in wave.reads:
            self._uses[number].popleft()
        self._open.append(_OpenWave(wave, self._sweep_of(wave.tiles), deque(wave.reads)))
        return self._open[-1]

    def _next_use(self, number: int) -> float:
        return self._uses[number][0] if self._uses[number] else math.inf

    def _arrived(self, number: int) -> None:
        """The tile is downloaded, or located, or needs neither."""
        if number in self._unlocated and number not in self._locating:
            self._locating.add(number)
            self._to_locate.append(number)
        elif number not in self._locating and number not in self._downloads.running:
            for own in self._open:
                own.arrived |= own.awaited & {number}
                own.awaited.discard(number)

    def _locate(self) -> Task | None:
        if not self._to_locate:
            return None
        number = self._to_locate.popleft()
        call = partial(tasks.locate, self._plan.settings, self._downloads.input(number), self._unlocated.pop(number))
        return Task(Step.LOCATE, {number: call})

    # Cutting strips and enriching

    def _work(self, submitter: Submitter) -> Task | None:
        for own in self._open:
            if task := own.sweep.next_task(submitter, own.arrived.__contains__):
                return replace(task, owner=own)
        return None

    def _close_waves(self) -> bool:
        """Returns whether any wave was finished."""
        finished = [own for own in self._open if own.sweep.is_finished and not own.unasked and not own.awaited]
        for own in finished:
            self._open.remove(own)
            self._in_use -= Counter(own.wave.reads)
            for number in own.wave.reads:
                if number not in self._in_use and not self._uses[number] and not self._keeps_copies:
                    self._downloads.release(number)
        return bool(finished)
