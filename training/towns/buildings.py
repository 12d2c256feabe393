"""Buildings. A function that is named for a kind of building adds one at its frame, if there is room."""

import math

from training.towns.labels import BUILDING, UNKNOWN
from training.towns.world import HEDGE, SCREEN, Frame, Material, Plane, World, round_sides

MASONRY = Material(BUILDING)
RAILING = Material(BUILDING, SCREEN, 0.5)
FOOTING = -12.0  # walls reach this far down, to meet any slope
QUARTER = math.pi / 2


def _roofing(world: World) -> Material:
    if world.chance(0.03):
        return _glass(world)
    echoes = world.uniform(0.1, 0.7) if world.chance(0.07) else 1.0  # slate and wet bitumen lose pulses
    return Material(BUILDING, echoes=echoes, roughness=world.choice([0, 0, 0.05, 0.1, 0.15]))


def _glass(world: World) -> Material:
    return Material(BUILDING, SCREEN, min(world.uniform(0.35, 1.3), 1), stopping=world.spread(0.15, 1.5))


def _roof_planes(style: str, length: float, width: float, eaves: float, pitch: float) -> list[Plane]:
    def both_sides(slope: float, at_wall: float) -> list[Plane]:
        return [(0, side * slope, 1, at_wall + slope * width / 2) for side in (-1, 1)]

    def both_ends(slope: float, at_wall: float) -> list[Plane]:
        return [(side * slope, 0, 1, at_wall + slope * length / 2) for side in (-1, 1)]

    match style:
        case "gable":
            return both_sides(pitch, eaves)
        case "hip":
            return both_sides(pitch, eaves) + both_ends(pitch, eaves)
        case "half-hip":
            return both_sides(pitch, eaves) + both_ends(pitch, eaves + pitch * width / 4)
        case "mansard":
            return both_sides(2.5, eaves) + both_sides(0.25, eaves + 2.6) + both_ends(2.5, eaves + pitch)
        case "barrel":  # tangents to a parabola
            return [(0, pitch * t / 5, 1, eaves + pitch * width / 4 * (1 + (t / 5) ** 2)) for t in range(-5, 6)]
        case "shed":
            return [(0, pitch / 3, 1, eaves + pitch * width / 6)]
    return [(0, min(0.015, 0.6 / width), 1, eaves)]  # a flat roof has a slight fall


def _height(planes: list[Plane], u: float, v: float) -> float:
    return min(d - a * u - b * v for a, b, _, d in planes)


def wing(
    world: World,
    frame: Frame,
    length: float,
    width: float,
    eaves: float,
    style: str,
    pitch: float = 0.0,
    overhang: float = 0.0,
    material: Material | None = None,
) -> list[Plane]:
    """Add walls and a roof whose ridge runs along u, and return the roof's planes."""
    planes = _roof_planes(style, length, width, eaves, pitch)
    top = max(_height(planes, 0, 0), _height(planes, 0, -width / 2 - overhang))
    material = material or _roofing(world)
    if overhang:
        underside = _height(planes, 0, width / 2 + overhang) - 0.2
        world.add(frame, length + 2 * overhang, width + 2 * overhang, underside, top, material, planes)
        world.add(frame, length, width, FOOTING, underside, MASONRY)
    else:
        world.add(frame, length, width, FOOTING, top, material, planes)
    return planes


def _rim(world: World, frame: Frame, length: float, width: float, top: float, material: Material) -> None:
    for side in (-1, 1):
        world.add(frame.at(0, side * (width / 2 - 0.15)), length, 0.3, top - 1.5, top, material)
        world.add(frame.at(side * (length / 2 - 0.15), 0), 0.3, width, top - 1.5, top, material)


def _furnish_flat_roof(world: World, frame: Frame, length: float, width: float, roof: list[Plane]) -> None:
    """Add plant, vents, and rows of skylights or solar panels."""
    for _ in range(int(min(length * width * world.spread(0.002, 0.03) + world.uniform(0, 1.5), 90))):
        u, v = world.uniform(-0.4, 0.4) * length, world.uniform(-0.35, 0.35) * width
        sides, z = [world.spread(0.6, min(7, 0.3 * min(length, width) + 0.7)) for _ in "uv"], _height(roof, u, v)
        world.add(frame.at(u, v), sides[0], sides[1], z - 1, z + world.spread(0.4, 1.5 + min(sides) / 2), MASONRY)
    if world.chance(0.35) and min(length, width) > 6:
        spacing, tilt = world.choice([(1.8, 0.25), (2.5, 0.45), (9.0, 0.0), (14.0, 0.0)])
        material, run = Material(BUILDING, echoes=world.choice([1, 0.8, 0.3])), length * world.uniform(0.3, 0.85)
        for row in range(int(0.7 * width / spacing)):
            v = row * spacing - 0.35 * width
            world.beam(frame.at(0, v, QUARTER, _height(roof, 0, v) + 0.45), 1.3, run, 0.3, tilt, material)


