"""Takes a cloud through the rasters, a patch of the map at a time, before it is indexed.

An engine that has kernels runs `rasters/fused`. Otherwise NumPy runs the rest of `rasters`, with the same results.
"""

from collections.abc import Iterator
from functools import partial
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
    """Some points that are not ignored: those that it answers for, and then their halo."""

    points: Points
    queries: int  # how many it answers for
    rows: Array | None  # int32, of its points in the cloud. None if it is the whole cloud

    @property
    def multiple(self) -> Array:
        return self.points.tags & np.uint8(MULTIPLE) != 0

    def in_cloud(self, rows: Array | slice) -> Array | slice:
        return rows if self.rows is None else self.rows[rows]


def compute_rasters(
    holder: Session, points: Points, frame: Frame, queries: int, recipe: Recipe, step: CloudStep
) -> dict[str, Array]:
    """The raster columns of the first `queries` points. It also tags the ground, if the recipe is to find it."""
    kernels = fused.Kernels.of(holder)
    run = partial(_run_kernels, kernels) if kernels else _run_numpy
    columns = {name: holder.xp.full(queries, np.nan, np.float32) for name in step.columns}
    of_strays: dict[int, Array] = {}  # by its tags, a point with nothing in reach: it has the same values anywhere
    for patch in _patches(holder, points, frame, queries, max(metres for _, metres in step.reaches)):
        own = patch.in_cloud(slice(0, patch.queries))
        if len(patch.points) == 1 and (first := of_strays.setdefault(int(patch.points.tags[0]), own)) is not own:
            for column in columns.values():
                column[own] = column[first]
            continue
        xyz = _millimetres(holder, patch.points, frame)
        box = _box(holder, xyz[: patch.queries])
        extents = _extents(box, _box(holder, xyz) if patch.queries < len(xyz) else box, step)
        is_ground, halo = run(patch, xyz, extents, step, columns, recipe.dropped_bits)
        if is_ground is None or not recipe.finds_ground:
            continue
        _tag(points, own, is_ground[: patch.queries] * np.uint8(GROUND))
        if len(is_ground) > patch.queries:
            is_known = _within(xyz[halo], box, step.reach(ANY_POINT) - GROUND_FILTER_NEAR - CELL_METRES)
            _tag(points, patch.in_cloud(halo), (is_ground[patch.queries :] & is_known) * np.uint8(GROUND))
    return columns


def _run_numpy(
    patch: Patch, xyz: Array, extents: list[Extent], step: CloudStep, columns: dict[str, Array], dropped_bits: int
) -> tuple[Array | None, Array | slice]:
    """Writes a patch's part of the columns.

    Returns which are ground, if the step looks for it, of its queries and then of some of its halo; and those rows.
    """
    cloud, halo = place_cloud(np, xyz, patch.multiple, patch.queries, extents)
    ground = find_ground(cloud) if step.reach(BLOCK_LOWEST) else None
    for name, values in zip(columns, raster_columns(cloud.near, step.columns, ground), strict=True):
        columns[name][patch.in_cloud(slice(0, patch.queries))] = rounded(np, values[: patch.queries], dropped_bits)
    return ground.is_ground if ground else None, halo


def _run_kernels(
    kernels: fused.Kernels,
    patch: Patch,
    xyz: Array,
    extents: list[Extent],
    step: CloudStep,
    columns: dict[str, Array],
    dropped_bits: int,
) -> tuple[Array | None, Array | slice]:
    """As `_run_numpy`."""
    cloud = fused.place_cloud(kernels, xyz, patch.multiple, extents)
    ground = fused.find_ground(cloud) if step.reach(BLOCK_LOWEST) else None
    fused.write_columns(cloud, ground, columns, patch.queries, patch.rows, dropped_bits)
    return ground.is_ground if ground else None, slice(patch.queries, None)


def tag_extremes(session: Session, points: Points, frame: Frame) -> None:
    """Tags the lowest and highest point of each cell, and the lowest of each block: all that distant rasters need."""
    kernels = fused.Kernels.of(session)
    for patch in _patches(session, points, frame, len(points), 0):
        tags, xyz = patch.points.tags, _millimetres(session, patch.points, frame)
        extent = Extent.around(*_box(session, xyz))
        if kernels:
            fused.tag_extremes(kernels, xyz, extent, patch.rows, points.tags)
            continue
        cells = on_raster(np, xyz, tags, CELL, extent)
        lowest, highest = cells.rows_at(cells.lowest), cells.rows_at(cells.highest)
        blocks = on_raster(np, xyz[lowest], tags[lowest], BLOCK, extent)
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


def _extents(own: Box, whole: Box, step: CloudStep) -> list[Extent]:
    near, middle, far = (step.reach(tag) for tag in (ANY_POINT, EXTREME, BLOCK_LOWEST))
    return nested_extents(own, whole, (near, middle, far) if far else (middle, middle, middle))


def _within(halo: Array, box: Box, metres: float) -> Array:
    """Whether each point of the halo is that close to the box. The others lack a halo of their own."""
    reach, x, y = round(metres * MILLIMETRES) + 1, halo[:, 0], halo[:, 1]
    (west, south), (east, north) = (corner[:2].astype(int).tolist() for corner in box)
    return (x >= west - reach) & (x <= east + reach) & (y >= south - reach) & (y <= north + reach)


def _millimetres(holder: Session, points: Points, frame: Frame) -> Array:
    terms = np.array([np.zeros(3), frame.step, frame.origin]) * MILLIMETRES
    terms[2] += TIE_BREAKER
    return holder.snap(points.xyz, terms, True)


def _box(holder: Session, xyz: Array) -> Box:
    extent = holder.inspect(xyz)
    return extent.low, extent.high
