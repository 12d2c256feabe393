"""One pass across the survey: the order in which tasks may run, whether the tiles are local or remote.

A tile's strips are cut when the sweep nears it. They stay on the worker that cut them, and are released once the
last neighbour is done. Dask sees no dependencies, so it gives each task to the next free thread, unless the task asks
for the worker that has the tile's download or its decoded points.

A task has a fixed cost in the driver, the scheduler and the worker. So neighbouring tiles share one if they are small,
or if the cluster is large.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

from distributed import Future

from ..planning.guess import Guess
from ..planning.plan import HUGE_TILES_AT_ONCE, Plan
from ..reporting.events import Step
from ..tiles.footprints import Footprint
from ..tiles.location import Location
from ..tiles.task import TileTask
from . import tasks
from .downloads import Downloads, Reading
from .halo_exchange import HeldStrips, without_strips
from .huge_tile import HugeTile
from .outcome import Outcome
from .submitter import Submitter, Task
from .tile_file import TileFile

MOST_TILES_IN_TASK = 8
FEWEST_BLOCKS = 32  # a block's outcomes wait for its slowest tile, which in a short job gains nothing
THREADS_PER_LOCATED = 8  # locating is so quick that a task takes a tile for so many threads of the cluster
POINTS_PER_THREAD = 250_000  # of the cluster, that a task may have in all, so that tasks end at a bounded rate
FEWEST_CUTS_AT_ONCE = 4
SMALL_TILE_POINTS = 4_000_000
REMEMBERED_FOOTPRINTS = 4096  # a few rows of a survey, since eight neighbours ask for each


class Result(NamedTuple):
    number: int
    outcome: Outcome
    task: TileTask | None = None  # of a tile that was enriched. Else it was only read, and the value is its location


class Sweep:
    """Whoever runs it must add each location that it yields to those that the guess has found."""

    _guess: Guess  # a sweep that only locates has none

    def __init__(
        self,
        plan: Plan,
        downloads: Downloads,
        guess: Guess | None = None,
        to_enrich: Sequence[int] = (),
        to_locate: Mapping[int, Location | None] = {},
    ) -> None:
        """`to_locate` has tiles that give no strips and get no output yet, each with where it was last time."""
        self._plan, self._downloads, self._last_known = plan, downloads, to_locate
        self._receivers: dict[int, list[int]] = defaultdict(list)  # for each tile, those that need its strips
        self._waiting_for: dict[int, list[int]] = {}  # and those that wait until it is cut
        self._awaited = Counter[int]()  # for each tile to enrich: the cuts that it waits for, and its own file
        readings = [Reading(Step.LOCATE, number) for number in to_locate]
        if guess:
            self._guess = guess
            self._halo_footprint = lru_cache(REMEMBERED_FOOTPRINTS)(guess.halo_footprint)
            readings += self._readings_to_enrich(to_enrich)
        downloads.follow(readings)
        self._receivers_left = {number: len(receivers) for number, receivers in self._receivers.items()}
        self._queues: dict[Step, deque[int]] = defaultdict(deque)  # the tiles that are ready for each step
        self._unconfirmed: list[int] = []  # tiles that wait for nothing more
        self._confirmed: dict[int, tuple[TileTask, list[int]]] = {}  # until they end, with their neighbours
        self._cutting: set[int] = set()  # the first tile of each task that cuts strips
        self._left = {Step.CUT_STRIPS: len(self._waiting_for), Step.ENRICH: len(to_enrich)}  # that have no task yet
        self._strips: dict[int, Future] = {}
        self._failed_cuts: dict[int, Outcome] = {}
        self._cached_on: dict[int, str | None] = {}
        self._huge: dict[int, HugeTile] = {}  # those that have begun

    def _readings_to_enrich(self, numbers: Sequence[int]) -> Iterator[Reading]:
        """Each tile follows the cuts that it waits for. A tile is cut once, for all its neighbours."""
        for number in numbers:
            for neighbour in self._guess.layout.neighbours[number]:
                self._receivers[neighbour].append(number)
        for number in numbers:
            itself = [number] if number in self._receivers else []  # whose cut may leave its points decoded
            cuts = dict.fromkeys([*itself, *self._guess.to_cut_before(number)])
            self._awaited[number] = len(cuts) + 1
            for other in cuts:
                if other not in self._waiting_for:
                    yield Reading(Step.CUT_STRIPS, other)
                self._waiting_for.setdefault(other, []).append(number)
            yield Reading(Step.ENRICH, number)

    def run(self, submitter: Submitter) -> Iterator[Result]:
        try:
            for task, number, outcome in submitter.run(partial(self._next_task, submitter)):
                if result := self._take(task.kind, number, outcome):
                    yield result
        finally:
            for future in self._strips.values():
                future.release()

    # Giving out tasks

    def _next_task(self, submitter: Submitter) -> Task | None:
        downloads = self._downloads
        while True:
            task = self._next_work(submitter) if downloads.crowds_out_work(submitter) else None
            task = task or downloads.next_task(submitter) or self._next_work(submitter)
            if task or not downloads.can_advance(submitter):  # a tile that was not confirmed may have made room
                return task

    def _next_work(self, submitter: Submitter) -> Task | None:
        queues = self._queues
        for step, number in self._downloads.take_available():
            if step == Step.ENRICH:
                self._count_down(number)
            else:
                queues[step].append(number)
        if self._unconfirmed and not queues[Step.ENRICH]:
            self._confirm()
        if task := self._next_of_huge_tiles(len(submitter.threads_of)):
            return task
        threads = max(1, submitter.threads)
        if queues[Step.ENRICH]:
            return self._enrich(self._block(Step.ENRICH, threads, self._best_worker))
        if queues[Step.LOCATE]:
            return self._locate(queues[Step.LOCATE], threads)
        if queues[Step.CUT_STRIPS] and not queues[Step.DIVIDE] and self._may_cut(submitter):
            return self._cut(self._block(Step.CUT_STRIPS, threads, self._downloads.holder))
        return None

    def _may_cut(self, submitter: Submitter) -> bool:
        """Cuts get half of the threads. With more, the first outputs would wait behind them.

        A small tile's may get all: a GPU decodes it no sooner than a large one, so its cut is most of its time.
        """
        is_small = self._plan.tiles[self._queues[Step.CUT_STRIPS][0]].points < SMALL_TILE_POINTS
        most = submitter.threads if is_small else submitter.half_of_the_threads
        return len(self._cutting) < max(FEWEST_CUTS_AT_ONCE, most)

    def _block(self, step: Step, threads: int, worker_of: Callable[[int], str | None]) -> list[int]:
        """The next tiles that can share a task. Blocks shrink near the end, so that every thread has work."""
        queue, tiles = self._queues[step], self._plan.tiles
        size = min(MOST_TILES_IN_TASK, self._left[step] // max(threads, FEWEST_BLOCKS))
        block = [queue.popleft()]
        room = POINTS_PER_THREAD * threads - tiles[block[0]].points
        while queue and len(block) < size and worker_of(queue[0]) == worker_of(block[0]):
            room -= tiles[queue[0]].points
            if room < 0 or tiles[queue[0]].is_remote:  # each download makes room for the next as soon as it can
                break
            block.append(queue.popleft())
        self._left[step] -= len(block)
        return block

    def _best_worker(self, number: int) -> str | None:
        return self._cached_on.get(number) or self._downloads.holder(number)

    def _locate(self, queue: deque[int], threads: int) -> Task:
        size = min(MOST_TILES_IN_TASK, threads // THREADS_PER_LOCATED, len(queue) // (3 * threads))  # few at the end
        holder = self._downloads.holder(queue[0])
        numbers = [queue.popleft() for _ in range(1 if holder else max(1, size))]
        locate = partial(tasks.locate, self._plan.product)
        calls = {n: partial(locate, self._downloads.file(n), self._last_known[n]) for n in numbers}
        return Task(Step.LOCATE, dict(calls), worker=holder)

    def _cut(self, block: list[int]) -> Task:
        self._cutting.add(block[0])
        calls = {n: partial(tasks.cut_strips, self._plan.product, *self._cut_arguments(n)) for n in block}
        return Task(Step.CUT_STRIPS, dict(calls), receipt=without_strips, worker=self._downloads.holder(block[0]))

    def _cut_arguments(self, number: int) -> tuple[TileFile, Location, dict[int, Footprint], bool]:
        footprints = {receiver: self._halo_footprint(receiver) for receiver in self._receivers.get(number, ())}
        return self._downloads.file(number), self._guess.location(number), footprints, number in self._awaited

    def _enrich(self, block: list[int]) -> Task:
        calls = {n: partial(tasks.enrich, self._plan.product, *self._arguments(n)) for n in block}
        return Task(Step.ENRICH, dict(calls), worker=self._best_worker(block[0]), may_move=True)

    def _next_of_huge_tiles(self, workers: int) -> Task | None:
        while self._queues[Step.DIVIDE] and len(self._huge) < HUGE_TILES_AT_ONCE:
            number = self._queues[Step.DIVIDE].popleft()
            workers_a_tile = workers / max(1, self._left[Step.ENRICH])
            self._huge[number] = HugeTile(self._plan, *self._arguments(number), workers_a_tile)
        return next(filter(None, (tile.next_task() for tile in self._huge.values())), None)

    def _arguments(self, number: int) -> tuple[int, TileTask, tasks.StripSources, TileFile]:
        task, neighbours = self._confirmed[number]
        return number, task, {other: self._strips_of(other) for other in neighbours}, self._downloads.file(number)

    def _strips_of(self, number: int) -> HeldStrips | Outcome:
        if number in self._failed_cuts:
            return self._failed_cuts[number]
        return HeldStrips(self._strips[number].key, self._downloads.file(number), self._guess.location(number).digest)

    def _count_down(self, number: int) -> None:
        self._awaited[number] -= 1
        if not self._awaited[number]:
            self._unconfirmed.append(number)

    def _confirm(self) -> None:
        numbers, self._unconfirmed = self._unconfirmed, []
        self._confirmed |= self._guess.confirm(numbers)
        for number in numbers:
            if number in self._confirmed:
                self._queues[Step.DIVIDE if self._plan.tiles[number].is_huge else Step.ENRICH].append(number)
            else:
                self._leave(number, is_enriched=False)

    # Taking their outcomes

    def _take(self, step: str, number: int, outcome: Outcome) -> Result | None:
        """Returns what the job has to record of a task's outcome."""
        if step == Step.DOWNLOAD:
            self._downloads.ended(number, outcome)
            return None
        if step == Step.LOCATE:
            self._downloads.was_read(number, is_finished=False)
            return Result(number, outcome)
        if step == Step.CUT_STRIPS:
            return self._take_cut(number, outcome)
        last = self._huge[number].take(step, outcome) if number in self._huge else outcome
        if last is None:
            return None
        self._leave(number, is_enriched=True)
        return Result(number, last, self._confirmed.pop(number)[0])

    def _take_cut(self, number: int, outcome: Outcome) -> Result:
        future, outcome = outcome.held, replace(outcome, held=None)
        self._cutting.discard(number)
        self._downloads.was_read(number, is_finished=False)
        for waiting in self._waiting_for.pop(number):
            self._count_down(waiting)
        if not outcome.error and number in self._receivers:
            self._strips[number] = future
        elif future:
            future.release()
        if outcome.error:
            self._failed_cuts[number] = outcome
            return Result(number, outcome)
        self._cached_on[number] = outcome.worker if outcome.value.is_cached else None
        return Result(number, replace(outcome, value=outcome.value.location))

    def _leave(self, number: int, is_enriched: bool) -> None:
        self._huge.pop(number, None)
        self._cached_on.pop(number, None)
        self._downloads.was_read(number, is_finished=is_enriched)
        for neighbour in self._guess.layout.neighbours[number]:
            self._receivers_left[neighbour] -= 1
            if not self._receivers_left[neighbour] and neighbour in self._strips:
                self._strips.pop(neighbour).release()
