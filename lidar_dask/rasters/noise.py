"""Removes low noise, which would drag every opening down with it.

A return from the forest floor also lies far below its neighbours, so depth alone proves nothing. There are three
safer signs. A cell far below a plane ring of cells is noise, since a canopy is not plane: this copes with much noise,
in open and densely surveyed places. Where noise breaks every ring, a cell is still noise if it is alone at its depth,
under a few smooth cells. And a cell far below nearly every block nearby is noise, since blocks are wide enough to
hold some forest floor: this copes with a little, anywhere.

Heights are float32 millimetres.
"""

from functools import reduce
from itertools import product
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .morphology import LINES, NOTHING, coarser, finer, neighbours

RINGS = (1, 2, 3)  # radii in cells
PLANE_RING = 500  # the most by which the midpoints of a plane ring's opposite cells differ
BELOW_RING = 1500  # deeper than most crops

LONE_WINDOW = 2  # radius in cells
SAME_DEPTH, MOST_PEERS = 500, 1  # a cell is alone if no more of the window's other cells are this close to it in z
SMOOTH_BEND, SMOOTH_LINES = 200, 2  # a cell is smooth if its second difference is less, along this many of the LINES
BELOW_SMOOTH, FEWEST_SMOOTH = 3000, 3  # how far above a lone cell, and how many, smooth cells must be

WINDOW = 2  # radius, in blocks of 4 m
CLUSTER = 4  # the most blocks of the window that can hold noise
BELOW_BLOCKS = 1000  # below the lowest of the others


def without_low_noise(xp: ModuleType, lowest: Array) -> Array:
    """The raster, with NaN in the cells whose lowest point is noise."""
    lowest = xp.where(_below_a_ring(xp, lowest) | _alone_below_smooth(xp, lowest), NOTHING, lowest)
    return xp.where(_below_the_blocks(xp, lowest), NOTHING, lowest)


def _below_a_ring(xp: ModuleType, lowest: Array) -> Array:
    z, noise = neighbours(xp, lowest, max(RINGS)), xp.zeros(lowest.shape, np.bool_)
    for radius in RINGS:
        middles = [(z(row * radius, column * radius) + z(-row * radius, -column * radius)) / 2 for row, column in LINES]
        low, high = reduce(xp.minimum, middles), reduce(xp.maximum, middles)  # NaN unless the ring is whole
        noise = noise | ((high - low < PLANE_RING) & (low - lowest > BELOW_RING))
    return noise


def _alone_below_smooth(xp: ModuleType, lowest: Array) -> Array:
    z, none = neighbours(xp, lowest, LONE_WINDOW), xp.zeros(lowest.shape, np.uint8)
    bends = (xp.abs((z(row, column) - lowest) + (z(-row, -column) - lowest)) for row, column in LINES)
    is_smooth = sum((bend < SMOOTH_BEND for bend in bends), none) >= SMOOTH_LINES
    smooth = neighbours(xp, xp.where(is_smooth, lowest - BELOW_SMOOTH, NOTHING), LONE_WINDOW)
    others = [step for step in product(range(-LONE_WINDOW, LONE_WINDOW + 1), repeat=2) if any(step)]
    peers = sum((xp.abs(z(*step) - lowest) < SAME_DEPTH for step in others), none)
    above = sum((smooth(*step) > lowest for step in others), none)
    return (peers <= MOST_PEERS) & (above >= FEWEST_SMOOTH)


def _below_the_blocks(xp: ModuleType, lowest: Array) -> Array:
    blocks, steps = neighbours(xp, coarser(coarser(lowest, xp.fmin), xp.fmin), WINDOW), range(-WINDOW, WINDOW + 1)
    window = xp.stack([blocks(row, column) for row in steps for column in steps], axis=-1)
    floor = xp.sort(xp.fmin(window, np.float32(np.inf)), axis=-1)[:, :, CLUSTER]
    return lowest < finer(xp, xp.where(xp.isfinite(floor), floor - BELOW_BLOCKS, NOTHING), 4)
