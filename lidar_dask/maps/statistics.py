"""What the points of each cell add up to. Sums are of integers, so the points' order changes no bit."""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np

from ..engines.base import Array
from ..engines.tin import NO_LEVEL
from ..spec.maps import COVER_HEIGHT, STEPS, Grid, percentile_of

NO_VALUE = NO_LEVEL  # below every z and every height
CLASS_BITS, HALF_WORD = np.uint64(8), np.uint64(32)
LOW_HALF = np.uint64(2**32 - 1)


@dataclass
class CellPoints:
    """Points in the cells of a flattened raster. Lengths are int32 steps. What no product needs may be None."""

    xp: ModuleType
    size: int  # of the raster
    cells: Array  # int32
    z: Array
    is_ground: Array
    heights: Array  # above the TIN, or NO_VALUE
    classes: Array
    return_numbers: Array


class Statistics:
    def __init__(self, points: CellPoints, grid: Grid, min_height: float | None) -> None:
        self._points, self._xp, self._grid = points, points.xp, grid
        self._lowest_height = NO_VALUE + 1 if min_height is None else math.ceil(grid.steps(min_height, 2))

    def values(self, name: str) -> Array:
        """A product as float32, in the survey's units, with NaN for no data."""
        formulas = {
            "dsm": self._surface,
            "chm": self._canopy,
            "density": lambda: self._per_square_metre(self._counts),
            "ground_density": lambda: self._per_square_metre(self._count(self._points.cells, self._points.is_ground)),
            "class": self._top_class,
            "mean": self._mean,
            "sd": self._deviation,
            "cover": self._cover,
        }
        rank = percentile_of(name)
        values, is_defined = formulas[name]() if rank is None else self._percentile(rank)
        return self._xp.where(is_defined, values.astype(np.float32), np.float32(np.nan))

    def _greatest(self, values: Array, least: int) -> Array:
        greatest = self._xp.full(self._points.size, least, values.dtype)
        self._xp.maximum.at(greatest, self._points.cells, values)
        return greatest

    def _count(self, cells: Array, marked: Array = None) -> Array:
        counts = self._xp.zeros(self._points.size, np.int32)
        self._xp.add.at(counts, cells, np.int32(1) if marked is None else marked.astype(np.int32))
        return counts

    def _sum(self, cells: Array, values: Array) -> Array:
        """Of 64-bit integers. A GPU adds only unsigned ones, which wrap around to the same bits."""
        sums = self._xp.zeros(self._points.size, np.uint64)
        self._xp.add.at(sums, cells, values.view(np.uint64))
        return sums.view(np.int64)

    @cached_property
    def _counts(self) -> Array:
        return self._count(self._points.cells)

    def _per_square_metre(self, counts: Array) -> tuple[Array, Array]:
        return counts / self._grid.cell_metres**2, self._counts > 0

    def _surface(self) -> tuple[Array, Array]:
        top = self._greatest(self._points.z, NO_VALUE)
        return top / STEPS, top != NO_VALUE

    def _canopy(self) -> tuple[Array, Array]:
        top = self._greatest(self._points.heights, NO_VALUE)
        return self._xp.maximum(top, 0) / STEPS, top != NO_VALUE

    def _top_class(self) -> tuple[Array, Array]:
        """Of points that are equally high, the greatest class counts."""
        top = self._greatest(_unsigned(self._points.z) << CLASS_BITS | self._points.classes.astype(np.uint64), 0)
        return top & np.uint64(0xFF), top != np.uint64(0)

    def _cover(self) -> tuple[Array, Array]:
        points = self._points
        is_first = (points.return_numbers <= 1) & (points.heights != NO_VALUE)  # 0 is what a file without returns has
        firsts = self._count(points.cells, is_first)
        above = self._count(points.cells, is_first & (points.heights > math.floor(self._grid.steps(COVER_HEIGHT, 2))))
        return above / self._xp.maximum(firsts, 1), firsts > 0

    @cached_property
    def _counted(self) -> tuple[Array, Array, Array]:
        """The cells and heights of the points that are high enough, and how many of them each cell has."""
        rows = self._xp.flatnonzero(self._points.heights >= self._lowest_height)
        cells = self._points.cells[rows]
        return cells, self._points.heights[rows], self._count(cells).astype(np.int64)

    @cached_property
    def _height_sums(self) -> Array:
        cells, heights, _ = self._counted
        return self._sum(cells, heights.astype(np.int64))

    def _mean(self) -> tuple[Array, Array]:
        counts = self._counted[2]
        return self._height_sums / self._xp.maximum(counts, 1) / STEPS, counts > 0

    def _deviation(self) -> tuple[Array, Array]:
        """With n - 1. Squares are taken about a whole number near the mean, and their halves are summed apart."""
        xp, (cells, heights, counts) = self._xp, self._counted
        divisors = xp.maximum(counts, 1)
        centres = self._height_sums // divisors
        squares = xp.abs(heights - centres[cells]).view(np.uint64)
        squares = squares * squares
        total = self._sum(cells, squares >> HALF_WORD) * 2.0**32 + self._sum(cells, squares & LOW_HALF)
        left = (self._height_sums - centres * counts).astype(np.float64)
        variance = xp.maximum(total - left * left / divisors, 0) / xp.maximum(counts - 1, 1)
        return xp.sqrt(variance) / STEPS, counts > 1

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """The heights, by cell and then ascending, with a spare one at the end; and where each cell's begin."""
        xp, (cells, heights, counts) = self._xp, self._counted
        keys = xp.sort(cells.astype(np.uint64) << HALF_WORD | _unsigned(heights))
        ascending = ((keys & LOW_HALF).view(np.int64) + NO_VALUE).astype(np.int32)
        return xp.concatenate([ascending, xp.zeros(1, np.int32)]), xp.cumsum(counts) - counts

    def _percentile(self, rank: int) -> tuple[Array, Array]:
        """Linear between the two nearest heights, as in NumPy and R."""
        counts, (heights, starts) = self._counted[2], self._sorted
        place = self._xp.maximum(counts - 1, 0) * rank  # in hundredths
        below, above = heights[starts + place // 100], heights[starts + (place + 99) // 100]
        return (below * (100 - place % 100) + above * (place % 100)) / (100 * STEPS), counts > 0


def _unsigned(values: Array) -> Array:
    """int32 values as uint64, in the same order."""
    return (values.astype(np.int64) - NO_VALUE).view(np.uint64)
