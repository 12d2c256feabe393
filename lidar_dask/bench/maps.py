"""LAZ to terrain, surface and canopy rasters, beside PDAL."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import laspy
import numpy as np

from .. import text
from ..cluster.launch import start_cluster
from ..errors import LidarDaskError
from ..jobs.submit import raster
from ..machine import host
from .common import Bench, line, timed
from .files import WARMING_TILES, block_of, run_job, with_peak

PDAL_POINT_BYTES = 250  # of memory, with its triangulation


def rasters(bench: Bench) -> Iterator[str]:
    """LAZ to rasters (halos on, warm cluster, one run each; inputs and outputs on --disk, if given)"""
    on_gpu = bench.engine == "gpu"
    with block_of(bench, bench.tile.path, bench.block, bench.disk) as paths:
        with start_cluster(device=bench.engine, dashboard_address="127.0.0.1:0") as client:
            job, tiles = (
                partial(run_job, bench, client, where=bench.disk, start=raster),
                text.counted(len(paths), "tile"),
            )
            job(paths[: WARMING_TILES if on_gpu else 2])
            run = job(paths)
            yield from with_peak(f"dtm, dsm and chm at 1 m, {tiles}", run)
            halo = text.points(statistics.mean(tile["halo_points"] for tile in run.tiles))
            yield f"      {run.core_seconds / len(paths):.2f} host core-seconds a tile, and a halo of {halo} points"
            if on_gpu:
                forest = partial(job, products="p95,mean,sd,cover", cell=20)
                forest(paths[:2])
                yield from with_peak(f"p95, mean, sd and cover at 20 m, {tiles}", forest(paths))
        if bench.peers and shutil.which("pdal"):
            yield from _pdal(bench, paths, run.rate)


def _pdal(bench: Bench, paths: list[Path], our_rate: float) -> Iterator[str]:
    """It works on one core, so it is given a tile for each."""
    at_once = max(1, min(len(paths), host.cores(), host.memory() // (PDAL_POINT_BYTES * bench.tile.count)))
    before = os.times()
    with tempfile.TemporaryDirectory(dir=bench.disk or bench.folder) as output, ThreadPoolExecutor(at_once) as pool:
        seconds = timed(lambda: list(pool.map(partial(_with_pdal, Path(output)), paths[:at_once])))
    rate, after = at_once * bench.tile.count / seconds, os.times()
    more = f"{text.points(rate)} points/s; ours is {our_rate / rate:.1f} times as fast"
    yield line(f"PDAL, {text.counted(at_once, 'tile')} at once, with no halo", seconds, more)
    core_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    yield f"      {core_seconds / at_once:.2f} host core-seconds a tile"


def _with_pdal(folder: Path, tile: Path) -> None:
    """Its heights are above the terrain's raster, which is far quicker than above the TIN."""
    with laspy.open(tile) as reader:
        (west, south), (east, north) = np.floor([reader.header.mins[:2], reader.header.maxs[:2]]).tolist()
    grid = {"resolution": 1, "origin_x": west, "origin_y": south}
    grid |= {"width": int(east - west) + 1, "height": int(north - south) + 1}
    dtm, dsm, chm = (str(folder / f"{tile.stem}-{name}.tif") for name in ("dtm", "dsm", "chm"))
    highest = {"type": "writers.gdal", "output_type": "max", "binmode": True, "data_type": "float32", **grid}
    _run_pdal(
        str(tile),
        {"type": "filters.range", "limits": "Classification[2:2],Classification[9:9]"},
        {"type": "filters.delaunay"},
        {"type": "filters.faceraster", **grid},
        {"type": "writers.raster", "filename": dtm},
    )
    _run_pdal(
        str(tile),
        {"type": "filters.hag_dem", "raster": dtm},
        highest | {"filename": dsm},
        highest | {"filename": chm, "dimension": "HeightAboveGround"},
    )


def _run_pdal(*stages: Any) -> None:
    ended = subprocess.run(["pdal", "pipeline", "--stdin"], input=json.dumps(stages), text=True, capture_output=True)
    if ended.returncode:
        raise LidarDaskError(f"PDAL failed: {ended.stderr.strip()} Give --no-peers to leave it out.")
