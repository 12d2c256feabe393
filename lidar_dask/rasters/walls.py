"""Tells buildings, bridges and thickets from terrain, on blocks of 2 m.

Openings of growing radius mark whatever drops suddenly from one to the next, as in the simple morphological
filter (SMRF). Unmarked blocks are surely terrain, but ridges, embankments and the brinks of terraces get marked too.
So each marked block sends eight rays to the sure terrain, and adds up the walls that they go down and up. A roof is
above a wall on nearly every ray. A block that enough rays join to the terrain without one is terrain itself.

Heights are float32 millimetres.
"""

from dataclasses import dataclass
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .cells import CELL
from .morphology import LINES, NOTHING, erode, neighbours, opening, shifted

BLOCK = 2 * CELL
RADII = (2, 3, 4, 6, 8, 11, 13, 15, 17)  # of the openings, in blocks. The last sets the widest roof
DROP, DROP_SLOPE = 300, 0.12  # a drop is sudden above DROP + DROP_SLOPE × radius
OVERHANG = 3  # blocks by which an opening's centre may lie beyond the data
WALL = 800  # a step between blocks is a wall if it exceeds the slope on either side by this much
SLOPE_CHANGE = 1.5  # allows for a slope that steepens
RAY = 11  # blocks that a ray passes, with its own
JOINED = 500  # a ray joins a block to the terrain if its walls go down by less than this in all
JOINED_SHARE = 0.35  # of the rays that reach terrain. Along a bridge, two of the eight are joined
HILLSIDE = 12_000  # a ray that descends this far between its walls is on terrain, since roofs are not so tall


@dataclass(frozen=True)
class Terrain:
    """Rasters of blocks."""

    z: Array  # the blocks that are terrain, without what is narrower than three blocks. NaN elsewhere
    beneath: Array  # a rough terrain for all blocks: the last opening that each dropped to


def find_terrain(xp: ModuleType, lowest: Array) -> Terrain:
    covered = xp.isfinite(erode(xp, lowest, OVERHANG))
    base = xp.where(covered, opening(xp, lowest, 1, covered), NOTHING)
    beneath = last = base
    for radius in RADII:
        opened = opening(xp, lowest, radius, covered)
        beneath = xp.where(last - opened > round(DROP + DROP_SLOPE * radius * BLOCK), opened, beneath)
        last = opened
    sure = beneath == base
    return Terrain(xp.where(sure | _joined(xp, base, sure), base, NOTHING), beneath)


def _joined(xp: ModuleType, z: Array, sure: Array) -> Array:
    """Whether enough of each block's rays reach terrain without going down a wall."""
    z_at = neighbours(xp, z, RAY)
    reached, joined = xp.zeros(z.shape, np.uint8), xp.zeros(z.shape, np.uint8)
    for row, column in LINES:
        wall = _walls(xp, z_at(row, column) - z, row, column)
        for sign, down in ((1, -wall), (-1, shifted(xp, wall, -row, -column))):
            descent, ended = _follow(xp, down, sure, sign * row, sign * column, RAY)
            fall = z - z_at(sign * row * RAY, sign * column * RAY)
            counts = (ended & xp.isfinite(descent)) | (fall - descent > HILLSIDE)
            reached, joined = reached + counts, joined + (counts & (descent < JOINED))
    return joined.astype(np.float32) > JOINED_SHARE * reached.astype(np.float32)


def _walls(xp: ModuleType, rise: Array, row: int, column: int) -> Array:
    """`rise` where it is a wall and 0 where it continues a slope, for steps along one line. NaN at a gap."""
    rise_at, zero = neighbours(xp, rise, 2), np.float32(0)
    before = rise_at(-row, -column), rise_at(-2 * row, -2 * column)
    after = rise_at(row, column), rise_at(2 * row, 2 * column)
    up = xp.fmax(xp.fmax(xp.fmin(*before), xp.fmin(*after)), zero)  # the slope that two steps in a row keep up
    down = xp.fmin(xp.fmin(xp.fmax(*before), xp.fmax(*after)), zero)
    least = WALL * (row * row + column * column) ** 0.5
    return xp.where((rise <= SLOPE_CHANGE * up + least) & (rise >= SLOPE_CHANGE * down - least), zero, rise)


def _follow(xp: ModuleType, down: Array, sure: Array, row: int, column: int, length: int) -> tuple[Array, Array]:
    """The sum of `down` along each ray until its first sure block, and whether it met one."""
    if length == 1:
        return xp.where(sure, np.float32(0), down), sure
    rest = length - 1 if length % 2 else length // 2  # a ray is one block and the rest, or two halves
    tail, tail_ended = _follow(xp, down, sure, row, column, rest)
    head, ended = _follow(xp, down, sure, row, column, 1) if length % 2 else (tail, tail_ended)
    step = row * (length - rest), column * (length - rest)
    return xp.where(ended, head, head + shifted(xp, tail, *step)), ended | shifted(xp, tail_ended, *step)
