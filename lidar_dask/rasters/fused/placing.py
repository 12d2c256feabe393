"""Lays points out on rasters, picks points from their cells, and tags them. Ignored points take no part."""

from typing import Any, NamedTuple

import numpy as np

from ...engines.base import Array
from ..cells import BLOCK, CELL, NO_HIGHEST, NO_LOWEST, Extent
from ..placing import Box
from .launching import COUNTS, FusedCloud, Kernels, New

LOWEST, HIGHEST = New(np.int32, fill=NO_LOWEST), New(np.int32, fill=NO_HIGHEST)
KEYS = New(np.int64, fill=-1)  # the kernels take them as unsigned, so this is the largest
SAMPLES = New(np.float32, 3)  # x, y and z, as in `Samples`
NO_BOUND = 2**62
BOUNDING_THREADS = 1 << 17


class GridPoints(NamedTuple):
    """A point's millimetres in the CRS are `rint(steps * factors + shifts)`."""

    steps: Array  # (n, 3) int32 or int64
    tags: Array
    factors: np.ndarray
    shifts: np.ndarray

    def arguments(self, kernels: Kernels) -> tuple[Any, ...]:
        steps, terms = kernels.session.xp.ascontiguousarray(self.steps), map(float, (*self.factors, *self.shifts))
        return np.int64(len(steps)), steps, steps.dtype == np.int64, self.tags, *terms


def bound_points(kernels: Kernels, points: GridPoints, queries: int) -> tuple[Box, Box] | None:
    """The boxes in x and y of the first `queries` points and of all, in millimetres. None if those are all ignored."""
    arguments = *points.arguments(kernels), np.int64(queries), np.int64(NO_BOUND), New(np.int64, fill=NO_BOUND)
    least = kernels.run("bound_points", min(len(points.steps), BOUNDING_THREADS), (4, 2), *arguments)
    low, high, whole_low, whole_high = kernels.session.to_host(least)
    return None if low[0] == NO_BOUND else ((low, -high), (whole_low, -whole_high))


def place_cloud(kernels: Kernels, points: GridPoints, extents: list[Extent]) -> FusedCloud:
    near, middle, far = (_layout(extent, side) for extent, side in zip(extents, (CELL, CELL, BLOCK), strict=True))
    wanted = (near, LOWEST), (near, HIGHEST), (near, COUNTS), (middle, LOWEST), (middle, HIGHEST), (far, LOWEST)
    rasters, count = [kernels.array(layout[:2], new) for layout, new in wanted], len(points.steps)
    arguments = *points.arguments(kernels), *near, *middle, *far, New(np.int32, 3), *rasters
    return FusedCloud(kernels, extents, kernels.run("place_points", count, (count,), *arguments), points.tags, *rasters)


def lowest_samples(cloud: FusedCloud, start: Array | None = None) -> Array:
    """Each cell's lowest point, of those that are not below the int32 raster `start`."""
    return cloud.over_cells("unpack_samples", cloud.scatter("find_sample_keys", start, KEYS), SAMPLES)


def tag_ground(cloud: FusedCloud, is_ground: Array, box: Box, rows: Array | None, tags: Array) -> None:
    """Only within the box. `rows` are the points' int32 rows in `tags`, if they differ."""
    edges = (int(edge) for corner in box for edge in corner - cloud.extents[0][:2])
    cloud.over_points("tag_ground", is_ground, *edges, rows, tags)


def tag_extremes(kernels: Kernels, points: GridPoints, extent: Extent, rows: Array | None, tags: Array) -> None:
    """`rows` are as for `tag_ground`."""
    arguments = *points.arguments(kernels), *_layout(extent, CELL), KEYS._replace(layers=2)
    keys = kernels.run("find_extremes", len(points.steps), extent.shape(CELL), *arguments)
    kernels.over(extent.shape(BLOCK), "tag_extremes", keys, rows, tags)


def _layout(extent: Extent, side: int) -> tuple[Any, ...]:
    return *extent.shape(side), np.int64(extent.west), np.int64(extent.south)
