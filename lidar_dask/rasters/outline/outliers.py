"""Keeps noise out of the search for the terrain, since one low point would drag every opening down with it.

A return from the forest floor also lies far below its neighbours, so depth alone proves nothing. What gives noise away
is a smooth surface above it, which a canopy is not, or that hardly anything nearby is at its level. Nothing is called
noise here. That is decided against the final surface, so a true point that is left out by mistake can still be ground.

Heights are float32 millimetres.
"""

import numpy as np

from ...engines.base import Array
from ..morphology import NOTHING, bends, coarser, count_around, count_in_square, count_of, dilate, erode, finer

PEERS = 2  # the radius within which a cell, a block or a square of 4 m looks for others at its level
SAME_DEPTH, LONE_CELLS = 400, 3  # a cell is lone if no more are this close to it in z, itself included
SAME_STOREY = 3000  # how close in z the peers of a block are
STRAY_BLOCKS, CLUSTER_BLOCKS = 2, 11  # the most peers of a stray, and of a cluster of noise
SAME_FLOOR, FLOOR_BLOCKS = 600, 4  # a forest floor has at least so many blocks this close in z
SHAFT_SQUARES, FEWEST_SQUARES = 3, 10  # the most squares as low as a shaft, and the fewest with points around it

FIRM_BEND, FIRM_LINES = 300, 2  # a firm block's second difference is less than this, along this many lines
NEAR, NEAR_FIRM = 1, 6  # a radius in blocks, and how many firm ones within it make a surface
WIDE, WIDE_FIRM = 5, 8
CLUSTER_DEPTH = 3000  # below all of the wide surface

LID_BEND, LID_LINES = 400, 3  # as for a firm block, but of the highest points
BARE = 300  # the most depth of a block in which nothing lies under the lid, beyond what its slope explains
LID, FEWEST_BARE = 3, 10  # a radius in blocks, and how many bare ones within it show that no light gets through
UNDER_LID = 2000

MARGIN = 1000  # what is no deeper below a surface is not an outlier


def without_outliers(lowest: Array, high: Array) -> tuple[Array, Array]:
    """Takes each cell's lowest z, and each block's highest.

    Returns each block's lowest z that is no outlier, and for each cell the z below which points are, or NaN.
    """
    low, is_lone = coarser(lowest, np.fmin), _peers(lowest, SAME_DEPTH) <= LONE_CELLS
    lid, bare = _opaque_lids(low, high)
    joined = np.fmax(coarser(np.where(is_lone, NOTHING, lowest), np.fmin), lid)
    over_lone, over_cluster = _firm_levels(np.where(np.isnan(joined), low, joined), high)
    # A thicket can be smooth underneath. But it has no bare blocks, and what gets through it agrees on a level.
    is_floor = (bare == 0) & (_peers(low, SAME_FLOOR) >= FLOOR_BLOCKS)
    over_lone = np.where(is_floor, NOTHING, over_lone)
    surface = np.fmax(finer(np.fmax(lid, over_cluster)), np.where(is_lone, finer(over_lone), NOTHING))
    low = np.fmax(coarser(np.where(lowest < surface - MARGIN, NOTHING, lowest), np.fmin), lid)

    has_company = (high > low) & (high < low + SAME_STOREY)  # within the block, as in a very small cloud
    is_stray = (_peers(low, SAME_STOREY) <= STRAY_BLOCKS) & ~has_company | _in_a_shaft(low)
    low = np.where(is_stray, NOTHING, low)
    return low, np.fmax(surface, finer(np.where(is_stray, erode(low, PEERS), NOTHING))) - MARGIN


def _peers(z: Array, within: int) -> Array:
    return count_in_square(z, PEERS, lambda others: np.abs(others - z) < within)


def _opaque_lids(low: Array, high: Array) -> tuple[Array, Array]:
    """The z of an open, smooth surface such as a field, in the blocks that have points far beneath it. And how many
    bare blocks each has around it."""
    is_smooth = count_of([bend < LID_BEND for bend in bends(high)]) >= LID_LINES
    relief = (dilate(high, 1) - erode(high, 1)) / 2
    underside = np.where(is_smooth, high - relief, NOTHING)
    bare = count_around(underside - low < BARE, LID)
    return np.where((bare >= FEWEST_BARE) & (underside - low > UNDER_LID), underside, NOTHING), bare


def _firm_levels(z: Array, high: Array) -> tuple[Array, Array]:
    """The lowest z of the firm surface around each block; and the same where it covers a cluster of noise."""
    is_small = _peers(z, SAME_STOREY) <= CLUSTER_BLOCKS
    is_firm = (count_of([bend < FIRM_BEND for bend in bends(z)]) >= FIRM_LINES) & ~is_small
    firm = np.where(is_firm, z, NOTHING)
    near, wide = (
        np.where(count_around(is_firm, radius) >= fewest, erode(firm, radius), NOTHING)
        for radius, fewest in ((NEAR, NEAR_FIRM), (WIDE, WIDE_FIRM))
    )
    is_cluster = is_small & (z < wide - CLUSTER_DEPTH) & (high > wide - MARGIN)  # a true hole is open to the sky
    return np.fmax(near, wide), np.where(is_cluster, wide, NOTHING)


def _in_a_shaft(low: Array) -> Array:
    """Whether each block is a storey below nearly all the squares around it, which are wide enough to hold ground."""
    squares = coarser(low, np.fmin)
    top = squares + SAME_STOREY
    is_shaft = count_in_square(squares, PEERS, lambda others: others < top) <= SHAFT_SQUARES
    is_shaft = is_shaft & (count_around(np.isfinite(squares), PEERS) >= FEWEST_SQUARES)
    return low < finer(np.where(is_shaft, top, NOTHING))
