"""Whole towns: a turned grid of streets, and a use for each block."""

import math
from collections.abc import Callable, Iterator

from lidar_dask.learning.network.scans import Scan
from training.towns import buildings, objects, terrain
from training.towns.objects import QUARTER
from training.towns.plants import Flora
from training.towns.scanner import fly_over
from training.towns.world import Frame, World

MARGIN = 8.0  # the world is this much wider on each side than the scan, as slanting pulses cross the edge


class Block:
    """The land between four streets, with one method for each use."""

    def __init__(self, flora: Flora, frame: Frame, length: float, width: float) -> None:
        self.world, self.flora, self.frame, self.length, self.width = flora.world, flora, frame, length, width

    def scatter(self, add: Callable[[Frame], None], per_hectare: float) -> None:
        expected = per_hectare * self.length * self.width / 1e4 * self.world.spread(0.3, 2)
        for _ in range(int(expected + self.world.uniform(0, 1))):
            spot = self.world.within(self.frame, self.length, self.width)
            add(spot.at(0, 0, self.world.choice([0, QUARTER])))

    def build(self, add: Callable[[World, Frame], None], per_hectare: float) -> None:
        self.scatter(lambda spot: add(self.world, spot), per_hectare)

    def edges(self, inset: float) -> Iterator[tuple[Frame, float]]:
        """Each side's middle, with v pointing into the block, and its length."""
        for turn in (0, 2, 1, 3):
            along, across = (self.width, self.length) if turn % 2 else (self.length, self.width)
            yield self.frame.at(0, 0, turn * QUARTER).at(0, inset - across / 2), along

    def boundary(self, frame: Frame, length: float) -> None:
        if self.world.chance(0.4):
            self.flora.hedge(frame, length)
        elif self.world.chance(0.6):
            objects.fence(self.world, frame, length)

    def gardens(self, lushness: float) -> None:
        self.build(objects.clutter, 30)
        self.scatter(self.flora.tree, 22 * lushness)
        self.scatter(self.flora.shrub, 60 * lushness)

    def car_park(self, frame: Frame) -> None:
        world = self.world
        add, bay, aisle = world.choice([(objects.car, 2.5, 8), (objects.car, 2.5, 8), (objects.lorry, 3.6, 22)])
        fullness = world.uniform(0.3, 0.95)
        for row in range(world.choice([1, 2, 4])):
            for i in range(world.choice([5, 10, 16])):
                if world.chance(fullness):
                    add(world, frame.at(row * aisle + world.uniform(-0.3, 0.3), i * bay))

    def old_town(self) -> None:
        world = self.world
        storeys = world.spread(1.6, 6)
        if world.chance(0.12):
            buildings.church(world, self.frame)
        for edge, length in self.edges(6):
            buildings.terrace(world, edge.at(0, 0, world.uniform(-0.03, 0.03)), length, storeys)
        self.build(lambda _, spot: buildings.terrace(world, spot, world.uniform(8, 25), 0.6 * storeys + 0.5), 50)
        self.build(buildings.house, 25)
        self.build(buildings.shed, 120)
        self.scatter(lambda spot: self.boundary(spot, world.uniform(5, 18)), 30)
        self.gardens(world.spread(0.7, 5))

    def suburb(self) -> None:
        world = self.world
        frontage, pitch, askew = world.uniform(14, 30), world.uniform(0.3, 1.2), world.choice([0.02, 0.02, 0.4])
        for edge, length in list(self.edges(0))[:2]:
            if world.chance(0.2):
                buildings.terrace(world, edge.at(0, 10), length - 6, world.uniform(1.2, 2.4))
            count = max(int(length / frontage), 1)
            for i in range(count):
                lot = edge.at(((i + 0.5) / count - 0.5) * length, 0)
                spot = lot.at(0, world.uniform(9, 14), world.choice([0, 0, QUARTER]) + world.uniform(-askew, askew))
                if world.chance(0.4):
                    terrain.level(world, spot, 16, 13, world.uniform(0.5, 3))
                buildings.house(world, spot, pitch)
                objects.car(world, lot.at(world.uniform(-7, 7), 3.5, QUARTER))
                self.boundary(lot.at(length / count / 2, self.width / 4, QUARTER), self.width / 2)
                self.boundary(lot.at(0, 0.8), length / count - 4)
        self.boundary(self.frame, self.length)
        self.build(buildings.shed, 16)
        self.gardens(world.spread(0.8, 3))

    def estate(self) -> None:
        self.build(buildings.flats, 14)
        self.build(buildings.shed, 2)
        self.build(buildings.hall, 2)
        self.scatter(self.car_park, 1.5)
        self.scatter(lambda spot: self.boundary(spot, 25), 4)
        self.build(objects.crane, 0.1)
        self.gardens(self.world.spread(0.5, 2.5))

    def industry(self) -> None:
        world = self.world
        terrain.level(world, self.frame, self.length - 8, self.width - 8, 4)
        length, width = (min(side * world.uniform(0.4, 0.85), 220) for side in (self.length, self.width))
        buildings.hall(world, world.within(self.frame, self.length - length - 6, self.width - width - 6), length, width)
        for add, per_hectare in (buildings.hall, 3), (buildings.tank, 0.6), (buildings.shed, 1), (objects.stacks, 3):
            self.build(add, per_hectare)
        self.scatter(self.car_park, 2.5)
        self.build(objects.lorry, 4)
        self.build(objects.crane, 0.05)
        for edge, side in self.edges(0.8):
            self.boundary(edge, side)
        self.gardens(0.2)

    def farm(self) -> None:
        world = self.world
        buildings.hall(world, self.frame, world.uniform(18, 60), world.spread(9, 35))
        for add in (buildings.house, buildings.hall, buildings.shed, objects.stacks, objects.lorry, objects.car) * 2:
            add(world, world.within(self.frame, 70, 60))
        self.build(buildings.tank, 0.3)
        self.gardens(0.6)

    def village(self) -> None:
        world, pitch = self.world, self.world.uniform(0.3, 1)
        self.build(lambda _, spot: buildings.terrace(world, spot, world.uniform(12, 35), world.uniform(1.5, 3)), 9)
        self.scatter(lambda spot: buildings.house(world, spot.at(0, 0, world.uniform(-0.4, 0.4)), pitch), 40)
        self.build(buildings.church, 0.2)
        self.build(buildings.shed, 10)
        self.build(objects.car, 8)
        self.scatter(lambda spot: self.boundary(spot, 20), 12)
        self.gardens(1.8)

    def field(self) -> None:
        world = self.world
        if world.chance(0.25):
            self.flora.rows(self.frame, min(self.length - 6, 90), min(self.width - 6, 70))
        else:
            crop = world.cells(self.frame, self.length - 6, self.width - 6)
            world.herbs[crop] = world.choice([0.05, 0.1, 0.5, 0.9, 2.3]) * world.arrays.uniform(0.8, 1.1, len(crop[0]))
        for edge, length in self.edges(2):
            if world.chance(0.3):
                terrain.earthwork(world, edge, length, 0.8, world.choice([-1.2, -0.6, 1.0]), 1.3)
            else:
                self.boundary(edge, length)
        self.scatter(self.flora.tree, 2)

    def forest(self) -> None:
        self.build(buildings.house, 0.4)
        self.flora.forest(self.frame, self.length, self.width)

    def streets(self, street: float, built_up: bool) -> None:
        """Park cars and stand lamps and trees along two of the sides, then pave them."""
        world = self.world
        for edge, length in list(self.edges(0))[::2]:
            parked, avenue = world.choice([0.05, 0.3, 0.8]) * built_up, world.chance(0.25) * world.uniform(6, 18)
            for i in range(int(length / 5.8)):
                spot = edge.at(i * 5.8 - length / 2, 0)
                if world.chance(parked):
                    objects.car(world, spot.at(0, -2.2))
                if world.chance(0.06):
                    (objects.lorry if world.chance(0.2) else objects.car)(world, spot.at(0, -street / 2 - 0.5))
                if i % 5 == 0 and built_up:
                    objects.lamp(world, spot.at(0, -0.5))
                elif avenue and i % 2:
                    self.flora.tree(spot.at(0, -0.8), avenue * world.uniform(0.85, 1.15))
            road = world.cells(edge.at(0, -street / 2), length + street, street - 2)
            world.terrain[road] -= 0.12 * ~world.water[road]
            world.herbs[road], world.taken[road] = 0, True


