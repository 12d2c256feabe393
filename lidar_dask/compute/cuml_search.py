"""Neighbours from cuML's NearestNeighbors.

cuML works in float32, so it is given blocks of limited width, each centred on its own origin. Its `rbc`
method is exact in 3-D. `brute`, which it turns to when k exceeds the square root of the count, expands the
squared distance and is wrong far from the origin; small blocks are padded to keep it from that.

cuML works on the thread's default stream. That does not wait for a session's stream, nor does a call wait for it
before returning, so both waits are made here.
"""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..engines.base import Array, NeighbourTable, Points, Session
from ..errors import RequestError
from ..machine import host
from ..spec.grid import Metric
from ..spec.recipe import Recipe
from ..spec.tags import IGNORED
from .partition import cut

BLOCK_WIDTH = 250.0  # metres, at which float32 still resolves 0.02 mm
FEWEST_QUERIES, MOST_QUERIES = 256, 200_000  # in one call
HELD_BYTES = 105  # for each point during the calls, without its row of the table: our copies of it, and cuML's index
QUERY_BYTES = 900  # that cuML works in, for each query
RESULT_BYTES = 16  # for each neighbour found: cuML's 64-bit row and 32-bit distance, and our 32-bit row
PADDING_DISTANCE = 1000.0


def require_cuml(option: str = "search", built_in: str = "search is exact") -> None:
    if importlib.util.find_spec("cuml") is None:
        raise RequestError(
            f"`{option}='cuml'` needs cuML, which is not installed. "
            'Run pip install ".[cuda13]" (or cuda12) '
            f"in the project's folder, or leave the option out: the built-in {built_in}."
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
    room = session.memory - table.nbytes - HELD_BYTES * len(points)
    batch = min(MOST_QUERIES, max(FEWEST_QUERIES, room // (QUERY_BYTES + RESULT_BYTES * k)))
    reaches = recipe.bound, recipe.bound
    with session.stage("features"):
        for own, members in cut(session, cloud, len(cloud), metric, reaches, lambda _, width: width <= BLOCK_WIDTH):
            local = _centred(session, cloud.xyz[members], own, metres)
            padding = np.zeros((max(0, (k + 1) ** 2 - len(local)), 3), np.float32)
            padding[:, 0] = PADDING_DISTANCE + np.arange(len(padding))
            padded = xp.concatenate([local, session.upload(padding)])
            rows = xp.concatenate([kept[members], xp.full(len(padding), -1, np.int32)])
            model = NearestNeighbors(n_neighbors=k, algorithm="rbc", metric="euclidean", output_type="cupy")
            with _on_cumls_stream(session):
                model.fit(padded)
            for part in host.slices(own, batch):
                with _on_cumls_stream(session):
                    found = model.kneighbors(local[part], return_distance=False)
                table[rows[part]] = rows[found]
                session.wait()  # `found` is freed on cuML's stream, which must not reuse it while ours reads it
                del found
            del model, local, padded, rows  # before the next block's are made
    return NeighbourTable(table, bounded=True)


def _centred(session: Session, xyz: Array, own: int, metres: Array) -> Array:
    """As float32 metres from the middle of the first `own` points."""
    xyz = xyz.astype(np.float64)
    xyz -= session.xp.rint(xyz[:own].mean(axis=0))
    xyz *= metres
    return xyz.astype(np.float32)


@contextmanager
def _on_cumls_stream(session: Session) -> Iterator[None]:
    session.wait()
    try:
        yield
    finally:
        session.xp.cuda.Stream.ptds.synchronize()
