"""Finds roofs: cells that no pulse passes through, whose lowest points lie on one plane well above the ground.

The lowest points show a roof even under a tree, and a crown is seldom plane. Ridges, eaves and walls are not plane
either, so the cells around a roof borrow its plane, and their points are measured against that.

Heights are float32 millimetres.
"""

import numpy as np

from ..engines.base import Array
from ..spec.raster_features import ROOF_REACH
from .cells import CELL, NO_HIGHEST, NO_LOWEST, Cells
from .morphology import DIRECTIONS, NOTHING, neighbours
from .planes import fit_planes
from .windows import Windows

RAISED = 1500  # how far a roof's lowest point is above the ground's surface, at the least
FEWEST_CELLS = 6  # of the 3 × 3 that a plane is fitted to
MOST_SCATTER = 50  # about that plane. Most roofs have less, and most hedges more

Plane = tuple[Array, ...]  # rasters of z at the cell's centre, and of the slopes to the east and north


def height_above_roof(cells: Cells, surface: Array, has_ground: Array) -> Array:
    """For each point, and NaN beyond ROOF_REACH. `has_ground` marks the cells where the ground filter took a point."""
    highest = np.where(cells.highest == NO_HIGHEST, surface, cells.highest.astype(np.float32))
    plane = _roof_planes(cells, surface, has_ground)
    for _ in range(ROOF_REACH):
        plane = _spread(plane, highest)
    return cells.above(*plane)


def _roof_planes(cells: Cells, surface: Array, has_ground: Array) -> Plane:
    raised = (cells.lowest != NO_LOWEST) & ~has_ground & (cells.lowest.astype(np.float32) - surface > RAISED)
    planes = fit_planes(cells.samples(cells.lowest), raised, (1,))
    supported = Windows(raised.astype(np.uint8), np.add)[3] >= FEWEST_CELLS
    return np.where(raised & supported & (planes.scatter < MOST_SCATTER), planes.z, NOTHING), planes.east, planes.north


def _spread(plane: Plane, highest: Array) -> Plane:
    """A cell without a plane takes the neighbour's that is closest to its highest point."""
    z, east, north = (neighbours(raster, 1) for raster in plane)
    least = np.where(np.isnan(plane[0]), np.float32(np.inf), np.float32(0))  # nothing fits better than its own
    for row, column in DIRECTIONS:
        slopes = east(row, column), north(row, column)
        offered = z(row, column) - slopes[0] * (column * CELL) - slopes[1] * (row * CELL)
        misfit = np.abs(offered - highest)
        better, least = misfit < least, np.fmin(misfit, least)
        plane = tuple(np.where(better, new, old) for new, old in zip((offered, *slopes), plane, strict=True))
    return plane
