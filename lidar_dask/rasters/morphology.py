"""Erosion, dilation and sums over windows, on float32 rasters in which NaN means no value.

A wide window is a few line segments in turn, each built by doubling, so its cost is the logarithm of its width.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from ..engines.base import Array

Combine = Callable[[Array, Array], Array]


def padded(xp: ModuleType, raster: Array, width: int, value: float = np.nan) -> Array:
    rows, columns = raster.shape
    wider = xp.full((rows + 2 * width, columns + 2 * width), value, raster.dtype)
    wider[width : width + rows, width : width + columns] = raster
    return wider


def _doublings(length: int) -> list[int]:
    """The shifts that stretch one cell by `length` more."""
    shifts: list[int] = []
    while sum(shifts) < length:
        shifts.append(min(sum(shifts) + 1, length - sum(shifts)))
    return shifts


def _over_octagon(xp: ModuleType, raster: Array, radius: int, combine: Combine) -> Array:
    diagonal = min(round(0.29 * radius), (radius - 1) // 2)
    raster = padded(xp, raster, radius)
    for shift in _doublings(2 * (radius - 2 * diagonal)):
        raster = combine(raster[shift:], raster[:-shift])
        raster = combine(raster[:, shift:], raster[:, :-shift])
    for shift in _doublings(2 * diagonal):
        raster = combine(raster[shift:, shift:], raster[:-shift, :-shift])
        raster = combine(raster[shift:, :-shift], raster[:-shift, shift:])
    return raster


def erode(xp: ModuleType, raster: Array, radius: int) -> Array:
    """The lowest value in an octagon around each cell."""
    return _over_octagon(xp, raster, radius, xp.fmin)


def dilate(xp: ModuleType, raster: Array, radius: int) -> Array:
    """The highest value in an octagon around each cell."""
    return _over_octagon(xp, raster, radius, xp.fmax)


def blur(xp: ModuleType, raster: Array, step: int) -> Array:
    """Sums with weights 1, 2, 1 along each axis, of cells `step` apart."""
    raster = padded(xp, raster, step, 0)
    for _ in range(2):
        raster = raster[step:] + raster[:-step]
        raster = raster[:, step:] + raster[:, :-step]
    return raster
