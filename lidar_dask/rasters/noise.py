"""Finds high noise: points that are far above the terrain, and nearly alone there.

A wire, a mast or a crown has more points close together, and the denser the survey, the more it has.
"""

from itertools import product

import numpy as np

from ..engines.base import Array
from .cells import Cells
from .morphology import erode

HIGH = 30_000  # millimetres above the terrain
VOXEL = 4000  # its side. A point's company is counted in the 3 × 3 × 3 around its own
MOST_COMPANY = 5  # other points that noise may have: one, and the square root of the density, up to this
BESIDE = 2  # the density is the least within so many cells, since a mast raises it
AXIS_BITS = 20  # hold a voxel's number along x, y or z


def high_noise(cells: Cells, terrain: Array, density: Array) -> Array:
    """Whether each point is. Where the float32 raster `terrain` is NaN, every point is high enough."""
    is_noise = np.zeros(len(cells.z), np.bool_)
    height = cells.z.astype(np.float32) - cells.at_points(terrain)
    rows = np.flatnonzero(~(height < HIGH - 2 * VOXEL))  # those that can keep a high point company
    if not len(rows):
        return is_noise
    x, y, z = ((axis[rows] // VOXEL).astype(np.int64) for axis in (cells.x, cells.y, cells.z))
    keys = _key(x, y, z)
    ordered, company = np.sort(keys), -1
    for east, north in product((-1, 0, 1), repeat=2):
        first, end = (np.searchsorted(ordered, keys + _key(east, north, up)) for up in (-1, 2))
        company = company + (end - first)
    most = np.minimum(1 + np.sqrt(erode(density, BESIDE).reshape(-1)[cells.index[rows]]), np.float32(MOST_COMPANY))
    is_noise[rows] = ~(height[rows] < HIGH) & (company <= most.astype(np.int64))
    return is_noise


def _key(x: Array | int, y: Array | int, z: Array | int) -> Array | int:
    return (x * 2**AXIS_BITS + y) * 2**AXIS_BITS + z
