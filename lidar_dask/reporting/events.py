"""What can happen to a job. An event is a line of its log, and its fields are the keys in docs/unattended.md."""

from dataclasses import dataclass, field
from enum import StrEnum
from time import time as now
from typing import Any, ClassVar

from .. import text


class Step(StrEnum):
    """The tasks of a tile."""

    DOWNLOAD = "download"
    LOCATE = "locate"
    CUT_STRIPS = "cut_strips"
    DIVIDE = "divide"  # these two of a huge file, whose parts ENRICH then joins
    COMPUTE_PART = "compute_part"
    ENRICH = "enrich"


@dataclass(frozen=True, kw_only=True)
class Event:
    """`str` gives a sentence, which may hold untrusted text."""

    name: ClassVar[str]
    needs_attention: ClassVar[bool] = False  # if so, it is printed even without -v
    time: float = field(default_factory=now)


# The job as a whole


@dataclass(frozen=True, kw_only=True)
class JobStarted(Event):
    name = "job_started"
    software: str
    host: str
    process: int
    tiles: int
    points: int
    settings: dict[str, Any]
    command: str | None = None  # these four are the product's; older logs lack them
    activity: str = "running"
    model: str | None = None
    temporary_folder: bool = False

    def __str__(self) -> str:
        return f"Started on {text.counted(self.tiles, 'tile')}, in process {self.process} on {self.host}."


@dataclass(frozen=True, kw_only=True)
class JobLocating(Event):
    name = "job_locating"
    located: int
    to_locate: int

    def __str__(self) -> str:
        return f"Located {self.located:,} of {text.counted(self.to_locate, 'tile')}."


@dataclass(frozen=True, kw_only=True)
class JobRunning(Event):
    """Every tile is located. The outputs that stay are only counted, except for those with a seam.

    A job that begins on a guess has it twice: first while it still locates tiles.
    """

    name = "job_running"
    kept: int
    kept_points: int

    def __str__(self) -> str:
        return f"Running. {text.counted(self.kept, 'tile')} already up to date." if self.kept else "Running."


@dataclass(frozen=True, kw_only=True)
class JobWaiting(Event):
    """No worker is at any of its tasks. The next event of a tile ends the wait."""

    name = "job_waiting"

    def __str__(self) -> str:
        return "Waiting for a free worker."


@dataclass(frozen=True, kw_only=True)
class JobSharing(Event):
    """Other jobs have begun to need the cluster's workers too, or the last of them has ceased to."""

    name = "job_sharing"
    sharing: bool

    def __str__(self) -> str:
        return "Sharing the workers with another job." if self.sharing else "No longer sharing the workers."


@dataclass(frozen=True, kw_only=True)
class JobCompiling(Event):
    """A worker compiles kernels that no earlier job has left in its cache. A job has it once at most."""

    name = "job_compiling"
    needs_attention = True

    def __str__(self) -> str:
        return "Compiling kernels. They are saved, so later jobs with these options start sooner."


@dataclass(frozen=True, kw_only=True)
class JobFinishing(Event):
    """No tile is left to do, and a long last step says what it is at."""

    name = "job_finishing"
    needs_attention = True
    doing: str

    def __str__(self) -> str:
        return self.doing


@dataclass(frozen=True, kw_only=True)
class JobStopping(Event):
    name = "job_stopping"
    needs_attention = True
    reason: str
    traceback: str | None = None

    def __str__(self) -> str:
        return f"Stopping: {self.reason}"


@dataclass(frozen=True, kw_only=True)
class JobEnded(Event):
    name = "job_ended"
    stopped: str | None  # why it did not run to its end
    traceback: str | None = None
    failed: bool = False  # whether that is because its last step failed

    def __str__(self) -> str:
        return f"{'Failed' if self.failed else 'Ended early'}: {self.stopped}" if self.stopped else "Ended."


# Tiles


@dataclass(frozen=True, kw_only=True)
class TileEvent(Event):
    number: int  # in the job's plan
    tile: str = ""  # the file's name, which the scheduler leaves for the driver to fill in


@dataclass(frozen=True, kw_only=True)
class TileBegun(TileEvent):
    """Steps other than enriching are told only when they take long."""

    name = "tile_begun"
    step: str
    worker: str

    def __str__(self) -> str:
        return f"Begun: {self.tile} ({self.step}) on {self.worker}"


