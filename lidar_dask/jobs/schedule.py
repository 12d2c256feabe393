"""A job's tasks, in the order in which they may run.

A tile's strips are cut when the sweep nears it. They stay on the worker that cut them, and are released once the
last neighbour is done. Dask sees no dependencies, so it gives each task to the next free thread.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial

from distributed import Future

from ..planning.layout import Layout
from ..planning.plan import HUGE_TILES_AT_ONCE, Plan
from ..reporting.events import Step
from ..tiles.location import Location
from ..tiles.task import TileTask
from . import tasks
from .copies import Input
from .halo_exchange import HeldStrips
from .huge_tile import HugeTile
from .outcome import Outcome
from .submitter import Submitter, Task

# Locating is so quick that on a large cluster a task for each tile would swamp the scheduler.
THREADS_PER_LOCATED, MOST_LOCATED = 8, 8


def locate_tiles(submitter: Submitter, plan: Plan, known: dict[int, Location | None]) -> Iterator[tuple[int, Outcome]]:
    """Yields each tile's outcome as it comes. `known` has the tiles to locate, with where each was last time."""
    pending = deque(known)

    def next_task() -> Task | None:
        threads = max(1, submitter.threads)
        size = min(MOST_LOCATED, threads // THREADS_PER_LOCATED, len(pending) // (3 * threads))  # few at the end
        numbers = [pending.popleft() for _ in range(min(max(1, size), len(pending)))]
        calls = {n: partial(tasks.locate, plan.settings, Input(plan.tiles[n].path), known[n]) for n in numbers}
        return Task(Step.LOCATE, dict(calls)) if calls else None

    for _, number, outcome in submitter.run(next_task):
        yield number, outcome


def enrich_tiles(submitter: Submitter, plan: Plan, layout: Layout) -> Iterator[tuple[int, Outcome]]:
    """Yields each tile's outcome as it comes."""
    sweep = Sweep(plan, layout, lambda number: Input(plan.tiles[number].path))
    try:
        for task, number, outcome in submitter.run(sweep.next_task):
            if last := sweep.take(task.kind, number, outcome):
                yield number, last
    finally:
        sweep.release_strips()


class Sweep:
    """Which tiles have all their strips, and which strips are still needed."""

    def __init__(self, plan: Plan, layout: Layout, input_of: Callable[[int], Input]) -> None:
        self._plan, self._layout, self._input_of = plan, layout, input_of
        self._tiles_left = len(layout.tasks)
        self._receivers: dict[int, list[int]] = defaultdict(list)  # for each tile, those that need its strips
        for number, neighbours in layout.neighbours.items():
            for neighbour in neighbours:
                self._receivers[neighbour].append(number)
        self._uncut = deque(self._receivers)
        self._strips_awaited = {number: len(neighbours) for number, neighbours in layout.neighbours.items()}
        self._receivers_left = {number: len(receivers) for number, receivers in self._receivers.items()}
        self._ready = deque(number for number, count in self._strips_awaited.items() if not count)
        self._held: dict[int, Future] = {}
        self._failed: dict[int, Outcome] = {}
        self._huge: dict[int, HugeTile] = {}  # those that have begun
        self._huge_and_ready = deque[int]()

    @property
    def is_finished(self) -> bool:
        return not self._tiles_left

    def next_task(self) -> Task | None:
        plan, layout = self._plan, self._layout
        while self._ready and plan.tiles[self._ready[0]].is_huge:
            self._huge_and_ready.append(self._ready.popleft())
        if task := self._next_of_huge_tiles():
            return task
        if self._ready:
            number = self._ready.popleft()
            return Task(Step.ENRICH, {number: partial(tasks.enrich, plan.settings, *self._arguments(number))})
        if self._uncut and not self._huge_and_ready:
            number = self._uncut.popleft()
            footprints = {receiver: layout.tasks[receiver].halo_footprint for receiver in self._receivers[number]}
            cut = partial(tasks.cut_strips, plan.settings, self._input_of(number), layout.locations[number], footprints)
            return Task(Step.CUT_STRIPS, {number: cut}, stays_on_worker=True)
        return None

    def _next_of_huge_tiles(self) -> Task | None:
        while self._huge_and_ready and len(self._huge) < HUGE_TILES_AT_ONCE:
            number = self._huge_and_ready.popleft()
            self._huge[number] = HugeTile(self._plan, *self._arguments(number))
        return next(filter(None, (tile.next_task() for tile in self._huge.values())), None)

    def _arguments(self, number: int) -> tuple[int, TileTask, tasks.StripSources, Input]:
        sources = {neighbour: self._source(neighbour) for neighbour in self._layout.neighbours[number]}
        return number, self._layout.tasks[number], sources, self._input_of(number)

    def _source(self, number: int) -> HeldStrips | Outcome:
        if number in self._failed:
            return self._failed[number]
        return HeldStrips(self._held[number].key, self._input_of(number), self._layout.locations[number].digest)

    def take(self, step: str, number: int, outcome: Outcome) -> Outcome | None:
        """Takes the outcome of one of its tasks. Returns the tile's own, if that task was its last."""
        if step == Step.CUT_STRIPS:
            self._strips_cut(number, outcome)
            return None
        last = self._huge[number].take(step, outcome) if number in self._huge else outcome
        if last:
            self._enriched(number)
        return last

    def _strips_cut(self, number: int, outcome: Outcome) -> None:
        if outcome.error:
            self._failed[number] = outcome
        else:
            self._held[number] = outcome.value
        for receiver in self._receivers[number]:
            self._strips_awaited[receiver] -= 1
            if not self._strips_awaited[receiver]:
                self._ready.append(receiver)

    def _enriched(self, number: int) -> None:
        self._huge.pop(number, None)
        self._tiles_left -= 1
        for neighbour in self._layout.neighbours[number]:
            self._receivers_left[neighbour] -= 1
            if not self._receivers_left[neighbour] and neighbour in self._held:
                self._held.pop(neighbour).release()

    def release_strips(self) -> None:
        for future in self._held.values():
            future.release()
