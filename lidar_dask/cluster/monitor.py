"""What the scheduler knows of jobs and GPUs. All of it is bounded.

A job's driver owns its state, and this is a copy to show. The scheduler decides one thing only: whether a tile
may still begin, which lets a stopped job know exactly which tiles are in hand.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from ..reporting.progress import Phase, Progress
from ..reporting.records import Status, TileRecord
from ..reporting.update import MapTile, Update
from .compat import WorkerState
from .isolation import Isolation

MAX_ENDED_JOBS = 20
MAX_RECENT_TILES = 40
MAX_SAMPLES = 600


@dataclass
class JobView:
    client: str
    folder: str
    progress: Progress
    map_tiles: dict[int, MapTile] = field(default_factory=dict)
    recent: deque[TileRecord] = field(default_factory=lambda: deque(maxlen=MAX_RECENT_TILES))  # of those done
    admits_tiles: bool = True
    in_hand: set[int] = field(default_factory=set)  # tiles that have begun, and not ended
    revision: int = 0  # grows with every change that the map shows


@dataclass(frozen=True)
class GpuView:
    name: str
    utilization: float  # percent
    used_bytes: int
    pool_bytes: int


@dataclass(frozen=True)
class WorkerView:
    """The fields are the keys of a worker in `status --json`."""

    address: str
    tiles_in_flight: int
    tasks: int
    gpu: GpuView | None

    @classmethod
    def of(cls, worker: WorkerState) -> "WorkerView":
        metrics, pool, gpu = worker.metrics, worker.metrics.get("rmm") or {}, None
        if pool.get("rmm-total"):  # a worker of the CPU engine has no pool, even beside a GPU
            name, busy = str(metrics.get("gpu_name") or "GPU"), metrics.get("gpu_utilization") or 0
            gpu = GpuView(name, busy, pool["rmm-used"], pool["rmm-total"])
        return cls(worker.address, worker.threads, worker.tasks, gpu)


@dataclass(frozen=True)
class JobSummary:
    progress: Progress
    folder: str


@dataclass(frozen=True)
class ClusterStatus:
    jobs: dict[str, JobSummary]
    workers: list[WorkerView]


@dataclass(frozen=True)
class Permission:
    """The scheduler's answer to a driver that checks in."""

    admits_tiles: bool  # False once the job is halted or cancelled
    may_submit: bool  # False while another job needs the cluster to itself


class Monitor:
    def __init__(self, worker_states: Callable[[], list[WorkerState]]) -> None:
        self._worker_states = worker_states
        self._isolation = Isolation()
        self.jobs: dict[str, JobView] = {}
        self.samples: dict[str, deque[tuple[float, GpuView]]] = {}  # by worker, each with its time

    def check_in(self, client: str, update: Update, alone: bool, busy: bool) -> Permission:
        """Takes a driver's update. `alone` and `busy` are those of `Isolation.ask`."""
        progress = update.progress
        job = self.jobs.setdefault(progress.id, JobView(client, update.folder, progress))
        job.progress = progress
        job.map_tiles |= update.map_tiles
        job.in_hand -= update.settled.keys()
        job.recent.extend(record for record in update.settled.values() if record.status == Status.DONE)
        job.revision += bool(update.map_tiles or update.settled)
        if not progress.active:
            self._end(job)
        return Permission(job.admits_tiles, progress.active and self._isolation.ask(progress.id, alone, busy))

    def begin(self, job_id: str, tile: int) -> bool:
        """Whether a task may begin this tile."""
        job = self.jobs.get(job_id)
        if job is None or not job.admits_tiles:
            return False
        job.in_hand.add(tile)
        job.revision += 1
        return True

    def halt(self, job_id: str) -> set[int] | None:
        """Lets no more of the job's tiles begin. Returns those in hand, or None if the job is not running."""
        job = self.jobs.get(job_id)
        if job is None or not job.progress.active:
            return None
        job.admits_tiles = False
        return job.in_hand

    def lose_client(self, client: str) -> None:
        """Its drivers are gone, and will send no last update."""
        for job in [job for job in self.jobs.values() if job.client == client and job.progress.active]:
            job.progress = replace(job.progress, state=Phase.STOPPED)
            self._end(job)

    def _end(self, job: JobView) -> None:
        self._isolation.leave(job.progress.id)
        job.admits_tiles, job.in_hand = False, set()
        job.revision += 1
        for ended in [key for key, other in self.jobs.items() if not other.progress.active][:-MAX_ENDED_JOBS]:
            del self.jobs[ended]

    def status(self) -> ClusterStatus:
        jobs = {key: JobSummary(job.progress, job.folder) for key, job in self.jobs.items()}
        return ClusterStatus(jobs, [WorkerView.of(worker) for worker in self._worker_states()])

    def sample_gpus(self) -> None:
        gpus = {worker.address: worker.gpu for worker in self.status().workers if worker.gpu}
        self.samples = {address: self.samples.get(address) or deque(maxlen=MAX_SAMPLES) for address in gpus}
        for address, gpu in gpus.items():
            self.samples[address].append((time.time(), gpu))
