"""Land without buildings that is easily taken for them: cliffs, and thickets with a smooth, closed top."""

import numpy as np

from lidar_dask.learning.network.scans import Scan
from training.towns.labels import GROUND, VEGETATION
from training.towns.layout import MARGIN
from training.towns.plants import Flora
from training.towns.scanner import fly_over
from training.towns.terrain import make_land, raise_hills, smooth_noise
from training.towns.world import Frame, World


def make_wilderness(seed: int, size: float, density: float) -> Scan:
    """As `make_town`."""
    extent = size + 2 * MARGIN
    world, centre = make_land(seed, extent), Frame(extent / 2, extent / 2, 0)
    raise_hills(world, world.spread(0.05, 0.8))
    flora, cover = Flora(world, world.uniform(0.3, 1)), world.choice([_cliffs, _thicket, _thicket])
    cover(world)
    if cover is _thicket and world.chance(0.5):
        flora.forest(centre, extent, extent)
    for _ in range(int(extent**2 * world.spread(0.0002, 0.008))):
        world.choice([flora.tree, flora.shrub, flora.shrub])(world.within(centre, extent, extent))
    scan = fly_over(world, size, MARGIN, density)
    return _with_later_returns(scan, world) if cover is _thicket and world.chance(0.7) else scan


def _with_later_returns(scan: Scan, world: World) -> Scan:
    """Some of the pulses that ended in the thicket go on, to an echo lower down in it or on the ground."""
    cells = tuple(((scan.xyz[:, :2] + MARGIN).T / world.cell + 0.5).astype(np.int32))
    heights = scan.xyz[:, 2] - world.terrain[cells]
    may_go_on = (scan.number_of_returns == 1) & (scan.classes == VEGETATION) & (heights > 2)
    rows = np.flatnonzero(may_go_on & (world.arrays.random(len(scan)) < world.uniform(0.1, 0.8)))
    scan.number_of_returns[rows] = 2
    later, reach_ground = scan.take(rows), world.arrays.random(len(rows)) < world.spread(0.01, 0.3)
    later.xyz[:, 2] -= np.where(reach_ground, heights[rows], world.arrays.uniform(0.6, heights[rows] - 0.3))
    later.return_number[:], later.classes[reach_ground] = 2, GROUND
    return Scan.joined([scan, later])


def _cliffs(world: World) -> None:
    edge = smooth_noise(world, world.uniform(60, 200)) + 0.08 * smooth_noise(world, 12)
    rise = np.clip(edge / world.spread(0.05, 0.8), 0, 1)
    rock = np.clip(1.5 - abs(edge), 0, 1)
    crags = abs(smooth_noise(world, 12)) * world.uniform(0.3, 2) + smooth_noise(world, 3) * world.uniform(0.05, 0.4)
    world.terrain += rise * world.spread(5, 45) + rock * crags
    world.herbs *= rock < 0.5
    world.taken |= (rise > 0) & (rise < 1)


def _thicket(world: World) -> None:
    height, crown = world.spread(1.2, 12), world.spread(3, 12)
    crowns = smooth_noise(world, crown) * crown * world.spread(0.015, 0.12) + smooth_noise(world, 40) * height / 5
    inside = np.clip((smooth_noise(world, 80) + world.uniform(0, 2.5)) * world.spread(2, 20), 0, 1)
    world.herbs = np.maximum(world.herbs, inside * (height + crowns)).astype(np.float32)
    world.herb_cover, world.herb_depth = 1 - world.spread(0.005, 0.2), world.spread(0.01, 0.4)
