"""A least-squares plane around each cell, through the lowest points of chosen cells at their true x and y.

The weights fall steeply with distance: 3 × 3 cells count most, then blocks of 2 m, then blocks of 4 m. So a plane is
local where points are dense, and still bridges a gap. Moments are summed as uint64 and may wrap around. Moving them
to the cell's centre undoes that exactly, so the floats that follow do not depend on the raster's corner.
"""

import operator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .cells import CELL, Cells
from .morphology import NOTHING, blur, coarser, finer

LEVEL_RATIO = 256  # how much more each level of blocks weighs than the next coarser one
DAMPING = 0.01 * CELL**2  # added to the variances of x and y, so that points in a row give a plane level across it
FAR_DAMPING = 0.02  # the same, times the squared distance to the points' centroid: far from them, planes level off


@dataclass(frozen=True)
class Planes:
    """float32 rasters, NaN where no chosen point is in reach."""

    z: Array  # millimetres, at the cell's centre
    east: Array  # rise over run
    north: Array
    scatter: Array  # root mean square of the points' heights above the plane, in millimetres


def fit_planes(cells: Cells, chosen: Array, levels: int) -> Planes:
    """With 1, 2 or 3 `levels` of weights, a plane's points are up to 1, 4 or 10 cells away."""
    xp, (rows, columns) = cells.xp, cells.shape
    corners = [xp.arange(columns, dtype=np.int64)[None, :] * CELL, xp.arange(rows, dtype=np.int64)[:, None] * CELL]
    places = [corner + offset for corner, offset in zip(corners, cells.lowest_offsets, strict=True)]
    used = chosen.astype(np.uint64)
    values = [axis.astype(np.int64, copy=False).view(np.uint64) * used for axis in (*places, cells.lowest)]
    del places

    weight = _weighted_sums(xp, used, levels)
    divisor = xp.where(weight > 0, weight.astype(np.float32), NOTHING)
    sums = [_weighted_sums(xp, axis, levels) for axis in values]
    level = sums[2].view(np.int64) // xp.maximum(weight.view(np.int64), 1)  # the mean z, rounded down
    origin = [axis.view(np.uint64) for axis in (corners[0] + CELL // 2, corners[1] + CELL // 2, level)]
    sums = [total - weight * start for total, start in zip(sums, origin, strict=True)]  # now about the origin

    def average(total: Array) -> Array:
        return total.view(np.int64).astype(np.float32) / divisor

    means = [average(total) for total in sums]

    def covariance(a: int, b: int) -> Array:
        total = _weighted_sums(xp, values[a] * values[b], levels)
        return average(total - origin[a] * (sums[b] + weight * origin[b]) - origin[b] * sums[a]) - means[a] * means[b]

    x, y, z = means
    damping = DAMPING + FAR_DAMPING * (x * x + y * y)
    xx, yy = covariance(0, 0) + damping, covariance(1, 1) + damping
    xy, xz, yz = covariance(0, 1), covariance(0, 2), covariance(1, 2)
    determinant = xx * yy - xy * xy
    east, north = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    unexplained = covariance(2, 2) - east * xz - north * yz - damping * (east * east + north * north)
    centre = level.astype(np.float32) + (z - east * x - north * y)
    return Planes(centre, east, north, xp.sqrt(xp.abs(unexplained)))


def _weighted_sums(xp: ModuleType, values: Array, levels: int) -> Array:
    near = blur(xp, values)
    if levels == 1:
        return near
    far = _weighted_sums(xp, coarser(near, operator.add), levels - 1)
    return near * np.uint64(LEVEL_RATIO ** (levels - 1)) + finer(xp, far)
