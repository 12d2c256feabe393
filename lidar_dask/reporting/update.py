"""What a job's driver tells the scheduler, which shows it in `status` and on the dashboard."""

from dataclasses import dataclass, field

from .progress import Progress
from .records import Status, TileRecord

MAX_MAP_TILES = 20_000  # and as many again of those that fail
MAX_CAUSE_LENGTH = 1000


@dataclass(frozen=True)
class MapTile:
    """A tile on the dashboard. Its texts are safe to print."""

    name: str
    box: list[float] | None
    status: Status
    seam: bool
    cause: str  # of its failure, or of its seam


@dataclass(frozen=True)
class Update:
    """The job's progress, and what has changed since its last update."""

    folder: str
    progress: Progress
    map_tiles: dict[int, MapTile] = field(default_factory=dict)
    settled: dict[int, TileRecord] = field(default_factory=dict)  # but for those that were kept without a task
    summary: str = ""  # the product's; this and the notes are safe to print
    notes: list[str] | None = None  # all of them, or None if they are as before
    ends_cluster: bool = False  # whether the job is about to close the cluster, which it started
