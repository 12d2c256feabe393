"""Points in the cells of a raster. Cells are aligned to the CRS, so every tile sees the same ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..engines.base import Array

MILLIMETRES = 1000  # in a metre
CELL, BLOCK = 1000, 2000  # sides in millimetres. A block is 2 × 2 cells
ALIGNMENT = 8000  # a raster's edges are at multiples of this, so coarser cells are aligned too
NO_LOWEST, NO_HIGHEST = 2**30, -(2**30)  # the z of an empty cell. Every point's lies between them
OFFSET_BITS = 11  # hold a coordinate within a cell or a block


class Extent(NamedTuple):
    """What a raster covers, in millimetres. Its east and north edges are outside it."""

    west: int
    south: int
    east: int
    north: int

    @classmethod
    def around(cls, low: np.ndarray, high: np.ndarray) -> "Extent":
        """The smallest that holds two corners."""
        edges = *(low[:2] // ALIGNMENT), *(high[:2] // ALIGNMENT + 1)
        return cls(*(int(edge) * ALIGNMENT for edge in edges))

    def shape(self, side: int) -> tuple[int, int]:
        """Rows (along y) and columns (along x)."""
        return (self.north - self.south) // side, (self.east - self.west) // side

    def within(self, outer: "Extent", side: int) -> tuple[slice, slice]:
        """Its rows and columns in a raster of a wider extent."""
        rows, columns = self.shape(side)
        row, column = (self.south - outer.south) // side, (self.west - outer.west) // side
        return slice(row, row + rows), slice(column, column + columns)


@dataclass(frozen=True)
class Samples:
    """At most one point of each cell, as float32 rasters."""

    x: Array  # millimetres from the cell's centre
    y: Array
    z: Array  # NaN in a cell that has none


@dataclass(frozen=True)
class Cells:
    """Points on a raster of cells, or of blocks."""

    side: int  # CELL or BLOCK
    extent: Extent
    x: Array  # int32 millimetres from the raster's south-west corner
    y: Array
    z: Array  # int32 millimetres
    multiple: Array  # whether each point's pulse had several returns

    @property
    def shape(self) -> tuple[int, int]:
        return self.extent.shape(self.side)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @cached_property
    def index(self) -> Array:
        """Each point's cell, in the flattened raster."""
        return (self.y // self.side * self.shape[1] + self.x // self.side).astype(np.int64)

    @cached_property
    def lowest(self) -> Array:
        """The raster of each cell's lowest z, as int32."""
        return self.least(self.z)

    @cached_property
    def highest(self) -> Array:
        """The raster of each cell's highest z, as int32."""
        z = np.full(self.size, NO_HIGHEST, np.int32)
        if len(self.z):
            np.maximum.at(z, self.index, self.z)
        return z.reshape(self.shape)

    def least(self, values: Array, rows: Array | slice = slice(None)) -> Array:
        """The raster of the least of some points' int32 values. NO_LOWEST in a cell that has none."""
        least = np.full(self.size, NO_LOWEST, np.int32)
        if len(values):
            np.minimum.at(least, self.index[rows], values)
        return least.reshape(self.shape)

    def samples(self, z: Array) -> Samples:
        """The point of each cell whose z is the raster's. Of several, the one with the least x, and then y."""
        rows = np.flatnonzero(self.z == self.at_points(z))
        keys = self.least(self.x[rows] % self.side << OFFSET_BITS | self.y[rows] % self.side, rows)
        x, y = ((axis & 2**OFFSET_BITS - 1) - self.side // 2 for axis in (keys >> OFFSET_BITS, keys))
        return Samples(x.astype(np.float32), y.astype(np.float32), as_floats(z))

    def rows_at(self, z: Array) -> Array:
        """The row of one point in each cell whose z is the raster's."""
        rows = np.flatnonzero(self.z == self.at_points(z))
        first = self.least(rows.astype(np.int32), rows).reshape(-1)
        return first[first != NO_LOWEST]

    def at_points(self, raster: Array) -> Array:
        """The value of each point's cell."""
        return raster.reshape(-1)[self.index]

    def count(self, marked: Array | None = None) -> Array:
        """The raster of how many points each cell holds, or how many marked ones, as int32."""
        counts = np.zeros(self.size, np.int32)
        np.add.at(counts, self.index, np.int32(1) if marked is None else marked.astype(np.int32))
        return counts.reshape(self.shape)

    def above(self, z: Array, east: Array, north: Array) -> Array:
        """Each point's float32 millimetres above its cell's plane, from rasters of z at the centre and the slopes."""
        height = self.z.astype(np.float32) - self.at_points(z)
        for axis, slope in ((self.x, east), (self.y, north)):
            from_centre = axis - (axis // self.side * self.side + self.side // 2)
            height = height - from_centre.astype(np.float32) * self.at_points(slope)
        return height


class Cloud(NamedTuple):
    """Points on three nested rasters. Each is in the smallest that holds it: from farther away, less of it matters."""

    near: Cells  # every point matters
    middle: Cells  # the lowest and the highest point of each cell
    far: Cells  # the lowest point of each block


def as_floats(z: Array) -> Array:
    """A raster of int32 z as float32, with NaN in the empty cells."""
    return np.where(np.abs(z) == NO_LOWEST, np.float32(np.nan), z.astype(np.float32))
