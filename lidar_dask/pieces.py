"""Cuts a cloud that does not fit the GPU into pieces that do, each with its halo."""

import os
import tempfile
from collections.abc import Callable, Iterator

import numpy as np

from . import host
from .engine import Array, Points, Search, Session
from .errors import RequestError
from .grid import Metric
from .recipe import GROUND, Recipe

SMALLEST_PIECE = 0.25  # metres; halos hardly shrink below it


def cut(
    session: Session,
    points: Points,
    queries: int,
    metric: Metric,
    reaches: tuple[float, float],
    fits: Callable[[int, float], bool],
) -> Iterator[tuple[Array, Array]]:
    """Yields the rows of a piece's queries and of its halo. The queries are the first rows of `points`.

    `reaches` are the halo's widths for any point and for ground. `fits` is given a piece's points and width.
    """
    xp = session.xp if isinstance(points.xyz, session.xp.ndarray) else np
    near, far = (metric.steps(reach) for reach in reaches)
    rows = xp.arange(len(points), dtype=np.int32)
    pending = [(rows[:queries], rows[queries:])]
    while pending:
        own, halo = pending.pop()
        widths, middles = [], []
        for axis in (0, 1):
            values, others = points.xyz[own, axis], points.xyz[halo, axis].astype(np.int64)
            low, high = int(values.min()), int(values.max())
            outside = xp.maximum(low - others, others - high)
            halo = halo[
                (outside <= int(near[axis])) | ((outside <= int(far[axis])) & (points.tags[halo] & GROUND != 0))
            ]
            widths.append((high - low) * metric.weights[axis] / metric.per_metre)
            middles.append(values <= (low + high) // 2)
        if fits(len(own) + len(halo), max(widths)):
            yield own, halo
        elif max(widths) < SMALLEST_PIECE:
            raise RequestError(
                f"{len(own) + len(halo):,} points lie within {reaches[1]:g} m of one spot, and do not fit in the "
                "GPU memory allowed. Raise vram_limit, give a smaller radius, or choose the device cpu."
            )
        else:
            lower = middles[int(np.argmax(widths))]
            first, second = own[lower], own[~lower]
            pending += [(second, xp.concatenate([first, halo])), (first, xp.concatenate([second, halo]))]


class StoredRows(Search):
    """Features computed piece by piece, and kept on the host: in memory, or on disk if they are too many."""

    def __init__(self, session: Session, count: int, recipe: Recipe, spill_folder: str | None) -> None:
        self._session = session
        shape = count, len(recipe.columns)
        size = 4 * shape[0] * shape[1]
        if size <= host.memory() // 4:
            self.table = np.empty(shape, np.float32)
            return
        with tempfile.TemporaryFile(dir=spill_folder) as file:
            os.posix_fallocate(file.fileno(), 0, size)  # a full disk is an error here, and a crash later
            self.table = np.memmap(file, np.float32, "r+", shape=shape)
        session.meter.notes.append(f"{size / 1e6:,.0f} MB of results were spilled to disk.")

    def rows(self, start: int, stop: int) -> Array:
        return self._session.upload(np.asarray(self.table[start:stop]))
