"""The tasks of a huge tile: divide it, compute each part, and join them. If parts would not gain, it stays whole."""

from collections import deque
from dataclasses import replace
from functools import partial

from ..parts.division import Division
from ..parts.pipeline import Part
from ..parts.stored import part_path
from ..planning.plan import Plan
from ..reporting.events import Step
from ..storage import store_for
from ..tiles.task import TileTask
from . import tasks
from .outcome import Outcome
from .submitter import Task
from .tile_file import TileFile


class HugeTile:
    def __init__(
        self,
        plan: Plan,
        number: int,
        task: TileTask,
        sources: tasks.StripSources,
        file: TileFile,
        workers_a_tile: float,
    ) -> None:
        self._plan, self._number, self._task, self._sources, self._file = plan, number, task, sources, file
        self._waiting = deque([self._as_task(Step.DIVIDE, tasks.divide, task, workers_a_tile)])
        self._running = 0
        self._earlier: list[Outcome] = []  # of dividing it, and then of its parts
        self._paths: list[str] = []
        self._new_digest: str | None = None  # of a tile that was first located when it was divided

    def _as_task(self, step: Step, function: tasks.Function, *arguments: object) -> Task:
        return Task(step, {self._number: partial(function, self._plan.product, self._file, *arguments)})

    def next_task(self) -> Task | None:
        self._running += bool(self._waiting)
        return self._waiting.popleft() if self._waiting else None

    def take(self, step: str, outcome: Outcome) -> Outcome | None:
        """Returns the tile's own outcome, once its last task has ended."""
        self._running -= 1
        if step == Step.ENRICH:
            return self._end(outcome)
        self._earlier.append(outcome)
        if failure := next((earlier for earlier in self._earlier if earlier.error), None):
            self._waiting.clear()
            return None if self._running else self._end(failure)
        if step == Step.DIVIDE and outcome.value is None:
            call = partial(tasks.enrich, self._plan.product, self._number, self._task, self._sources, self._file)
            self._waiting.append(Task(Step.ENRICH, {self._number: call}, worker=outcome.worker, may_move=True))
        elif step == Step.DIVIDE:
            self._add_parts(outcome.value)
        elif not self._waiting and not self._running:
            strips = self._neighbours()
            failures = [strips[other] if other in strips else Outcome() for other in self._sources]
            results = [earlier.value for earlier in self._earlier[1:]]
            self._waiting.append(
                self._as_task(Step.ENRICH, tasks.join_parts, self._number, self._task, failures, results)
            )
        return None

    def _add_parts(self, division: Division) -> None:
        if self._task.location is None:
            self._task, self._new_digest = replace(self._task, location=division.location), division.location.digest
        for at, region in enumerate(division.regions):
            self._paths.append(part_path(self._plan.folder, self._plan.id, self._number, at))
            arguments = self._number, self._task, self._sources, Part(region, self._paths[-1])
            self._waiting.append(self._as_task(Step.COMPUTE_PART, tasks.compute_part, *arguments))

    def _neighbours(self) -> dict[int, Outcome]:
        """How their strips were cut. One that failed for any part counts as failed."""
        cuts = [item for earlier in self._earlier for item in earlier.neighbours.items()]
        return dict(sorted(cuts, key=lambda item: item[1].error is not None))

    def _end(self, last: Outcome) -> Outcome:
        for path in self._paths:
            store_for(path).remove(path)
        costs = [replace(earlier, value=None) for earlier in self._earlier if earlier is not last]
        if self._new_digest and last.value is not None:
            last = replace(last, value=replace(last.value, digest=self._new_digest))
        return replace(last, neighbours=self._neighbours() | last.neighbours, earlier=costs)
