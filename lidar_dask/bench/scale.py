"""National scale: planning, many files, and many workers."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import psutil

from .. import text
from ..halo import Place
from ..service.cluster import connect, start_cluster
from ..service.driver import Driver
from ..service.layout import lay_out
from ..service.plan import Plan, Tile, make_plan
from ..service.tasks import Outcome
from ..settings import Settings
from .bench import Bench, isolated, line
from .tiles import build_block

COUNTRY = (1000, 500)  # tiles
SMALL_FILES, SMALL_SIDE = (80, 25), 12.0
SIMULATED, WORKERS = (64, 40), 64
# Seconds that each task takes on an otherwise idle H100, for the benchmark tile, and the bytes of its strips.
LOCATE_SECONDS, LEND_SECONDS, ENRICH_SECONDS, STRIP_BYTES = 0.11, 0.13, 0.75, 12_000_000


def national(bench: Bench) -> Iterator[str]:
    """National scale"""
    yield isolated(_planning)
    yield from isolated(_many_files, bench)
    yield from isolated(_simulation)


def _grid(shape: tuple[int, int], folder: str) -> tuple[Plan, dict[int, Place]]:
    """A survey of 1 km tiles that exist only as names."""
    tiles = [Tile(f"/{i}_{j}.laz", False, f"{folder}/{i}_{j}.laz", "laz", 20_000_000) for i, j in np.ndindex(shape)]
    boxes = ([1000.0 * i, 1000.0 * j, 1000 * i + 999.99, 1000 * j + 999.99] for i, j in np.ndindex(shape))
    return Plan(Settings(), folder, tiles, [], 0), {n: Place(f"{n:016x}", [box]) for n, box in enumerate(boxes)}


def _planning() -> str:
    plan, places = _grid(COUNTRY, "/")
    start = time.perf_counter()
    layout = lay_out(plan, dict(places))
    borders = sum(map(len, layout.lenders.values())) // 2
    return line(f"planning {len(places):,} extents", time.perf_counter() - start, f"{borders:,} borders")


def _many_files(bench: Bench) -> list[str]:
    with laspy.open(bench.tile.path) as reader:
        las = laspy.LasData(reader.header, reader.read_points(400_000))
    corner = np.median(las.xyz[:, :2], axis=0)
    las[((las.xyz[:, :2] >= corner) & (las.xyz[:, :2] < corner + SMALL_SIDE)).all(axis=1)].write(
        bench.folder / "small.laz"
    )
    paths = build_block(bench.folder / "small.laz", (SMALL_SIDE, SMALL_SIDE), SMALL_FILES, bench.folder / "small")
    with (
        start_cluster(device=bench.engine, dashboard_address="127.0.0.1:0") as client,
        tempfile.TemporaryDirectory(dir=bench.folder) as output,
    ):
        driver = Driver(make_plan(paths, Settings.of({"output": output})))
        scheduler, samples = client.cluster.scheduler, []
        driver.start(client)
        while not driver.result.done():
            samples.append((len(scheduler.tasks), psutil.Process().memory_info().rss))
            time.sleep(0.1)
        report = driver.result.result().to_dict()
    done = sum(tile["status"] == "done" for tile in report["tiles"])
    memory = " then ".join(text.size(samples[len(samples) * quarter // 4 - 1][1]) for quarter in (2, 3, 4))
    return [
        line(f"{done:,} small files of {len(paths):,}", report["seconds"], f"{done / report['seconds']:.0f} tiles/s"),
        f"      at most {max(tasks for tasks, _ in samples)} tasks in the scheduler, "
        f"and {driver.graph.most_strips} strips of {8 * len(paths):,} waiting for their tiles",
        f"      scheduler and client at half time, three quarters and the end: {memory}",
    ]


@dataclass(frozen=True)
class _Sleepers:
    """Stand-ins for the three tasks, in `service.tasks`' form."""

    @staticmethod
    def _sleep(seconds: float, value: Any) -> Outcome:
        outcome = Outcome(value)
        with outcome.meter.stage("features"):
            time.sleep(seconds)
        return outcome

    @classmethod
    def locate(cls, settings: Settings, path: str, known: Place | None) -> Outcome:
        i, j = map(int, path[1:-4].split("_"))
        return cls._sleep(LOCATE_SECONDS, Place(path, [[1000.0 * i, 1000.0 * j, 1000 * i + 999.99, 1000 * j + 999.99]]))

    @classmethod
    def lend(cls, settings: Settings, path: str, place: Place, wants: dict[int, Any]) -> Outcome:
        return cls._sleep(LEND_SECONDS, {tile: np.ones(STRIP_BYTES // len(wants), np.uint8) for tile in wants})

    @classmethod
    def enrich(
        cls, settings: Settings, job: str, number: int, order: Any, lenders: list[int], *loans: Outcome
    ) -> Outcome:
        return cls._sleep(ENRICH_SECONDS, {})


def _simulation() -> list[str]:
    """A live cluster, with real worker processes and transfers of strips. Only the tasks are stand-ins."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cluster.json")
        options = f"cluster --device cpu --workers {WORKERS} --tiles-in-flight 1 --dashboard-address 0 --cluster"
        cluster = subprocess.Popen(
            [sys.executable, "-m", "lidar_dask", *options.split(), file], stdout=subprocess.DEVNULL
        )
        try:
            while not file.exists() and cluster.poll() is None:
                time.sleep(0.1)
            with connect(file) as client:
                client.run(_Sleepers._sleep, 0, None)  # imports this module
                plan, _ = _grid(SIMULATED, folder)
                driver, scheduler = Driver(plan), psutil.Process(cluster.pid)
                scheduler.cpu_percent()
                driver.start(client, work=_Sleepers)
                seconds, load = driver.result.result().to_dict()["seconds"], scheduler.cpu_percent()
        finally:
            cluster.terminate()
            cluster.wait()
    busy = len(plan.tiles) * (LOCATE_SECONDS + LEND_SECONDS + ENRICH_SECONDS) / WORKERS / seconds
    more = f"{busy:.0%} busy, {len(plan.tiles) / seconds:.0f} tiles/s, scheduler at {load:.0f}% of a core"
    return [line(f"simulation: {len(plan.tiles):,} tiles on {WORKERS} sleeping workers", seconds, more)]
