"""Many workers. The cluster, the schedule and the transfers of strips are real; the work on a tile is a sleep."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..compute.executor import Executor
from ..errors import ClusterError, TileError
from ..jobs.submit import start
from ..machine.metrics import Meter
from ..planning.plan import Plan
from ..planning.tile import CLAIM_SLACK, PlannedTile
from ..products.features import Features
from ..spec.settings import Settings
from ..tiles import pipeline
from ..tiles.location import Location
from ..tiles.strips import Cut
from ..tiles.task import TileResult, TileTask
from .common import Bench, line
from .nodes import nodes

SURVEY = (50, 40)  # tiles
NODES, WORKERS_PER_NODE, TILES_IN_FLIGHT = 4, 4, 16
DENSE_POINTS, SMALL_POINTS = 20_000_000, 400_000
# Seconds that each task takes on an H100 with 16 benchmark tiles in flight, so that it does 12 a second.
STRIP_SECONDS, ENRICH_SECONDS = 0.2, 1.1
SIDE_BYTES, CORNER_BYTES = 2_600_000, 26_000  # of the 10 m strips of a 1 km tile with 20 M points
SLIGHT = 0.01  # the share of that time and those bytes which leaves the driver and the scheduler as the limit


def survey(shape: tuple[int, int], folder: str, points: int = DENSE_POINTS) -> tuple[Plan, dict[int, Location]]:
    """A survey of 1 km tiles that exist only as names."""
    tile = partial(PlannedTile, context=False, format="laz", points=points, header_fits=True)
    tiles = [
        tile(f"/{i}_{j}.laz", output=f"{folder}/{i}_{j}.laz", claimed_box=_box(i, j)) for i, j in np.ndindex(shape)
    ]
    locations = {n: Location(f"{n:016x}", [_box(i, j)]) for n, (i, j) in enumerate(np.ndindex(shape))}
    return Plan(Features(Settings()), folder, tiles, 0), locations


def _box(i: int, j: int) -> list[float]:
    return [1000.0 * i, 1000.0 * j, 1000 * i + 999.99, 1000 * j + 999.99]


@dataclass(frozen=True)
class Sleepers:
    """Stand-ins for the functions of `tiles.pipeline`."""

    share: float  # of a dense tile's time, and of the bytes of its strips

    def install(self) -> None:
        """Called on each worker, whose process serves only the simulation."""
        vars(pipeline).update(cut_strips=self.cut_strips, enrich=self.enrich)

    def _sleep(self, meter: Meter, seconds: float) -> None:
        with meter.stage("features"):
            time.sleep(seconds * self.share)

    def cut_strips(
        self, executor: Executor, meter: Meter, path: str, claimed: Location, neighbours: dict[int, Any], cache: bool
    ) -> Cut:
        self._sleep(meter, STRIP_SECONDS)
        # By its name, since a tile whose strip did not arrive in time is cut again with no footprint.
        corner, strips = _box(*map(int, Path(path).stem.split("_")))[:2], dict[int, Any]()
        for number, (box,) in neighbours.items():
            shares_a_side = min(abs(box[0] - corner[0]), abs(box[1] - corner[1])) <= CLAIM_SLACK + 1
            strips[number] = np.zeros(int(self.share * (SIDE_BYTES if shares_a_side else CORNER_BYTES)), np.uint8)
        return Cut(strips, Location(path, claimed.footprint), is_cached=True)

    def enrich(self, executor: Executor, meter: Meter, task: TileTask, strips: list[np.ndarray]) -> TileResult:
        if len(strips) < len(task.neighbours):
            raise TileError("A strip did not arrive.")
        self._sleep(meter, ENRICH_SECONDS)
        return TileResult(0, 0, "none", "none", [])


def _warm_up() -> None:
    """Imports the engine, which a worker would otherwise do in its first task."""
    Executor(Settings(device="cpu"))


def simulate(bench: Bench) -> Iterator[str]:
    """Simulation: workers that sleep in place of their GPUs' work, under the real schedule"""
    workers = NODES * WORKERS_PER_NODE
    options = "--device", "cpu", "--tiles-in-flight", str(TILES_IN_FLIGHT)
    cases = {
        "dense tiles at an H100's pace": (DENSE_POINTS, 1.0),
        "dense tiles, the ceiling": (DENSE_POINTS, SLIGHT),
        "small tiles, the ceiling": (SMALL_POINTS, SLIGHT),
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        nodes(folder, NODES, WORKERS_PER_NODE, *options) as (client, scheduler),
    ):
        client.run(_warm_up)
        for name, (points, share) in cases.items():
            plan, _ = survey(SURVEY, tempfile.mkdtemp(dir=folder), points)
            client.run(Sleepers(share).install)
            before = time.process_time(), sum(scheduler.cpu_times()[:2])
            report = start(plan, client).wait()
            after = time.process_time(), sum(scheduler.cpu_times()[:2])
            if not report.ok:
                raise ClusterError(f"The simulated job failed. {report}")
            seconds, tiles = report.to_dict()["seconds"], len(plan.tiles)
            busy = tiles * (STRIP_SECONDS + ENRICH_SECONDS) * share / (seconds * workers * TILES_IN_FLIGHT)
            in_driver, in_scheduler = (1000 * (end - begin) / tiles for begin, end in zip(before, after, strict=True))
            yield line(
                f"{name}, {tiles:,} tiles on {workers} workers",
                seconds,
                f"{tiles / seconds:.0f} tiles/s, {busy:.0%} busy; "
                f"CPU a tile: driver {in_driver:.1f} ms, scheduler {in_scheduler:.1f} ms",
            )
