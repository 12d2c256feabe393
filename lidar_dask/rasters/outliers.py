"""Keeps noise out of the search for the terrain, since one low point would drag every opening down with it.

A return from the forest floor also lies far below its neighbours, so depth alone proves nothing. What gives noise away
is a firm surface above it: a smooth one, which a canopy is not. Nothing is called noise here. That is decided against
the final surface (`noise.py`), so a true point that is left out by mistake can still be ground.

Heights are float32 millimetres.
"""

from itertools import product
from types import ModuleType

import numpy as np

from ..engines.base import Array
from .morphology import NOTHING, bends, coarser, count_around, count_of, dilate, erode, finer, neighbours

PEERS = 2  # the radius within which a cell or a block looks for others at its level
SAME_DEPTH = 400  # how close in z a cell's peers are
FEWEST_PEERS = 3  # a cell with fewer is lone
SAME_STOREY = 3000  # how close in z a block's peers are
FEWEST_BLOCKS = 2  # a block with fewer peers is a stray
CLUSTER_BLOCKS = 10  # one with more is too large for a cluster of noise

FIRM_BEND, FIRM_LINES = 300, 2  # a firm block's second difference is less than this, along this many of the LINES
NEAR, NEAR_FIRM = 1, 4  # a radius in blocks, and how many firm ones within it make a surface
WIDE, WIDE_FIRM = 5, 8
LONE_DEPTH, CLUSTER_DEPTH = 1000, 3000  # below all of that surface

LID_BEND, LID_LINES = 400, 3  # as for a firm block, but of the highest points
BARE = 300  # the most depth of a block in which nothing lies under the lid, beyond what its slope explains
LID, FEWEST_BARE = 3, 10  # a radius in blocks, and how many bare ones within it show that no light gets through
UNDER_LID = 2000

MARGIN = 1000  # below the surface, from which a cell's other points count again


def without_outliers(xp: ModuleType, lowest: Array, high: Array) -> tuple[Array, Array]:
    """From each cell's lowest z and each block's highest: each block's lowest z that is no outlier, and a raster of
    cells with the z below which their points are left out. That is NaN in most."""
    is_lone = _peers(xp, lowest, SAME_DEPTH) < FEWEST_PEERS
    lid = _opaque_lids(xp, coarser(lowest, xp.fmin), high)
    joined = xp.fmax(coarser(xp.where(is_lone, NOTHING, lowest), xp.fmin), lid)
    rough = xp.where(xp.isnan(joined), coarser(lowest, xp.fmin), joined)  # a sparse survey has only lone cells
    peers = _peers(xp, rough, SAME_STOREY)
    is_firm = (count_of([bend < FIRM_BEND for bend in bends(xp, rough)]) >= FIRM_LINES) & (peers > CLUSTER_BLOCKS)
    near, wide = (_firm_level(xp, rough, is_firm, *window) for window in ((NEAR, NEAR_FIRM), (WIDE, WIDE_FIRM)))
    level = xp.fmax(near, wide)
    is_cluster = (peers <= CLUSTER_BLOCKS) & (rough < wide - CLUSTER_DEPTH) & (high > wide - MARGIN)
    bottom = xp.fmax(lid, xp.where(is_cluster, wide, NOTHING)) - MARGIN
    bottom = xp.fmax(finer(xp, bottom), xp.where(is_lone, finer(xp, level - LONE_DEPTH), NOTHING))
    low = xp.fmax(coarser(xp.where(lowest < bottom, NOTHING, lowest), xp.fmin), lid)
    is_stray = _peers(xp, low, SAME_STOREY) < FEWEST_BLOCKS
    bottom = xp.fmax(
        bottom, finer(xp, xp.where(is_stray, erode(xp, xp.where(is_stray, NOTHING, low), PEERS) - MARGIN, NOTHING))
    )
    return xp.where(is_stray, NOTHING, low), bottom


def _peers(xp: ModuleType, z: Array, within: int) -> Array:
    """How many others around each cell or block are that close to it in z."""
    at, count = neighbours(xp, z, PEERS), xp.zeros(z.shape, np.uint8)
    for step in product(range(-PEERS, PEERS + 1), repeat=2):
        if any(step):
            count = count + (xp.abs(at(*step) - z) < within)
    return count


def _opaque_lids(xp: ModuleType, low: Array, high: Array) -> Array:
    """The z of an open, smooth surface such as a field, in the blocks that have points far beneath it."""
    is_smooth = count_of([bend < LID_BEND for bend in bends(xp, high)]) >= LID_LINES
    relief = (dilate(xp, high, 1) - erode(xp, high, 1)) / 2
    underside = xp.where(is_smooth, high - relief, NOTHING)
    is_opaque = count_around(xp, underside - low < BARE, LID) >= FEWEST_BARE
    return xp.where(is_opaque & (underside - low > UNDER_LID), underside, NOTHING)


def _firm_level(xp: ModuleType, z: Array, is_firm: Array, radius: int, fewest: int) -> Array:
    """The lowest firm block around each, if there are enough of them."""
    return xp.where(
        count_around(xp, is_firm, radius) >= fewest, erode(xp, xp.where(is_firm, z, NOTHING), radius), NOTHING
    )