# For each kind of place: the ranges of its slope, its blocks' length and its streets' width, and its blocks' uses.
PLACES = [
    ((0.002, 0.12), (45, 100), (4, 12), [Block.old_town] * 8 + [Block.estate]),
    ((0.002, 0.05), (45, 100), (6, 16), [Block.old_town] * 4 + [Block.estate, Block.suburb, Block.industry]),
    ((0.004, 0.2), (60, 130), (7, 12), [Block.suburb] * 7 + [Block.forest, Block.estate, Block.field]),
    ((0.004, 0.3), (60, 130), (6, 10), [Block.suburb] * 3 + [Block.village, Block.forest]),
    ((0.003, 0.15), (70, 140), (10, 20), [Block.estate] * 5 + [Block.suburb, Block.old_town, Block.industry]),
    ((0.002, 0.04), (80, 300), (10, 18), [Block.industry] * 7 + [Block.field, Block.forest]),
    ((0.002, 0.12), (80, 160), (4, 7), [Block.farm] * 3 + [Block.field, Block.field, Block.forest, Block.village]),
    ((0.18, 0.65), (50, 100), (4, 6), [Block.village] * 3 + [Block.forest, Block.forest, Block.field]),
]


def _intervals(world: World, reach: float, lengths: tuple[float, float], street: float) -> list[tuple[float, float]]:
    """The middle and length of each block along one axis."""
    start, found = -reach - world.uniform(0, lengths[0]), []
    while start < reach:
        length = world.uniform(*lengths)
        found.append((start + length / 2, length))
        start += length + street
    return found


