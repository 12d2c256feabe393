"""Scores the ground filter on labelled points, beside PDAL's filters at their defaults."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import laspy
import numpy as np
from scipy.interpolate import LinearNDInterpolator

from ...rasters.cells import MILLIMETRES
from ...rasters.ground import find_ground
from ...rasters.placing import whole_cloud
from ...spec.recipe import NOISE_CLASSES
from ..common import files_of, table_row

OTHER, GROUND, LOW_NOISE, WATER, HIGH_NOISE = 1, 2, 7, 9, 18  # classes
MEASURES = ("off", "kappa", "IoU", "dry IoU", "found")
NOISE_MEASURES = ("low", "high", "false")
OFF = 0.5  # metres between two terrains
PLANTED = 0.001  # the share of the ground that is moved down, and of all points that is moved up
DOWN, UP = (2, 40), (50, 200)  # metres


@dataclass(frozen=True)
class Scene:
    xyz: np.ndarray  # metres
    classes: np.ndarray
    return_number: np.ndarray
    number_of_returns: np.ndarray


Filter = Callable[[Scene], np.ndarray]  # gives each point a class


def scores(paths: Iterable[str | Path]) -> Iterator[str]:
    """The ground filter, in percent.

    Off is the share of occupied 1 m cells where a TIN of the ground found is over 0.5 m from one of classes 2 and 9.
    The others are against class 2: dry IoU leaves out water (class 9), and found is the recall.
    """
    has_pdal = shutil.which("pdal") is not None
    if not has_pdal:
        yield "  No `pdal` command was found, so ours is scored alone."
    names = ("ours", "PDAL") if has_pdal else ("ours",)
    ground_rows, noise_rows = {}, {}
    yield table_row("", [f"{measure}: {name}" for measure in MEASURES for name in names])
    for path in map(Path, paths):
        scene = read_scene(path)
        if not (scene.classes == GROUND).any():
            yield f"  {path.name} has no ground class to score against."
            continue
        found = [run(scene) == GROUND for run in (ours, smrf)[: len(names)]]
        ground_rows[path] = np.vstack(
            [cells_off(scene, found), np.transpose([measure(one, scene.classes) for one in found])]
        )
        noise_rows[path] = np.transpose([measure_noise(run, scene) for run in (ours, pdal_noise)[: len(names)]])
        yield _row(path.name, ground_rows[path])
    yield from _mean(ground_rows)
    yield f"\n  Noise. Low is found among points moved {DOWN[0]} to {DOWN[1]} m down, and high among those moved"
    yield f"  {UP[0]} to {UP[1]} m up. False is the share of the survey's good points that is noise when none is moved."
    yield table_row("", [f"{measure}: {name}" for measure in NOISE_MEASURES for name in names])
    yield from (_row(path.name, row, 3) for path, row in noise_rows.items())
    yield from _mean(noise_rows, 3)


def _row(name: str, values: np.ndarray, decimals: int = 2) -> str:
    return table_row(name, [f"{value:.{decimals}f}" for value in values.ravel()])


def _mean(rows: dict[Path, np.ndarray], decimals: int = 2) -> list[str]:
    return [_row("mean", np.mean(list(rows.values()), axis=0), decimals)] if len(rows) > 1 else []


def read_scene(path: Path) -> Scene:
    """A file, or all the tiles of a folder as one. Coordinates are taken to be metres."""
    tiles = [laspy.read(file) for file in files_of(path)]
    fields = ("xyz", "classification", "return_number", "number_of_returns")
    return Scene(*(np.concatenate([np.asarray(getattr(tile, field)) for tile in tiles]) for field in fields))


def cells_off(scene: Scene, results: list[np.ndarray]) -> list[float]:
    """For each filter's ground points. Each TIN is of a mean point in each cell, and counts where both exist."""
    xyz = scene.xyz - np.floor(scene.xyz.min(axis=0))  # far from the origin, Qhull drops points
    x, y = xyz[:, :2].astype(np.int64).T
    _, first, cell = np.unique(y * (x.max() + 1) + x, return_index=True, return_inverse=True)

    def terrain(is_ground: np.ndarray) -> np.ndarray:
        counts = np.bincount(cell[is_ground])
        means = np.transpose([np.bincount(cell[is_ground], axis)[counts > 0] for axis in xyz[is_ground].T])
        means = means / counts[counts > 0, None]
        if len(means) < 3 or np.linalg.matrix_rank(means[:, :2] - means[0, :2]) < 2:
            return np.full(len(first), np.nan)
        return LinearNDInterpolator(means[:, :2], means[:, 2])(x[first] + 0.5, y[first] + 0.5)

    reference = terrain(np.isin(scene.classes, (GROUND, WATER)))
    errors = (np.abs(terrain(found) - reference) for found in results)
    return [100 * np.sum(error > OFF) / known if (known := np.isfinite(error).sum()) else np.nan for error in errors]


