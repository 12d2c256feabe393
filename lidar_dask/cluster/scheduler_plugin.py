"""What the scheduler knows of jobs and GPUs, for drivers, tasks, `status` and the dashboard. All of it is bounded."""

import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from distributed import SchedulerPlugin
from distributed.utils import sync
from tornado.ioloop import PeriodicCallback

from .isolation import Isolation

NAME = "lidar-dask"
ACTIVE = ("locating", "running")
MAX_ENDED_JOBS = 20
MAX_MAP_TILES = 20_000
MAX_RECENT_TILES = 40
MAX_SAMPLES = 600
SAMPLE_SECONDS = 0.5
MAX_ERROR_LENGTH = 300
CANCELLED = "the job was cancelled."


@dataclass
class JobState:
    client: str
    folder: str
    progress: dict[str, Any]
    stopped: str = ""  # why no more tiles may begin
    in_hand: set[int] = field(default_factory=set)
    tiles: dict[int, dict[str, Any]] = field(default_factory=dict)  # those on the map
    recent: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=MAX_RECENT_TILES))
    revision: int = 0

    @property
    def active(self) -> bool:
        return self.progress["state"] in ACTIVE


class Monitor(SchedulerPlugin):
    name = NAME
    idempotent = True

    def start(self, scheduler: Any) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.jobs: dict[str, JobState] = {}
        self.turns = Isolation()
        self.samples: dict[str, deque[tuple[float, float, float]]] = {}  # by worker: time, utilisation, bytes
        scheduler.handlers.update(
            lidar_dask_publish=self.receive,
            lidar_dask_check_in=self.check_in,
            lidar_dask_begin=self.begin,
            lidar_dask_halt=self.halt,
            lidar_dask_status=self.status,
            lidar_dask_cancel=self.cancel,
        )
        sampler = scheduler.periodic_callbacks[NAME] = PeriodicCallback(self.sample, 1000 * SAMPLE_SECONDS)
        sampler.start()
        from .dashboard import mount  # which needs this module's classes

        mount(scheduler, self)

    def begin(self, job: str, tile: int, keys: list[Any]) -> dict[str, Any]:
        """A task asks before it begins a tile, and learns which workers hold the results `keys`."""
        state = self.jobs.get(job)
        if state is None or not state.active or state.stopped:
            return {"stopped": (state and state.stopped) or "the job has ended."}
        state.in_hand.add(tile)
        if state.tiles.get(tile, {}).get("status") == "waiting":
            state.tiles[tile]["status"] = "running"
            state.revision += 1
        return {"stopped": "", "holders": self.scheduler.get_who_has(keys)}

    def halt(self, job: str, reason: str) -> list[int]:
        """Returns the tiles in hand. No other begins after this."""
        state = self.jobs[job]
        state.stopped = state.stopped or reason
        return list(state.in_hand)

    def receive(self, news: dict[str, Any]) -> None:
        if "client" in news:
            self.jobs.setdefault(news["job"], JobState(news["client"], news["folder"], news["progress"]))
            for ended in [key for key, job in self.jobs.items() if not job.active][:-MAX_ENDED_JOBS]:
                del self.jobs[ended]
        if (job := self.jobs.get(news["job"])) is None:
            return
        job.progress = news["progress"]
        job.revision += 1
        job.in_hand.discard(news.get("tile", -1))
        for number, name, box in news.get("map", ()):
            job.tiles.setdefault(number, {"name": name, "status": "waiting", "error": ""})["box"] = box
        if (tile := job.tiles.get(news.get("tile", -1))) is not None:
            tile["status"] = "failed" if news["status"] == "failed" else "done"
            tile["error"], tile["box"] = news.get("error", "")[:MAX_ERROR_LENGTH], news.get("box", tile["box"])
        if news.get("status") == "done":
            job.recent.append(news)
        if not job.active:
            self._end(job)

    def _end(self, job: JobState) -> None:
        self.turns.leave(job.progress["id"])
        for tile in job.tiles.values():
            tile["status"] = "waiting" if tile["status"] == "running" else tile["status"]
        job.revision += 1

    def remove_client(self, scheduler: Any, client: str) -> None:
        for job in self.jobs.values():
            if job.client == client and job.active:
                job.progress = {**job.progress, "state": "stopped"}
                self._end(job)

    def check_in(self, progress: dict[str, Any], alone: bool, busy: bool) -> tuple[str, bool]:
        job = self.jobs[progress["id"]]
        job.progress = progress
        return job.stopped, self.turns.ask(progress["id"], alone, busy)

    def cancel(self, job: str) -> bool:
        state = self.jobs.get(job)
        if state is not None:
            state.stopped = state.stopped or CANCELLED
        return state is not None and state.active

    def workers(self) -> list[dict[str, Any]]:
        described = []
        for address, worker in self.scheduler.workers.items():
            entry = {
                "address": address,
                "tiles_in_flight": worker.nthreads,
                "tasks": len(worker.processing),
                "gpu": None,
            }
            pool = worker.metrics.get("rmm") or {}
            if pool.get("rmm-total"):  # a worker of the CPU engine has no pool, even beside a GPU
                entry["gpu"] = {
                    "name": str(worker.metrics.get("gpu_name") or "GPU"),
                    "utilization": worker.metrics.get("gpu_utilization") or 0,
                    "used_bytes": pool["rmm-used"],
                    "pool_bytes": pool["rmm-total"],
                }
            described.append(entry)
        return described

    def sample(self) -> None:
        gpus = {worker["address"]: worker["gpu"] for worker in self.workers() if worker["gpu"]}
        self.samples = {address: self.samples.get(address) or deque(maxlen=MAX_SAMPLES) for address in gpus}
        for address, gpu in gpus.items():
            self.samples[address].append((time.time(), gpu["utilization"], gpu["used_bytes"]))

    def status(self) -> dict[str, Any]:
        return {
            "jobs": [{**job.progress, "folder": job.folder} for job in self.jobs.values()],
            "workers": self.workers(),
        }


def install(client: Any) -> None:
    client.register_plugin(Monitor())


def publish(client: Any, news: dict[str, Any]) -> None:
    client.sync(client.scheduler.lidar_dask_publish, news=news)


def check_in(client: Any, progress: dict[str, Any], alone: bool, busy: bool) -> tuple[str, bool]:
    """Returns why the job has to stop, if so, and whether it is its turn. See `Isolation.ask`."""
    return client.sync(client.scheduler.lidar_dask_check_in, progress=progress, alone=alone, busy=busy)


def begin(worker: Any, job: str, tile: int, keys: list[Any]) -> dict[str, Any]:
    return sync(worker.loop, worker.scheduler.lidar_dask_begin, job=job, tile=tile, keys=keys)


def halt(client: Any, job: str, reason: str) -> set[int]:
    return set(client.sync(client.scheduler.lidar_dask_halt, job=job, reason=reason))


def status(client: Any) -> dict[str, Any]:
    return client.sync(client.scheduler.lidar_dask_status)


def cancel(client: Any, job: str) -> bool:
    """Returns whether that job was running."""
    return client.sync(client.scheduler.lidar_dask_cancel, job=job)