def _furnish_pitched_roof(world: World, frame: Frame, length: float, width: float, roof: list[Plane]) -> None:
    """Add chimneys, dormers and solar panels."""
    for _ in range(world.choice([0, 1, 1, 2, 3])):
        u, v = world.uniform(-0.48, 0.48) * length, world.uniform(-0.3, 0.3) * width
        top = _height(roof, u, v) + world.uniform(0.7, 2.2)
        world.add(frame.at(u, v), world.uniform(0.4, 0.8), world.uniform(0.5, 1.5), top - 3, top, MASONRY)
    for side in (-1, 1):
        low, high = _height(roof, 0, side * 0.4 * width), _height(roof, 0, side * 0.1 * width)
        if high - low > 1.6 and world.chance(0.45):
            count, style = max(int(length / world.uniform(3, 7)), 1), world.choice(["flat", "gable", "hip"])
            breadth = min(world.uniform(1.2, 3.5), 0.5 * length / count)
            for i in range(count):
                dormer = frame.at(((i + 0.5) / count - 0.5) * 0.7 * length, side * 0.22 * width, QUARTER)
                wing(world, dormer, 0.38 * width, breadth, low + 1.4, style, 0.7, material=MASONRY)
        elif world.chance(0.12):
            panels = frame.at(0, side * 0.25 * width, -side * QUARTER, (low + high) / 2 + 0.15)
            glossy = Material(BUILDING, echoes=world.uniform(0.3, 1))
            world.beam(panels, 0.3 * width, 0.5 * length, 0.1, (high - low) / (0.3 * width), glossy)


def _furnished_wing(
    world: World, frame: Frame, length: float, width: float, eaves: float, style: str, pitch: float, overhang: float
) -> None:
    roof = wing(world, frame, length, width, eaves, style, pitch, overhang)
    (_furnish_flat_roof if style == "flat" else _furnish_pitched_roof)(world, frame, length, width, roof)
    if style == "flat" and world.chance(0.65):
        _rim(world, frame, length, width, eaves + world.uniform(0.2, 1.2), world.choice([MASONRY, MASONRY, RAILING]))


def _balconies(world: World, frame: Frame, length: float, width: float, eaves: float) -> None:
    count, depth = max(int(length / world.uniform(6, 25)), 1), world.uniform(1, 2.2)
    breadth = length / count * world.uniform(0.4, 1)
    for side in world.choice([(1,), (-1,), (-1, 1)]):
        for i in range(count):
            stack = frame.at(((i + 0.5) / count - 0.5) * length, side * (width + depth) / 2)
            for floor in range(1, int(eaves / 2.9)):
                world.add(stack, breadth, depth, 2.9 * floor - 0.2, 2.9 * floor, MASONRY)
                world.add(stack.at(0, side * depth / 2), breadth, 0.15, 2.9 * floor, 2.9 * floor + 1, RAILING)


def shed(world: World, frame: Frame) -> None:
    """A shed, garage, carport or garden greenhouse."""
    length, width, eaves = world.uniform(3, 8), world.uniform(2.4, 5.5), world.uniform(2.1, 3)
    if not (plot := world.claim(frame, length, width, 2.5)):
        return
    if world.chance(0.15):
        world.beam(plot.at(0, 0, up=eaves + 0.3), length, width, 0.2, world.uniform(0, 0.1), MASONRY)
    else:
        style, material = world.choice(["flat", "gable", "shed"]), _glass(world) if world.chance(0.08) else None
        wing(world, plot, length, width, eaves, style, world.uniform(0.2, 0.8), material=material)


