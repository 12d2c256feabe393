"""Made-up buildings and vehicles in a real scan.

Each real last return stands for a pulse. If a made-up shape is in its way, the pulse ends on that shape instead.
So the new points have the scan's own density and pattern, and crowns that reach over a new roof stay.
"""

import math

import numpy as np
from scipy.ndimage import binary_dilation, binary_erosion, distance_transform_edt, uniform_filter
from scipy.spatial import cKDTree

from training.towns import buildings, objects
from training.towns.rays import cast, geometry_of
from training.towns.scan import BRIDGE, BUILDING, GROUND, OTHER, VEGETATION, Scan
from training.towns.scanner import number_returns
from training.towns.world import Frame, World

REAL = 254  # the label of a ray's end: the real point itself
MOST_ATTEMPTS = 2500  # at placing a building, which bounds the time that a wide scan takes
MIXES = [
    [buildings.house] * 5 + [buildings.shed] * 2 + [buildings.terrace],
    [buildings.terrace] * 6 + [buildings.house, buildings.shed, buildings.flats],
    [buildings.flats] * 3 + [buildings.hall, buildings.house, buildings.shed],
    [buildings.hall] * 6 + [buildings.tank, buildings.house, buildings.shed],
    [buildings.house] * 8 + [buildings.shed, buildings.hall, buildings.terrace, buildings.flats, buildings.church],
]


