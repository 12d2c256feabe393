"""Lays points out on rasters, and picks points from their cells."""

from typing import Any

import numpy as np

from ...engines.base import Array
from ..cells import BLOCK, CELL, NO_HIGHEST, NO_LOWEST, Extent
from .launching import COUNTS, FusedCloud, Kernels, New

LOWEST, HIGHEST = New(np.int32, fill=NO_LOWEST), New(np.int32, fill=NO_HIGHEST)
KEYS = New(np.int64, fill=-1)  # the kernels take them as unsigned, so this is the largest
SAMPLES = New(np.float32, 3)  # x, y and z, as in `Samples`


def place_cloud(kernels: Kernels, xyz: Array, multiple: Array, extents: list[Extent]) -> FusedCloud:
    """`xyz` are int64 millimetres in the CRS."""
    near, middle, far = (_layout(extent, side) for extent, side in zip(extents, (CELL, CELL, BLOCK), strict=True))
    wanted = (near, LOWEST), (near, HIGHEST), (near, COUNTS), (middle, LOWEST), (middle, HIGHEST), (far, LOWEST)
    rasters, count = [kernels.array(layout[:2], new) for layout, new in wanted], len(xyz)
    arguments = np.int64(count), xyz, *near, *middle, *far, New(np.int32, 3), *rasters
    return FusedCloud(kernels, extents, kernels.run("place_points", count, (count,), *arguments), multiple, *rasters)


def lowest_samples(cloud: FusedCloud, start: Array | None = None) -> Array:
    """Each cell's lowest point, of those that are not below the int32 raster `start`."""
    return cloud.over_cells("unpack_samples", cloud.scatter("find_sample_keys", start, KEYS), SAMPLES)


def tag_extremes(kernels: Kernels, xyz: Array, extent: Extent, rows: Array | None, tags: Array) -> None:
    """`rows` are the points' int32 rows in `tags`, if they differ."""
    arguments = np.int64(len(xyz)), xyz, *_layout(extent, CELL), KEYS._replace(layers=2)
    keys = kernels.run("find_extremes", len(xyz), extent.shape(CELL), *arguments)
    kernels.over(extent.shape(BLOCK), "tag_extremes", keys, rows, tags)


def _layout(extent: Extent, side: int) -> tuple[Any, ...]:
    return *extent.shape(side), np.int64(extent.west), np.int64(extent.south)
