"""The ground filter. It decides which cells' lowest points are ground, and accepts the points close to those.

Low noise goes first (`noise.py`), then large objects (`walls.py`), then small ones. Bare rock is exempt (`rock.py`).
Ground lost at a break in the slope is won back where it continues a smooth plane nearby, and planes through the
result are the terrain. Every step looks a fixed distance, and those add up to GROUND_FILTER_FAR: no seams.

Heights are float32 millimetres, which hold every z on land exactly. docs/ground.md has the method and its scores.
"""

import operator
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .cells import CELL, MILLIMETRES, NO_LOWEST, Cells, from_centre
from .morphology import DIRECTIONS, NOTHING, blur, coarser, dilate, erode, finer, neighbours, opening, over_octagon
from .noise import without_low_noise
from .planes import Planes, fit_planes
from .rock import find_rock
from .walls import Terrain, find_terrain

ABOVE_BLOCKS = 700  # how far a cell of ground may be above the terrain blocks around it
RADII = (1, 2, 3)  # of the openings that find small objects, in cells
DROP, DROP_SLOPE = 150, 0.15  # an object drops more than DROP + DROP_SLOPE × radius from one opening to the next
OVERHANG = 2  # cells by which an opening's centre may lie beyond the data

GROWTH_LEVELS, SURFACE_LEVELS = 2, 3  # of the planes' weights
GROWTH = 3  # cells over which a plane is extended
SMOOTH = 150  # the most scatter of a plane that is extended
ON_PLANE = 250  # how close to it a point must be
PIT, PIT_SCATTERS = 300, 1.5  # a point is a pit if it is this far below its plane, and this many times the scatter

TOLERANCE = 170  # above level, smooth ground in a dense survey
SPACING_TOLERANCE = 0.1  # times the spacing of the points
SLOPE_TOLERANCE = 0.5  # times the rise over that spacing
SCATTER_TOLERANCE = 0.7  # times the plane's scatter, up to MOST_SCATTER
MOST_SCATTER = 500
WIDEST_SPACING = 2000
ROCK_SCATTERS = 4  # on rock the tolerance is a cell's rise, and this many times the scatter
STEP = 350  # a plane with more scatter than this lies across a step
BELOW = 1000  # further tolerance below the surface, where nothing grows


@dataclass(frozen=True)
class Ground:
    is_ground: Array  # bool, for each point
    height: Array  # float32 metres above the surface, for each point. NaN where there is no surface
    surface: Array  # float32 raster: the terrain's z at each cell's centre, in millimetres. NaN far from all points
    tolerance: Array  # float32 raster: millimetres above the surface that are ground. TOLERANCE without a plane


def find_ground(cells: Cells) -> Ground:
    xp = cells.xp
    lowest = without_low_noise(xp, xp.where(cells.lowest == NO_LOWEST, NOTHING, cells.lowest.astype(np.float32)))
    terrain = find_terrain(xp, coarser(lowest, xp.fmin))
    rock = find_rock(cells, lowest)
    chosen = _on_terrain(xp, lowest, terrain) & ~_small_objects(xp, lowest)
    chosen = _refined(cells, lowest, chosen | rock) | rock
    planes = fit_planes(cells, chosen, SURFACE_LEVELS)

    tolerance = _tolerance(cells, planes, rock)  # NaN without a plane, so no point is ground there
    surface = xp.where(xp.isnan(planes.z), finer(xp, terrain.beneath), planes.z)
    slopes = (xp.where(xp.isnan(slope), np.float32(0), slope) for slope in (planes.east, planes.north))
    height = cells.above(surface, *slopes)
    is_ground = (height <= cells.at_points(tolerance)) & (height >= cells.at_points(-tolerance - BELOW))
    brink = cells.at_points(_brinks(xp, lowest, chosen, planes))
    is_ground = is_ground | (xp.abs(cells.z.astype(np.float32) - brink) <= TOLERANCE)
    return Ground(is_ground, height / MILLIMETRES, surface, xp.fmax(tolerance, np.float32(TOLERANCE)))


def _on_terrain(xp: ModuleType, lowest: Array, terrain: Terrain) -> Array:
    """Whether each cell is about as low as the terrain blocks around it. A block at a wall holds roof as well."""
    ceiling = xp.where(xp.isnan(terrain.z), erode(xp, terrain.z, 1), dilate(xp, terrain.z, 1))
    return lowest < finer(xp, ceiling + ABOVE_BLOCKS)


def _small_objects(xp: ModuleType, lowest: Array) -> Array:
    """Cars, bushes, fences and the edges of roofs."""
    covered = xp.isfinite(erode(xp, lowest, OVERHANG))
    objects, last = xp.zeros(lowest.shape, np.bool_), lowest
    for radius in RADII:
        opened = opening(xp, lowest, radius, covered)
        objects, last = objects | (last - opened > round(DROP + DROP_SLOPE * radius * CELL)), opened
    return objects


def _refined(cells: Cells, lowest: Array, chosen: Array) -> Array:
    """Drops lone pits, and adds the cells that continue a smooth plane from any one side."""
    xp, planes = cells.xp, fit_planes(cells, chosen, GROWTH_LEVELS)
    x, y = map(from_centre, cells.lowest_offsets)
    depth = planes.z - lowest + planes.east * x + planes.north * y
    chosen = chosen & ~((depth > PIT) & (depth > PIT_SCATTERS * planes.scatter))
    smooth = xp.where(planes.scatter < SMOOTH, planes.z, NOTHING)
    z, east, north = (neighbours(xp, raster, GROWTH) for raster in (smooth, planes.east, planes.north))
    for row, column in DIRECTIONS:
        at = row * GROWTH, column * GROWTH
        rise = east(*at) * (x - at[1] * CELL) + north(*at) * (y - at[0] * CELL)
        chosen = chosen | (xp.abs(lowest - z(*at) - rise) < ON_PLANE)
    return chosen


def _tolerance(cells: Cells, planes: Planes, rock: Array) -> Array:
    """How far above its cell's plane a point of ground may be: more where the plane is less certain."""
    xp = cells.xp
    density = blur(xp, cells.count()).astype(np.float32) / 16
    spacing = CELL / xp.sqrt(xp.maximum(density, np.float32((CELL / WIDEST_SPACING) ** 2)))
    slope = xp.sqrt(planes.east * planes.east + planes.north * planes.north)
    scatter = xp.minimum(planes.scatter, np.float32(MOST_SCATTER))
    usual = TOLERANCE + (SPACING_TOLERANCE + SLOPE_TOLERANCE * slope) * spacing + SCATTER_TOLERANCE * scatter
    on_rock = xp.maximum(usual, slope * CELL + ROCK_SCATTERS * planes.scatter)
    return xp.where(over_octagon(xp, rock, 1, operator.or_), on_rock, usual)


def _brinks(xp: ModuleType, lowest: Array, chosen: Array, planes: Planes) -> Array:
    """The level of the ground on top of a step, in the cells along it, whose planes pass below. NaN elsewhere."""
    return xp.where(planes.scatter > STEP, dilate(xp, xp.where(chosen, lowest, NOTHING), 1), NOTHING)
