"""Scores `height_above_terrain` beside a TIN, on ground points that neither surface was given."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy.interpolate import LinearNDInterpolator

from ...compute.computer import compute_features
from ..common import table_row
from .ground import GROUND, read_scene

LEFT_OUT = 10  # one ground point in this many
FEWEST_POINTS = 200  # of ground, for a percentile to mean something
CENTIMETRES = 100


def errors(paths: Iterable[Path], engine: str) -> Iterator[str]:
    """Error in centimetres of height_above_terrain and of a TIN, on a tenth of the ground points, left out."""
    yield table_row("", [f"{measure}: {name}" for measure in ("RMS", "95%") for name in ("ours", "TIN", "ratio")])
    for path in paths:
        scene = read_scene(path)
        ground = scene.xyz[scene.classes == GROUND]
        if len(ground) < FEWEST_POINTS:
            yield f"  {path.name} has too few ground points to score against."
            continue
        sizes = np.abs(heights_left_out(ground, engine)) * CENTIMETRES
        measures = np.sqrt(np.mean(sizes**2, axis=1)), np.percentile(sizes, 95, axis=1)
        yield table_row(path.name, [f"{value:.2f}" for ours, tin in measures for value in (ours, tin, ours / tin)])


def heights_left_out(ground: np.ndarray, engine: str) -> np.ndarray:
    """A row of heights above our surface and one above the TIN, for the points left out that both cover."""
    given = np.random.default_rng(0).permutation(len(ground)) % LEFT_OUT > 0
    classes = given * np.uint8(GROUND)
    ours = compute_features(ground, classification=classes, features="height_above_terrain", device=engine)
    xy, z = ground[:, :2] - ground[:, :2].mean(axis=0), ground[:, 2]  # far from the origin, Qhull drops points
    tin = LinearNDInterpolator(xy[given], z[given])
    heights = np.array([ours["height_above_terrain"][~given], z[~given] - tin(xy[~given])])
    return heights[:, np.isfinite(heights).all(axis=0)]
