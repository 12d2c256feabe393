"""Minima, maxima and sums over square windows of cells."""

from collections.abc import Callable
from types import ModuleType

from ..engines.base import Array


def shifted(xp: ModuleType, raster: Array, rows: int, columns: int) -> Array:
    """In each cell, the value of the cell that many rows and columns further on. The rim wraps around."""
    return xp.roll(raster.reshape(-1), -(rows * raster.shape[1] + columns)).reshape(raster.shape)


class Windows:
    """A raster combined over windows whose sides are powers of 3. Nine windows of one size tile one of the next."""

    def __init__(self, xp: ModuleType, raster: Array, combine: Callable[[Array, Array], Array]) -> None:
        self._xp, self._combine, self._by_side = xp, combine, {1: raster}

    def __getitem__(self, side: int) -> Array:
        if side not in self._by_side:
            step = side // 3
            raster = self[step]
            for rows, columns in ((step, 0), (0, step)):
                before, after = shifted(self._xp, raster, -rows, -columns), shifted(self._xp, raster, rows, columns)
                raster = self._combine(self._combine(before, raster), after)
            self._by_side[side] = raster
        return self._by_side[side]
