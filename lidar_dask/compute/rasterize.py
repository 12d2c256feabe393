"""Takes a cloud through the rasters, a patch of the map at a time, before it is indexed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..engines.base import Array, Points, Session
from ..rasters.cells import BLOCK, CELL, MILLIMETRES, Cloud, Extent
from ..rasters.features import raster_columns
from ..rasters.ground import find_ground
from ..rasters.placing import Box, nested_extents, on_raster, place_cloud
from ..spec.features import GROUND_FILTER_NEAR
from ..spec.grid import Frame, Metric
from ..spec.raster_step import CELL_METRES, PATCH_METRES
from ..spec.recipe import Recipe
from ..spec.steps import CloudStep
from ..spec.tags import ANY_POINT, BLOCK_LOWEST, EXTREME, GROUND, IGNORED, MULTIPLE
from .columns import rounded
from .partition import cut

# Added before rounding to millimetres. No decimal grid then has a point on a tie, which each origin would break anew.
TIE_BREAKER = 0.067853219
SMALL_PATCH = 64  # metres. A wider one is cut again if it is nearly empty:
EMPTY_AREA = 2000  # if it has more square metres than this for each point


class Patch(NamedTuple):
    """Some points that are not ignored: those that it answers for, and then their halo."""

    points: Points
    queries: int  # how many it answers for
    rows: Array | None  # of its points in the cloud. None if it is the whole cloud

    def in_cloud(self, rows: Array | slice) -> Array | slice:
        return rows if self.rows is None else self.rows[rows]


def compute_rasters(
    holder: Session, points: Points, frame: Frame, queries: int, recipe: Recipe, step: CloudStep
) -> dict[str, Array]:
    """The raster columns of the first `queries` points. It also tags the ground, if the recipe is to find it."""
    xp = holder.xp
    columns = {name: xp.full(queries, np.nan, np.float32) for name in step.columns}
    of_strays: dict[int, Array] = {}  # by its tags, a point with nothing in reach: it has the same values anywhere
    for patch in _patches(holder, points, frame, queries, max(metres for _, metres in step.reaches)):
        own = patch.in_cloud(slice(0, patch.queries))
        if len(patch.points) == 1 and (first := of_strays.setdefault(int(patch.points.tags[0]), own)) is not own:
            for column in columns.values():
                column[own] = column[first]
            continue
        with holder.many_small_steps():
            cloud, halo, box = _cloud(holder, patch, frame, step)
            ground = find_ground(cloud) if step.reach(BLOCK_LOWEST) else None
            for name, values in zip(columns, raster_columns(cloud.near, step.columns, ground), strict=True):
                columns[name][own] = rounded(xp, values[: patch.queries], recipe.dropped_bits)
            if ground is not None and recipe.finds_ground:
                _tag(points, own, ground.is_ground[: patch.queries] * np.uint8(GROUND))
            if ground is not None and recipe.finds_ground and len(halo):
                is_known = _within(cloud, box, step.reach(ANY_POINT) - GROUND_FILTER_NEAR - CELL_METRES, patch.queries)
                _tag(points, patch.in_cloud(halo), (ground.is_ground[patch.queries :] & is_known) * np.uint8(GROUND))
    return columns


def tag_extremes(session: Session, points: Points, frame: Frame) -> None:
    """Tags the lowest and highest point of each cell, and the lowest of each block: all that distant rasters need."""
    for patch in _patches(session, points, frame, len(points), 0):
        xp, tags, xyz = session.xp, patch.points.tags, _millimetres(session, patch.points, frame)
        extent = Extent.around(*_box(session, xyz))
        cells = on_raster(xp, xyz, tags, CELL, extent)
        lowest, highest = cells.rows_at(cells.lowest), cells.rows_at(cells.highest)
        blocks = on_raster(xp, xyz[lowest], tags[lowest], BLOCK, extent)
        for rows, tag in ((lowest, EXTREME), (highest, EXTREME), (lowest[blocks.rows_at(blocks.lowest)], BLOCK_LOWEST)):
            _tag(points, patch.in_cloud(rows), np.uint8(tag))


def _tag(points: Points, rows: Array | slice, bits: Array) -> None:
    points.tags[rows] = points.tags[rows] | bits


def _patches(holder: Session, points: Points, frame: Frame, queries: int, reach: float) -> Iterator[Patch]:
    """An ordinary tile is one patch. Strays and wide clouds make several, so that no raster is large."""

    def fits(count: int, side: float) -> bool:
        return side <= SMALL_PATCH or (side <= PATCH_METRES and side * side <= count * EMPTY_AREA)

    low, high = _box(holder, points.xyz[:queries])
    side = ((high - low) * np.abs(frame.step))[:2].max()
    if fits(queries, side) and not (points.tags & np.uint8(IGNORED)).any():
        yield Patch(points, queries, None)
        return
    for own, rows in cut(holder, points, queries, Metric.of(np.abs(frame.step)), (reach, reach), fits):
        counted = points.tags[rows] & np.uint8(IGNORED) == 0
        if count := int(holder.xp.count_nonzero(counted[:own])):
            rows = rows[counted]
            yield Patch(Points(points.xyz[rows], points.tags[rows]), count, rows)


def _cloud(holder: Session, patch: Patch, frame: Frame, step: CloudStep) -> tuple[Cloud, Array, Box]:
    """A patch on its rasters, the rows of its near halo, and the box of its own points."""
    xyz = _millimetres(holder, patch.points, frame)
    near, middle, far = (step.reach(tag) for tag in (ANY_POINT, EXTREME, BLOCK_LOWEST))
    own = _box(holder, xyz[: patch.queries])
    extents = nested_extents(own, _box(holder, xyz), (near, middle, far) if far else (middle, middle, middle))
    return *place_cloud(holder.xp, xyz, patch.points.tags & np.uint8(MULTIPLE) != 0, patch.queries, extents), own


def _within(cloud: Cloud, box: Box, metres: float, queries: int) -> Array:
    """Whether each point of the near halo is that close to the box. The others lack a halo of their own."""
    cells, reach = cloud.near, round(metres * MILLIMETRES) + 1
    (west, south), (east, north) = ((corner[:2] - cells.extent[:2]).astype(int).tolist() for corner in box)
    x, y = cells.x[queries:], cells.y[queries:]
    return (x >= west - reach) & (x <= east + reach) & (y >= south - reach) & (y <= north + reach)


def _millimetres(holder: Session, points: Points, frame: Frame) -> Array:
    terms = np.array([np.zeros(3), frame.step, frame.origin]) * MILLIMETRES
    terms[2] += TIE_BREAKER
    return holder.snap(points.xyz, terms, True)


def _box(holder: Session, xyz: Array) -> Box:
    extent = holder.inspect(xyz)
    return extent.low, extent.high
