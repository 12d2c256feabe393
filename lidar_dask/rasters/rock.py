"""Finds bare rock, which is ground even with a wall on every side, as on a crag or a sea stack.

Vegetation lets pulses in, so its cells are deeper than their slope explains. A roof is straight in some direction,
even along its ridges and valleys. Rock is solid, steep and bent in every direction. But so is a canopy in
photogrammetry, and only its size tells a crag from a crown. So texture counts only near a crag: a
face that is higher than most trees, and slopes one way over an area wider than a crown.

This needs several points in a cell, so sparse surveys have no rock. Heights are float32 millimetres.
"""

from functools import reduce

import numpy as np

from ..engines.base import Array
from .cells import CELL, Samples
from .morphology import LINES, ZERO, any_around, bends, dilate, erode, mean_around, neighbours

LEAST_DEPTH, MOST_DEPTH = 0.3, 1.3  # a solid cell's highest minus its lowest z, over what its slope explains
RANGE_NOISE = 200  # more depth that a solid cell may have
BREAK = 1000  # a second difference that exceeds the cell's relief by this much breaks the surface
STEEP = 300  # the least relief of a cell of rock
ROUGH = 50  # the least second difference of a cell of rock, in its straightest direction
WINDOW = (1, 2, 4)  # the steps of a bell about 8 cells wide
SHARE = 0.4  # of the cells in the window that must be like rock
SPREAD = 6  # cells by which rock spreads from there, over solid and unbroken ones

# In blocks, whose RANGE_NOISE, BREAK and STEEP are twice a cell's.
FACE_WINDOW = (1, 2, 2)
ONE_WAY = 0.4  # the least length of the mean of the unit vectors down a face
CREASE, CREASE_COST = 2000, 5  # the second difference between two crowns, and what their share takes from that length
CREASE_HEIGHT = 7500  # above the foot. A lower one is the foot itself
TOP, FOOT, CRAG_HEIGHT = 3, 8, 30_000  # the radii within which a face has its top and its foot, and their difference
AROUND_CRAG = 16


def near_crags(low: Array, high: Array) -> Array:
    """Whether each block is near a crag, from the blocks' lowest and highest z."""
    foot = erode(low, FOOT)
    is_high = dilate(low, TOP) - foot > CRAG_HEIGHT
    if not is_high.any():  # as in most tiles
        return is_high
    z = neighbours(low, 1)
    east, north = (z(0, 1) - z(0, -1)) / 2, (z(1, 0) - z(-1, 0)) / 2
    relief, bent = np.abs(east) + np.abs(north), bends(low)
    _, rocky = _solid_and_rocky(high - low, relief, bent, 2)
    length = np.sqrt(np.fmax(east * east + north * north, np.float32(1)))
    east, north = (mean_around(np.where(rocky, slope / length, ZERO), FACE_WINDOW) for slope in (east, north))
    hollow = np.fmax((z(0, 1) - low) + (z(0, -1) - low), (z(1, 0) - low) + (z(-1, 0) - low)) > CREASE
    creases = mean_around(hollow & (low - foot > CREASE_HEIGHT), FACE_WINDOW)
    one_way = (np.sqrt(east * east + north * north) - CREASE_COST * creases) / _known(relief, FACE_WINDOW)
    return any_around(rocky & is_high & (one_way > ONE_WAY), AROUND_CRAG)


def find_rock(floor: Samples, highest: Array, allowed: Array) -> Array:
    """Whether each cell is rock. Only `allowed` ones can be."""
    if not allowed.any():
        return allowed
    relief, bent = _relief_and_bends(floor)
    solid, rocky = _solid_and_rocky(highest - floor.z, relief, bent, 1)
    solid = solid & allowed
    rock = solid & rocky & (mean_around(rocky, WINDOW) > SHARE * _known(relief, WINDOW))
    for _ in range(SPREAD):
        rock = solid & any_around(rock, 1)
    return rock


def _solid_and_rocky(depth: Array, relief: Array, bent: list[Array], side: int) -> tuple[Array, Array]:
    """`side` is 1 for cells, and 2 for blocks."""
    unbroken = np.maximum(bent[0], bent[1]) < relief + side * BREAK
    solid = unbroken & (depth < MOST_DEPTH * relief + side * RANGE_NOISE)
    return solid, solid & (depth > LEAST_DEPTH * relief) & (relief > side * STEEP) & (reduce(np.minimum, bent) > ROUGH)


def _known(relief: Array, window: tuple[int, ...]) -> Array:
    """The share of the window that holds points. At least half, as at the edge of the data."""
    return np.maximum(mean_around(np.isfinite(relief), window), np.float32(0.5))


def _relief_and_bends(floor: Samples) -> tuple[Array, list[Array]]:
    """The rise between a cell's corners, and the size of the samples' second difference along each line."""
    x, y, z = (neighbours(axis, 1) for axis in (floor.x, floor.y, floor.z))
    east = (z(0, 1) - z(0, -1)) / (x(0, 1) - x(0, -1) + 2 * CELL)
    north = (z(1, 0) - z(-1, 0)) / (y(1, 0) - y(-1, 0) + 2 * CELL)
    bent = []
    for row, column in LINES:
        dx, dy, dz = ((at(row, column) - at(0, 0)) + (at(-row, -column) - at(0, 0)) for at in (x, y, z))
        bent.append(np.abs(dz - east * dx - north * dy))  # the points are not evenly spaced
    return (np.abs(east) + np.abs(north)) * CELL, bent
