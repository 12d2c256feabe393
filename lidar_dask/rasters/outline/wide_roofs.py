"""Finds roofs that are too wide for `walls.py`, up to 250 m across, from the lowest point of each block of 2 m.

An opening that wide removes whole hills, so it cannot decide alone. Each block also sends eight rays of 256 m. A ray
gains the height of each wall that it goes down, and loses that of each wall that it goes up and of all slopes. So it
gains only where level ground ends in a sheer drop. A roof's core is a level area in which most rays gain. The roof is
the core, and the blocks around it that are more than half as high.

Heights are float32 millimetres.
"""

from dataclasses import dataclass

import numpy as np

from ...engines.base import Array
from ..morphology import (
    NOTHING,
    ZERO,
    coarser,
    count_around,
    dilate,
    erode,
    finer,
    mean_around,
    opening,
)
from .rays import EIGHT_DIRECTIONS, Rays

FEWEST_BLOCKS = 3  # of the 3 × 3 around a block, that must hold points. Fewer are strays
OPENING = 16  # its radius in squares of 8 m
RAY = 128  # blocks
LOWEST = 2500  # the least height of a wide roof
LEVEL = 300  # the rise from block to block that costs a ray nothing
SLOPE_COST = 3  # times any further rise or fall that is not a wall
WALL_COST = 0.1  # times the height of any wall, so that a ray gains nothing by crossing a town
WALL_GAIN = 1 - WALL_COST
STAIRS = 2  # a ray that gains this many times its highest wall is on terraces, and does not count as gaining
SHARE = 0.7  # of the rays' length, that must be on rays that gain: at the core, and on average around it
WINDOW = (1, 2, 4)  # the steps of that average
CORE = 6  # the radius in blocks within which the core has no step of LOWEST
CLOUD = 50_000  # what is higher need not be level
SPREAD = 16  # blocks from the core
LEAST_SHARE = 0.15  # as SHARE, for the rest of the roof


@dataclass(frozen=True)
class WideRoofs:
    """Rasters of blocks."""

    is_roof: Array
    beneath: Array  # a rough terrain: under a roof, the foot of its walls; elsewhere the opening. NaN far from all


def find_wide_roofs(lowest: Array) -> WideRoofs:
    top = _simplified(lowest)
    squares = coarser(coarser(top, np.fmin), np.fmin)
    opened = finer(opening(squares, OPENING, np.isfinite(squares)), 4)
    share, height = _gains(top)
    share = np.where(top - opened > LOWEST, share, ZERO)
    is_level = (dilate(top, CORE) - erode(top, CORE) < LOWEST) | (height > CLOUD)
    is_usual = mean_around(share, WINDOW) > SHARE
    half_way = np.where(is_level & is_usual & (share > SHARE), top - height / 2, NOTHING)
    is_roof = (lowest > np.maximum(erode(half_way, SPREAD), opened + LOWEST)) & (share > LEAST_SHARE)
    return WideRoofs(is_roof, np.where(is_roof, np.maximum(top - height, opened), opened))


def _simplified(lowest: Array) -> Array:
    """Without strays, small gaps, low noise or small objects."""
    known = count_around(np.isfinite(lowest), 1) >= FEWEST_BLOCKS
    closed = np.where(known, erode(dilate(lowest, 1), 1), NOTHING)
    return np.where(known, opening(closed, 2, known), NOTHING)


def _gains(z: Array) -> tuple[Array, Array]:
    """The share of each block's rays that gain LOWEST, and their walls' mean height.

    A ray counts by its length in the data.
    """
    sums = np.zeros((3, *z.shape), np.float32)
    for rays in EIGHT_DIRECTIONS:
        here = rays.mirrored(z)
        rise = rays.ahead(here, 1) - here
        wall = rays.walls(rise)
        gain = -wall - np.abs(wall) * WALL_COST - np.fmax(np.abs(rise - wall) - LEVEL, ZERO) * SLOPE_COST
        best, highest_wall, length = _follow(rays, np.where(np.isnan(gain), ZERO, gain), np.isfinite(here))
        weight = np.where((best > LOWEST) & (best < STAIRS * highest_wall), length, ZERO)
        for terms in zip(*map(rays.restored, (length, weight, weight * best)), strict=True):
            sums = sums + np.stack(terms)
    lengths, gaining, gains = sums[0], sums[1], sums[2]
    one = np.float32(1)
    return gaining / np.maximum(lengths, one), gains / np.maximum(gaining, one) / WALL_GAIN


def _follow(rays: Rays, gain: Array, known: Array) -> tuple[Array, Array, Array]:
    """The most that each ray has gained by any of its blocks and in one step, and how many of them hold points."""
    best = total = step = rays.start(gain, RAY, 0)
    known = rays.start(known.astype(np.uint8), RAY, 0)
    for length in (2**doubling for doubling in range(RAY.bit_length() - 1)):
        (so_far, further), (best_so_far, best_further) = (rays.halves(ray, ray, length) for ray in (total, best))
        best, total = np.maximum(best_so_far, so_far + best_further), so_far + further
        step, known = np.maximum(*rays.halves(step, step, length)), np.add(*rays.halves(known, known, length))
    return best, step, known.astype(np.float32)
