"""Scores the ground filter on labelled points, beside PDAL's `filters.smrf` at its defaults."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import laspy
import numpy as np

from ..rasters.cells import MILLIMETRES
from ..rasters.ground import find_ground
from ..rasters.placing import whole_cloud
from .common import files_of, table_row

GROUND, WATER = 2, 9  # classes
MARGIN = 16  # empty cells around a whole scene. More would change nothing
MEASURES = ("kappa", "IoU", "dry IoU", "found")


@dataclass(frozen=True)
class Scene:
    xyz: np.ndarray  # metres
    classes: np.ndarray
    return_number: np.ndarray
    number_of_returns: np.ndarray


def scores(paths: Iterable[str | Path]) -> Iterator[str]:
    """Ground against class 2, in percent. Dry IoU leaves out water (class 9), and found is the recall."""
    filters = {"ours": ours, "PDAL": smrf} if shutil.which("pdal") else {"ours": ours}
    if "PDAL" not in filters:
        yield "  No `pdal` command was found, so ours is scored alone."
    yield table_row("", [f"{measure}: {name}" for measure in MEASURES for name in filters])
    rows = []
    for path in map(Path, paths):
        scene = read_scene(path)
        if not (scene.classes == GROUND).any():
            yield f"  {path.name} has no ground class to score against."
            continue
        rows.append(np.transpose([measure(run(scene), scene.classes) for run in filters.values()]).ravel())
        yield table_row(path.name, [f"{value:.1f}" for value in rows[-1]])
    if len(rows) > 1:
        yield table_row("mean", [f"{value:.1f}" for value in np.mean(rows, axis=0)])


def read_scene(path: Path) -> Scene:
    """A file, or all the tiles of a folder as one. Coordinates are taken to be metres."""
    tiles = [laspy.read(file) for file in files_of(path)]
    fields = ("xyz", "classification", "return_number", "number_of_returns")
    return Scene(*(np.concatenate([np.asarray(getattr(tile, field)) for tile in tiles]) for field in fields))


def measure(found: np.ndarray, classes: np.ndarray) -> list[float]:
    """The MEASURES of a filter's result."""
    true = classes == GROUND
    both, either = np.sum(found & true), found | true
    by_chance = found.mean() * true.mean() + (1 - found.mean()) * (1 - true.mean())
    kappa = (np.mean(found == true) - by_chance) / (1 - by_chance) if by_chance < 1 else 1
    dry = np.sum(either & (classes != WATER))
    return [100 * float(share) for share in (kappa, both / either.sum(), both / dry, both / true.sum())]


def ours(scene: Scene) -> np.ndarray:
    return find_ground(whole_cloud(scene.xyz)).is_ground


def smrf(scene: Scene) -> np.ndarray:
    """PDAL gets the return numbers, which it uses, and no classes."""
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 1 / MILLIMETRES), np.floor(scene.xyz.min(axis=0))
    las = laspy.LasData(header)
    las.x, las.y, las.z = scene.xyz.T
    las.return_number, las.number_of_returns = np.maximum((scene.return_number, scene.number_of_returns), 1)
    with tempfile.TemporaryDirectory(prefix="lidar-dask-bench-") as folder:
        source, target = Path(folder, "raw.las"), Path(folder, "classified.las")
        las.write(source)
        subprocess.run(["pdal", "translate", source, target, "smrf"], check=True, capture_output=True)
        return np.asarray(laspy.read(target).classification) == GROUND
