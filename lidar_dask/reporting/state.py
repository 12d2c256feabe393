"""The one owner of a job's state. Progress, updates for the scheduler and the report are all derived from it."""

import json
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

from .. import text
from .._version import VERSION
from ..planning.plan import Plan
from ..planning.tile import PlannedTile
from .progress import Phase, Progress
from .records import Status, TileRecord
from .report import FORMAT_VERSION, Report
from .update import MAX_ERROR_LENGTH, MAX_MAP_TILES, MapTile, Update


def record_of(tile: PlannedTile) -> TileRecord:
    return TileRecord(input=tile.path, output=tile.output, context=tile.context, points=tile.points, frame=tile.frame)


@dataclass
class JobState:
    """The driver's thread changes it. Any thread may call `progress` and `stop`."""

    id: str
    folder: str
    settings: dict[str, Any]
    columns: list[str]
    estimated_bytes: int
    tiles: dict[int, TileRecord]  # by their numbers in the plan; a context tile is here only if it failed
    notes: list[str] = field(default_factory=list)
    stop_reason: str | None = None
    traceback: str | None = None  # of the error that ended the driver
    located: int = 0
    to_locate: int = 0
    started: float = field(default_factory=time.time)
    running_since: float | None = None  # once every tile is located
    ended: float | None = None

    def __post_init__(self) -> None:
        self._counts: Counter[Status] = Counter()
        self._points: Counter[Status] = Counter()
        for record in self.tiles.values():
            self._count(record, 1)
        self._boxes: dict[int, list[float] | None] = {}  # of the tiles on the map
        self._moved: set[int] = set()  # these two since the last update
        self._settled: set[int] = set()

    @classmethod
    def of_plan(cls, plan: Plan) -> Self:
        recipe = plan.settings.recipe()
        settings = json.loads(json.dumps({**asdict(plan.settings), "k": recipe.k}))
        tiles = {number: record_of(tile) for number, tile in enumerate(plan.tiles) if not tile.context}
        state = cls(plan.id, plan.folder, settings, [c.name for c in recipe.columns], plan.needed_bytes, tiles)
        state.notes += plan.notes
        state._boxes = {number: plan.tiles[number].claimed_box for number in list(tiles)[:MAX_MAP_TILES]}
        state._moved = set(state._boxes)
        return state

    @classmethod
    def of_report(cls, report: Report) -> Self:
        """A job of which only the report is left."""
        data, tiles = report.to_dict(), map(TileRecord.of_entry, report.tiles)
        started = datetime.fromisoformat(data["started"]).timestamp()
        return cls(
            id=data["job"],
            folder=data["folder"],
            settings=data["settings"],
            columns=data["columns"],
            estimated_bytes=data["estimated_bytes"],
            tiles=dict(enumerate(tiles)),
            notes=data["notes"],
            stop_reason=data["stopped"],
            traceback=data.get("traceback"),
            started=started,
            running_since=started,
            ended=started + data["seconds"],
        )

    @property
    def phase(self) -> Phase:
        if self.ended is None:
            return Phase.LOCATING if self.running_since is None else Phase.RUNNING
        return Phase.STOPPED if self.stop_reason else Phase.FAILED if self._counts[Status.FAILED] else Phase.DONE

    @property
    def has_pending_tiles(self) -> bool:
        return self._counts[Status.PENDING] > 0

    @property
    def has_changed(self) -> bool:
        """Whether a tile has, since the last update."""
        return bool(self._moved or self._settled)

    def stop(self, reason: str) -> None:
        """The first reason stands."""
        if self.ended is None:
            self.stop_reason = self.stop_reason or reason

    def start_running(self) -> None:
        self.running_since = time.time()

    def end(self) -> None:
        """A stop that came too late to leave any tile undone is forgotten."""
        self.stop_reason = self.stop_reason if self.has_pending_tiles else None
        self.ended = time.time()

    def abort(self, reason: str, traceback: str | None = None) -> None:
        """Ends the job as stopped, whatever has become of its tiles."""
        self.stop_reason, self.traceback, self.ended = reason, traceback, time.time()

    def add_tile(self, number: int, record: TileRecord) -> None:
        self.tiles[number] = record
        self._count(record, 1)

    def place(self, number: int, box: list[float]) -> None:
        """Corrects where a tile is on the map, once its points have been seen."""
        if self._boxes.get(number, box) != box:
            self._boxes[number] = box
            self._moved.add(number)

    def settle(self, number: int, status: Status, error: str | None = None, missing: list[str] | None = None) -> None:
        """A failure is final. It can follow a success, when a tile has its output but its strips cannot be cut."""
        record = self.tiles[number]
        if record.status == Status.FAILED:
            return
        self._count(record, -1)
        record.status, record.error = status, error
        self._count(record, 1)
        if missing:
            record.missing_neighbors = missing
            record.notes.append(
                f"It lacks a halo from {text.some(missing)}, and has a seam there. "
                "To mend it, run the job again with a sound copy of that among its tiles or its --context."
            )
        self._settled.add(number)

    def _count(self, record: TileRecord, sign: int) -> None:
        self._counts[record.status] += sign
        self._points[record.status] += 0 if record.context else sign * record.points

    def progress(self) -> Progress:
        now, done, left = self.ended or time.time(), self._points[Status.DONE], self._points[Status.PENDING]
        rate = done / (now - self.running_since) if done and self.running_since else None
        return Progress(
            id=self.id,
            state=self.phase,
            tiles=len(self.tiles),
            done=self._counts[Status.DONE],
            kept=self._counts[Status.KEPT],
            failed=self._counts[Status.FAILED],
            located=self.located,
            to_locate=self.to_locate,
            points_done=done,
            points_left=left,
            points_per_second=rate,
            seconds=now - self.started,
            seconds_left=0.0 if self.ended else rate and left / rate,
        )

    def take_update(self) -> Update:
        """What the scheduler has yet to hear."""
        redrawn = sorted((self._moved | self._settled) & self._boxes.keys())
        settled = {number: self.tiles[number] for number in sorted(self._settled) if self.tiles[number].worker}
        self._moved, self._settled = set(), set()
        map_tiles = {number: self._map_tile(number) for number in redrawn}
        return Update(text.printable(self.folder), self.progress(), map_tiles, settled)

    def _map_tile(self, number: int) -> MapTile:
        record = self.tiles[number]
        error = text.printable(record.error or "")[:MAX_ERROR_LENGTH]
        return MapTile(text.printable(record.name), self._boxes[number], record.status, error)

    def report(self) -> Report:
        return Report(
            {
                "version": FORMAT_VERSION,
                "software": f"lidar-dask {VERSION}",
                "job": self.id,
                "folder": self.folder,
                "started": datetime.fromtimestamp(self.started, UTC).isoformat(timespec="seconds"),
                "seconds": round(self.progress().seconds, 6),
                "stopped": self.stop_reason,
                "traceback": self.traceback,
                "settings": self.settings,
                "columns": self.columns,
                "estimated_bytes": self.estimated_bytes,
                "notes": self.notes,
                "tiles": [self.tiles[number].entry() for number in sorted(self.tiles)],
            }
        )
