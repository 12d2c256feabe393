"""Benchmarks. Each suite yields lines of text as it measures them."""

import platform
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import text
from ..cluster.sizing import GPU_PACKAGES
from ..errors import RequestError
from ..machine import devices, host
from ..spec.settings import Settings
from . import arrays, classes, files, huge, scale, simulation
from .common import Bench
from .tiles import build_tile


def run(
    paths: list[str],
    suite: list[str] | None,
    ablation: bool,
    points: int,
    block: int | None,
    folder: str | None,
    disk: str | None,
    peers: bool,
    device: str | None,
) -> Iterator[str]:
    engine, reason = devices.choose(Settings.of({"device": device}).device, GPU_PACKAGES)
    suites = [*(suite or ([] if ablation else ["arrays", "files"])), *(["ablation"] if ablation else [])]
    if engine == "cpu" and {"memory", "ablation"} & set(suites):
        raise RequestError(f"That benchmark measures the GPU, and the CPU engine was chosen: {reason}.")
    if points < 1 or (block is not None and block < 1):
        raise RequestError("--points and --block must be 1 or more.")
    for place in (folder, disk):
        if place is not None and not Path(place).is_dir():
            raise RequestError(f"{place} is not a folder. Make it first.")
    gpu = devices.machine().gpus[0].name if engine == "gpu" else f"no GPU ({reason})"
    yield f"{gpu}, {text.counted(host.cores(), 'core')} of {_processor()}"
    with tempfile.TemporaryDirectory(prefix="lidar-dask-bench-", dir=folder) as scratch:
        tile = build_tile(paths, points, Path(scratch))
        bench = Bench(tile, Path(scratch), engine, block or (4 if engine == "gpu" else 2), peers, disk)
        yield f"Benchmark tile: {tile.count:,} points, {text.size(tile.path.stat().st_size)} of LAZ"
        known = {
            "arrays": arrays.speed,
            "memory": arrays.memory,
            "ablation": arrays.ablation,
            "files": files.speed,
            "variants": files.variants,
            "classify": classes.classifying,
            "huge": huge.huge,
            "scale": scale.national,
            "simulation": simulation.simulate,
        }
        for name in suites:
            yield f"\n{known[name].__doc__}"
            yield from known[name](bench)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.machine()
