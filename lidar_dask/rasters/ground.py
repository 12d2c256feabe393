"""The ground filter: progressive openings of each cell's lowest point, and a surface through the cells left."""

from dataclasses import dataclass

import numpy as np

from ..engines.base import Array
from .cells import CELL, MILLIMETRES, NO_LOWEST, Cells
from .morphology import blur, dilate, erode, padded

NEAR = 5.0  # metres within which every point can matter
FAR = 120.0  # metres within which each cell's lowest and highest point can matter
RADII = (1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32)  # of the openings, in cells


@dataclass(frozen=True)
class Ground:
    is_ground: Array  # bool, for each point
    height: Array  # float32 metres above the surface, for each point. NaN where there is no surface
    surface: Array  # float32 raster: the terrain's z at each cell's centre, in millimetres. NaN far from all points


def find_ground(cells: Cells) -> Ground:
    xp, nothing = cells.xp, np.float32(np.nan)
    z = xp.where(cells.lowest == NO_LOWEST, nothing, cells.lowest.astype(np.float32))
    z = xp.where(erode(xp, dilate(xp, z, 3), 3) - z > 5000, xp.where(_alone(cells, z), nothing, z), z)
    covered = xp.isfinite(erode(xp, z, 2))
    ground, last = z, z
    for radius in RADII:
        opened = dilate(xp, xp.where(covered, erode(xp, z, radius), nothing), radius)
        ground = xp.where(last - opened > 150 + 150 * radius, nothing, ground)
        last = opened

    weight, total = xp.isfinite(ground).astype(np.float32), xp.where(xp.isfinite(ground), ground, np.float32(0))
    surface = ground
    for step in (1, 1, 2, 4):
        weight, total = blur(xp, weight, step), blur(xp, total, step)
        surface = xp.where(xp.isnan(surface), total / xp.where(weight > 0, weight, nothing), surface)
    surface = xp.where(xp.isnan(surface), last, surface)

    wider = padded(xp, surface, 1)
    east, north = (wider[1:-1, 2:] - wider[1:-1, :-2]) / 2, (wider[2:, 1:-1] - wider[:-2, 1:-1]) / 2
    east, north = (xp.where(xp.isnan(rise), np.float32(0), rise) for rise in (east, north))
    tolerance = 300 + 1.25 * xp.sqrt(east * east + north * north)
    height = cells.z.astype(np.float32) - cells.at_points(surface)
    for axis, rise in ((cells.x, east), (cells.y, north)):
        height = height - (axis % CELL - CELL // 2).astype(np.float32) * cells.at_points(rise / CELL)
    return Ground(xp.abs(height) <= cells.at_points(tolerance), height / MILLIMETRES, surface)


def _alone(cells: Cells, z: Array) -> Array:
    """Whether few cells nearby are about as low."""
    xp, (rows, columns) = cells.xp, cells.shape
    wider, company = padded(xp, z, 4), xp.zeros(cells.shape, np.int32)
    for row in range(9):
        for column in range(9):
            company = company + (wider[row : row + rows, column : column + columns] < z + 2000)
    return company < 4
