"""Computes the features of `spec/raster_features.py`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from ..engines.base import Array
from ..spec.raster_features import GROUND_WINDOWS, HEIGHT_WINDOWS, ON_ROOF, RETURN_WINDOWS, ROOF_WINDOWS
from .cells import MILLIMETRES, Cells
from .ground import Ground
from .roofs import height_above_roof
from .windows import Windows

ON_ROOF_MILLIMETRES = ON_ROOF * MILLIMETRES


def raster_columns(cells: Cells, names: Sequence[str], ground: Ground | None) -> Iterator[Array]:
    """A float32 value for each point, name by name. `ground` may be None if none of the features uses it."""
    rasters = _Rasters(cells, ground)
    for name in names:
        yield _FORMULAS[name](rasters)


class _Rasters:
    """What the features share. Each is made when the first one asks for it."""

    def __init__(self, cells: Cells, ground: Ground | None) -> None:
        self.cells, self._ground = cells, ground

    def _counts(self, marked: Array | None = None) -> Windows:
        return Windows(self.cells.count(marked), np.add)

    @property
    def ground(self) -> Ground:
        assert self._ground is not None
        return self._ground

    @cached_property
    def above_roof(self) -> Array:
        return height_above_roof(self.cells, self.ground.surface, self.ground_points[1] > 0)

    @cached_property
    def lowest(self) -> Windows:
        return Windows(self.cells.lowest, np.minimum)

    @cached_property
    def highest(self) -> Windows:
        return Windows(self.cells.highest, np.maximum)

    @cached_property
    def points(self) -> Windows:
        return self._counts()

    @cached_property
    def multiple(self) -> Windows:
        return self._counts(self.cells.multiple)

    @cached_property
    def ground_points(self) -> Windows:
        return self._counts(self.ground.is_ground)

    @cached_property
    def roof_points(self) -> Windows:
        on_plane = np.abs(self.above_roof) < ON_ROOF_MILLIMETRES
        return self._counts(on_plane & ~self.ground.is_ground)

    def share(self, part: Array, whole: Array) -> Array:
        """For each point, from rasters of counts. It is 0 where there is nothing to count."""
        return self.cells.at_points(part.astype(np.float32) / np.maximum(whole, 1).astype(np.float32))


def _metres(millimetres: Array) -> Array:
    return millimetres.astype(np.float32) / np.float32(MILLIMETRES)


def _above_lowest(rasters: _Rasters, side: int) -> Array:
    return _metres(rasters.cells.z - rasters.cells.at_points(rasters.lowest[side]))


def _below_highest(rasters: _Rasters, side: int) -> Array:
    return _metres(rasters.cells.at_points(rasters.highest[side]) - rasters.cells.z)


def _multiple_returns(rasters: _Rasters, side: int) -> Array:
    return rasters.share(rasters.multiple[side], rasters.points[side])


def _object_height(rasters: _Rasters) -> Array:
    return np.where(rasters.ground.is_ground, np.float32(0), rasters.ground.height)


def _height_in_tolerances(rasters: _Rasters) -> Array:
    return rasters.ground.height / rasters.cells.at_points(_metres(rasters.ground.tolerance))


def _ground_share(rasters: _Rasters, side: int) -> Array:
    return rasters.share(rasters.ground_points[side], rasters.points[side])


def _roof_share(rasters: _Rasters, side: int) -> Array:
    return rasters.share(rasters.roof_points[side], rasters.points[side] - rasters.ground_points[side])


_FORMULAS: dict[str, Callable[[_Rasters], Array]] = {
    **{f"above_lowest_{side}m": partial(_above_lowest, side=side) for side in HEIGHT_WINDOWS},
    **{f"below_highest_{side}m": partial(_below_highest, side=side) for side in HEIGHT_WINDOWS},
    **{f"multiple_returns_{side}m": partial(_multiple_returns, side=side) for side in RETURN_WINDOWS},
    "is_ground": lambda rasters: rasters.ground.is_ground.astype(np.float32),
    "is_noise": lambda rasters: (rasters.ground.noise_side != 0).astype(np.float32),
    "noise_side": lambda rasters: rasters.ground.noise_side.astype(np.float32),
    "height_above_surface": lambda rasters: rasters.ground.height,
    "object_height": _object_height,
    "height_in_tolerances": _height_in_tolerances,
    **{f"ground_share_{side}m": partial(_ground_share, side=side) for side in GROUND_WINDOWS},
    "height_above_roof": lambda rasters: _metres(rasters.above_roof),
    **{f"roof_share_{side}m": partial(_roof_share, side=side) for side in ROOF_WINDOWS},
}