@dataclass(frozen=True, kw_only=True)
class StepEnded(TileEvent):
    """Of a step other than enriching, if its beginning was told."""

    name = "step_ended"
    step: str

    def __str__(self) -> str:
        return f"Step ended: {self.tile} ({self.step})"


@dataclass(frozen=True, kw_only=True)
class TileRetried(TileEvent):
    name = "tile_retried"
    cause: str

    def __str__(self) -> str:
        return f"Tried again: {self.tile}: {self.cause}"


@dataclass(frozen=True, kw_only=True)
class TileReady(TileEvent):
    """It has its output."""

    points: int
    missing_neighbors: list[str]

    def _seam(self) -> str:
        return f", with a seam towards {text.some(self.missing_neighbors)}" if self.missing_neighbors else ""


@dataclass(frozen=True, kw_only=True)
class TileDone(TileReady):
    name = "tile_done"
    worker: str | None
    seconds: float  # the sum of its stages

    def __str__(self) -> str:
        return f"Done: {self.tile}, {text.points(self.points)} points on {self.worker}{self._seam()}"


@dataclass(frozen=True, kw_only=True)
class TileKept(TileReady):
    name = "tile_kept"

    def __str__(self) -> str:
        return f"Kept: {self.tile}{self._seam()}"


@dataclass(frozen=True, kw_only=True)
class TileReopened(TileEvent):
    """Its output is provisional, and has proved to lack something. It is pending again."""

    name = "tile_reopened"
    points: int
    was_kept: bool

    def __str__(self) -> str:
        return f"To be redone: {self.tile}: a tile that was located later lies beside it."


@dataclass(frozen=True, kw_only=True)
class TileFailed(TileEvent):
    name = "tile_failed"
    needs_attention = True
    points: int
    was: str | None  # its status until now; None for a context tile, which was not counted
    error: str
    traceback: str | None = None

    def __str__(self) -> str:
        return f"Failed: {self.tile}: {self.error}"


# Workers


@dataclass(frozen=True, kw_only=True)
class WorkerEvent(Event):
    needs_attention = True
    worker: str  # its address
    tiles: list[str] = field(default_factory=list)  # of this job, that it has in hand; the driver fills them in

    def _holding(self) -> str:
        return f" In hand: {text.some(self.tiles)}." if self.tiles else ""


@dataclass(frozen=True, kw_only=True)
class WorkerJoined(WorkerEvent):
    name = "worker_joined"
    needs_attention = False

    def __str__(self) -> str:
        return f"Worker {self.worker} joined."


@dataclass(frozen=True, kw_only=True)
class WorkerSilent(WorkerEvent):
    """It sends no heartbeats, and is left alone for now."""

    name = "worker_silent"
    finding: str

    def __str__(self) -> str:
        return f"Worker {self.worker} is silent: {self.finding}{self._holding()}"


@dataclass(frozen=True, kw_only=True)
class WorkerFrozen(WorkerEvent):
    """It is given up."""

    name = "worker_frozen"
    finding: str

    def __str__(self) -> str:
        return f"Worker {self.worker} is frozen: {self.finding}{self._holding()}"


@dataclass(frozen=True, kw_only=True)
class WorkerLost(WorkerEvent):
    name = "worker_lost"

    def __str__(self) -> str:
        return f"Worker {self.worker} was lost.{self._holding()}"


@dataclass(frozen=True, kw_only=True)
class WorkerBack(WorkerEvent):
    name = "worker_back"
    replaces: str | None = None  # the lost worker, if this is a new process

    def __str__(self) -> str:
        return f"Worker {self.worker} is back" + (f", in place of {self.replaces}." if self.replaces else ".")


EVENTS: dict[str, type[Event]] = {
    kind.name: kind
    for kind in (
        *(JobStarted, JobLocating, JobRunning, JobWaiting, JobSharing, JobCompiling),
        *(JobFinishing, JobStopping, JobEnded),
        *(TileBegun, StepEnded, TileRetried, TileDone, TileKept, TileReopened, TileFailed),
        *(WorkerJoined, WorkerSilent, WorkerFrozen, WorkerLost, WorkerBack),
    )
}
