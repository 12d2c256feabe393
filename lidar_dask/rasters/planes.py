"""A least-squares plane around each cell, through the samples of chosen cells at their true x and y.

The weights fall with distance: 3 × 3 cells count most, then blocks of 2 m, then blocks of 4 m. So a plane is local
where points are dense, and still bridges a gap. Moments are summed as uint64 and may wrap around. Moving them
to the cell's centre undoes that exactly, so the floats that follow do not depend on the raster's corner.
"""

import operator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .cells import CELL, Samples
from .morphology import NOTHING, ZERO, blur, coarser, finer

DAMPING = 0.01 * CELL**2  # added to the variances of x and y, so that points in a row give a plane level across it
FAR_DAMPING = 0.02  # the same, times the squared distance to the points' centroid: far from them, planes level off


@dataclass(frozen=True)
class Planes:
    """float32 rasters, NaN where no chosen sample is in reach."""

    z: Array  # millimetres, at the cell's centre
    east: Array  # rise over run
    north: Array
    scatter: Array  # root mean square of the samples' heights above the plane, in millimetres

    def heights_of(self, samples: Samples) -> Array:
        """How far each cell's sample is above its plane."""
        return samples.z - self.z - self.east * samples.x - self.north * samples.y

    def slope(self, xp: ModuleType) -> Array:
        return xp.sqrt(self.east * self.east + self.north * self.north)


def fit_planes(samples: Samples, chosen: Array, weights: tuple[int, ...]) -> Planes:
    """`weights` are those of cells, and of blocks of 2 m and 4 m. With 1, 2 or 3, a plane reaches 1, 4 or 10 cells."""
    xp, (rows, columns) = samples.xp, chosen.shape
    origin = xp.empty((3, rows, columns), np.int64)  # each cell's centre, at the mean z around it
    origin[0] = xp.arange(columns, dtype=np.int64)[None, :] * CELL
    origin[1] = xp.arange(rows, dtype=np.int64)[:, None] * CELL
    origin[2] = 0
    used = chosen.astype(np.uint64)
    values = xp.where(chosen, xp.stack([samples.x, samples.y, samples.z]), ZERO).astype(np.int64)
    values = (values + origin).view(np.uint64) * used

    weight, sums = _weighted_sums(xp, used, weights), _weighted_sums(xp, values, weights)
    origin[2] = sums[2].view(np.int64) // xp.maximum(weight.view(np.int64), 1)
    level, origin = origin[2].astype(np.float32), origin.view(np.uint64)
    centred, divisor = sums - weight * origin, xp.where(weight > 0, weight.astype(np.float32), NOTHING)

    def average(total: Array) -> Array:
        return total.view(np.int64).astype(np.float32) / divisor

    def covariances(axis: int) -> Array:
        """Of one axis with itself, and with those that follow it."""
        total = _weighted_sums(xp, values[axis] * values[axis:], weights)
        return average(total - origin[axis] * sums[axis:] - centred[axis] * origin[axis:]) - means[axis] * means[axis:]

    means = average(centred)
    with_x, with_y, zz = covariances(0), covariances(1), covariances(2)[0]
    x, y, z = means[0], means[1], means[2]
    damping = DAMPING + FAR_DAMPING * (x * x + y * y)
    xx, xy, xz, yy, yz = with_x[0] + damping, with_x[1], with_x[2], with_y[0] + damping, with_y[1]
    determinant = xx * yy - xy * xy
    east, north = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    unexplained = zz - east * xz - north * yz - damping * (east * east + north * north)
    return Planes(level + (z - east * x - north * y), east, north, xp.sqrt(xp.abs(unexplained)))


def _weighted_sums(xp: ModuleType, values: Array, weights: tuple[int, ...]) -> Array:
    near = blur(xp, values)
    if len(weights) == 1:
        return near if weights[0] == 1 else near * np.uint64(weights[0])
    return near * np.uint64(weights[0]) + finer(xp, _weighted_sums(xp, coarser(near, operator.add), weights[1:]))