def house(world: World, frame: Frame, pitch: float | None = None) -> None:
    """A detached house, with wings that make an L or a T, and lower extensions."""
    length, width = world.spread(8, 20), world.uniform(6, 11)
    if not (plot := world.claim(frame, length + 1, width + 1)):
        return
    pitch = (pitch or world.uniform(0.25, 1.2)) * world.uniform(0.85, 1.15)
    eaves, overhang = world.choice([2.7, 3, 4, 5.5, 6, 8.5]) + world.uniform(-0.2, 0.5), world.uniform(0.1, 1)
    style = world.choice(["gable"] * 5 + ["hip"] * 3 + ["half-hip", "flat", "flat", "shed", "mansard"])
    _furnished_wing(world, plot, length, width, eaves, style, pitch, overhang * (style not in ("flat", "mansard")))
    for _ in range(world.choice([0, 1, 1, 2, 3])):
        reach, breadth, side = world.uniform(2, 7), world.uniform(0.45, 0.9) * width, world.choice([-1, 1])
        u = world.choice([-1, 0, 1]) * (length - breadth) / 2
        tips = plot.at(u, side * (width / 2 + reach)), plot.at(side * (length / 2 + reach), 0)
        if not all(map(world.is_free, tips)):
            continue
        if world.chance(0.55):
            cross = plot.at(u, side * (width / 2 + reach) / 2, QUARTER)
            wing(world, cross, width / 2 + reach, breadth, eaves, style, pitch, overhang * (style != "mansard"))
        else:
            cross = world.choice(
                [plot.at(u, side * (width + reach) / 2, QUARTER), plot.at(side * (length + reach) / 2, 0)]
            )
            material = _glass(world) if world.chance(0.2) else None
            wing(world, cross, reach, breadth, 2.5, world.choice(["flat", "shed", "hip"]), 0.4, material=material)
        world.taken[world.cells(cross, reach, breadth)] = True
    if eaves > 5.8 and world.chance(0.4):
        _balconies(world, plot, length, width, eaves)


def terrace(world: World, frame: Frame, length: float | None = None, storeys: float | None = None) -> None:
    """A row of joined houses that face -v, with extensions at the back."""
    length, storeys = length or world.uniform(15, 60), storeys or world.uniform(1.5, 5)
    u, alike, steepest = -length / 2, world.chance(0.25), world.choice([0.5, 1.1, 1.6, 1.6])
    while u < length / 2 - 4:
        if u == -length / 2 or not alike:
            front, depth = world.spread(4, 6 + 2.5 * storeys), world.uniform(7, 14)
            eaves, pitch = max(2.9 * storeys * world.uniform(0.7, 1.3), 2.8), steepest * world.uniform(0.6, 1)
            style = world.choice(["gable"] * 5 + ["hip", "hip", "flat", "flat", "mansard", "half-hip"])
            gable_to_street = front < 8 and world.chance(0.55)
        if plot := world.claim(frame.at(u + front / 2, depth / 2 - 5), front - 1, depth - 1):
            if gable_to_street:
                _furnished_wing(world, plot.at(0, 0, QUARTER), depth, front, eaves, style, pitch, 0)
            else:
                _furnished_wing(world, plot, front, depth, eaves, style, min(pitch, 1.1), 0)
            reach, breadth = world.uniform(2.5, 9), front * world.uniform(0.45, 1)
            back = plot.at(world.choice([-1, 1]) * (front - breadth) / 2, (depth + reach) / 2, QUARTER)
            if world.chance(0.7) and world.claim(back, reach - 1, breadth - 1):
                style_behind = world.choice(["flat", "flat", "gable", "shed"])
                _furnished_wing(world, back, reach, breadth, world.uniform(2.6, eaves), style_behind, pitch, 0)
        u += front


def church(world: World, frame: Frame) -> None:
    length, width, eaves = world.uniform(22, 55), world.uniform(8, 14), world.uniform(8, 20)
    if not (plot := world.claim(frame, length + 4, 2 * width)):
        return
    pitch, side, height = world.uniform(0.8, 1.7), world.uniform(5, 9), eaves + world.uniform(10, 30)
    wing(world, plot, length, width, eaves, "half-hip", pitch)
    wing(world, plot, 0.8 * length, 1.8 * width, eaves / 2, "gable", 0.5)
    wing(world, plot.at(length / 5, 0, QUARTER), 2.2 * width, width, eaves, "gable", pitch)
    wing(world, plot.at(-length / 2, 0), side, side, height, "hip", world.uniform(0.5, 5))
    if world.chance(0.3):
        dome = [plane for t in (0.1, 0.6, 2) for plane in round_sides(width / 2 * math.hypot(1, t), t)]
        world.add(plot.at(length / 5, 0, up=eaves + pitch * width / 2), width, width, -6, width / 2, MASONRY, dome)


