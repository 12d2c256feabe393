"""What the scheduler knows of jobs and workers. All of it is bounded.

A job's driver owns its state, and this is a copy to show. The scheduler decides one thing only: whether a tile
may still begin, which lets a stopped job know exactly which tiles are in hand. What it alone sees, such as the loss
of a worker, it keeps as news until the driver checks in.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from .. import text
from ..reporting import events
from ..reporting.events import Event, Step
from ..reporting.progress import Phase, Progress
from ..reporting.records import Status, TileRecord
from ..reporting.update import MapTile, Update
from .compat import Key, WorkerState
from .isolation import Isolation

MAX_ENDED_JOBS = 20
MAX_RECENT_TILES = 40
MAX_SAMPLES = 600
MAX_NEWS = 10_000
MAX_LOST_WORKERS = 1000
SLOW_STEP_SECONDS = 2  # from which locating a tile or cutting its strips is news
RATE_SECONDS = 5  # over which a GPU's transfers are averaged
DRIVER_SILENT_SECONDS = 20  # a driver checks in every second
DRIVER_GONE = "the process that ran it was killed, or lost its connection."


def task_key(step: str, job: str, serial: int, tiles: Iterable[int]) -> Key:
    """Says to the scheduler whose task it is. The digit after the job makes Dask group tasks by their step."""
    return (f"{step}-{job}0", serial, *tiles)


def _parse_key(key: Key) -> tuple[str, str, list[int]]:
    """The step, the job and the tiles. For a task that is not ours, they match no job."""
    if not isinstance(key, tuple):
        return "", "", []
    step, _, job = str(key[0]).partition("-")
    return step, job[:-1], [tile for tile in key[2:] if isinstance(tile, int)]


@dataclass(frozen=True)
class JobSummary:
    progress: Progress
    folder: str
    silent_seconds: float  # since the driver of an unfinished job checked in

    @property
    def shown(self) -> Progress:
        """A driver that is suspended, or whose machine is down, can stay connected for long."""
        silent = self.silent_seconds > DRIVER_SILENT_SECONDS
        reason = f"its driver has been silent for {text.duration(self.silent_seconds)}."
        return replace(self.progress, state=Phase.UNRESPONSIVE, stopped=reason) if silent else self.progress


@dataclass
class JobView:
    client: str
    folder: str
    progress: Progress
    product_summary: str = ""
    notes: list[str] = field(default_factory=list)
    ends_cluster: bool = False  # whether it started the cluster, and is about to close it
    checked_in: float = 0.0
    map_tiles: dict[int, MapTile] = field(default_factory=dict)
    recent: deque[TileRecord] = field(default_factory=lambda: deque(maxlen=MAX_RECENT_TILES))  # of those done
    admits_tiles: bool = True
    in_hand: dict[int, str] = field(default_factory=dict)  # tiles that have begun and not ended, with their workers
    slow_steps: set[tuple[int, str, str]] = field(default_factory=set)  # each a tile, a step and a worker
    seen_at_work: bool = False  # whether a heartbeat has shown one of its tasks since it checked in
    has_compiled: bool = False  # whether one has shown a worker compiling kernels while at one of its tasks
    news: deque[Event] = field(default_factory=lambda: deque(maxlen=MAX_NEWS))
    revision: int = 0  # grows with every change that the map shows

    def summary(self) -> JobSummary:
        return JobSummary(self.progress, self.folder, time.time() - self.checked_in if self.progress.active else 0.0)

    @property
    def needs_workers(self) -> bool:
        progress = self.summary().shown
        return progress.active and not progress.finishing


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
    name: str
    tiles_in_flight: int
    tasks: int
    gpu: GpuView | None
    trouble: str | None  # what is known of it, if it is silent

    @classmethod
    def of(cls, worker: WorkerState, trouble: str | None) -> "WorkerView":
        metrics, pool, gpu = worker.metrics, worker.metrics.get("rmm") or {}, None
        if pool.get("rmm-total"):  # a worker of the CPU engine has no pool, even beside a GPU
            name, busy = str(metrics.get("gpu_name") or "GPU"), metrics.get("gpu_utilization") or 0
            gpu = GpuView(name, busy, pool["rmm-used"], pool["rmm-total"])
        return cls(worker.address, worker.name, worker.threads, worker.tasks, gpu, trouble)


@dataclass(frozen=True)
class GpuSample:
    time: float
    utilization: float
    used_bytes: int
    upload_rate: float  # bytes a second, of the tiles that its worker has lately finished
    download_rate: float


@dataclass(frozen=True)
class ClusterStatus:
    jobs: dict[str, JobSummary]
    workers: list[WorkerView]


@dataclass(frozen=True)
class Reply:
    """The scheduler's answer to a driver that checks in."""

    admits_tiles: bool  # False once the job is halted or cancelled
    may_submit: bool  # False while another job needs the cluster to itself
    at_work: bool  # whether a worker has been at one of its tasks since it last checked in
    sharing: bool  # whether another job needs the workers too
    news: list[Event]
    time: float  # by the scheduler's clock, as are the times of the news


