"""A scene before it is scanned: terrain, and shapes that are each a turned box cut by planes."""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# What fills a shape. A screen (glass, mesh, a wire) may give an echo, and lets the pulse go on. The rest are foliage.
SOLID, SCREEN, HEDGE, ROUND_CROWN, CONE_CROWN, PALM_CROWN = range(6)

Plane = tuple[float, float, float, float]  # (a, b, c, d) keeps the side where a u + b v + c z <= d


class Material(NamedTuple):
    label: int
    fill: int = SOLID
    echoes: float = 1.0  # the chance of an echo from a solid or a screen; in foliage, echoes per metre
    roughness: float = 0.0  # in metres, or for a crown as a share of its radius
    stopping: float = 0.4  # the mean share of a pulse's energy that one echo takes
    gaps: float = -9.0  # foliage is empty where a standard normal noise field is below this


class Frame(NamedTuple):
    """A place and a heading. Lengths run along its u axis, widths along v, and heights start at z."""

    x: float
    y: float
    heading: float
    z: float = 0.0

    def at(self, u: float, v: float, turn: float = 0.0, up: float = 0.0) -> "Frame":
        cos, sin = math.cos(self.heading), math.sin(self.heading)
        return Frame(self.x + u * cos - v * sin, self.y + u * sin + v * cos, self.heading + turn, self.z + up)


def round_sides(radius: float, taper: float = 0.0, sides: int = 12) -> list[Plane]:
    """The sides of a cylinder, or of a cone whose radius shrinks by `taper` for each metre of height."""
    return [(math.cos(math.tau * i / sides), math.sin(math.tau * i / sides), taper, radius) for i in range(sides)]


class World:
    """Rasters are indexed [x, y], and cell [0, 0] is centred on the origin."""

    def __init__(self, seed: int, terrain: np.ndarray, cell: float) -> None:
        self.random = random.Random(seed)  # for single numbers it is much faster than NumPy's
        self.arrays = np.random.default_rng(seed)
        self.terrain, self.cell = terrain, cell
        self.herbs = np.zeros(terrain.shape, np.float32)  # the height of grass and crops
        self.herb_cover = self.random.uniform(0.4, 0.95)  # the share of pulses that end in them
        self.herb_depth = 0.5  # at 1 those end evenly at every height, and near 0 at the top
        self.water = np.zeros(terrain.shape, bool)
        self.taken = np.zeros(terrain.shape, bool)  # nothing more may stand here
        self.wooded = np.zeros(terrain.shape, bool)  # under a real crown, which may cover only part of a roof
        self.shapes: list[tuple[float, ...]] = []
        self.planes: list[Plane] = []
        self.uniform, self.choice = self.random.uniform, self.random.choice

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def spread(self, low: float, high: float) -> float:
        """A random number whose logarithm is uniform."""
        return low * (high / low) ** self.random.random()

    def within(self, frame: Frame, length: float, width: float) -> Frame:
        return frame.at(self.uniform(-length, length) / 2, self.uniform(-width, width) / 2)

    def cell_of(self, frame: Frame) -> tuple[int, int]:
        rows, columns = self.terrain.shape
        return min(max(round(frame.x / self.cell), 0), rows - 1), min(max(round(frame.y / self.cell), 0), columns - 1)

    def grounded(self, frame: Frame) -> Frame:
        return Frame(frame.x, frame.y, frame.heading, float(self.terrain[self.cell_of(frame)]))

    def is_free(self, frame: Frame) -> bool:
        rows, columns = self.terrain.shape
        inside = 0 <= frame.x < rows * self.cell and 0 <= frame.y < columns * self.cell
        return inside and not self.taken[self.cell_of(frame)]

    def cells(self, frame: Frame, length: float, width: float) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the cells in a rectangle."""
        cos, sin = math.cos(frame.heading), math.sin(frame.heading)
        reach = (abs(cos) * length + abs(sin) * width) / 2, (abs(sin) * length + abs(cos) * width) / 2
        i, j = (
            np.arange(max(int((middle - half) / self.cell), 0), min(int((middle + half) / self.cell) + 2, count))
            for middle, half, count in zip((frame.x, frame.y), reach, self.terrain.shape, strict=True)
        )
        x, y = i[:, None] * self.cell - frame.x, j * self.cell - frame.y
        rows, columns = np.nonzero((abs(x * cos + y * sin) <= length / 2) & (abs(y * cos - x * sin) <= width / 2))
        return i[rows], j[columns]

    def claim(self, frame: Frame, length: float, width: float, relief: float = 9.0) -> Frame | None:
        """Take a plot if it is free and level enough. The answer's z keeps a low roof out of the slope."""
        if not self.is_free(frame):
            return None
        plot = self.cells(frame, max(length, 1.5 * self.cell), max(width, 1.5 * self.cell))
        heights = self.terrain[plot]
        if not heights.size or self.taken[plot].any() or self.wooded[plot].mean() > 0.4 or np.ptp(heights) > relief:
            return None
        self.taken[plot] = True
        return frame._replace(z=max(float(heights.mean()), float(heights.max()) - 2.0))

    def add(
        self,
        frame: Frame,
        length: float,
        width: float,
        bottom: float,
        top: float,
        material: Material,
        planes: Sequence[Plane] = (),
    ) -> None:
        """Add a shape. The columns of its row are named in `rays`."""
        place = frame.x, frame.y, frame.z, math.cos(frame.heading), math.sin(frame.heading)
        self.shapes.append((*place, length / 2, width / 2, bottom, top, len(self.planes), len(planes), *material))
        self.planes.extend(planes)

    def beam(self, frame: Frame, length: float, width: float, depth: float, slope: float, material: Material) -> None:
        """Add a sloping slab whose top passes through the frame's origin."""
        rise = abs(slope) * length / 2
        self.add(frame, length, width, -rise - depth, rise, material, [(-slope, 0, 1, 0), (slope, 0, -1, depth)])

    def strip(self, frame: Frame, length: float, width: float, height: float, material: Material) -> None:
        """Add a hedge, wall or fence that follows the terrain, wherever the land is free."""
        count = math.ceil(length / 5)
        step = length / count
        for i in range(count):
            middle = frame.at((i + 0.5) * step - length / 2, 0)
            if self.is_free(middle):
                start, end = (self.grounded(middle.at(side * step / 2, 0)).z for side in (-1, 1))
                top = middle._replace(z=(start + end) / 2 + height)
                self.beam(top, step, width, height + 0.5, (end - start) / step, material)
