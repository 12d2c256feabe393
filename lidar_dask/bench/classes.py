"""Raw LAZ to classified LAZ with the built-in model and with trees, beside PDAL, pgeof and scikit-learn."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import laspy
import numpy as np

from .. import text
from ..cluster.launch import start_cluster
from ..learning.classify import classify
from ..learning.train import train
from ..spec.classes import UNCLASSIFIED
from . import peers
from .common import CLASSES, Bench, isolated, line
from .files import WARMING_TILES, block_of, run_job, with_peak


def classifying(bench: Bench) -> Iterator[str]:
    """Raw LAZ to classified LAZ (halos on, warm cluster, one run each; inputs and outputs on --disk, if given)"""
    on_gpu, raw = bench.engine == "gpu", _without_classes(bench.tile.path, bench.folder / "raw.laz")
    with (
        start_cluster(device=bench.engine, dashboard_address="127.0.0.1:0") as client,
        block_of(bench, raw, bench.block, bench.disk) as paths,
    ):
        model = train(bench.tile.path, bench.folder / "bench.model", classes=CLASSES, client=client, overwrite=True)
        job = partial(run_job, bench, client, where=bench.disk, start=classify)
        job(paths[: WARMING_TILES if on_gpu else 1], model=model)
        yield from with_peak(f"the ground filter, {text.counted(len(paths), 'tile')}", job(paths))
        job(paths[: WARMING_TILES if on_gpu else 1], model="builtin")
        yield from with_peak(f"the built-in model, {text.counted(len(paths), 'tile')}", job(paths, model="builtin"))
        run = job(paths, model=model)
        yield from with_peak(f"the default model, {text.counted(len(paths), 'tile')}", run)
    size = np.mean([tile["output_bytes"] for tile in run.tiles]) / bench.tile.path.stat().st_size
    yield f"      an output is {size:.3f} times the size of the tile with its own classes"
    if bench.peers and peers.installed("pgeof") and peers.installed("sklearn"):
        with_pdal = shutil.which("pdal") is not None
        seconds, points = isolated(peers.classify, bench.tile.path, bench.folder, with_pdal)
        name = f"{'PDAL + ' * with_pdal}pgeof + scikit-learn, {text.points(points)} points"
        ratio = run.rate * seconds / points
        yield line(name, seconds, f"{text.points(points / seconds)} points/s; ours is {ratio:.1f} times as fast")


def _without_classes(source: Path, target: Path) -> Path:
    las = laspy.read(source)
    las.classification = np.full(len(las), UNCLASSIFIED, np.uint8)
    las.write(target)
    return target
