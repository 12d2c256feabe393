"""Computes the features of `spec/raster_features.py`, straight into their columns."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...engines.base import Array
from ...spec.raster_features import GROUND_WINDOWS, HEIGHT_WINDOWS, RETURN_WINDOWS, ROOF_REACH, ROOF_WINDOWS
from ...spec.tags import MULTIPLE
from ..ground import Ground
from .constants import Window
from .ground import PLANES
from .launching import COUNTS, INTS, MARKS, FusedCloud
from .placing import lowest_samples

Call = tuple[Any, ...]  # the name of the kernel that writes a column, and the arrays that it reads


def write_columns(
    cloud: FusedCloud,
    ground: Ground | None,
    columns: Mapping[str, Array],
    queries: int,
    rows: Array | None,
    dropped_bits: int,
) -> None:
    """Writes the rounded values of the first `queries` points. `rows` are their int32 rows there, if they differ."""
    rasters = _Rasters(cloud, ground)
    for name, column in columns.items():
        kernel, *arguments = _FORMULAS[name](rasters)
        cloud.over_points(kernel, np.int64(queries), rows, dropped_bits, column, *arguments)


class _Windows:
    """As those of `windows.py`, for int32."""

    def __init__(self, cloud: FusedCloud, raster: Array, how: Window = Window.SUM) -> None:
        self._cloud, self._how, self._by_side = cloud, how.value, {1: raster}

    def __getitem__(self, side: int) -> Array:
        if side not in self._by_side:
            self._by_side[side] = self._cloud.over_cells("widen_windows", self[side // 3], side // 3, self._how, INTS)
        return self._by_side[side]


class _Rasters:
    """What the features share. Each is made when the first one asks for it."""

    def __init__(self, cloud: FusedCloud, ground: Ground | None) -> None:
        self._cloud, self._ground, self.points = cloud, ground, _Windows(cloud, cloud.counts)
        self.lowest = _Windows(cloud, cloud.lowest, Window.MINIMUM)
        self.highest = _Windows(cloud, cloud.highest, Window.MAXIMUM)

    def _counts(self, kernel: str, *arguments: Array | int) -> _Windows:
        return _Windows(self._cloud, self._cloud.scatter(kernel, *arguments, COUNTS))

    @property
    def ground(self) -> Ground:
        assert self._ground is not None
        return self._ground

    @cached_property
    def multiple(self) -> _Windows:
        return self._counts("count_marked", self._cloud.tags, MULTIPLE)

    @cached_property
    def ground_points(self) -> _Windows:
        return self._counts("count_marked", self.ground.is_ground, True)

    @cached_property
    def roof_points(self) -> _Windows:
        return self._counts("count_roof_points", self.roof_planes, self.ground.is_ground)

    @cached_property
    def roof_planes(self) -> Array:
        cloud, surface, samples = self._cloud, self.ground.surface, lowest_samples(self._cloud)
        raised = cloud.over_cells("find_raised_cells", samples, surface, self.ground_points[1], MARKS)
        planes = cloud.over_cells("fit_roof_planes", samples, raised, PLANES)
        for _ in range(ROOF_REACH):
            planes = cloud.over_cells("spread_roof_planes", planes, cloud.highest, surface, PLANES)
        return planes


def _above_lowest(rasters: _Rasters, side: int) -> Call:
    return "write_above_lowest", rasters.lowest[side]


def _below_highest(rasters: _Rasters, side: int) -> Call:
    return "write_below_highest", rasters.highest[side]


def _multiple_returns(rasters: _Rasters, side: int) -> Call:
    return "write_share", rasters.multiple[side], rasters.points[side], None


def _height_in_tolerances(rasters: _Rasters) -> Call:
    return "write_height_in_tolerances", rasters.ground.height, rasters.ground.tolerance


def _ground_share(rasters: _Rasters, side: int) -> Call:
    return "write_share", rasters.ground_points[side], rasters.points[side], None


def _roof_share(rasters: _Rasters, side: int) -> Call:
    return "write_share", rasters.roof_points[side], rasters.points[side], rasters.ground_points[side]


_FORMULAS: dict[str, Callable[[_Rasters], Call]] = {
    **{f"above_lowest_{side}m": partial(_above_lowest, side=side) for side in HEIGHT_WINDOWS},
    **{f"below_highest_{side}m": partial(_below_highest, side=side) for side in HEIGHT_WINDOWS},
    **{f"multiple_returns_{side}m": partial(_multiple_returns, side=side) for side in RETURN_WINDOWS},
    "is_ground": lambda rasters: ("write_is_nonzero", rasters.ground.is_ground),
    "is_noise": lambda rasters: ("write_is_nonzero", rasters.ground.noise_side),
    "noise_side": lambda rasters: ("write_bytes", rasters.ground.noise_side),
    "height_above_surface": lambda rasters: ("write_height", rasters.ground.height, None),
    "object_height": lambda rasters: ("write_height", rasters.ground.height, rasters.ground.is_ground),
    "height_in_tolerances": _height_in_tolerances,
    **{f"ground_share_{side}m": partial(_ground_share, side=side) for side in GROUND_WINDOWS},
    "height_above_roof": lambda rasters: ("write_height_above_roof", rasters.roof_planes),
    **{f"roof_share_{side}m": partial(_roof_share, side=side) for side in ROOF_WINDOWS},
}
