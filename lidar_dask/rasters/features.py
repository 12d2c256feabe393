"""Computes the features of `spec/raster_features.py`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..engines.base import Array
from ..spec.raster_features import HEIGHT_WINDOWS, RETURN_WINDOWS
from .cells import MILLIMETRES, Cells
from .windows import Windows


def raster_columns(cells: Cells, names: Sequence[str], ground: Any) -> Iterator[Array]:
    """A float32 value for each point, name by name. `ground` may be None if none of the features uses it."""
    rasters = _Rasters(cells, ground)
    for name in names:
        yield _FORMULAS[name](rasters)


class _Rasters:
    """What the features share. Each is made when the first one asks for it."""

    def __init__(self, cells: Cells, ground: Any) -> None:
        self.cells, self.ground, self.xp = cells, ground, cells.xp

    def sums(self, values: Array) -> Windows:
        raster = self.xp.zeros(self.cells.shape[0] * self.cells.shape[1], np.int32)
        self.xp.add.at(raster, self.cells.index, values)
        return Windows(self.xp, raster.reshape(self.cells.shape), self.xp.add)

    @cached_property
    def lowest(self) -> Windows:
        return Windows(self.xp, self.cells.lowest, self.xp.minimum)

    @cached_property
    def highest(self) -> Windows:
        return Windows(self.xp, self.cells.highest, self.xp.maximum)

    @cached_property
    def points(self) -> Windows:
        return self.sums(np.int32(1))

    @cached_property
    def multiple(self) -> Windows:
        return self.sums(self.cells.multiple.astype(np.int32))


def _metres(millimetres: Array) -> Array:
    return millimetres.astype(np.float32) / np.float32(MILLIMETRES)


def _above_lowest(rasters: _Rasters, side: int) -> Array:
    return _metres(rasters.cells.z - rasters.cells.at_points(rasters.lowest[side]))


def _below_highest(rasters: _Rasters, side: int) -> Array:
    return _metres(rasters.cells.at_points(rasters.highest[side]) - rasters.cells.z)


def _multiple_returns(rasters: _Rasters, side: int) -> Array:
    points = rasters.xp.maximum(rasters.points[side], 1)
    return rasters.cells.at_points(rasters.multiple[side].astype(np.float32) / points.astype(np.float32))


def _height_above_surface(rasters: _Rasters) -> Array:
    assert rasters.ground is not None
    return rasters.ground.height


_FORMULAS: dict[str, Callable[[_Rasters], Array]] = {
    **{f"above_lowest_{side}m": partial(_above_lowest, side=side) for side in HEIGHT_WINDOWS},
    **{f"below_highest_{side}m": partial(_below_highest, side=side) for side in HEIGHT_WINDOWS},
    **{f"multiple_returns_{side}m": partial(_multiple_returns, side=side) for side in RETURN_WINDOWS},
    "height_above_surface": _height_above_surface,
}
