"""Finds bare rock, which is ground even with a wall on every side, as on a crag or a sea stack.

Its shape cannot tell it from a building, but its texture can. Vegetation lets pulses in, so its cells are deeper than
their slope explains. A roof is straight in some direction, even along its ridges and valleys. Rock is solid, steep
and bent in every direction, over an area wider than a house. This needs several points in a cell, so sparse surveys
have no rock.

Heights are float32 millimetres.
"""

import operator
from functools import reduce
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .cells import CELL, Cells
from .morphology import LINES, blur, neighbours, over_octagon

LEAST_DEPTH, MOST_DEPTH = 0.3, 1.3  # a solid cell's highest minus its lowest z, over what its slope explains
RANGE_NOISE = 200  # more depth that a solid cell may have
BREAK = 1000  # a second difference that exceeds the cell's relief by this much breaks the surface
STEEP = 300  # the least relief of a cell of rock
ROUGH = 50  # the least second difference of a cell of rock, in its straightest direction
WINDOW = (1, 2, 4, 4)  # steps of the blurs that make a bell about 15 m wide
SHARE = 0.4  # of the cells in the window that must be like rock
SPREAD = 10  # cells by which rock spreads from there, over solid and unbroken ones


def find_rock(cells: Cells, lowest: Array) -> Array:
    """Whether each cell is rock."""
    xp = cells.xp
    relief, bends = _relief_and_bends(cells, lowest)
    depth, straightest = cells.highest.astype(np.float32) - lowest, reduce(xp.minimum, bends)
    solid = (depth < MOST_DEPTH * relief + RANGE_NOISE) & (xp.maximum(bends[0], bends[1]) < BREAK + relief)
    rocky = solid & (depth > LEAST_DEPTH * relief) & (relief > STEEP) & (straightest > ROUGH)
    known = xp.maximum(_share(xp, xp.isfinite(straightest)), np.float32(0.5))  # half, as at the edge of the data
    rock = rocky & (_share(xp, rocky) > SHARE * known)
    for _ in range(SPREAD):
        rock = solid & over_octagon(xp, rock, 1, operator.or_)
    return rock


def _relief_and_bends(cells: Cells, lowest: Array) -> tuple[Array, list[Array]]:
    """The rise between a cell's corners, and the size of the lowest points' second difference along each line."""
    xp = cells.xp
    x, y, z = (neighbours(xp, axis.astype(np.float32), 1) for axis in (*cells.lowest_offsets, lowest))
    east = (z(0, 1) - z(0, -1)) / (x(0, 1) - x(0, -1) + 2 * CELL)
    north = (z(1, 0) - z(-1, 0)) / (y(1, 0) - y(-1, 0) + 2 * CELL)
    bends = []
    for row, column in LINES:
        dx, dy, dz = ((at(row, column) - at(0, 0)) + (at(-row, -column) - at(0, 0)) for at in (x, y, z))
        bends.append(xp.abs(dz - east * dx - north * dy))  # the points are not evenly spaced
    return (xp.abs(east) + xp.abs(north)) * CELL, bends


def _share(xp: ModuleType, marked: Array) -> Array:
    counts = marked.astype(np.int32)
    for step in WINDOW:
        counts = blur(xp, counts, step)
    return counts.astype(np.float32) / 16 ** len(WINDOW)
