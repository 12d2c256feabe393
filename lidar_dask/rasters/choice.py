"""Chooses the cells whose floor is ground, among those that the outline allows.

Openings remove small objects, and a broad plane removes low ones: the more clutter there is around a cell, the closer
to that plane it must be. Both also shave crests and brinks, which are won back where they are smooth, or continue a
smooth plane from one side.

Heights are float32 millimetres.
"""

import numpy as np

from ..engines.base import Array
from .cells import CELL, Samples
from .morphology import DIRECTIONS, NOTHING, ZERO, count_around, erode, neighbours, opening
from .planes import fit_planes

RADII = (1, 2, 3)  # of the openings that find small objects, in cells
DROP, DROP_SLOPE = 150, 0.15  # an object drops more than DROP + DROP_SLOPE × radius from one opening to the next
DROPS = tuple(round(DROP + DROP_SLOPE * radius * CELL) for radius in RADII)
OVERHANG = 2  # cells by which an opening's centre may lie beyond the data

BROAD_WEIGHTS = (64, 8, 1)
PIT, PIT_SCATTERS = 300, 1.5  # a floor is a pit if it is this far below its plane, and this many times the scatter
CLUTTER = 3  # the radius in cells within which it is measured
IN_CLUTTER, IN_THE_OPEN = 150, 700  # the most height above a level plane: if half the cells are objects, and if none is
ABOVE_NEIGHBOURS = 1.3  # times that, for the height above the lowest of the 3 × 3

GROWTH_WEIGHTS = (16, 1)
GROWTH = 3  # cells over which a plane is extended
GROWTH_SCATTER = 150  # the most that such a plane has
ON_PLANE = 200  # how close to it a floor must be

SMOOTH_SCATTER, SMOOTH_CELLS = 120, 7  # a cell is smooth if this many of the 3 × 3 scatter less about their plane
ROUNDED_SCATTER, ROUNDED_SLOPE = 300, 1.0  # the most of a rounded cell. The side of a car or a hedge has more
BARE, BARE_SCATTERS = 200, 2  # its points are no deeper than this, its rise, and so many times its scatter
ROUNDED_CELLS = 21  # of the 5 × 5, that must be
HOLLOW = 50  # a floor further below its plane may be noise


def choose_cells(floor: Samples, highest: Array, allowed: Array) -> Array:
    chosen = _close_to_plane(floor, allowed & ~_small_objects(floor))
    return chosen | allowed & (_continuing(floor, chosen) | _smooth(floor, highest))


def _small_objects(floor: Samples) -> Array:
    """Cars, bushes, fences and the edges of roofs."""
    covered = np.isfinite(erode(floor.z, OVERHANG))
    objects, last = np.zeros(floor.z.shape, np.bool_), floor.z
    for radius, drop in zip(RADII, DROPS, strict=True):
        opened = opening(floor.z, radius, covered)
        objects, last = objects | (last - opened > drop), opened
    return objects


def _close_to_plane(floor: Samples, chosen: Array) -> Array:
    """Drops pits, undergrowth and low objects."""
    planes = fit_planes(floor, chosen, BROAD_WEIGHTS)
    height = planes.heights_of(floor)
    chosen = chosen & (height >= -np.maximum(PIT_SCATTERS * planes.scatter, np.float32(PIT)))
    kept, known = (count_around(cells, CLUTTER).astype(np.float32) for cells in (chosen, np.isfinite(floor.z)))
    openness = np.maximum(2 * kept / np.maximum(known, np.float32(1)) - 1, ZERO)
    most = (IN_CLUTTER + (IN_THE_OPEN - IN_CLUTTER) * openness) * (1 + planes.slope())
    above_neighbours = height - erode(np.where(chosen, height, NOTHING), 1)
    return chosen & (height < most) & (above_neighbours < ABOVE_NEIGHBOURS * most)


def _continuing(floor: Samples, chosen: Array) -> Array:
    """Whether each floor continues a smooth plane of chosen cells, from any one side."""
    planes = fit_planes(floor, chosen, GROWTH_WEIGHTS)
    smooth = np.where(planes.scatter < GROWTH_SCATTER, planes.z, NOTHING)
    z, east, north = (neighbours(raster, GROWTH) for raster in (smooth, planes.east, planes.north))
    x, y = ({step: axis - step * CELL for step in (-GROWTH, 0, GROWTH)} for axis in (floor.x, floor.y))
    misfit = np.full(chosen.shape, np.nan, np.float32)
    for at in ((row * GROWTH, column * GROWTH) for row, column in DIRECTIONS):
        misfit = np.fmin(misfit, np.abs(floor.z - z(*at) - east(*at) * x[at[1]] - north(*at) * y[at[0]]))
    return misfit < ON_PLANE


def _smooth(floor: Samples, highest: Array) -> Array:
    """Whether each cell is plane with those around it, or they are all bare and rounded, as on a dyke."""
    known = np.isfinite(floor.z)
    planes = fit_planes(floor, known, (1,))
    slope = planes.slope()
    is_bare = highest - floor.z < BARE + slope * CELL + BARE_SCATTERS * planes.scatter
    is_rounded = is_bare & (planes.scatter < ROUNDED_SCATTER) & (slope < ROUNDED_SLOPE)
    is_plane = (planes.scatter < SMOOTH_SCATTER) & (count_around(known, 1) >= SMOOTH_CELLS)
    is_crest = is_rounded & (planes.heights_of(floor) > -HOLLOW)
    return is_plane | is_crest & (count_around(is_rounded, 2) >= ROUNDED_CELLS)
