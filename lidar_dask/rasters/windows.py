"""Minima, maxima and sums over square windows of cells."""

from types import ModuleType

from ..engines.base import Array
from .morphology import Combine, neighbours


class Windows:
    """A raster combined over windows whose sides are powers of 3. Nine windows of one size tile one of the next."""

    def __init__(self, xp: ModuleType, raster: Array, combine: Combine) -> None:
        self._xp, self._combine, self._by_side = xp, combine, {1: raster}

    def __getitem__(self, side: int) -> Array:
        if side not in self._by_side:
            step = side // 3
            raster = self[step]
            for rows, columns in ((step, 0), (0, step)):
                at = neighbours(self._xp, raster, step)
                raster = self._combine(self._combine(at(-rows, -columns), raster), at(rows, columns))
            self._by_side[side] = raster
        return self._by_side[side]
