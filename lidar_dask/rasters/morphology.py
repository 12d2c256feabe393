"""Shifts, windows and blocks of rasters. In a raster of floats, NaN means that a cell has no value.

A wide window is a few line segments in turn, each built by doubling, so its cost is the logarithm of its width.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from ..engines.base import Array

Combine = Callable[[Array, Array], Array]

NOTHING = np.float32(np.nan)
LINES = ((0, 1), (1, 0), (1, 1), (1, -1))  # steps in rows and columns: along the axes, then the diagonals
DIRECTIONS = (*LINES, *((-row, -column) for row, column in LINES))
DIAGONAL_SHARE = 0.29  # of a regular octagon's radius, that each of its two diagonal segments supplies


def padded(xp: ModuleType, raster: Array, width: int) -> Array:
    """With a rim of NaN if it holds floats, and otherwise of zeros."""
    rows, columns = raster.shape
    wider = xp.full((rows + 2 * width, columns + 2 * width), np.nan if raster.dtype.kind == "f" else 0, raster.dtype)
    wider[width : width + rows, width : width + columns] = raster
    return wider


def neighbours(xp: ModuleType, raster: Array, reach: int) -> Callable[[int, int], Array]:
    """A function that gives, without a copy, the value so many rows and columns from each cell."""
    (rows, columns), wider = raster.shape, padded(xp, raster, reach)
    return lambda row, column: wider[reach + row : reach + row + rows, reach + column : reach + column + columns]


def shifted(xp: ModuleType, raster: Array, row: int, column: int) -> Array:
    """The value so many rows and columns from each cell."""
    return neighbours(xp, raster, max(abs(row), abs(column)))(row, column)


def coarser(raster: Array, combine: Combine) -> Array:
    """One value for each block of 2 × 2 cells."""
    raster = combine(raster[::2], raster[1::2])
    return combine(raster[:, ::2], raster[:, 1::2])


def finer(xp: ModuleType, raster: Array, factor: int = 2) -> Array:
    """Each block's value in all of its cells."""
    rows, columns = raster.shape
    cells = xp.empty((rows, factor, columns, factor), raster.dtype)
    cells[...] = raster[:, None, :, None]
    return cells.reshape(rows * factor, columns * factor)


def _doublings(length: int) -> list[int]:
    """The shifts that stretch one cell by `length` more."""
    shifts: list[int] = []
    while sum(shifts) < length:
        shifts.append(min(sum(shifts) + 1, length - sum(shifts)))
    return shifts


def over_octagon(xp: ModuleType, raster: Array, radius: int, combine: Combine) -> Array:
    """Combines the cells of an octagon around each cell, some more than once. Radii 1 and 2 give squares."""
    diagonal = min(round(DIAGONAL_SHARE * radius), (radius - 1) // 2)
    raster = padded(xp, raster, radius)
    for shift in _doublings(2 * (radius - 2 * diagonal)):
        raster = combine(raster[shift:], raster[:-shift])
        raster = combine(raster[:, shift:], raster[:, :-shift])
    for shift in _doublings(2 * diagonal):
        raster = combine(raster[shift:, shift:], raster[:-shift, :-shift])
        raster = combine(raster[shift:, :-shift], raster[:-shift, shift:])
    return raster


def erode(xp: ModuleType, raster: Array, radius: int) -> Array:
    return over_octagon(xp, raster, radius, xp.fmin)


def dilate(xp: ModuleType, raster: Array, radius: int) -> Array:
    return over_octagon(xp, raster, radius, xp.fmax)


def opening(xp: ModuleType, z: Array, radius: int, covered: Array) -> Array:
    """The surface that a level octagon traces from below, with its centre in `covered` cells.

    Without that limit it could hang over the edge of the data, and rise into any roof that the edge cuts.
    """
    return dilate(xp, xp.where(covered, erode(xp, z, radius), NOTHING), radius)


def blur(xp: ModuleType, counts: Array, step: int = 1) -> Array:
    """Sums of integers `step` cells apart, with weights 1, 2, 1 along each axis: 16 in all."""
    counts = padded(xp, counts, step)
    for _ in range(2):
        counts = counts[step:] + counts[:-step]
        counts = counts[:, step:] + counts[:, :-step]
    return counts
