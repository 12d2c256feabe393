"""A job's tasks, in the order in which they may run.

A tile's strips are cut when the sweep nears it. They stay on the worker that cut them, and are released once the
last neighbour is done. Dask sees no dependencies, so it gives each task to the next free thread.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial

from distributed import Future

from ..planning.layout import Layout
from ..planning.plan import Plan
from ..reporting.events import Step
from ..tiles.location import Location
from . import tasks
from .copies import Input
from .halo_exchange import HeldStrips
from .outcome import Outcome
from .submitter import Submitter, Task

# Locating is so quick that on a large cluster a task for each tile would swamp the scheduler.
THREADS_PER_LOCATED, MOST_LOCATED = 8, 8
CUT_STRIPS = Step.CUT_STRIPS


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
            if task.kind == CUT_STRIPS:
                sweep.strips_cut(number, outcome)
            else:
                sweep.enriched(number)
                yield number, outcome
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

    @property
    def is_finished(self) -> bool:
        return not self._tiles_left

    def next_task(self) -> Task | None:
        plan, layout = self._plan, self._layout
        if self._ready:
            number = self._ready.popleft()
            sources = {neighbour: self._source(neighbour) for neighbour in layout.neighbours[number]}
            enrich = partial(tasks.enrich, plan.settings, number, layout.tasks[number], sources, self._input_of(number))
            return Task(Step.ENRICH, {number: enrich})
        if self._uncut:
            number = self._uncut.popleft()
            footprints = {receiver: layout.tasks[receiver].halo_footprint for receiver in self._receivers[number]}
            cut = partial(tasks.cut_strips, plan.settings, self._input_of(number), layout.locations[number], footprints)
            return Task(CUT_STRIPS, {number: cut}, stays_on_worker=True)
        return None

    def _source(self, number: int) -> HeldStrips | Outcome:
        if number in self._failed:
            return self._failed[number]
        return HeldStrips(self._held[number].key, self._input_of(number), self._layout.locations[number].digest)

    def strips_cut(self, number: int, outcome: Outcome) -> None:
        if outcome.error:
            self._failed[number] = outcome
        else:
            self._held[number] = outcome.value
        for receiver in self._receivers[number]:
            self._strips_awaited[receiver] -= 1
            if not self._strips_awaited[receiver]:
                self._ready.append(receiver)

    def enriched(self, number: int) -> None:
        self._tiles_left -= 1
        for neighbour in self._layout.neighbours[number]:
            self._receivers_left[neighbour] -= 1
            if not self._receivers_left[neighbour] and neighbour in self._held:
                self._held.pop(neighbour).release()

    def release_strips(self) -> None:
        for future in self._held.values():
            future.release()
