"""Takes a cloud through the rasters, a patch of the map at a time, before it is indexed.

An engine that has kernels runs `rasters/fused`. Otherwise NumPy runs the rest of `rasters`, with the same results.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..engines.base import Array, Points, Session
from ..rasters import fused
from ..rasters.cells import BLOCK, CELL, MILLIMETRES, Extent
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
    """The points that it answers for, and then their halo. Only the kernels are given any that are ignored."""

    points: Points
    queries: int  # how many it answers for
    rows: Array | None  # int32, of its points in the cloud. None if it is the whole cloud

    def in_cloud(self, rows: Array | slice) -> Array | slice:
        return rows if self.rows is None else self.rows[rows]


def compute_rasters(
    holder: Session, points: Points, frame: Frame, queries: int, recipe: Recipe, step: CloudStep
) -> dict[str, Array]:
    """The raster columns of the first `queries` points. It also tags the ground, if the recipe is to find it."""
    kernels, values = fused.Kernels.of(holder), holder.xp.full((len(step.columns), queries), np.nan, np.float32)
    run = _Run(points, frame, recipe, step, {name: values[at] for at, name in enumerate(step.columns)})
    reach = max(metres for _, metres in step.reaches)
    of_strays: dict[int, Array] = {}  # by its tags, a point with nothing in reach: it has the same values anywhere
    for patch in patches(holder, points, frame, queries, reach, skips_ignored=kernels is not None):
        own = patch.in_cloud(slice(0, patch.queries))
        if len(patch.points) == 1 and (first := of_strays.setdefault(int(patch.points.tags[0]), own)) is not own:
            for column in run.columns.values():
                column[own] = column[first]
        elif kernels:
            run.with_kernels(kernels, patch)
        else:
            run.with_numpy(holder, patch)
    return run.columns


class _Run(NamedTuple):
    """Fills a cloud's columns and tags its ground, a patch at a time."""

    points: Points
    frame: Frame
    recipe: Recipe
    step: CloudStep
    columns: dict[str, Array]

    def with_numpy(self, holder: Session, patch: Patch) -> None:
        xyz, own = _millimetres(holder, patch.points, self.frame), patch.in_cloud(slice(0, patch.queries))
        box, multiple = _box(holder, xyz[: patch.queries]), patch.points.tags & np.uint8(MULTIPLE) != 0
        cloud, halo = place_cloud(xyz, multiple, patch.queries, self._extents(box, _box(holder, xyz)))
        ground = find_ground(cloud) if self.step.reach(BLOCK_LOWEST) else None
        for name, values in zip(self.columns, raster_columns(cloud.near, self.step.columns, ground), strict=True):
            self.columns[name][own] = rounded(np, values[: patch.queries], self.recipe.dropped_bits)
        if ground and self.recipe.finds_ground:
            (low, high), xy = self._sure_box(box), xyz[halo, :2]
            is_sure = ((xy >= low) & (xy <= high)).all(axis=1)
            _tag(self.points, own, ground.is_ground[: patch.queries] * np.uint8(GROUND))
            _tag(self.points, patch.in_cloud(halo), (ground.is_ground[patch.queries :] & is_sure) * np.uint8(GROUND))

    def with_kernels(self, kernels: fused.Kernels, patch: Patch) -> None:
        points = _on_grid(patch.points, self.frame)
        if not (boxes := fused.bound_points(kernels, points, patch.queries)):
            return
        cloud = fused.place_cloud(kernels, points, self._extents(*boxes))
        ground = fused.find_ground(cloud) if self.step.reach(BLOCK_LOWEST) else None
        fused.write_columns(cloud, ground, self.columns, patch.queries, patch.rows, self.recipe.dropped_bits)
        if ground and self.recipe.finds_ground:
            fused.tag_ground(cloud, ground.is_ground, self._sure_box(boxes[0]), patch.rows, self.points.tags)

    def _extents(self, own: Box, whole: Box) -> list[Extent]:
        near, middle, far = (self.step.reach(tag) for tag in (ANY_POINT, EXTREME, BLOCK_LOWEST))
        return nested_extents(own, whole, (near, middle, far) if far else (middle, middle, middle))

    def _sure_box(self, own: Box) -> Box:
        """Where the ground is known, in x and y. Points of the halo that are further out lack a halo of their own."""
        reach = round((self.step.reach(ANY_POINT) - GROUND_FILTER_NEAR - CELL_METRES) * MILLIMETRES) + 1
        return own[0][:2] - reach, own[1][:2] + reach


def tag_extremes(session: Session, points: Points, frame: Frame) -> None:
    """Tags the lowest and highest point of each cell, and the lowest of each block: all that distant rasters need."""
    kernels = fused.Kernels.of(session)
    for patch in patches(session, points, frame, len(points), 0, skips_ignored=kernels is not None):
        if not kernels:
            _tag_extremes_with_numpy(session, points, frame, patch)
        elif boxes := fused.bound_points(kernels, on_grid := _on_grid(patch.points, frame), len(patch.points)):
            fused.tag_extremes(kernels, on_grid, Extent.around(*boxes[1]), patch.rows, points.tags)


def _tag_extremes_with_numpy(session: Session, points: Points, frame: Frame, patch: Patch) -> None:
    tags, xyz = patch.points.tags, _millimetres(session, patch.points, frame)
    extent = Extent.around(*_box(session, xyz))
    cells = on_raster(xyz, tags, CELL, extent)
    lowest, highest = cells.rows_at(cells.lowest), cells.rows_at(cells.highest)
    blocks = on_raster(xyz[lowest], tags[lowest], BLOCK, extent)
    for rows, tag in ((lowest, EXTREME), (highest, EXTREME), (lowest[blocks.rows_at(blocks.lowest)], BLOCK_LOWEST)):
        _tag(points, patch.in_cloud(rows), np.uint8(tag))


def _tag(points: Points, rows: Array | slice, bits: Array) -> None:
    points.tags[rows] = points.tags[rows] | bits


def patches(
    holder: Session, points: Points, frame: Frame, queries: int, reach: float, skips_ignored: bool
) -> Iterator[Patch]:
    """An ordinary tile is one patch. Strays and wide clouds make several, so that no raster is large."""

    def fits(count: int, side: float) -> bool:
        return side <= SMALL_PATCH or (side <= PATCH_METRES and side * side <= count * EMPTY_AREA)

    low, high = _box(holder, points.xyz[:queries])
    side = ((high - low) * np.abs(frame.step))[:2].max()
    if fits(queries, side) and (skips_ignored or not (points.tags & np.uint8(IGNORED)).any()):
        yield Patch(points, queries, None)
        return
    for own, rows in cut(holder, points, queries, Metric.of(np.abs(frame.step)), (reach, reach), fits):
        counted = points.tags[rows] & np.uint8(IGNORED) == 0
        if count := int(holder.count_tags(counted[:own].view(np.uint8), 1, 1)):
            rows = rows[counted]
            yield Patch(Points(points.xyz[rows], points.tags[rows]), count, rows)


def _on_grid(points: Points, frame: Frame) -> fused.GridPoints:
    factors, shifts = np.array([frame.step, frame.origin]) * MILLIMETRES
    return fused.GridPoints(points.xyz, points.tags, factors, shifts + TIE_BREAKER)


def _millimetres(holder: Session, points: Points, frame: Frame) -> Array:
    on_grid = _on_grid(points, frame)
    return holder.snap(points.xyz, np.array([np.zeros(3), on_grid.factors, on_grid.shifts]), True)


def _box(holder: Session, xyz: Array) -> Box:
    extent = holder.inspect(xyz)
    return extent.low, extent.high
