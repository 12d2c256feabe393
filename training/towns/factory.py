"""One wide hall among its car parks. From the middle of its roof the network sees no edge, and no ground."""

import math

from lidar_dask.learning.network.scans import Scan
from training.towns import buildings
from training.towns.layout import MARGIN, Block
from training.towns.plants import Flora
from training.towns.scanner import fly_over
from training.towns.terrain import make_land, raise_hills
from training.towns.world import Frame


def make_factory(seed: int, size: float, density: float) -> Scan:
    """As `make_town`."""
    extent = size + 2 * MARGIN
    world = make_land(seed, extent)
    raise_hills(world, world.spread(0.001, 0.008))
    centre = Frame(extent / 2, extent / 2, world.uniform(0, math.tau))
    length, width = world.uniform(0.6, 0.8) * size, world.uniform(0.45, 0.65) * size
    if plot := world.claim(centre, length, width):
        style, eaves = world.choice(["flat", "gable", "gable", "hip"]), world.spread(3, 16)
        buildings.wing(world, plot, length, width, eaves, style, world.spread(0.005, 0.12), material=buildings.MASONRY)
    block = Block(Flora(world), centre, 1.2 * extent, 1.2 * extent)
    block.scatter(block.car_park, 4)
    block.gardens(0.3)
    return fly_over(world, size, MARGIN, density)
