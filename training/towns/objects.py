"""Things of class 1: vehicles, street furniture, fences, stacks and lines."""

import math

from training.towns.labels import OTHER, OTHER_OR_PLANT
from training.towns.world import HEDGE, SCREEN, Frame, Material, World, round_sides

PLAIN = Material(OTHER)
MESH = Material(OTHER, SCREEN, 0.4, stopping=0.25)
LATTICE = Material(OTHER, HEDGE, 0.15, stopping=0.2)  # steelwork scatters echoes as bare twigs do
QUARTER = math.pi / 2


def car(world: World, frame: Frame) -> None:
    """A car, or sometimes a van."""
    van = world.chance(0.15)
    length, width = (world.uniform(4.8, 6.8), 2.0) if van else (world.uniform(3.6, 5), 1.8)
    if not world.claim(frame, length - 0.5, width - 0.4, 1.5):
        return
    plot, height = world.grounded(frame), world.uniform(1.9, 2.7) if van else world.uniform(1.35, 1.8)
    paint = Material(OTHER, echoes=world.choice([1, 1, 0.9, 0.4]), roughness=0.06)
    world.add(plot, length, width, 0.25, 0.95, paint, [(0.15, 0, 1, 0.75 + 0.075 * length)])
    back = world.uniform(0.7, 3) + 6 * van
    cabin = [(0.7, 0, 1, 0.35 * length + 0.3 + 0.5 * van), (-back, 0, 1, 0.9 + back * length / 2)]
    world.add(
        plot, length, width, 0.9, height, paint, cabin + [(0, side * 4, 1, 1.2 + 2 * width + van) for side in (-1, 1)]
    )


def lorry(world: World, frame: Frame) -> None:
    """A lorry, a bus, or a stack of containers."""
    length = world.choice([6.1, 8, 12.2, 13.6])
    if not world.claim(frame, length + 2, 2.5, 1.5):
        return
    plot = world.grounded(frame)
    if world.chance(0.3):
        world.add(plot, length, 2.45, 0, 2.6 * world.choice([1, 1, 1, 2, 3]), PLAIN)
        return
    world.add(plot, length, 2.55, 0.8, world.choice([1.4, 3, 3.3, 4, 4]), PLAIN)
    if world.chance(0.6):
        world.add(plot.at(length / 2 + 1.4, 0), 2.1, 2.4, 0.5, world.uniform(2.6, 3.7), PLAIN)


def train(world: World, frame: Frame) -> None:
    length, height = world.uniform(14, 26), world.uniform(3, 4.3)
    roof = [(0, side * 0.6, 1, height + 0.45) for side in (-1, 1)]
    for i in range(world.choice([2, 4, 7])):
        world.add(world.grounded(frame.at(i * (length + 0.8), 0)), length, 2.9, 0.6, height, PLAIN, roof)


def boat(world: World, frame: Frame) -> None:
    length = world.spread(4, 22)
    width, deck = 1.2 + 0.16 * length, world.uniform(0.4, 1.2)
    world.add(frame, length, width, 0, deck, PLAIN._replace(roughness=0.3), [(0.5, s, 0, length / 4) for s in (-1, 1)])
    if length > 7:
        world.add(frame.at(-length / 8, 0), length * world.uniform(0.2, 0.5), 0.7 * width, 0, deck + 1.2, PLAIN)


def lamp(world: World, frame: Frame) -> None:
    if not world.is_free(frame):
        return
    plot, height = world.grounded(frame), world.uniform(3, 11)
    world.add(plot, 0.25, 0.25, 0, height, MESH._replace(echoes=0.8))
    world.add(plot.at(0, 0.6), 0.4, world.uniform(0.5, 2), height - 0.2, height, MESH._replace(echoes=0.9))


def clutter(world: World, frame: Frame) -> None:
    """A table, bin, woodpile or parasol."""
    if not world.is_free(frame):
        return
    plot = world.grounded(frame)
    if world.chance(0.15):
        world.add(plot.at(0, 0, up=2.1), 3, 3, 0, 0.6, PLAIN, round_sides(world.uniform(1, 1.5), 3, 8))
    else:
        material = PLAIN._replace(roughness=world.uniform(0, 0.4))
        world.add(plot, world.spread(0.6, 3), world.spread(0.5, 1.5), 0, world.uniform(0.5, 1.4), material)


def stacks(world: World, frame: Frame) -> None:
    """Rows of pallets, timber or bales."""
    length, width, height = world.spread(1.2, 6), world.uniform(1, 2.4), world.uniform(1, 3.5)
    for i in range(world.choice([2, 4, 8])):
        for j in range(world.choice([1, 2, 4])):
            if plot := world.claim(frame.at(j * (length + 0.6), i * (width + 0.5)), length, width, 1):
                world.add(plot, length, width, -1, height * world.uniform(0.4, 1), PLAIN._replace(roughness=0.15))


def fence(world: World, frame: Frame, length: float) -> None:
    """Surveys disagree on whether one is vegetation, so the real ones are left to decide that."""
    width, material = world.choice([(0.08, PLAIN), (0.15, MESH), (0.25, PLAIN), (0.45, PLAIN)])
    world.strip(frame, length, width, world.uniform(0.8, 2.2), material._replace(label=OTHER_OR_PLANT))


def crane(world: World, frame: Frame) -> None:
    plot, height, jib = world.grounded(frame), world.uniform(20, 50), world.uniform(30, 60)
    world.add(plot, 1.8, 1.8, 0, height + 5, LATTICE)
    world.add(plot.at(0.3 * jib, 0), jib, 1.3, height, height + 1.5, LATTICE._replace(echoes=1))
    world.add(plot.at(-0.17 * jib, 0), 3, 1.6, height - 2, height + 1, PLAIN)


def power_line(world: World, frame: Frame, length: float) -> None:
    """Sagging wires, on pylons or on poles."""
    high = world.chance(0.5)
    height, span, arm = (world.uniform(25, 45), 160, 6.0) if high else (world.uniform(8, 12), 40, 0.7)
    levels = (0, -5, -10)[: world.choice([1, 2, 3])] if high else (0,)
    wire, piece = Material(OTHER, SCREEN, world.uniform(0.3, 0.9), stopping=0.1), span / 8
    for i in range(int(length / span) + 1):
        start, end = (world.grounded(frame.at((i + k) * span - length / 2, 0)) for k in (0, 1))
        tapered = round_sides(arm * 0.6, arm * 0.5 / height, 4)
        world.add(start, 1.2 * arm, 1.2 * arm, 0, height + 0.5 * arm, LATTICE, tapered)
        sagging = [start.z + (end.z - start.z) * k / 8 + height - span * 0.12 * k / 8 * (1 - k / 8) for k in range(9)]
        for level in levels:
            world.add(start, 0.2 * arm, 2.2 * arm, height + level, height + level + 0.15 * arm, MESH)
            for k in range(8):
                for v in (-arm, arm):
                    middle = start.at((k + 0.5) * piece, v)._replace(z=(sagging[k] + sagging[k + 1]) / 2 + level)
                    world.beam(middle, piece, 0.2, 0.05, (sagging[k + 1] - sagging[k]) / piece, wire)
