"""Neighbours from cuML's NearestNeighbors.

cuML works in float32, so it is given blocks of limited width, each centred on its own origin. Its `rbc`
method is exact in 3-D. `brute`, which it turns to when k exceeds the square root of the count, expands the
squared distance and is wrong far from the origin; small blocks are padded to keep it from that.
"""

import importlib.util

import numpy as np

from ..engines.base import NeighbourTable, Points, Session
from ..errors import RequestError
from ..machine import host
from ..spec.grid import Metric
from ..spec.recipe import IGNORED, Recipe
from .partition import cut

BLOCK_WIDTH = 250.0  # metres, at which float32 still resolves 0.02 mm
QUERIES_AT_ONCE = 200_000  # cuML takes about 0.9 KB for each
PADDING_DISTANCE = 1000.0


def require_cuml() -> None:
    if importlib.util.find_spec("cuml") is None:
        raise RequestError(
            'search = cuml needs cuML, which is not installed. Run pip install ".[cuda13]" (or cuda12) '
            "in the project's folder, or leave the option out: the built-in search is exact."
        )


def load_cuml() -> None:
    """Must precede any session: importing cuML sets CuPy's allocator, which CuPy refuses while ours is in use."""
    importlib.import_module("cuml.neighbors")


def find_neighbours(session: Session, points: Points, metric: Metric, recipe: Recipe) -> NeighbourTable:
    from cuml.neighbors import NearestNeighbors

    xp, k = session.xp, recipe.ks[-1]
    table = xp.full((len(points), k), -1, np.int32)
    kept = xp.flatnonzero(points.tags & IGNORED == 0).astype(np.int32)
    if not len(kept):
        return NeighbourTable(table, bounded=True)
    cloud = points if len(kept) == len(points) else Points(points.xyz[kept], points.tags[kept])
    metres = session.upload(np.array(metric.weights) / metric.per_metre)
    reaches = recipe.bound, recipe.bound
    with session.stage("features"):
        for own, members in cut(session, cloud, len(cloud), metric, reaches, lambda _, width: width <= BLOCK_WIDTH):
            xyz = cloud.xyz[members].astype(np.float64)
            local = ((xyz - xp.rint(xyz[:own].mean(axis=0))) * metres).astype(np.float32)
            padding = np.zeros((max(0, (k + 1) ** 2 - len(local)), 3), np.float32)
            padding[:, 0] = PADDING_DISTANCE + np.arange(len(padding))
            model = NearestNeighbors(n_neighbors=k, algorithm="rbc", metric="euclidean", output_type="cupy")
            model.fit(xp.concatenate([local, session.upload(padding)]))
            rows = xp.concatenate([kept[members], xp.full(len(padding), -1, np.int32)])
            for part in host.slices(own, QUERIES_AT_ONCE):
                table[rows[part]] = rows[model.kneighbors(local[part], return_distance=False)]
    return NeighbourTable(table, bounded=True)