class Monitor:
    def __init__(self, worker_states: Callable[[], list[WorkerState]]) -> None:
        self._worker_states = worker_states
        self._isolation = Isolation()
        self.jobs: dict[str, JobView] = {}  # in the order in which they began
        self.samples: dict[str, deque[GpuSample]] = {}  # these three by worker
        self._transfers: dict[str, deque[tuple[float, TileRecord]]] = {}  # its latest tiles, each with when it was done
        self._silent: dict[str, events.WorkerSilent | events.WorkerFrozen] = {}
        self._nannies = {worker.address: worker.nanny for worker in worker_states()}
        self._lost: deque[tuple[str | None, str]] = deque(maxlen=MAX_LOST_WORKERS)  # a nanny, and the worker it had

    # Jobs

    def check_in(self, client: str, update: Update, alone: bool, busy: bool) -> Reply:
        """Takes a driver's update. `alone` and `busy` are those of `Isolation.ask`."""
        progress, now = update.progress, time.time()
        if progress.id not in self.jobs:
            self.jobs[progress.id] = JobView(client, update.folder, progress, update.summary)
            self.jobs[progress.id].news.extend(self._silent.values())
        job = self.jobs[progress.id]
        job.progress, job.checked_in, job.ends_cluster = progress, now, update.ends_cluster
        job.notes = job.notes if update.notes is None else update.notes
        job.map_tiles |= update.map_tiles
        for number, record in update.settled.items():
            job.in_hand.pop(number, None)
            if record.status == Status.DONE:
                job.recent.append(record)
                if record.worker in self._transfers:
                    self._transfers[record.worker].append((now, record))
        job.revision += bool(update.map_tiles or update.settled)
        if not progress.active:
            self._end(job)
        may_submit = progress.active and self._isolation.ask(progress.id, alone, busy)
        sharing = any(other is not job and other.needs_workers for other in self._active_jobs())
        reply = Reply(job.admits_tiles, may_submit, job.seen_at_work or bool(job.in_hand), sharing, list(job.news), now)
        job.seen_at_work = False
        job.news.clear()
        return reply

    def begin(self, job_id: str, tile: int, worker: str) -> bool:
        """Whether a task may begin this tile."""
        job = self.jobs.get(job_id)
        if job is None or not job.admits_tiles:
            return False
        job.in_hand[tile] = worker
        job.news.append(events.TileBegun(number=tile, step=Step.ENRICH, worker=worker))
        job.revision += 1
        return True

    def halt(self, job_id: str) -> set[int] | None:
        """Lets no more of the job's tiles begin. Returns those in hand, or None if the job is not running."""
        job = self.jobs.get(job_id)
        if job is None or not job.progress.active:
            return None
        job.admits_tiles = False
        return set(job.in_hand)

    def lose_client(self, client: str) -> None:
        """Its drivers are gone, and will send no last update. One that closes its own cluster lives on without it."""
        for job in [job for job in self._active_jobs() if job.client == client and not job.ends_cluster]:
            job.progress = replace(job.progress, state=Phase.STOPPED, stopped=DRIVER_GONE, waiting=False)
            self._end(job)

    def _active_jobs(self) -> list[JobView]:
        return [job for job in self.jobs.values() if job.progress.active]

    def _end(self, job: JobView) -> None:
        self._isolation.leave(job.progress.id)
        job.admits_tiles, job.in_hand = False, {}
        job.revision += 1
        ended = [other for other in self.jobs.values() if not other.progress.active]
        for other in sorted(ended, key=lambda other: other.checked_in)[:-MAX_ENDED_JOBS]:
            del self.jobs[other.progress.id]

    # Workers

    def add_worker(self, address: str, nanny: str | None) -> None:
        self._nannies[address] = nanny
        replaced = next((lost for own, lost in reversed(self._lost) if nanny and own == nanny), None)
        self.tell(
            events.WorkerBack(worker=address, replaces=replaced) if replaced else events.WorkerJoined(worker=address)
        )

    def lose_worker(self, address: str) -> None:
        self._lost.append((self._nannies.pop(address, None), address))
        self.tell(events.WorkerLost(worker=address))
        for job in self._active_jobs():
            job.in_hand = {tile: worker for tile, worker in job.in_hand.items() if worker != address}
            job.slow_steps = {(tile, step, worker) for tile, step, worker in job.slow_steps if worker != address}
            job.revision += 1

    def tell(self, event: events.WorkerEvent) -> None:
        """Passes it on to every job."""
        if isinstance(event, events.WorkerSilent | events.WorkerFrozen):
            self._silent[event.worker] = event
        else:
            self._silent.pop(event.worker, None)
        for job in self._active_jobs():
            job.news.append(event)

    def status(self) -> ClusterStatus:
        troubles = {address: event.finding for address, event in self._silent.items()}
        workers = [WorkerView.of(worker, troubles.get(worker.address)) for worker in self._worker_states()]
        return ClusterStatus({key: job.summary() for key, job in self.jobs.items()}, workers)

    # Heartbeats

    def sample(self) -> None:
        """Takes in the workers' latest heartbeats."""
        workers, now = self._worker_states(), time.time()
        self._sample_tasks(workers, now)
        self._sample_gpus(workers, now)

    def _sample_tasks(self, workers: list[WorkerState], now: float) -> None:
        slow: dict[str, dict[tuple[int, str, str], float]] = defaultdict(dict)  # by job, with their seconds
        for worker in workers:
            for key, seconds in worker.executing.items():
                step, job_id, tiles = _parse_key(key)
                if job := self.jobs.get(job_id):
                    job.seen_at_work = True
                    if worker.metrics.get("compiling") and not job.has_compiled:
                        job.has_compiled = True
                        job.news.append(events.JobCompiling())
                    if step != Step.ENRICH and (seconds > SLOW_STEP_SECONDS or worker.address in self._silent):
                        slow[job_id] |= {(tile, step, worker.address): seconds for tile in tiles}
        for job in self._active_jobs():
            steps = slow[job.progress.id]
            job.news.extend(events.StepEnded(number=tile, step=step) for tile, step, _ in job.slow_steps - steps.keys())
            job.news.extend(
                events.TileBegun(time=now - seconds, number=tile, step=step, worker=address)
                for (tile, step, address), seconds in steps.items()
                if (tile, step, address) not in job.slow_steps
            )
            job.slow_steps = set(steps)

    def _sample_gpus(self, workers: list[WorkerState], now: float) -> None:
        gpus = {worker.address: gpu for worker in workers if (gpu := WorkerView.of(worker, None).gpu)}
        self.samples = {address: self.samples.get(address) or deque(maxlen=MAX_SAMPLES) for address in gpus}
        self._transfers = {address: self._transfers.get(address, deque()) for address in gpus}
        for address, gpu in gpus.items():
            latest = self._transfers[address]
            while latest and now - latest[0][0] > RATE_SECONDS:
                latest.popleft()
            up = sum(tile.upload_bytes for _, tile in latest) / RATE_SECONDS
            down = sum(tile.download_bytes for _, tile in latest) / RATE_SECONDS
            self.samples[address].append(GpuSample(now, gpu.utilization, gpu.used_bytes, up, down))
