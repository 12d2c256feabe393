"""Many workers. The cluster, the schedule and the transfers of strips are real; the work on a tile is a sleep."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..compute.executor import Executor
from ..errors import ClusterError, TileError
from ..jobs.submit import start
from ..machine.metrics import Meter
from ..planning.plan import Plan
from ..planning.tile import PlannedTile
from ..products.features import Features
from ..spec.settings import Settings
from ..tiles import pipeline
from ..tiles.location import Location
from ..tiles.strips import Cut
from ..tiles.task import TileResult, TileTask
from .common import Bench, line
from .nodes import nodes

SURVEY = (64, 40)  # tiles
NODES, WORKERS_PER_NODE = 8, 8
# Seconds that each task takes on an otherwise idle H100, for the benchmark tile.
STRIP_SECONDS, ENRICH_SECONDS = 0.13, 0.65
SIDE_BYTES, CORNER_BYTES = 2_600_000, 26_000  # of the 10 m strips of a 1 km tile with 20 M points
HASTE = 4  # about how much a GPU gains from several tiles in flight


def survey(shape: tuple[int, int], folder: str) -> tuple[Plan, dict[int, Location]]:
    """A survey of 1 km tiles that exist only as names."""
    tile = partial(PlannedTile, context=False, format="laz", points=20_000_000, header_fits=True)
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

    haste: float

    def install(self) -> None:
        """Called on each worker, whose process serves only the simulation."""
        vars(pipeline).update(cut_strips=self.cut_strips, enrich=self.enrich)

    def _sleep(self, meter: Meter, seconds: float) -> None:
        with meter.stage("features"):
            time.sleep(seconds / self.haste)

    def cut_strips(
        self, executor: Executor, meter: Meter, path: str, claimed: Location, neighbours: dict[int, Any], cache: bool
    ) -> Cut:
        self._sleep(meter, STRIP_SECONDS)
        corner, strips = claimed.footprint[0][:2], dict[int, Any]()
        for number, (box,) in neighbours.items():
            shares_a_side = np.isclose(box[:2], corner, atol=1).any()
            strips[number] = np.zeros(SIDE_BYTES if shares_a_side else CORNER_BYTES, np.uint8)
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
    """Simulation: workers of one thread that sleep for the measured times, under the real schedule"""
    workers, asleep = NODES * WORKERS_PER_NODE, STRIP_SECONDS + ENRICH_SECONDS
    options = "--device", "cpu", "--tiles-in-flight", "1"
    with (
        tempfile.TemporaryDirectory() as folder,
        nodes(folder, NODES, WORKERS_PER_NODE, *options) as (client, scheduler),
    ):
        for haste in (1, HASTE):
            plan, _ = survey(SURVEY, folder)
            client.run(Sleepers(haste).install)
            client.run(_warm_up)
            scheduler.cpu_percent()
            report, load = start(plan, client).wait(), scheduler.cpu_percent()
            if not report.ok:
                raise ClusterError(f"The simulated job failed. {report}")
            seconds = report.to_dict()["seconds"]
            rate = len(plan.tiles) / seconds
            yield line(
                f"{len(plan.tiles):,} tiles of {asleep / haste:.2f} s on {workers} workers",
                seconds,
                f"{rate * asleep / haste / workers:.1%} busy, {rate:.0f} tiles/s, scheduler at {load:.0f}% of a core",
            )