def measure(found: np.ndarray, classes: np.ndarray) -> list[float]:
    """The MEASURES of a filter's ground points, but for the first."""
    true = classes == GROUND
    both, either = np.sum(found & true), found | true
    by_chance = found.mean() * true.mean() + (1 - found.mean()) * (1 - true.mean())
    kappa = (np.mean(found == true) - by_chance) / (1 - by_chance) if by_chance < 1 else 1
    dry = np.sum(either & (classes != WATER))
    return [100 * float(share) for share in (kappa, both / either.sum(), both / dry, both / true.sum())]


def measure_noise(run: Filter, scene: Scene) -> list[float]:
    """The NOISE_MEASURES of a filter."""
    random, xyz = np.random.default_rng(0), scene.xyz.copy()

    def some(rows: np.ndarray) -> np.ndarray:
        return random.choice(rows, int(np.ceil(PLANTED * len(rows))), replace=False)

    low = some(np.flatnonzero(scene.classes == GROUND))
    high = some(np.delete(np.arange(len(xyz)), low))
    xyz[low, 2] -= random.uniform(*DOWN, len(low))
    xyz[high, 2] += random.uniform(*UP, len(high))
    planted, clean = run(replace(scene, xyz=xyz)), run(scene)[~np.isin(scene.classes, NOISE_CLASSES)]
    is_high = np.isin(planted[high], HIGH_NOISE if run is not pdal_noise else LOW_NOISE)  # PDAL has one class for both
    shares = planted[low] == LOW_NOISE, is_high, np.isin(clean, (LOW_NOISE, HIGH_NOISE))
    return [100 * float(share.mean()) for share in shares]


def ours(scene: Scene) -> np.ndarray:
    ground = find_ground(whole_cloud(scene.xyz))
    kinds = [ground.is_ground, ground.noise_side < 0, ground.noise_side > 0]
    return np.select(kinds, [GROUND, LOW_NOISE, HIGH_NOISE], OTHER)


def smrf(scene: Scene) -> np.ndarray:
    return _pdal(scene, "smrf")


def pdal_noise(scene: Scene) -> np.ndarray:
    return _pdal(scene, "elm", "outlier")


def _pdal(scene: Scene, *filters: str) -> np.ndarray:
    """PDAL gets the return numbers, which it uses, and no classes."""
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.scales, header.offsets = np.full(3, 1 / MILLIMETRES), np.floor(scene.xyz.min(axis=0))
    las = laspy.LasData(header)
    las.x, las.y, las.z = scene.xyz.T
    las.return_number, las.number_of_returns = np.maximum((scene.return_number, scene.number_of_returns), 1)
    with tempfile.TemporaryDirectory(prefix="lidar-dask-bench-") as folder:
        source, target = Path(folder, "raw.las"), Path(folder, "classified.las")
        las.write(source)
        subprocess.run(["pdal", "translate", source, target, *filters], check=True, capture_output=True)
        return np.asarray(laspy.read(target).classification)
