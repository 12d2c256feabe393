"""The ground filter's view from afar: what is terrain and what stands on it, to the nearest block of 2 m.

Heights are float32 millimetres.
"""

from dataclasses import dataclass

import numpy as np

from ...engines.base import Array
from ..cells import BLOCK, CELL, Cloud, as_floats
from ..morphology import NOTHING, any_around, coarser, dilate, erode, finer
from ..rock import near_crags
from .outliers import without_outliers
from .walls import find_terrain
from .wide_roofs import find_wide_roofs

ABOVE_TERRAIN = 700  # how far a cell of ground may be above the terrain blocks around it, beside an object
AMID_TERRAIN = 2000  # the same, with no object near. Shallow noise may have lowered the blocks
UNDER_DECK = 500  # a cell that is no lower than this is a part of the deck


@dataclass(frozen=True)
class Outline:
    """Rasters of the cloud's near cells."""

    bottom: Array  # points below it are outliers. NaN in most cells
    ceiling: Array  # a cell's floor must be below it to be terrain. NaN amid objects
    deck: Array  # a cell whose floor is above it is a deck or a wide roof, however well it continues the ground
    beneath: Array  # a rough terrain, also under objects. NaN far from all points but strays
    may_be_rock: Array


def find_outline(cloud: Cloud) -> Outline:
    near, middle, far = cloud
    cells, blocks = near.extent.within(middle.extent, CELL), near.extent.within(middle.extent, BLOCK)
    middle_blocks = middle.extent.within(far.extent, BLOCK)
    lowest, highest, far_lowest = (as_floats(z) for z in (middle.lowest, middle.highest, far.lowest))
    lowest[cells], highest[cells] = as_floats(near.lowest), as_floats(near.highest)
    far_lowest[middle_blocks] = coarser(lowest, np.fmin)

    roofs = find_wide_roofs(far_lowest)
    is_roof, far_beneath = roofs.is_roof[middle_blocks], roofs.beneath[middle_blocks]
    high = coarser(highest, np.fmax)
    low, bottom = without_outliers(lowest, high)
    terrain = find_terrain(np.where(is_roof, far_beneath, low))  # what is left of a wide roof is then narrow

    z = np.where(is_roof, NOTHING, terrain.z)
    is_amid = ~any_around(np.isnan(z), 1)
    around: Array = np.where(np.isnan(z), erode(z, 1), dilate(z, 1))  # a block at a wall holds roof as well
    ceiling = around + np.where(is_amid, np.float32(AMID_TERRAIN), np.float32(ABOVE_TERRAIN))
    deck_z: Array = np.where(is_roof, low, terrain.deck)
    deck = deck_z - UNDER_DECK
    beneath = np.where(is_roof | np.isnan(terrain.beneath), far_beneath, terrain.beneath)
    may_be_rock = near_crags(low, high)
    return Outline(bottom[cells], *(finer(raster[blocks]) for raster in (ceiling, deck, beneath, may_be_rock)))