def _survey(xyz: np.ndarray, classes: np.ndarray, seed: int) -> tuple[World, np.ndarray]:
    """The scan's terrain and the land that is free to build on, and the flat index of each point's cell."""
    extent = xyz[:, :2].max(axis=0)
    spacing = math.sqrt(extent.prod() / len(xyz))
    cell = min(max(1.0, spacing, extent.max() / 600), 3.0)
    shape = tuple((extent / cell).astype(int) + 2)
    cells = (xyz[:, 0] / cell + 0.5).astype(int) * shape[1] + (xyz[:, 1] / cell + 0.5).astype(int)

    def total(chosen: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(cells[chosen], weights, shape[0] * shape[1]).reshape(shape)

    ground = classes == GROUND
    count = total(ground)
    distance, nearest = distance_transform_edt(count == 0, return_indices=True)
    world = World(seed, uniform_filter((total(ground, xyz[ground, 2]) / np.maximum(count, 1))[tuple(nearest)], 3), cell)
    tall = xyz[:, 2] - world.terrain.ravel()[cells] > 2.5
    # Where no ground was seen there may be water, or a roof that has no label.
    built = total((classes == BUILDING) | (classes == BRIDGE) | (tall & (classes == OTHER))) > 0
    world.taken = binary_dilation(built) | (distance > np.where(total(classes == VEGETATION) > 0, 4, 1.5))
    world.wooded = total(tall) > 0.3 * count
    return world, cells


def _range_noise(ground: np.ndarray, world: World) -> float:
    """The scatter of the smoother ground about local planes."""
    middle = ground[world.random.randrange(len(ground))]
    patch = ground[np.argpartition(abs(ground - middle).sum(axis=1), min(20_000, len(ground) - 1))[:20_000]]
    neighbours = patch[cKDTree(patch).query(patch[:: len(patch) // 400 + 1], 10)[1]]
    thinnest = np.linalg.svd(neighbours - neighbours.mean(axis=1, keepdims=True), compute_uv=False)[:, 2]
    return float(np.clip(np.quantile(thinnest, 0.4) / math.sqrt(10 - 3), 0.008, 0.06))


def _settle(world: World) -> np.ndarray:
    """Put clusters of buildings, with vehicles and fences around them, on the free land.

    Some clusters may stand in woods. The answer marks the cells whose trees are felled for their roofs.
    """
    vacant, cleared = ~world.taken, np.zeros_like(world.taken)
    free = np.argwhere(vacant) * world.cell
    attempts = min(len(free) * world.cell**2 / world.spread(90, 600), MOST_ATTEMPTS)
    mix = world.choice(MIXES)
    for _ in range(math.ceil(attempts / 20)):
        x, y = free[world.random.randrange(len(free))].tolist()
        centre, uses = Frame(x, y, world.uniform(0, math.tau)), mix if world.chance(0.7) else world.choice(MIXES)
        if world.chance(0.4):
            clearing = world.cells(centre, world.uniform(25, 70), world.uniform(25, 70))
            cleared[clearing], world.wooded[clearing] = True, False
        for i in range(20):
            spot = world.within(centre, 5 * i, 5 * i).at(0, 0, world.choice([0, objects.QUARTER]))
            world.choice(uses)(world, spot)
        for _ in range(8):
            spot = world.within(centre, 90, 90)
            world.choice([objects.clutter] * 6 + [objects.lamp, objects.lorry, objects.lorry, objects.stacks])(
                world, spot
            )
            for bay in range(world.choice([0, 1, 1, 2, 6])):
                objects.car(world, spot.at(6, 2.6 * bay))
            if world.chance(0.25):
                objects.fence(world, spot.at(0, -4), world.uniform(8, 30))
    return cleared & binary_erosion(world.taken & vacant, iterations=world.choice([1, 2]))


def build_on(scan: Scan, seed: int) -> Scan:
    """Put made-up buildings (6) and objects (1) on the free ground of a real scan, and take away what they hide.

    Points keep their order, and new ones come last. A scan without multiple returns gets none.
    """
    ground = scan.classes == GROUND
    if ground.sum() < 10:
        raise ValueError(f"a scan needs at least 10 ground points (class 2) to build on, not {ground.sum()}")
    corner = scan.xyz.min(axis=0)
    xyz = scan.xyz - corner
    world, cells = _survey(xyz, scan.classes, seed)
    noise = _range_noise(xyz[ground], world)
    felled = _settle(world).ravel()[cells] & ~ground
    xyz[felled, 2] = world.terrain.ravel()[cells[felled]]  # these pulses now go on down, to meet a roof

    # The real flight lines are not known, so the pulses are shared among one to three made-up ones.
    lines = world.arrays.uniform(-0.3, 0.3, (world.choice([1, 2, 3]), 3))
    lines[:, 2] = 1
    directions = (lines / np.linalg.norm(lines, axis=1, keepdims=True))[
        world.arrays.integers(len(lines), size=len(xyz))
    ]
    footprint, gap = (
        (world.uniform(0.1, 0.55), world.spread(0.5, 2)) if scan.number_of_returns.max() > 1 else (0.0, 1e6)
    )
    labels = np.full(len(xyz), REAL, np.uint8)
    rays, distances, classes = cast(
        geometry_of(world), xyz, directions, labels, footprint, gap, world.random.getrandbits(31)
    )
    number, count = number_returns(rays)
    visible = np.zeros(len(xyz), bool)
    visible[rays[classes == REAL]] = True
    visible &= ~felled
    last = scan.return_number >= scan.number_of_returns

    # Points are not linked into pulses, so a pulse keeps its earlier returns as often as others in its cell do.
    earlier = np.bincount(cells[~last], minlength=world.terrain.size)
    surviving = np.bincount(cells[~last & visible], minlength=world.terrain.size) / np.maximum(earlier, 1)
    new = (classes != REAL) & last[rays]
    before = np.zeros(len(xyz), np.uint8)
    pulses = np.unique(rays[new])
    had = np.maximum(scan.number_of_returns[pulses].astype(int) - 1, 0)
    before[pulses] = np.where(visible[pulses], had, world.arrays.binomial(had, surviving[cells[pulses]]))
    added = np.bincount(rays[new], minlength=len(xyz)).astype(np.uint8)
    rays, distances = rays[new], distances[new] + world.arrays.normal(0, noise, new.sum())
    numbered = np.uint8(scan.number_of_returns.max() > 0)
    return Scan(
        np.concatenate([scan.xyz[visible], corner + xyz[rays] + directions[rays] * distances[:, None]]),
        np.concatenate([(scan.return_number + added)[visible], (number[new] + before[rays]) * numbered]),
        np.concatenate([(scan.number_of_returns + added)[visible], (count[new] + before[rays]) * numbered]),
        np.concatenate([scan.classes[visible], classes[new]]),
    )
