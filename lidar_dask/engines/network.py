"""What both engines need to run a network, and the order of its layers. `models/network.py` has the arithmetic."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..models.network import COARSEST_CELL, DOWN_LAYERS, POINT_LAYERS, REACH, SCORE_STEPS
from ..models.network_inputs import COLUMNS

Array = Any  # a NumPy or a CuPy array, whichever the engine works on
CELL = 1000  # millimetres
CODE_BYTES = POINT_LAYERS[-1].outputs
NO_CELL = NO_POINT = -1
ONE_BITS, FRACTION_BITS = 0x3F800000, 23  # of a float32
# How probable a class is beside the chosen one, by how much lower its score is. Whole numbers add up alike everywhere.
FULL_ODDS = 2**24
ODDS = np.array([round(FULL_ODDS * math.exp(-lower / SCORE_STEPS)) for lower in range(256)], np.int32)


class OnMap(NamedTuple):
    """Where points lie. A point's millimetres in the CRS are `rint(xyz * factors + shifts)`, in float64."""

    xyz: Array  # (n, 3) int32 or int64, C-contiguous
    factors: tuple[float, float]  # these two are for x and y
    shifts: tuple[float, float]

    def cells(self, xyz: np.ndarray) -> np.ndarray:
        """East and north in the CRS, of some points on the host that have the same grid."""
        return np.rint(xyz[:, :2] * np.array(self.factors) + self.shifts).astype(np.int64) // CELL


class Window(NamedTuple):
    """The cells of a raster."""

    rows: int  # from the south
    columns: int
    west: int  # the south-west cell, in the CRS
    south: int

    @classmethod
    def around(cls, cells: np.ndarray) -> "Window":
        """Its edges are those of the coarsest cells, and too far away to change a result in these cells."""
        low = (cells.min(axis=0) - REACH) // COARSEST_CELL * COARSEST_CELL
        high = ((cells.max(axis=0) + REACH) // COARSEST_CELL + 1) * COARSEST_CELL
        (columns, rows), (west, south) = (high - low).tolist(), low.tolist()
        return cls(rows, columns, west, south)


def coding_table(names: Sequence[str]) -> np.ndarray:
    """For each input that is a feature, as int32: its place among these columns, its scale's bits, and its steps."""
    return np.array(
        [(names.index(name), np.float32(scale).view(np.int32), steps) for name, (scale, steps) in COLUMNS], np.int32
    )


class Layers(ABC):
    """A network on an engine. Arrays are C-contiguous, and rasters are uint8 of shape (rows, columns, channels)."""

    @abstractmethod
    def encode(self, inputs: Array) -> Array:
        """Each point's code, from its inputs."""

    def classify(self, codes: Array, places: OnMap, tags: Array, window: Window, queries: int) -> Array:
        """For each of the first points, as two float32: the place of its most probable class, and that probability.

        Ignored points, and those outside the window, are in no cell.
        """
        numbers, levels = count(len(POINT_LAYERS)), list[Array]()
        raster, cells = self._pool(codes, places, tags, window)
        for shapes in DOWN_LAYERS:
            raster = self._halve(raster) if levels else raster
            for _ in shapes:
                raster = self._convolve(next(numbers), raster, None)
            levels.append(raster)
        del levels[-1]
        while levels:
            raster = self._convolve(next(numbers), levels.pop(), raster)
        return self._choose(codes[:queries], cells[:queries], raster)

    @abstractmethod
    def _pool(self, codes: Array, places: OnMap, tags: Array, window: Window) -> tuple[Array, Array]:
        """The raster of the highest and the mean codes, and each point's cell in it as int32, or NO_CELL."""

    @abstractmethod
    def _halve(self, raster: Array) -> Array:
        """The highest values of each 2 × 2 cells."""

    @abstractmethod
    def _convolve(self, number: int, raster: Array, coarser: Array | None) -> Array:
        """Applies a layer of 9 taps to a raster's channels, which are followed by those of any coarser one."""

    @abstractmethod
    def _choose(self, codes: Array, cells: Array, raster: Array) -> Array:
        """Applies the last layers, and gives what `classify` does. A point in no cell reads zeros."""
