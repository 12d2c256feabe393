"""The land: hills, banks, rock, channels and bridges."""

import math

import numpy as np
from scipy.ndimage import gaussian_filter

from training.towns import objects
from training.towns.scan import BRIDGE, OTHER
from training.towns.world import SCREEN, Frame, Material, World

CELL = 0.5


def smooth_noise(world: World, wavelength: float) -> np.ndarray:
    """A raster of noise with a deviation of about 1, and bumps about `wavelength` metres across."""
    position = np.arange(len(world.terrain), dtype=np.float32) * (4 * world.cell / wavelength)
    knots = (
        gaussian_filter(world.arrays.normal(size=(int(position[-1]) + 5,) * 2), 1, mode="wrap").astype(np.float32) * 4
    )
    index, t = position.astype(int), (position % 1)[:, None]
    weights = (1 - t) ** 2 / 2, 0.5 + t - t**2, t**2 / 2  # of a quadratic B-spline
    for _ in "xy":
        knots = np.ascontiguousarray(np.sum([w * knots[index + k] for k, w in enumerate(weights)], axis=0).T)
    return knots


def make_land(seed: int, extent: float) -> World:
    """A level, empty, square world."""
    return World(seed, np.zeros((int(extent / CELL) + 3,) * 2, np.float32), CELL)


def raise_hills(world: World, slope: float) -> None:
    axis = np.arange(len(world.terrain), dtype=np.float32) * world.cell
    heading, wavelength = world.uniform(0, math.tau), world.uniform(120, 400)
    z = slope * (axis[:, None] * math.cos(heading) + axis * math.sin(heading))
    z += smooth_noise(world, wavelength) * (slope * wavelength / 7) + smooth_noise(world, 25) * (0.04 + slope * 0.7)
    if slope > 0.08 and world.chance(0.4):  # terraces, with banks or retaining walls between them
        step, riser = world.uniform(1.2, 3.5), world.uniform(0.05, 0.4)
        z = np.where(smooth_noise(world, 150) > 0, step * (z // step + np.minimum(z / step % 1 / riser, 1)), z)
    if slope > 0.15 and world.chance(0.4):  # outcrops of bare rock
        rock = np.clip(smooth_noise(world, 60) * 3 - 3, 0, 1)
        z += rock * (world.uniform(1, 7) + abs(smooth_noise(world, 10)) * 1.5 + smooth_noise(world, 3) * 0.25)
        world.taken |= rock > 0.3
    world.terrain = z + smooth_noise(world, 3) * world.spread(0.005, 0.04)
    world.herbs = np.maximum(smooth_noise(world, 20) - world.uniform(0, 1.5), 0) * world.spread(0.05, 0.4)


def level(world: World, frame: Frame, length: float, width: float, bank: float) -> None:
    """Cut and fill a platform, which a bank of the given width joins to the land around."""
    i, j = world.cells(frame, length + 2 * bank, width + 2 * bank)
    if not len(i):
        return
    x, y, cos, sin = (
        i * world.cell - frame.x,
        j * world.cell - frame.y,
        math.cos(frame.heading),
        math.sin(frame.heading),
    )
    outside = np.maximum(abs(x * cos + y * sin) - length / 2, abs(y * cos - x * sin) - width / 2)
    weight = np.clip(1 - outside / bank, 0, 1) * ~world.taken[i, j]
    world.terrain[i, j] += weight * (world.terrain[i, j].mean() - world.terrain[i, j])
    world.herbs[i, j] *= 1 - weight


def earthwork(world: World, frame: Frame, length: float, width: float, height: float, bank: float) -> None:
    """Raise an embankment, or with a negative height dig a ditch."""
    i, j = world.cells(frame, length, width + 2 * bank)
    v = (j * world.cell - frame.y) * math.cos(frame.heading) - (i * world.cell - frame.x) * math.sin(frame.heading)
    world.terrain[i, j] += height * np.clip(1 - (abs(v) - width / 2) / bank, 0, 1)
    world.taken[world.cells(frame, length, width + bank)] = True


def bridge(world: World, frame: Frame, length: float) -> None:
    start, end = (world.grounded(frame.at(side * length / 2, 0)).z for side in (-1, 1))
    deck, width, slope = frame._replace(z=(start + end) / 2 + 0.1), world.spread(3, 16), (end - start) / length
    world.beam(deck, length, width, 0.7, slope, Material(BRIDGE))
    for side in (-1, 1):
        world.beam(deck.at(0, side * width / 2, up=1), length, 0.2, 1, slope, Material(OTHER, SCREEN, 0.5))


def channel(world: World, frame: Frame, length: float, width: float, wet: bool) -> None:
    """A canal with boats, or a cutting with a road or a railway, and bridges over it."""
    bank = world.choice([0.3, 0.3, 3.0])
    earthwork(world, frame, length, width, -world.uniform(1, 3) if wet else -world.uniform(4.5, 7), bank)
    bed = world.cells(frame, length, width)
    world.herbs[bed] = 0
    if wet and len(bed[0]):
        world.water[bed], world.terrain[bed] = True, world.terrain[bed].min()
        for _ in range(int(length * world.uniform(0, 0.05))):
            mooring = frame.at(world.uniform(-0.5, 0.5) * length, world.choice([-1, 1]) * (width / 2 - 2.5))
            objects.boat(world, world.grounded(mooring))
    elif not wet:
        objects.train(world, world.within(frame, length / 2, width - 3))
    for _ in range(int(length / 150) + 1):
        bridge(world, world.within(frame, 0.7 * length, 0).at(0, 0, objects.QUARTER), width + 2 * bank + 2)
