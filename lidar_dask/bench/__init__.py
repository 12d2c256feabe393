"""Benchmarks. Each suite yields lines of text as it measures them."""

import inspect
import platform
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .. import text
from ..cluster.sizing import GPU_PACKAGES
from ..errors import RequestError
from ..machine import devices, host
from ..spec.settings import Settings
from . import arrays, classes, files, functions, huge, maps, remote, scale, shapes, simulation
from .common import Bench, files_of
from .scoring import ground, sites, terrain
from .tiles import build_tile

TIMING_SUITES = {  # they take the benchmark tile
    "arrays": arrays.speed,
    "memory": arrays.memory,
    "ablation": arrays.ablation,
    "files": files.speed,
    "variants": files.variants,
    "classify": classes.classifying,
    "raster": maps.rasters,
    "map": functions.functions,
    "shapes": shapes.shapes,
    "huge": huge.huge,
    "remote": remote.remote,
    "scale": scale.national,
    "simulation": simulation.simulate,
}
SCORING_SUITES = ("ground", "terrain", "sites")  # they take each path as a labelled site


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
    scoring = [name for name in suites if name in SCORING_SUITES]
    labelled = _labelled_sites(paths, scoring) if scoring else []
    gpu = devices.machine().gpus[0].name if engine == "gpu" else f"no GPU ({reason})"
    yield f"{gpu}, {text.counted(host.cores(), 'core')} of {_processor()}"
    with tempfile.TemporaryDirectory(prefix="lidar-dask-bench-", dir=folder) as scratch:
        scorers = {
            "ground": partial(ground.scores, labelled),
            "terrain": partial(terrain.errors, labelled, engine),
            "sites": partial(sites.left_out, labelled, Path(scratch), engine),
        }
        for name in scoring:
            yield f"\n{inspect.getdoc(scorers[name].func)}"
            yield from scorers[name]()
        if timing := [TIMING_SUITES[name] for name in suites if name not in scoring]:
            tile = build_tile(paths, points, Path(scratch))
            bench = Bench(tile, Path(scratch), engine, block or (4 if engine == "gpu" else 2), peers, disk)
            yield f"Benchmark tile: {tile.count:,} points, {text.size(tile.path.stat().st_size)} of LAZ"
            for measure in timing:
                yield f"\n{measure.__doc__}"
                yield from measure(bench)


def _labelled_sites(paths: list[str], suites: list[str]) -> list[Path]:
    if not paths:
        raise RequestError(f"The suite {suites[0]} scores against labels. Give labelled files, or folders of tiles.")
    found = [site for path in paths for site in _sites_in(Path(path))]
    files = [file.resolve() for site in found for file in files_of(site)]
    if "sites" in suites and (len(found) < 2 or len(set(files)) < len(files)):
        raise RequestError("The suite sites leaves out each path in turn. Give two or more that share no tiles.")
    return found


def _sites_in(path: Path) -> list[Path]:
    """A folder that holds no tiles of its own, but other folders, is a folder of sites."""
    if not path.is_dir() or any(file.suffix.lower() in (".las", ".laz") for file in path.iterdir()):
        return [path]
    return sorted(site for site in path.iterdir() if site.is_dir()) or [path]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(":")[2].strip() if names else platform.machine()
