"""Cuts a cloud that does not fit the GPU into pieces that do, each with its halo."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from ..engines.base import Array, Points, Search, Session
from ..errors import RequestError
from ..machine import host
from ..spec.grid import Metric
from ..spec.recipe import Recipe
from ..spec.tags import GROUND

SMALLEST_PIECE = 0.25  # metres; halos hardly shrink below it
BLOCK_ROWS, COPIED_ROWS = 1 << 19, 1 << 15  # for a thread of the host, at a time
ZEROS_AT_ONCE = 1 << 24


def cut(
    session: Session,
    points: Points,
    queries: int,
    metric: Metric,
    reaches: tuple[float, float],
    fits: Callable[[int, float], bool],
) -> Iterator[tuple[int, Array]]:
    """Yields how many queries a piece has, and its rows: those, then its halo. The queries come first in `points`.

    `reaches` are the halo's widths for any point and for ground. `fits` is given a piece's points and width.
    """
    on_host = isinstance(points.xyz, np.ndarray)
    xp = np if on_host else session.xp
    each: Callable[..., Iterable[Any]] = host.parallel if on_host else map
    near, far = (metric.steps(reach) for reach in reaches)

    def blocks(rows: Array) -> list[Array]:
        return [rows[part] for part in host.slices(len(rows), BLOCK_ROWS if on_host else len(points))]

    def bounds(rows: Array) -> list[list[int]]:
        return [[int(values.min()), int(values.max())] for values in (points.xyz[rows, 0], points.xyz[rows, 1])]

    def within_reach(box: list[tuple[int, int]], rows: Array) -> Array:
        for axis, (low, high) in enumerate(box):
            values = points.xyz[rows, axis]
            inside = (values >= low - near[axis]) & (values <= high + near[axis])
            if far[axis] > near[axis]:
                ground = points.tags[rows] & GROUND != 0
                inside |= ground & (values >= low - far[axis]) & (values <= high + far[axis])
            rows = rows[inside]
        return rows

    def halves(axis: int, middle: int, rows: Array) -> tuple[Array, Array]:
        lower = points.xyz[rows, axis] <= middle
        return rows[lower], rows[~lower]

    rows = xp.arange(len(points), dtype=np.int32)
    pending = [(blocks(rows[:queries]), blocks(rows[queries:]))]
    while pending:
        own, halo = pending.pop()
        found = np.array(list(each(bounds, own)))
        box = [(int(found[:, axis, 0].min()), int(found[:, axis, 1].max())) for axis in (0, 1)]
        halo = [block for block in each(partial(within_reach, box), halo) if len(block)]
        widths = [(high - low) * metric.weights[axis] / metric.per_metre for axis, (low, high) in enumerate(box)]
        count = sum(map(len, own + halo))
        if fits(count, max(widths)):
            yield sum(map(len, own)), xp.concatenate(own + halo)
        elif max(widths) < SMALLEST_PIECE:
            raise RequestError(
                f"{count:,} points lie within {reaches[1]:g} m of one spot, and do not fit in the "
                "GPU memory allowed. Raise `vram_limit`, or give a smaller `radius`, or `device='cpu'`."
            )
        else:
            axis = int(np.argmax(widths))
            sides = zip(*each(partial(halves, axis, sum(box[axis]) // 2), own), strict=True)
            first, second = ([block for block in side if len(block)] for side in sides)
            pending += [(second, first + halo), (first, second + halo)]


def gathered(points: Points, rows: np.ndarray) -> Points:
    """Some rows of host points."""
    chosen = Points(np.empty((len(rows), 3), points.xyz.dtype), np.empty(len(rows), np.uint8))

    def gather(part: slice) -> None:
        chosen.xyz[part], chosen.tags[part] = points.xyz.take(rows[part], axis=0), points.tags[rows[part]]

    host.parallel(gather, host.slices(len(rows), COPIED_ROWS))
    return chosen


def _reserve(file: IO[bytes], size: int) -> None:
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
        return
    for part in host.slices(size, ZEROS_AT_ONCE):  # macOS
        file.write(bytes(part.stop - part.start))
    file.flush()


class StoredRows(Search):
    """Features computed piece by piece, and kept on the host: in memory, or on disk if they are too many."""

    def __init__(self, session: Session, count: int, recipe: Recipe, room: int, spill_folder: str | None) -> None:
        self._session = session
        shape = count, len(recipe.columns)
        size = 4 * shape[0] * shape[1]
        if size <= room:
            self._table = np.empty(shape, np.float32)
            return
        with tempfile.TemporaryFile(dir=spill_folder) as file:
            _reserve(file, size)  # a full disk is an error here, and a crash later
            self._table = np.memmap(file, np.float32, "r+", shape=shape)
        session.meter.notes.append(f"{size / 1e6:,.0f} MB of results were spilled to disk.")

    def put(self, rows: np.ndarray, features: np.ndarray) -> None:
        whole_row = f"V{features.shape[1] * features.itemsize}"
        table, values = (np.asarray(array).view(whole_row)[:, 0] for array in (self._table, features))
        host.parallel(lambda part: table.__setitem__(rows[part], values[part]), host.slices(len(rows), COPIED_ROWS))

    def rows(self, start: int, stop: int) -> Array:
        return self._session.upload(np.asarray(self._table[start:stop]))
