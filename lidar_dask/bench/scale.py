"""National scale: planning, and many files."""

import tempfile
import time
from collections.abc import Iterator

import laspy
import numpy as np
import psutil

from .. import text
from ..cluster.launch import start_cluster
from ..jobs.submit import submit
from ..planning.layout import lay_out
from ..reporting.events import Step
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
    plan, locations = survey(COUNTRY, "/")
    start = time.perf_counter()
    layout = lay_out(plan, dict(locations))
    borders = sum(map(len, layout.neighbours.values())) // 2
    return line(f"planning {len(locations):,} extents", time.perf_counter() - start, f"{borders:,} borders")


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
        job = submit(paths, output, client=client)
        scheduler, samples = client.cluster.scheduler, []
        while not job.done():
            tasks = list(scheduler.tasks.values())
            strips = sum(task.state == "memory" and task.key[0].startswith(Step.CUT_STRIPS) for task in tasks)
            samples.append((len(tasks), psutil.Process().memory_info().rss, strips))
            time.sleep(0.1)
        report = job.wait().to_dict()
    done = sum(tile["status"] == "done" for tile in report["tiles"])
    memory = " then ".join(text.size(samples[len(samples) * quarter // 4 - 1][1]) for quarter in (2, 3, 4))
    return [
        line(f"{done:,} small files of {len(paths):,}", report["seconds"], f"{done / report['seconds']:.0f} tiles/s"),
        f"      at most {max(sample[0] for sample in samples)} tasks in the scheduler, "
        f"and the strips of {max(sample[2] for sample in samples)} tiles held",
        f"      scheduler and client at half time, three quarters and the end: {memory}",
    ]
