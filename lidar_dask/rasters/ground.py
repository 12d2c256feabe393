"""The ground filter. It finds a surface, and takes the points close to that for ground and those far off for noise.

It works from coarse to fine. Blocks of 2 m give an outline of the terrain (`outline/`). Each cell of 1 m offers one
point, its floor (`layers.py`), and those of some cells are chosen (`choice.py`, `rock.py`). Planes through these are
the surface. Every step looks a fixed distance, and those add up to the filter's three reaches: no seams.

Heights are float32 millimetres, which hold every z on land exactly. docs/ground.md has the method and its scores.
"""

from dataclasses import dataclass

import numpy as np

from ..engines.base import Array
from .cells import CELL, MILLIMETRES, Cloud, as_floats
from .choice import choose_cells
from .layers import find_floor, thickness
from .morphology import NOTHING, ZERO, any_around, dilate, erode, mean_around
from .noise import high_noise
from .outline.blocks import find_outline
from .planes import Planes, fit_planes
from .rock import find_rock

SURFACE_WEIGHTS = (256**2, 256, 1)

TOLERANCE = 170  # above level, smooth, thin ground in a dense survey
SPACING_TOLERANCE = 0.1  # times the spacing of the points
SLOPE_TOLERANCE = 0.5  # times the rise over that spacing
SCATTER_TOLERANCE = 0.7  # times the plane's scatter, up to MOST_SCATTER
MOST_SCATTER = 500
WIDEST_SPACING = 2000
LEAST_DENSITY = (CELL / WIDEST_SPACING) ** 2
ROCK_SCATTERS = 4  # on rock the tolerance is a cell's rise, and this many times the scatter
THICKEST, THICKEST_GROWTH = 400, 40  # the second times √density: the more points, the deeper a cell's lowest
STEP = 350  # a plane with more scatter than this lies across a step
BELOW = 100  # further tolerance below the surface, where nothing grows

NOISE_DEPTH = 500  # below the lowest ground, from which a point is noise
NOISE_SCATTERS = 3  # it must also be this many times the scatter below the surface
UNDER_OBJECTS = 2500  # the same where there is no plane, and the surface is rough


@dataclass(frozen=True)
class Ground:
    """For the cloud's near points and cells."""

    is_ground: Array  # bool, for each point
    noise_side: Array  # int8, for each point: -1 for low noise, 1 for high noise, and otherwise 0
    height: Array  # float32 metres above the surface, for each point. NaN where there is no surface
    surface: Array  # float32 raster: the terrain's z at each cell's centre, in millimetres. NaN around strays
    tolerance: Array  # float32 raster: millimetres above the surface that are ground. TOLERANCE without a plane


def find_ground(cloud: Cloud) -> Ground:
    cells, outline = cloud.near, find_outline(cloud)
    floor = find_floor(cells, outline.bottom)
    top = as_floats(cells.highest)
    rock = find_rock(floor, top, outline.may_be_rock)
    near_rock = any_around(rock, 1)
    is_deck = floor.z > outline.deck
    chosen = choose_cells(floor, top, (floor.z < outline.ceiling) & ~is_deck) | rock
    is_deck = is_deck & ~near_rock
    planes = fit_planes(floor, chosen, SURFACE_WEIGHTS)

    has_plane = np.isfinite(planes.z)
    surface = np.where(has_plane, planes.z, outline.beneath)
    height = cells.above(surface, *(np.where(has_plane, slope, ZERO) for slope in (planes.east, planes.north)))
    density = mean_around(cells.count(), (1,))
    layer = np.minimum(thickness(cells, height), THICKEST + THICKEST_GROWTH * np.sqrt(density))
    tolerance = np.maximum(_tolerance(planes, density, near_rock), layer)  # NaN without a plane

    # Across a step the plane passes above the ground at its foot, and below the ground on its brink.
    chosen_z = np.where(chosen, floor.z, NOTHING)
    lowest = np.fmin(-tolerance - BELOW, erode(chosen_z, 1) - surface)
    brink = np.where((planes.scatter > STEP) & ~is_deck, dilate(chosen_z, 1), NOTHING)
    highest = np.where(is_deck, NOTHING, tolerance)
    is_ground = (height <= cells.at_points(highest)) & (height >= cells.at_points(lowest))
    is_ground = is_ground | (np.abs(cells.z.astype(np.float32) - cells.at_points(brink)) <= TOLERANCE)

    deepest = np.minimum(lowest - NOISE_DEPTH, -NOISE_SCATTERS * planes.scatter)
    is_low = height < cells.at_points(np.where(has_plane, deepest, np.float32(-UNDER_OBJECTS)))
    is_ground = is_ground & ~is_low
    is_high = high_noise(cells, outline.beneath, density) & ~(is_ground | is_low)
    noise_side = is_high.astype(np.int8) - is_low.astype(np.int8)
    return Ground(is_ground, noise_side, height / MILLIMETRES, surface, np.fmax(tolerance, np.float32(TOLERANCE)))


def _tolerance(planes: Planes, density: Array, near_rock: Array) -> Array:
    """How far above its cell's plane a point of thin ground may be: more where the plane is less certain."""
    spacing = CELL / np.sqrt(np.maximum(density, np.float32(LEAST_DENSITY)))
    slope, scatter = planes.slope(), np.minimum(planes.scatter, np.float32(MOST_SCATTER))
    usual = TOLERANCE + (SPACING_TOLERANCE + SLOPE_TOLERANCE * slope) * spacing + SCATTER_TOLERANCE * scatter
    return np.where(near_rock, np.maximum(usual, slope * CELL + ROCK_SCATTERS * planes.scatter), usual)
