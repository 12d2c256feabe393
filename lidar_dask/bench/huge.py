"""One file of ten benchmark tiles, in parts on two workers and whole on one."""

import filecmp
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import laspy

from .. import text
from ..cluster.launch import Client, start_cluster
from ..jobs.submit import submit
from ..machine import devices
from . import peers
from .common import Bench, check_succeeded, line
from .files import block_of
from .nodes import nodes

ACROSS, ALONG = 5, 2  # tiles
SHARED_POOLS = 0.8  # of a GPU's free memory, for the workers that share it


def huge(bench: Bench) -> Iterator[str]:
    """One huge file (standard, k = 20, one run each on a new cluster; peak host memory of the largest worker)"""
    with tempfile.TemporaryDirectory(dir=bench.disk or bench.folder) as scratch:
        folder, points = Path(scratch), ACROSS * ALONG * bench.tile.count
        with block_of(bench, bench.tile.path, bench.block) as paths, tempfile.TemporaryDirectory(dir=folder) as output:
            seconds, usual = _run(bench, paths, Path(output), 1)
        yield line(f"block of {len(paths)} tiles, one worker", seconds, f"peak {text.size(usual)}")
        file = _write_file(bench, folder / "huge.laz")
        for name, workers, part_size in (("whole", 1, points), ("in parts", 2, bench.tile.count)):
            seconds, peak = _run(bench, [file], folder / name, workers, part_size=part_size)
            memory = f"peak {text.size(peak)}, {peak / usual:.2f} times the block's"
            more = f"{text.points(points / seconds)} points/s, {memory}"
            yield line(f"{text.points(points)} points {name}, {text.counted(workers, 'worker')}", seconds, more)
        same = filecmp.cmp(folder / "whole" / file.name, folder / "in parts" / file.name, shallow=False)
        yield f"      the two outputs are {'identical' if same else 'DIFFERENT'}"


@contextmanager
def _cluster(bench: Bench, workers: int) -> Iterator[Client]:
    """If there are too few GPUs, the workers share the first."""
    if bench.engine == "cpu" or len(devices.machine().gpus) >= workers:
        with start_cluster(device=bench.engine, workers=workers, dashboard_address="127.0.0.1:0") as client:
            yield client
    else:
        limit = f"{int(SHARED_POOLS * devices.machine().gpus[0].free / workers / 1e6)}MB"
        with nodes(bench.folder, workers, 1, "--device", "gpu", "--vram-limit", limit) as (client, _):
            yield client


def _run(bench: Bench, paths: list[Path], output: Path, workers: int, **options: Any) -> tuple[float, int]:
    """Seconds, and the highest peak of a worker's host memory."""
    with _cluster(bench, workers) as client:
        start = time.perf_counter()
        report = submit(paths, output, client=client, **options).wait()
        check_succeeded(report)
        return time.perf_counter() - start, max(client.run(peers.peak_memory).values())


def _write_file(bench: Bench, path: Path) -> Path:
    las = laspy.read(bench.tile.path)
    x, y = las.X.copy(), las.Y.copy()
    width, height = (round(side / scale) for side, scale in zip(bench.tile.size, las.header.scales, strict=False))
    with laspy.open(path, "w", header=las.header) as writer:
        for copy in range(ACROSS * ALONG):
            las.X, las.Y = x + copy % ACROSS * width, y + copy // ACROSS * height
            writer.write_points(las.points)
    return path
