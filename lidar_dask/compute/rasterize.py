"""Takes a cloud through the rasters, a block of the map at a time, before it is indexed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..engines.base import Array, Points, Session
from ..rasters.cells import ALIGNMENT, CELL, MILLIMETRES, Cells
from ..rasters.features import raster_columns
from ..rasters.ground import find_ground
from ..spec.features import IS_GROUND, Needs
from ..spec.grid import Frame, Metric
from ..spec.raster_step import BLOCK_METRES
from ..spec.recipe import Recipe
from ..spec.steps import CloudStep
from ..spec.tags import EXTREME, GROUND, IGNORED, MULTIPLE
from .columns import rounded
from .partition import cut

# Added before rounding to millimetres. No decimal grid then has a point on a tie, which each origin would break anew.
TIE_BREAKER = 0.067853219
HIGHEST_Z = 2**29  # millimetres either way; beyond it are only strays


class Block(NamedTuple):
    own: Array | slice  # the rows of the cloud that it answers for
    size: int  # how many. They are the first points of the cells, and its halo follows
    cells: Cells


def compute_rasters(
    holder: Session, points: Points, frame: Frame, queries: int, recipe: Recipe, step: CloudStep
) -> dict[str, Array]:
    """The raster columns of the first `queries` points. It also tags the ground, if the recipe is to find it."""
    xp, names = holder.xp, step.columns
    wanted = len(points) if recipe.finds_ground else queries  # heights need the halo's ground too
    columns = {name: xp.full(wanted, np.nan, np.float32) for name in names}
    others = [name for name in names if name != IS_GROUND.name]
    for own, count, cells in _blocks(holder, points, frame, wanted, step.reach(EXTREME)):
        with holder.many_small_steps():
            ground = find_ground(cells) if recipe.finds_ground or Needs.GROUND_FILTER in recipe.needs else None
            for name, values in zip(others, raster_columns(cells, others, ground), strict=True):
                columns[name][own] = rounded(xp, values[:count], recipe.dropped_bits)
        if ground is not None and IS_GROUND.name in columns:
            columns[IS_GROUND.name][own] = ground.is_ground[:count].astype(np.float32)
        if ground is not None and recipe.finds_ground:
            points.tags[own] = points.tags[own] | ground.is_ground[:count] * np.uint8(GROUND)
    return {name: column[:queries] for name, column in columns.items()}


def tag_extremes(session: Session, points: Points, frame: Frame) -> None:
    """Tags the lowest and highest points of each cell, which are all that a distant raster needs."""
    for own, count, cells in _blocks(session, points, frame, len(points), 0):
        points.tags[own] = points.tags[own] | cells.is_extreme()[:count] * np.uint8(EXTREME)


def _blocks(holder: Session, points: Points, frame: Frame, queries: int, reach: float) -> Iterator[Block]:
    """An ordinary tile is one block. Strays and wide clouds make several, so that no raster is large."""
    xp, extent = holder.xp, holder.inspect(points.xyz)
    widths = (extent.high - extent.low) * np.abs(frame.step)
    if widths[:2].max() <= BLOCK_METRES + 2 * reach and not (points.tags & np.uint8(IGNORED)).any():
        yield Block(slice(0, queries), queries, _cells(holder, points, frame, queries, reach))
        return
    metric = Metric.of(np.abs(frame.step))
    for own, rows in cut(holder, points, queries, metric, (reach, reach), lambda _, side: side <= BLOCK_METRES):
        kept = points.tags[rows] & np.uint8(IGNORED) == 0
        if count := int(xp.count_nonzero(kept[:own])):
            rows = rows[kept]
            chosen = Points(points.xyz[rows], points.tags[rows])
            yield Block(rows[:count], count, _cells(holder, chosen, frame, count, reach))


def _cells(holder: Session, points: Points, frame: Frame, queries: int, reach: float) -> Cells:
    """On a raster that holds all the points, and reaches that far beyond the first `queries`."""
    terms = np.array([np.zeros(3), frame.step, frame.origin]) * MILLIMETRES
    terms[2] += TIE_BREAKER
    xyz = holder.snap(points.xyz, terms, True)
    whole, own, side = holder.inspect(xyz), holder.inspect(xyz[:queries]), ALIGNMENT * CELL
    corner = (np.minimum(whole.low, own.low - reach * MILLIMETRES) // side * side).astype(np.int64)
    columns, rows, _ = ((np.maximum(whole.high, own.high + reach * MILLIMETRES) - corner) // side + 1) * ALIGNMENT
    x, y = ((xyz[:, axis] - corner[axis]).astype(np.int32) for axis in (0, 1))
    z = holder.xp.clip(xyz[:, 2], -HIGHEST_Z, HIGHEST_Z).astype(np.int32)
    return Cells(holder.xp, (int(rows), int(columns)), x, y, z, points.tags & np.uint8(MULTIPLE) != 0)
