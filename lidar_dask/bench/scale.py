"""National scale: planning, and many files."""

import tempfile
import time
from collections.abc import Iterator

import laspy
import numpy as np
import psutil

from .. import text
from ..cluster.launch import start_cluster
from ..jobs.driver import Driver
from ..planning.layout import lay_out
from ..planning.plan import make_plan
from ..spec.settings import Settings
from .common import Bench, isolated, line
from .simulation import survey
from .tiles import build_block

COUNTRY = (1000, 500)  # tiles
SMALL_FILES, SMALL_SIDE = (80, 25), 12.0


def national(bench: Bench) -> Iterator[str]:
    """National scale"""
    yield isolated(_planning)
    yield from isolated(_many_files, bench)


def _planning() -> str:
    plan, places = survey(COUNTRY, "/")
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
        f"      at most {max(count for count, _ in samples)} tasks in the scheduler, "
        f"and the strips of {driver.graph.most_loans} tiles held",
        f"      scheduler and client at half time, three quarters and the end: {memory}",
    ]
