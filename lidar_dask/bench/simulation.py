"""Many workers. The cluster, the graph and the transfers of strips are real; the work on a tile is a sleep."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from ..cluster.launch import Client, connect
from ..errors import ClusterError
from ..jobs import tasks
from ..jobs.driver import Driver
from ..jobs.tasks import Outcome
from ..planning.plan import Plan, Tile
from ..spec.settings import Settings
from ..tiles.halo import Location
from ..tiles.pipeline import TileTask
from .common import Bench, line

SURVEY = (64, 40)  # tiles
NODES, WORKERS_PER_NODE = 8, 8
# Seconds that each task takes on an otherwise idle H100, for the benchmark tile.
LOCATE_SECONDS, LEND_SECONDS, ENRICH_SECONDS = 0.11, 0.13, 0.75
SIDE_BYTES, CORNER_BYTES = 2_600_000, 26_000  # of the 10 m strips of a 1 km tile with 20 M points
HASTE = 4  # about how much a GPU gains from several tiles in flight


def survey(shape: tuple[int, int], folder: str) -> tuple[Plan, dict[int, Location]]:
    """A survey of 1 km tiles that exist only as names."""
    tiles = [Tile(f"/{i}_{j}.laz", False, f"{folder}/{i}_{j}.laz", "laz", 20_000_000) for i, j in np.ndindex(shape)]
    places = {n: Location(f"{n:016x}", [_box(i, j)]) for n, (i, j) in enumerate(np.ndindex(shape))}
    return Plan(Settings(), folder, tiles, 0), places


def _box(i: int, j: int) -> list[float]:
    return [1000.0 * i, 1000.0 * j, 1000 * i + 999.99, 1000 * j + 999.99]


@dataclass(frozen=True)
class Sleepers:
    """Stand-ins for the three tasks, in `service.tasks`' form."""

    haste: float = 1

    def sleep(self, seconds: float, value: Any) -> Outcome:
        outcome = Outcome(value)
        with outcome.meter.stage("features"):
            time.sleep(seconds / self.haste)
        return outcome

    def locate(self, settings: Settings, path: str, known: Location | None) -> Outcome:
        return self.sleep(LOCATE_SECONDS, Location(path, [_box(*map(int, Path(path).stem.split("_")))]))

    def lend(self, settings: Settings, path: str, place: Location, wants: dict[int, Any]) -> Outcome:
        tasks.offer_strips()
        x, y = place.footprint[0][:2]
        sizes = {tile: SIDE_BYTES if box[0] == x or box[1] == y else CORNER_BYTES for tile, (box,) in wants.items()}
        return self.sleep(LEND_SECONDS, {tile: np.zeros(size, np.uint8) for tile, size in sizes.items()})

    def enrich(self, settings: Settings, job: str, number: int, order: TileTask, loans: dict[int, Any]) -> Outcome:
        borrowed = tasks.borrow(settings, job, number, order, loans)
        if isinstance(borrowed, Outcome):
            return borrowed
        if any(own.value is None for own in borrowed.values()):
            return Outcome(error="A strip did not arrive.", stops_job=True)
        return replace(self.sleep(ENRICH_SECONDS, {}), lenders=tasks.receipts(borrowed))


@contextmanager
def nodes(folder: str) -> Iterator[tuple[Client, psutil.Process]]:
    """A `lidar-dask cluster`, and a `lidar-dask worker` for each further node. Yields the scheduler's process too."""
    file, processes = Path(folder, "cluster.json"), []
    options = [*f"--device cpu --workers {WORKERS_PER_NODE} --tiles-in-flight 1 --cluster".split(), str(file)]
    with ExitStack() as stack:

        def start(*command: str) -> None:
            process = subprocess.Popen(
                [sys.executable, "-m", "lidar_dask", *command, *options], stdout=subprocess.DEVNULL
            )
            processes.append(stack.enter_context(process))

        def pause() -> None:
            if any(process.poll() is not None for process in processes):
                raise ClusterError("The simulation's cluster did not start. It needs about 16 cores and 16 GB.")
            time.sleep(0.2)

        try:
            start("cluster", "--dashboard-address", "0")
            while not file.exists():
                pause()
            for _ in range(NODES - 1):
                start("worker")
            with connect(file) as client:
                while len(client.nthreads()) < NODES * WORKERS_PER_NODE:
                    pause()
                client.run(Sleepers().sleep, 0, None)  # imports this module
                yield client, psutil.Process(processes[0].pid)
        finally:
            for process in reversed(processes):
                process.terminate()


def simulate(bench: Bench) -> Iterator[str]:
    """Simulation: workers of one thread that sleep for the measured times, under the real graph"""
    workers, asleep = NODES * WORKERS_PER_NODE, LOCATE_SECONDS + LEND_SECONDS + ENRICH_SECONDS
    with tempfile.TemporaryDirectory() as folder, nodes(folder) as (client, scheduler):
        for haste in (1, HASTE):
            plan, _ = survey(SURVEY, folder)
            driver = Driver(plan)
            scheduler.cpu_percent()
            driver.start(client, work=Sleepers(haste))
            report, load = driver.result.result(), scheduler.cpu_percent()
            if not report.ok:
                raise ClusterError(f"The simulated job failed. {report}")
            seconds = report.to_dict()["seconds"]
            rate = len(plan.tiles) / seconds
            yield line(
                f"{len(plan.tiles):,} tiles of {asleep / haste:.2f} s on {workers} workers",
                seconds,
                f"{rate * asleep / haste / workers:.1%} busy, {rate:.0f} tiles/s, scheduler at {load:.0f}% of a core",
            )
