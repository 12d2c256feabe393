"""A simulated airborne scanner."""

import math

import numpy as np
from scipy.ndimage import map_coordinates

from lidar_dask.learning.network.scans import Scan
from training.towns.labels import GROUND, UNKNOWN, VEGETATION
from training.towns.rays import NO_ECHO, cast, geometry_of
from training.towns.world import World

LOWEST_VEGETATION = 0.2  # echoes from grass below this height are ground


def _flight_line(world: World, extent: float, density: float, pattern: str) -> tuple[np.ndarray, np.ndarray]:
    """Where one line's pulses meet the square, and the unit vectors from there to the scanner."""
    aspect = world.spread(0.6, 2.5)
    between_sweeps, between_pulses = math.sqrt(aspect / density), 1 / math.sqrt(aspect * density)
    heading, altitude = world.uniform(0, math.tau), world.uniform(2.5, 6) * max(extent, 200)
    cos, sin = math.cos(heading), math.sin(heading)
    half = extent * (abs(cos) + abs(sin)) / 2
    swath = altitude * math.tan(math.radians(world.uniform(20, 29)))
    track = world.uniform(-1, 1) * (0.9 * swath - half)
    across = np.arange(-half, half, between_pulses)[None, :]
    sweep = np.arange(-half // between_sweeps - 2, half // between_sweeps + 3)[:, None]
    sideways, forwards = track - across, np.full_like(across, world.choice([0, 0, 0.15, -0.15]) * altitude)
    along = (sweep + world.uniform(0, 0.25) * np.sin(sweep * world.uniform(0.02, 0.3))) * between_sweeps
    if pattern == "zigzag":
        along = along + (sweep % 2 - 0.5) * between_sweeps * sideways / swath
    elif pattern == "elliptic":  # every other sweep is the back of the ellipse
        forwards = (sweep % 2 * 2 - 1) * np.sqrt(swath**2 - sideways**2) * world.uniform(0.5, 1)
        along = (along - forwards + half + between_sweeps) % (len(sweep) * between_sweeps) - half - between_sweeps
    across = across + world.arrays.random(sweep.shape) * between_pulses
    x, y = along * cos - across * sin + extent / 2, along * sin + across * cos + extent / 2
    inside = (x > 0) & (x < extent) & (y > 0) & (y < extent)
    forwards, sideways = (np.broadcast_to(part, x.shape)[inside] for part in (forwards, sideways))
    up = np.stack(
        [forwards * cos - sideways * sin, forwards * sin + sideways * cos, np.full(len(forwards), altitude)], 1
    )
    xy = np.stack([x[inside], y[inside]], 1)
    return xy + world.arrays.uniform(-0.08, 0.08, xy.shape) * between_pulses, up / np.sqrt(
        forwards**2 + sideways**2 + altitude**2
    )[:, None]


def _land(world: World, xy: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where pulses end in the terrain or its herbs, and their labels. Water answers mostly near the nadir."""
    z = map_coordinates(world.terrain, xy.T / world.cell, order=1, mode="nearest")
    cell = tuple((xy.T / world.cell + 0.5).astype(np.int32))
    draw = world.arrays.random(len(xy))
    herbs = world.herbs[cell] * np.maximum(1 - draw / world.herb_cover, 0) ** world.herb_depth
    labels = np.where(herbs > LOWEST_VEGETATION, VEGETATION, GROUND).astype(np.uint8)
    wet = np.flatnonzero(world.water[cell])
    labels[wet] = np.where(draw[wet] < np.where(directions[wet, 2] > 0.997, 0.5, 0.01), UNKNOWN, NO_ECHO)
    return np.column_stack([xy, z + herbs]), labels


def number_returns(rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The return number and the number of returns, from the sorted ray of each return."""
    counts = np.bincount(rays)
    return (np.arange(len(rays)) - (np.cumsum(counts) - counts)[rays] + 1).astype(np.uint8), counts[rays].astype(
        np.uint8
    )


def fly_over(world: World, size: float, margin: float, density: float) -> Scan:
    """Scan a square world, and keep the square of `size` that lies `margin` inside it."""
    geometry = geometry_of(world)
    pattern = world.choice(["lines", "lines", "zigzag", "elliptic"])
    noise, footprint, gap = world.spread(0.01, 0.06), world.uniform(0.1, 0.55), world.spread(0.4, 3.2)
    shares = [world.uniform(1, 2) for _ in range(world.choice([1, 2, 3] if density > 3 else [1, 1, 2]))]
    parts = []
    for line, share in enumerate(shares):
        cover = world.uniform(0.5, 0.9) if line and world.chance(0.3) else 1  # a swath may end inside the scene
        xy, directions = _flight_line(world, size + 2 * margin, density * share / sum(shares) / cover, pattern)
        if cover < 1 and len(xy):
            across = xy @ world.arrays.normal(size=2)
            covered = across < np.quantile(across, cover)
            xy, directions = xy[covered], directions[covered]
        ends, labels = _land(world, xy, directions)
        rays, distances, classes = cast(
            geometry, ends, directions, labels, footprint, gap, world.random.getrandbits(31)
        )
        distances = distances + world.arrays.normal(0, noise, len(rays))
        offset = world.arrays.normal(0, [0.06, 0.06, 0.02]) - [margin, margin, 0]
        xyz = ends[rays] + directions[rays] * distances[:, None] + offset
        inside = (xyz[:, 0] >= 0) & (xyz[:, 0] < size) & (xyz[:, 1] >= 0) & (xyz[:, 1] < size)
        parts.append([column[inside] for column in (xyz, *number_returns(rays), classes)])
    return Scan(*(np.concatenate(column) for column in zip(*parts, strict=True)))