def make_town(seed: int, size: float, density: float) -> Scan:
    """Scan a made-up square of `size` metres at about `density` pulses/m². Its corner is at the origin.

    The seed modulo 8 picks the kind of place from `PLACES`. The few echoes from water are of class 0.
    """
    if not (size > 0 and density > 0):
        raise ValueError(f"size and density must be positive, not {size} and {density}")
    extent = size + 2 * MARGIN
    world = terrain.make_land(seed, extent)
    slopes, lengths, streets, uses = PLACES[seed % len(PLACES)]
    slope, street, flora = world.spread(*slopes), world.uniform(*streets), Flora(world)
    terrain.raise_hills(world, slope)
    centre = Frame(extent / 2, extent / 2, world.uniform(0, math.tau))
    columns = _intervals(world, 0.71 * extent, lengths, street)
    rows = _intervals(world, 0.71 * extent, (0.7 * lengths[0], 0.65 * lengths[1]), street)
    if len(rows) > 2 and slope < 0.06 and world.chance(0.35):  # a channel or an embankment splits a row
        v, width = rows.pop(len(rows) // 2)
        line, breadth = centre.at(0, v), world.uniform(7, 0.5 * min(width, 50))
        if world.chance(0.25):
            terrain.earthwork(world, line, 1.5 * extent, breadth, world.uniform(2, 6), 6)
            objects.train(world, world.within(line, extent / 2, 3))
        else:
            terrain.channel(world, line, 1.5 * extent, breadth, wet=slope < 0.015)
        rows += [(v + side * (width + breadth + 8) / 4, (width - breadth - 8) / 2) for side in (-1, 1)]
    for v, width in rows:
        for u, length in columns:
            frame = centre.at(u, v)
            if max(abs(frame.x - centre.x), abs(frame.y - centre.y)) < (extent + math.hypot(length, width)) / 2:
                block, use = Block(flora, frame, length, width), world.choice(uses)
                block.streets(street, built_up=use not in (Block.field, Block.forest, Block.farm))
                if width > 20:
                    use(block)
                else:
                    block.gardens(2)
    if world.chance(0.15):
        objects.power_line(world, world.within(centre, size, size).at(0, 0, world.uniform(0, math.pi)), 1.5 * extent)
    return fly_over(world, size, MARGIN, density)