def flats(world: World, frame: Frame) -> None:
    """A block of flats, an office or a tower."""
    tower = world.chance(0.2)
    length, width = (
        (world.uniform(18, 40), world.uniform(16, 32)) if tower else (world.spread(18, 80), world.uniform(10, 20))
    )
    if not (plot := world.claim(frame, length + 3, width + 3, 9)):
        return
    eaves = world.spread(25, 100) if tower else world.spread(7, 28)
    style = "flat" if tower else world.choice(["flat", "flat", "flat", "hip", "gable", "mansard"])
    _furnished_wing(
        world, plot, length, width, eaves, style, world.uniform(0.3, 0.9), 0.6 * (style in ("hip", "gable"))
    )
    if world.chance(0.6):
        _balconies(world, plot, length, width, eaves)
    for step in range(world.choice([0, 1, 2, 3]) * (style == "flat")):
        share = 0.8 - 0.2 * step
        setback = plot.at(world.uniform(-0.1, 0.1) * length, 0)
        _furnished_wing(world, setback, share * length, (share + 0.05) * width, eaves + 3 * step + 3, "flat", 0, 0)
    reach, breadth = world.uniform(8, 30), world.uniform(10, 18)
    annex = plot.at(world.choice([-1, 1]) * (length - breadth) / 2, (width + reach) / 2, QUARTER)
    if world.chance(0.5) and world.claim(annex.at(1, 0), reach - 3, breadth):
        _furnished_wing(world, annex, reach, breadth, world.choice([eaves, 4, eaves / 2]), style, 0.5, 0)


def hall(world: World, frame: Frame, length: float | None = None, width: float | None = None) -> None:
    """A factory, store, barn or greenhouse."""
    length = length or world.spread(18, 110)
    width = width or length * world.uniform(0.3, 0.8)
    if not (plot := world.claim(frame, length, width, 6)):
        return
    style = world.choice(["flat"] * 4 + ["gable"] * 3 + ["barrel", "sawtooth", "greenhouse", "greenhouse"])
    eaves, material = world.spread(3.5, 9 + width / 12), _roofing(world)
    if style == "flat":
        _furnished_wing(world, plot, length, width, eaves, style, 0, 0)
    else:
        bay, pitch = world.spread(12, 120), world.spread(0.05, 0.45)
        if style == "sawtooth":
            style, bay, pitch = "shed", world.uniform(5, 10), world.uniform(0.8, 1.6)
        elif style == "greenhouse":
            style, bay, pitch = "gable", world.uniform(3.2, 12), world.uniform(0.35, 0.65)
            eaves, material = world.uniform(2.2, 6), _glass(world)
            crop = Material(UNKNOWN, HEDGE, world.spread(0.1, 2), 0.1, 0.6, world.uniform(-1, 1))
            world.add(plot, length - 1, width - 1, 0, eaves * world.uniform(0.3, 1), crop)
        elif style == "barrel":
            bay, pitch = world.uniform(10, 40), world.uniform(0.4, 1.2)
        count = max(round(width / bay), 1)
        for i in range(count):
            span = plot.at(0, ((i + 0.5) / count - 0.5) * width)
            roof = wing(world, span, length, width / count, eaves, style, min(pitch, 14 * count / width), 0, material)
            if width / count > 12:
                _furnish_flat_roof(world, span, length, width / count, roof)
    for _ in range(world.choice([0, 1, 2, 3])):
        reach, side = world.uniform(4, 14), world.choice([-1, 1])
        annex = plot.at(world.uniform(-0.3, 0.3) * length, side * (width + reach) / 2)
        breadth, height = world.uniform(0.15, 0.4) * length, max(eaves * world.uniform(0.4, 1.3), 3)
        if not world.claim(annex.at(0, side), breadth, reach - 2):
            continue
        if world.chance(0.3):  # a canopy over a loading bay
            world.add(annex, breadth, reach, height - 0.4, height, _glass(world) if world.chance(0.3) else MASONRY)
        else:
            _furnished_wing(world, annex, breadth, reach, height, "flat", 0, 0)


def tank(world: World, frame: Frame) -> None:
    radius = world.spread(2.5, 14)
    if plot := world.claim(frame, 2 * radius, 2 * radius):
        planes = round_sides(radius, sides=20) + round_sides(radius, world.uniform(2, 12))
        world.add(plot.at(0, 0, up=world.uniform(5, 18)), 2 * radius, 2 * radius, -25, radius / 2, MASONRY, planes)
