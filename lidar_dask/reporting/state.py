"""The one owner of a job's state. Its events, its progress, updates for the scheduler and the report derive from it."""

import json
import math
import os
import socket
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any, Self

from .. import text
from .._version import VERSION
from ..planning.plan import Plan
from ..planning.product import About
from ..planning.tile import PlannedTile
from . import events
from .events import Event, Step
from .progress import Progress
from .records import Status, TileRecord
from .report import FORMAT_VERSION, Report
from .summary import Summary, settling
from .update import MAX_CAUSE_LENGTH, MAX_MAP_TILES, MapTile, Update

SOFTWARE = f"lidar-dask {VERSION}"
IDLE_SECONDS = 2  # for which no worker may be seen at a job's tasks before it counts as waiting; heartbeats lag
NOTES_SECONDS_PER_TILE = 0.005  # between updates that have the notes, since gathering them goes over every tile


def record_of(tile: PlannedTile) -> TileRecord:
    return TileRecord(
        input=str(tile.path),
        name=tile.name,
        output=tile.output,
        context=tile.context,
        points=tile.points,
        frame=tile.frame,
    )


@dataclass
class JobState:
    """The driver's thread changes it. Any thread may call `progress` and `stop`, and read `events`."""

    id: str
    folder: str
    settings: dict[str, Any]
    columns: list[str]
    estimated_bytes: int
    tiles: dict[int, TileRecord]  # by their numbers in the plan; a context tile is here only if it failed
    notes: list[str] = field(default_factory=list)
    command: str | None = None  # these three are the product's
    about: About = field(default_factory=About)
    product_summary: str = ""

    def __post_init__(self) -> None:
        start = events.JobStarted(
            software=SOFTWARE,
            host=socket.gethostname(),
            process=os.getpid(),
            tiles=len(self.tiles),
            points=sum(record.points for record in self.tiles.values()),
            settings=self.settings,
            command=self.command,
            activity=self.about.activity,
            model=self.about.model,
            temporary_folder=self.about.has_temporary_folder,
        )
        self.events: list[Event] = [start]  # only ever appended to, so each reader keeps its own place in it
        self._summary = Summary(self.id, start)
        self._names = {number: record.name for number, record in self.tiles.items()}
        self._begun_on: dict[int, str] = {}  # the worker that last began to enrich each tile
        self._seen_at_work: float | None = None
        self._boxes: dict[int, list[float] | None] = {}  # of the tiles on the map
        self._moved: set[int] = set()  # these two since the last update
        self._settled: set[int] = set()
        self._notes_sent = -math.inf  # when

    @classmethod
    def of_plan(cls, plan: Plan) -> Self:
        product = plan.product
        settings = json.loads(json.dumps(product.reported_settings()))
        tiles = {number: record_of(tile) for number, tile in enumerate(plan.tiles) if not tile.context}
        columns = [column.name for column in product.columns]
        described = product.command, product.about(), product.summary()
        state = cls(plan.id, plan.folder, settings, columns, plan.needed_bytes, tiles, list(plan.notes), *described)
        state._names = {number: tile.name for number, tile in enumerate(plan.tiles)}
        state._boxes = {number: plan.tiles[number].claimed_box for number in list(tiles)[:MAX_MAP_TILES]}
        state._moved = set(state._boxes)
        return state

    def _emit(self, event: Event) -> None:
        self._summary.add(event)
        self.events.append(event)

    # The job as a whole

    @property
    def stop_reason(self) -> str | None:
        return self._summary.stop_reason

    @property
    def has_pending_tiles(self) -> bool:
        return self._summary.has_pending_tiles

    def count_located(self, located: int, to_locate: int) -> None:
        if self._summary.end is None and (located, to_locate) != (self._summary.located, self._summary.to_locate):
            self._emit(events.JobLocating(located=located, to_locate=to_locate))

    def start_running(self, kept: dict[int, list[str]]) -> None:
        """`kept` has the tiles whose outputs stay, each with the neighbours that it lacks a halo from.

        A job that has begun on a guess calls it again, once every tile is located.
        """
        for number, missing in kept.items():
            if missing != self.tiles[number].missing_neighbors:
                self.reopen(number)
        kept = {number: missing for number, missing in kept.items() if self.tiles[number].status == Status.PENDING}
        whole = [number for number, missing in kept.items() if not missing]
        for number in whole:
            self.tiles[number].status = Status.KEPT
        self._moved.update(whole)
        self._emit(events.JobRunning(kept=len(whole), kept_points=sum(self.tiles[number].points for number in whole)))
        for number, missing in kept.items():
            if missing:
                self.settle(number, Status.KEPT, missing=missing)

    def stop(self, reason: str, traceback: str | None = None) -> None:
        """The first reason stands."""
        if self._summary.end is None and self.stop_reason is None:
            self._emit(events.JobStopping(reason=reason, traceback=traceback))

    def end(self) -> None:
        """A stop that came too late to leave any tile undone is forgotten."""
        self._emit(events.JobEnded(stopped=self.stop_reason if self.has_pending_tiles else None))

    def abort(self, reason: str, traceback: str | None = None) -> None:
        """Ends the job as stopped, whatever has become of its tiles."""
        self._emit(events.JobEnded(stopped=reason, traceback=traceback))

    def announce(self, doing: str) -> None:
        self._emit(events.JobFinishing(doing=doing))

    def fail(self, cause: str) -> None:
        """Ends the job because its last step has failed."""
        self._emit(events.JobEnded(stopped=cause, failed=True))

    # Its tiles

    @property
    def outputs(self) -> list[str]:
        ready = (self.tiles[number] for number in sorted(self.tiles))
        return [record.output for record in ready if record.output and record.status in (Status.DONE, Status.KEPT)]

    def add_context_tile(self, number: int, record: TileRecord) -> None:
        """Only to settle it as failed."""
        self.tiles[number] = record

    def place(self, number: int, box: list[float]) -> None:
        """Corrects where a tile is on the map, once its points have been seen."""
        if self._boxes.get(number, box) != box:
            self._boxes[number] = box
            self._moved.add(number)

    def retry(self, number: int, cause: str) -> None:
        self._emit(events.TileRetried(number=number, tile=self._names[number], cause=cause))

    def reopen(self, number: int) -> None:
        """Makes a tile pending again, if it was done or kept."""
        record = self.tiles[number]
        if record.status in (Status.DONE, Status.KEPT):
            was_kept, record.status, record.missing_neighbors = record.status == Status.KEPT, Status.PENDING, []
            self._begun_on.pop(number, None)
            self._moved.add(number)
            self._emit(events.TileReopened(number=number, tile=record.name, points=record.points, was_kept=was_kept))

    def settle(
        self,
        number: int,
        status: Status,
        error: str | None = None,
        missing: list[str] | None = None,
        traceback: str | None = None,
    ) -> None:
        """A failure is final. It can follow a success, when a tile has its output but its strips cannot be cut."""
        record = self.tiles[number]
        if record.status == Status.FAILED:
            return
        was, record.status, record.error = record.status, status, error
        if missing:
            record.missing_neighbors = missing
        if status == Status.FAILED and len(self._boxes) < 2 * MAX_MAP_TILES:
            self._boxes.setdefault(number, None)
        if status == Status.DONE and record.worker and number in self._begun_on:
            self._note_worker(number, record.worker)
        self._settled.add(number)
        self._emit(settling(number, record, was, time.time(), traceback))

    # What only the scheduler sees

    def hear(self, news: list[Event], at_work: bool, sharing: bool = False) -> None:
        """`news` is of workers, and of the tiles that they begin.

        `at_work` says that one is at a task of this job, and `sharing` that another job needs them too.
        """
        summary = self._summary
        if summary.end is not None:
            return
        for event in news:
            if isinstance(event, events.WorkerEvent):
                held = [begun.tile for begun in summary.in_hand.values() if begun.worker == event.worker]
                self._emit(replace(event, tiles=held))
            elif isinstance(event, events.TileBegun) and event.step == Step.ENRICH:
                self._note_worker(event.number, event.worker)
                if self.tiles[event.number].status == Status.PENDING:  # a quick tile's result can overtake the news
                    self._emit(replace(event, tile=self._names[event.number]))
            elif isinstance(event, events.TileEvent):
                self._emit(replace(event, tile=self._names[event.number]))
            else:
                self._emit(event)
        if summary.finishing:  # it needs no worker any more
            return
        if sharing != summary.sharing:
            self._emit(events.JobSharing(sharing=sharing))
        now = time.time()
        self._seen_at_work = now if at_work else max(self._seen_at_work or now, summary.last_progress)
        if now - self._seen_at_work > IDLE_SECONDS and summary.waiting_since is None:
            self._emit(events.JobWaiting(time=self._seen_at_work))

    def _note_worker(self, number: int, worker: str) -> None:
        """Dask gives a tile that has begun to another worker only when the first is lost."""
        if self._begun_on.get(number, worker) != worker:
            self.retry(number, f"Its worker {self._begun_on[number]} was lost.")
        self._begun_on[number] = worker

    # What is derived from it

    def progress(self) -> Progress:
        return self._summary.progress()

    @property
    def has_changed(self) -> bool:
        """Whether a tile has, since the last update."""
        return bool(self._moved or self._settled)

    def take_update(self, ends_cluster: bool = False) -> Update:
        """What the scheduler has yet to hear."""
        redrawn = sorted((self._moved | self._settled) & self._boxes.keys())
        settled = {number: self.tiles[number] for number in sorted(self._settled)}
        self._moved, self._settled = set(), set()
        map_tiles = {number: self._map_tile(number) for number in redrawn}
        notes, progress = None, self.progress()
        is_due = time.monotonic() - self._notes_sent > NOTES_SECONDS_PER_TILE * len(self.tiles)
        if is_due or ends_cluster or not progress.active:
            notes, self._notes_sent = self._note_lines(), time.monotonic()
        folder, summary = text.printable(self.folder), text.printable(self.product_summary)
        return Update(folder, progress, map_tiles, settled, summary, notes, ends_cluster)

    def _note_lines(self) -> list[str]:
        """The lines that open the printed report, so that the dashboard and the terminal say the same."""
        lines = takewhile(lambda line: line.startswith(("Note", "... and")), str(self.report()).splitlines())
        return [line[:MAX_CAUSE_LENGTH] for line in lines]

    def _map_tile(self, number: int) -> MapTile:
        record, seam = self.tiles[number], number in self._summary.seams
        cause = f"It lacks a halo from {text.some(record.missing_neighbors)}." if seam else record.error or ""
        name, cause = text.printable(record.name), text.printable(cause)[:MAX_CAUSE_LENGTH]
        return MapTile(name, self._boxes[number], record.status, seam, cause)

    def report(self) -> Report:
        summary = self._summary
        return Report(
            {
                "version": FORMAT_VERSION,
                "software": SOFTWARE,
                "job": self.id,
                "command": self.command,
                "model": self.about.model,
                "folder": self.folder,
                "started": datetime.fromtimestamp(summary.start.time, UTC).isoformat(timespec="seconds"),
                "seconds": round(self.progress().seconds - summary.last_step_seconds, 6),
                "last_step_seconds": round(summary.last_step_seconds, 6),
                "last_step_failed": summary.end is not None and summary.end.failed,
                "stopped": summary.end and summary.end.stopped,
                "traceback": summary.end and summary.end.traceback,
                "settings": self.settings,
                "columns": self.columns,
                "estimated_bytes": self.estimated_bytes,
                "notes": self.notes,
                "tiles": [self.tiles[number].entry() for number in sorted(self.tiles)],
            }
        )
