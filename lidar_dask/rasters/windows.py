"""Minima, maxima and sums over square windows of cells."""

from ..engines.base import Array
from .morphology import Combine, neighbours


class Windows:
    """A raster combined over windows whose sides are powers of 3. Nine windows of one size tile one of the next."""

    def __init__(self, raster: Array, combine: Combine) -> None:
        self._combine, self._by_side = combine, {1: raster}

    def __getitem__(self, side: int) -> Array:
        if side not in self._by_side:
            step = side // 3
            raster = self[step]
            for rows, columns in ((step, 0), (0, step)):
                at = neighbours(raster, step)
                raster = self._combine(self._combine(at(-rows, -columns), raster), at(rows, columns))
            self._by_side[side] = raster
        return self._by_side[side]
