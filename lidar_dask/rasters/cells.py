"""Points in the cells of a raster. Cells are aligned to the CRS, so every tile sees the same ones."""

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np

from ..engines.base import Array

MILLIMETRES = 1000  # in a metre
CELL = 1000  # a cell's side in millimetres
ALIGNMENT = 64  # cells. The raster's corner and sides are multiples of this, so coarser cells are aligned too
NO_LOWEST, NO_HIGHEST = 2**30, -(2**30)  # the z of an empty cell. Every point's lies between them
OFFSET_BITS = 10  # hold a coordinate within a cell


def from_centre(offset: Array) -> Array:
    """A coordinate within a cell, as float32 millimetres from its centre."""
    return offset.astype(np.float32) - CELL // 2


@dataclass(frozen=True)
class Cells:
    """A cloud on a raster that reaches beyond all that can matter to it, so the raster's rim changes no result."""

    xp: ModuleType
    shape: tuple[int, int]  # rows (along y) and columns (along x)
    x: Array  # int32 millimetres from the raster's corner
    y: Array
    z: Array  # int32 millimetres
    multiple: Array  # whether each point's pulse had several returns

    @cached_property
    def index(self) -> Array:
        """Each point's cell, in the flattened raster."""
        return self.y // CELL * self.shape[1] + self.x // CELL

    @cached_property
    def keys(self) -> Array:
        """Numbers that order a cell's points by z, then x, then y."""
        offsets = (self.x % CELL << OFFSET_BITS | self.y % CELL).astype(np.uint64)
        return (self.z - NO_HIGHEST).astype(np.uint64) << np.uint64(2 * OFFSET_BITS) | offsets

    @cached_property
    def lowest_keys(self) -> Array:
        empty = (NO_LOWEST - NO_HIGHEST) << 2 * OFFSET_BITS
        keys = self.xp.full(self.shape[0] * self.shape[1], empty, np.uint64)
        self.xp.minimum.at(keys, self.index, self.keys)
        return keys

    @cached_property
    def lowest(self) -> Array:
        """The raster of each cell's lowest z, as int32."""
        z = (self.lowest_keys >> np.uint64(2 * OFFSET_BITS)).astype(np.int64) + NO_HIGHEST
        return z.astype(np.int32).reshape(self.shape)

    @cached_property
    def lowest_offsets(self) -> tuple[Array, Array]:
        """Rasters of the x and y of each cell's lowest point, in int32 millimetres from the cell's corner."""
        offsets = (self.lowest_keys & np.uint64(2 ** (2 * OFFSET_BITS) - 1)).astype(np.int32).reshape(self.shape)
        return offsets >> OFFSET_BITS, offsets & 2**OFFSET_BITS - 1

    @cached_property
    def highest(self) -> Array:
        """The raster of each cell's highest z, as int32."""
        z = self.xp.full(self.shape[0] * self.shape[1], NO_HIGHEST, np.int32)
        self.xp.maximum.at(z, self.index, self.z)
        return z.reshape(self.shape)

    def at_points(self, raster: Array) -> Array:
        """The value of each point's cell."""
        return raster.reshape(-1)[self.index]

    def count(self, marked: Array | None = None) -> Array:
        """The raster of how many points each cell holds, or how many marked ones, as int32."""
        counts = self.xp.zeros(self.shape[0] * self.shape[1], np.int32)
        self.xp.add.at(counts, self.index, np.int32(1) if marked is None else marked.astype(np.int32))
        return counts.reshape(self.shape)

    def above(self, z: Array, east: Array, north: Array) -> Array:
        """Each point's float32 millimetres above its cell's plane, from rasters of z at the centre and the slopes."""
        height = self.z.astype(np.float32) - self.at_points(z)
        for axis, slope in ((self.x, east), (self.y, north)):
            height = height - from_centre(axis % CELL) * self.at_points(slope)
        return height

    def is_extreme(self) -> Array:
        """Whether each point is the lowest or the highest of its cell. From afar, only these matter."""
        return (self.keys == self.at_points(self.lowest_keys)) | (self.z == self.at_points(self.highest))
