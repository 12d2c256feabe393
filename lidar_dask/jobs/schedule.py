"""A job's tasks, in the order in which they may run.

A tile's strips are cut when the sweep nears it. They stay on the worker that cut them, and are released once the
last neighbour is done. Dask sees no dependencies, so it gives each task to the next free thread, or else to the
worker that has kept the tile's decoded points.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from distributed import Future

from ..planning.layout import Layout
from ..planning.plan import HUGE_TILES_AT_ONCE, Plan
from ..reporting.events import Step
from ..tiles.footprints import Footprint
from ..tiles.location import Location
from ..tiles.task import TileTask
from . import tasks
from .copies import Input
from .halo_exchange import HeldStrips, without_strips
from .huge_tile import HugeTile
from .outcome import Outcome
from .submitter import Submitter, Task

# Locating is so quick that on a large cluster a task for each tile would swamp the scheduler.
THREADS_PER_LOCATED, MOST_LOCATED = 8, 8
FEWEST_CUTS_AT_ONCE = 4


class Result(NamedTuple):
    number: int
    outcome: Outcome
    task: TileTask | None = None  # of a tile that was enriched. Else it was only read, and the value is its location


def locate_tiles(submitter: Submitter, plan: Plan, known: dict[int, Location | None]) -> Iterator[Result]:
    """Yields each tile's outcome as it comes. `known` has the tiles to locate, with where each was last time."""
    pending = deque(known)

    def next_task() -> Task | None:
        threads = max(1, submitter.threads)
        size = min(MOST_LOCATED, threads // THREADS_PER_LOCATED, len(pending) // (3 * threads))  # few at the end
        numbers = [pending.popleft() for _ in range(min(max(1, size), len(pending)))]
        calls = {n: partial(tasks.locate, plan.settings, Input(plan.tiles[n].path), known[n]) for n in numbers}
        return Task(Step.LOCATE, dict(calls)) if calls else None

    for _, number, outcome in submitter.run(next_task):
        yield Result(number, outcome)


class Sweep:
    """Which tiles have all their strips, and which strips are still needed."""

    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        input_of: Callable[[int], Input],
        awaited: dict[int, list[int]] | None = None,
    ) -> None:
        """`awaited` has for each task the tiles that must be read before it, if those are more than its neighbours."""
        self._plan, self._layout, self._input_of = plan, layout, input_of
        self._tiles_left = len(layout.tasks)
        self._receivers: dict[int, list[int]] = defaultdict(list)  # for each tile, those that need its strips
        for number, neighbours in layout.neighbours.items():
            for neighbour in neighbours:
                self._receivers[neighbour].append(number)
        self._receivers_left = {number: len(receivers) for number, receivers in self._receivers.items()}
        self._waiting_for: dict[int, list[int]] = defaultdict(list)  # each tile's reading
        self._readings_awaited: dict[int, int] = {}
        for number, neighbours in layout.neighbours.items():
            own = [number] if number in self._receivers else []  # which may leave its points decoded
            others = dict.fromkeys([*own, *(awaited[number] if awaited else neighbours)])
            self._readings_awaited[number] = len(others)
            for other in others:
                self._waiting_for[other].append(number)
        self._uncut = deque(self._waiting_for)
        self._ready = [number for number, count in self._readings_awaited.items() if not count]
        self._to_enrich = deque[int]()
        self._tasks: dict[int, tuple[TileTask, list[int]]] = {}  # of those and the running ones, with their neighbours
        self._cutting = 0
        self._held: dict[int, Future] = {}
        self._kept_on: dict[int, str | None] = {}
        self._failed: dict[int, Outcome] = {}
        self._huge: dict[int, HugeTile] = {}  # those that have begun
        self._huge_and_ready = deque[int]()

    @property
    def is_finished(self) -> bool:
        return not self._tiles_left

    def run(self, submitter: Submitter) -> Iterator[Result]:
        try:
            for task, number, outcome in submitter.run(lambda: self.next_task(submitter)):
                if result := self.take(task.kind, number, outcome):
                    yield result
        finally:
            self.release_strips()

    # What a sweep on a guess does otherwise

    def _confirm(self, numbers: list[int]) -> Layout:
        """The tasks and neighbours of tiles that await nothing more. One that has no task there is passed over."""
        return self._layout

    def _location(self, number: int) -> Location:
        return self._layout.locations[number]

    def _halo_footprint(self, number: int) -> Footprint:
        return self._layout.tasks[number].halo_footprint

    # Giving out tasks

    def next_task(self, submitter: Submitter, is_here: Callable[[int], bool] = lambda number: True) -> Task | None:
        """`is_here` says whether a tile can be read yet.

        Half as many cuts are out as the cluster has threads. With more, the first outputs would wait behind them.
        """
        if not self._to_enrich and (ready := list(filter(is_here, self._ready))):
            self._ready = [number for number in self._ready if not is_here(number)]
            self._admit(ready)
        if task := self._next_of_huge_tiles():
            return task
        if self._to_enrich:
            number = self._to_enrich.popleft()
            call = partial(tasks.enrich, self._plan.settings, *self._arguments(number))
            return Task(Step.ENRICH, {number: call}, worker=self._kept_on.pop(number, None))
        if self._huge_and_ready or self._cutting >= max(FEWEST_CUTS_AT_ONCE, submitter.half_of_the_threads):
            return None
        return next(map(self._cut, filter(is_here, self._uncut)), None)

    def _cut(self, number: int) -> Task:
        self._uncut.remove(number)
        self._cutting += 1
        footprints = {receiver: self._halo_footprint(receiver) for receiver in self._receivers.get(number, ())}
        arguments = self._input_of(number), self._location(number), footprints, number in self._layout.tasks
        call = partial(tasks.cut_strips, self._plan.settings, *arguments)
        return Task(Step.CUT_STRIPS, {number: call}, receipt=without_strips)

    def _admit(self, ready: list[int]) -> None:
        layout = self._confirm(ready)
        for number in ready:
            if number in layout.tasks:
                self._tasks[number] = layout.tasks[number], layout.neighbours[number]
                (self._huge_and_ready if self._plan.tiles[number].is_huge else self._to_enrich).append(number)
            else:
                self._leave(number)

    def _next_of_huge_tiles(self) -> Task | None:
        while self._huge_and_ready and len(self._huge) < HUGE_TILES_AT_ONCE:
            number = self._huge_and_ready.popleft()
            self._huge[number] = HugeTile(self._plan, *self._arguments(number))
        return next(filter(None, (tile.next_task() for tile in self._huge.values())), None)

    def _arguments(self, number: int) -> tuple[int, TileTask, tasks.StripSources, Input]:
        task, neighbours = self._tasks[number]
        return number, task, {neighbour: self._source(neighbour) for neighbour in neighbours}, self._input_of(number)

    def _source(self, number: int) -> HeldStrips | Outcome:
        if number in self._failed:
            return self._failed[number]
        return HeldStrips(self._held[number].key, self._input_of(number), self._location(number).digest)

    # Taking their outcomes

    def take(self, step: str, number: int, outcome: Outcome) -> Result | None:
        """Takes the outcome of one of its tasks, and returns what the job has to record of it."""
        if step == Step.CUT_STRIPS:
            return self._take_cut(number, outcome)
        last = self._huge[number].take(step, outcome) if number in self._huge else outcome
        if last is None:
            return None
        self._leave(number)
        return Result(number, last, self._tasks.pop(number)[0])

    def _take_cut(self, number: int, outcome: Outcome) -> Result:
        future, outcome = outcome.held, replace(outcome, held=None)
        self._cutting -= 1
        for waiting in self._waiting_for.pop(number):
            self._readings_awaited[waiting] -= 1
            self._ready += [] if self._readings_awaited[waiting] else [waiting]
        if not outcome.error and number in self._receivers:
            self._held[number] = future
        elif future:
            future.release()
        if outcome.error:
            self._failed[number] = outcome
            return Result(number, outcome)
        self._kept_on[number] = outcome.worker if outcome.value.is_cached else None
        return Result(number, replace(outcome, value=outcome.value.location))

    def _leave(self, number: int) -> None:
        self._huge.pop(number, None)
        self._tiles_left -= 1
        for neighbour in self._layout.neighbours[number]:
            self._receivers_left[neighbour] -= 1
            if not self._receivers_left[neighbour] and neighbour in self._held:
                self._held.pop(neighbour).release()

    def release_strips(self) -> None:
        for future in self._held.values():
            future.release()
