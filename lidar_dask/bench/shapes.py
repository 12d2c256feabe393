"""Surveys of every shape: dense, sparse and small tiles, a small card, and one huge file."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import laspy
import numpy as np

from .. import text
from ..cluster.launch import Client, start_cluster
from ..learning.classify import classify
from ..learning.train import train
from ..spec.settings import PART_POINTS
from .classes import _without_classes
from .common import CLASSES, Bench
from .files import SMALL_CARD, WARMING_TILES, Run, run_job, with_peak
from .huge import _cluster, _write_file
from .tiles import BenchTile, build_block, build_tile

GROUPS = ("dense", "sparse", "small", "huge")
THINNING, SPARSE_COPIES = 14, 70  # a sparse tile has every 14th point of the scene, 70 times over
SIDES = {"dense": 5, "sparse": 10, "small": 14}  # tiles along each side of a block on a GPU
BUILTIN = "classify --model builtin"
Job = Callable[..., Run]


@dataclass(frozen=True)
class Files:
    tiles: dict[str, BenchTile]  # by shape
    raw: dict[str, Path]  # the same tiles without their classes
    huge: Path | None


def shapes(bench: Bench, groups: Collection[str] = GROUPS) -> Iterator[str]:
    """Surveys of other shapes (default options, warm cluster, one run each)"""
    options: dict[str, Any] = {"device": bench.engine, "dashboard_address": "127.0.0.1:0"}
    with TemporaryDirectory(dir=bench.folder) as scratch, ThreadPoolExecutor(1) as meanwhile:
        folder = Path(scratch)
        scene = _scene_of(bench.tile, folder)
        making = meanwhile.submit(_make_files, bench, scene, groups, folder)
        with start_cluster(**options) as client:
            model = train(scene.path, folder / "shapes.model", classes=CLASSES, client=client)
            jobs: dict[str, Job] = {
                "classify": partial(run_job, bench, start=classify, model=model),
                "submit": partial(run_job, bench),
            }
            warming = build_block(scene.path, scene.size, (4, 4 if bench.engine == "gpu" else 1), folder / "warming")
            builtin: dict[str, Job] = {BUILTIN: partial(run_job, bench, start=classify, model="builtin")}
            _warm_up(builtin | jobs, client, warming)
            files = making.result()
            for shape in files.tiles:
                yield from _blocks(bench, jobs if shape == "small" else builtin | jobs, client, files, shape)
            if files.huge:  # a wide cloud takes kernels of its own
                jobs["classify"](client, [files.huge])
            alone = {name: job(client, [files.huge]) for name, job in jobs.items() if files.huge}
            for name, run in alone.items():
                yield from with_peak(f"{name}, {text.points(run.tiles[0]['points'])} points, one worker", run)
        if files.huge:
            part_size = min(PART_POINTS, 2 * bench.tile.count)  # by default, so few GPUs would leave it whole
            with _cluster(bench, 2) as client:
                _warm_up(jobs, client, warming)
                jobs["classify"](client, [files.huge], part_size=part_size)
                for name, job in jobs.items():
                    run = job(client, [files.huge], part_size=part_size)
                    yield from with_peak(f"{name}, the same file in parts, two workers", run)
                    yield f"      {run.seconds / alone[name].seconds:.2f} times the time on one worker"


def _warm_up(jobs: dict[str, Job], client: Client, paths: list[Path]) -> None:
    for job in jobs.values():
        job(client, paths)


def _blocks(bench: Bench, jobs: dict[str, Job], client: Client, files: Files, shape: str) -> Iterator[str]:
    on_gpu, tile = bench.engine == "gpu", files.tiles[shape]
    side = SIDES[shape] if on_gpu else bench.block
    for name, job in jobs.items():
        with TemporaryDirectory(dir=bench.folder) as folder:
            source = files.raw[shape] if name != "submit" else tile.path
            paths = build_block(source, tile.size, (side, side), Path(folder, "block"))
            if on_gpu and (name, shape) == ("submit", "dense"):  # the first large outputs pin the worker's buffers
                job(client, paths[:WARMING_TILES])
            title = f"{name}, {len(paths)} {shape} tiles of {text.points(tile.count)} points"
            yield from with_peak(title, job(client, paths))
            if on_gpu and name != "submit" and shape == "dense":
                yield from with_peak(
                    f"the same, job limited to {SMALL_CARD}", job(client, paths, vram_limit=SMALL_CARD)
                )


def _scene_of(tile: BenchTile, folder: Path) -> BenchTile:
    """The points that the benchmark tile repeats. Its copies differ only in x and y."""
    with np.load(tile.arrays) as arrays:
        z = arrays["xyz"][:, 2]
    lengths = np.arange(1, tile.count + 1)
    lengths = lengths[tile.count % lengths == 0].tolist()
    length = next(n for n in lengths if np.array_equal(z[:n], z[-n:]) and np.array_equal(z[n:], z[:-n]))
    with laspy.open(tile.path) as reader:
        return _repeated(laspy.LasData(reader.header, reader.read_points(length)), 1, folder / "small")


def _repeated(scene: laspy.LasData, copies: int, folder: Path) -> BenchTile:
    folder.mkdir()
    scene.write(folder / "scene.las")
    return build_tile([str(folder / "scene.las")], copies * len(scene.points), folder)


def _make_files(bench: Bench, scene: BenchTile, groups: Collection[str], folder: Path) -> Files:
    las = laspy.read(scene.path)
    thinned = laspy.LasData(las.header, las.points[np.arange(0, scene.count, THINNING)])
    tiles = {"dense": bench.tile, "sparse": _repeated(thinned, SPARSE_COPIES, folder / "sparse"), "small": scene}
    tiles = {shape: tile for shape, tile in tiles.items() if shape in groups}
    raw = {shape: _without_classes(tile.path, folder / f"raw_{shape}.laz") for shape, tile in tiles.items()}
    return Files(tiles, raw, _write_file(bench, folder / "huge.laz") if "huge" in groups else None)
