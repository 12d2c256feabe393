"""A least-squares plane around each cell, through the samples of chosen cells at their true x and y.

The weights fall with distance: 3 × 3 cells count most, then blocks of 2 m, then blocks of 4 m. So a plane is local
where points are dense, and still bridges a gap. Moments are summed as uint64 and may wrap around. Moving them
to the cell's centre undoes that exactly, so the floats that follow do not depend on the raster's corner.
"""

import operator
from dataclasses import dataclass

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

    def slope(self) -> Array:
        return np.sqrt(self.east * self.east + self.north * self.north)


def fit_planes(samples: Samples, chosen: Array, weights: tuple[int, ...]) -> Planes:
    """`weights` are those of cells, and of blocks of 2 m and 4 m. With 1, 2 or 3, a plane reaches 1, 4 or 10 cells."""
    rows, columns = chosen.shape
    origin = np.zeros((3, rows, columns), np.int64)  # each cell's centre, and later the mean z around it
    origin[0] = np.arange(columns, dtype=np.int64)[None, :] * CELL
    origin[1] = np.arange(rows, dtype=np.int64)[:, None] * CELL
    values = np.full((4, rows, columns), 1, np.int64)  # x, y, z, and 1 to count them
    values[:3] = np.where(chosen, np.stack([samples.x, samples.y, samples.z]), ZERO).astype(np.int64) + origin
    values = (values * chosen).view(np.uint64)

    sums = _weighted_sums(values, weights)
    sums, weight = sums[:3], sums[3]
    origin[2] = sums[2].view(np.int64) // np.maximum(weight.view(np.int64), 1)
    level, origin = origin[2].astype(np.float32), origin.view(np.uint64)
    centred, divisor = sums - weight * origin, np.where(weight > 0, weight.astype(np.float32), NOTHING)

    def average(total: Array) -> Array:
        return total.view(np.int64).astype(np.float32) / divisor

    def covariances(one: slice, other: slice) -> Array:
        total = _weighted_sums(values[one] * values[other], weights)
        return average(total - origin[one] * sums[other] - centred[one] * origin[other]) - means[one] * means[other]

    means = average(centred)
    variances = covariances(slice(0, 3), slice(0, 3))
    xy, with_z = covariances(slice(0, 1), slice(1, 2))[0], covariances(slice(0, 2), slice(2, 3))
    x, y, z = means[0], means[1], means[2]
    damping = DAMPING + FAR_DAMPING * (x * x + y * y)
    xx, yy, zz, xz, yz = variances[0] + damping, variances[1] + damping, variances[2], with_z[0], with_z[1]
    determinant = xx * yy - xy * xy
    east, north = (xz * yy - yz * xy) / determinant, (yz * xx - xz * xy) / determinant
    unexplained = zz - east * xz - north * yz - damping * (east * east + north * north)
    return Planes(level + (z - east * x - north * y), east, north, np.sqrt(np.abs(unexplained)))


def _weighted_sums(values: Array, weights: tuple[int, ...]) -> Array:
    near = blur(values)
    if len(weights) == 1:
        return near if weights[0] == 1 else near * np.uint64(weights[0])
    return near * np.uint64(weights[0]) + finer(_weighted_sums(coarser(near, operator.add), weights[1:]))
