"""Shifts, windows and blocks of rasters. In a raster of floats, NaN means that a cell has no value.

A wide window is a few line segments in turn, each built by doubling, so its cost is the logarithm of its width.
`padded`, `neighbours`, `coarser`, `finer` and `blur` also take a stack of rasters.
"""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ..engines.base import Array

Combine = Callable[[Array, Array], Array]

NOTHING, ZERO = np.float32(np.nan), np.float32(0)
LINES = ((0, 1), (1, 0), (1, 1), (1, -1))  # steps in rows and columns: along the axes, then the diagonals
DIRECTIONS = (*LINES, *((-row, -column) for row, column in LINES))
DIAGONAL_SHARE = 0.29  # of a regular octagon's radius, that each of its two diagonal segments supplies


def padded(raster: Array, width: int, rim: float | None = None) -> Array:
    """Unless it is given, the rim is NaN around floats, and otherwise zero."""
    *stack, rows, columns = raster.shape
    if rim is None:
        rim = np.nan if raster.dtype.kind == "f" else 0
    wider = np.full((*stack, rows + 2 * width, columns + 2 * width), rim, raster.dtype)
    wider[..., width : width + rows, width : width + columns] = raster
    return wider


def neighbours(raster: Array, reach: int) -> Callable[[int, int], Array]:
    """A function that gives, without a copy, the value so many rows and columns from each cell."""
    (rows, columns), wider = raster.shape[-2:], padded(raster, reach)
    return lambda row, column: wider[..., reach + row : reach + row + rows, reach + column : reach + column + columns]


def coarser(raster: Array, combine: Combine) -> Array:
    """One value for each block of 2 × 2 cells."""
    raster = combine(raster[..., ::2, :], raster[..., 1::2, :])
    return combine(raster[..., ::2], raster[..., 1::2])


def finer(raster: Array, factor: int = 2) -> Array:
    """Each block's value in all of its cells."""
    *stack, rows, columns = raster.shape
    cells = np.empty((*stack, rows, factor, columns, factor), raster.dtype)
    for column in range(factor):  # NumPy is slow to broadcast along a short last axis
        cells[..., column] = raster[..., None, :]
    return cells.reshape(*stack, rows * factor, columns * factor)


def _doublings(length: int) -> list[int]:
    """The shifts that stretch one cell by `length` more."""
    shifts: list[int] = []
    while sum(shifts) < length:
        shifts.append(min(sum(shifts) + 1, length - sum(shifts)))
    return shifts


def octagon_diagonal(radius: int) -> int:
    """How far each diagonal segment of an octagon reaches."""
    return min(round(DIAGONAL_SHARE * radius), (radius - 1) // 2)


def over_octagon(raster: Array, radius: int, combine: Combine) -> Array:
    """Combines the cells of an octagon around each cell, some more than once. Radii 1 and 2 give squares."""
    diagonal = octagon_diagonal(radius)
    raster = padded(raster, radius)
    for shift in _doublings(2 * (radius - 2 * diagonal)):
        raster = combine(raster[shift:], raster[:-shift])
        raster = combine(raster[:, shift:], raster[:, :-shift])
    for shift in _doublings(2 * diagonal):
        raster = combine(raster[shift:, shift:], raster[:-shift, :-shift])
        raster = combine(raster[shift:, :-shift], raster[:-shift, shift:])
    return raster


def erode(raster: Array, radius: int) -> Array:
    return over_octagon(raster, radius, np.fmin)


def dilate(raster: Array, radius: int) -> Array:
    return over_octagon(raster, radius, np.fmax)


def any_around(marked: Array, radius: int) -> Array:
    return over_octagon(marked, radius, operator.or_)


def opening(z: Array, radius: int, covered: Array) -> Array:
    """The surface that a level octagon traces from below, with its centre in `covered` cells.

    Without that limit it could hang over the edge of the data, and rise into any roof that the edge cuts.
    """
    return dilate(np.where(covered, erode(z, radius), NOTHING), radius)


def bends(z: Array) -> list[Array]:
    """The size of each cell's second difference along each of the LINES."""
    at = neighbours(z, 1)
    return [np.abs((z - at(row, column)) + (z - at(-row, -column))) for row, column in LINES]


def count_in_square(z: Array, radius: int, holds: Callable[[Array], Array]) -> Array:
    """Of how many cells in the square around each something `holds`, as uint8. It is given stacks of their z."""
    (rows, columns), wider, side = z.shape, padded(z, radius), 2 * radius + 1
    across = np.stack([wider[:, column : column + columns] for column in range(side)])
    counts = count_of([holds(across[:, row : row + rows]) for row in range(side)])
    return reduce(operator.add, (counts[column] for column in range(side)))


def count_of(conditions: list[Array]) -> Array:
    """In how many of the rasters each cell is true, as uint8."""
    return reduce(operator.add, conditions[1:], conditions[0].astype(np.uint8))


def count_around(marked: Array, radius: int) -> Array:
    """How many cells of the square around each are marked, as uint8."""
    (rows, columns), counts, side = marked.shape, padded(marked.astype(np.uint8), radius), 2 * radius + 1
    counts = reduce(operator.add, (counts[row : row + rows] for row in range(side)))
    return reduce(operator.add, (counts[:, column : column + columns] for column in range(side)))


def blur(values: Array, steps: tuple[int, ...] = (1,)) -> Array:
    """Weighted sums that reach as far as the steps add up to. Each step has weights 1, 2, 1 along each axis: 16 in all.

    Every cell adds its neighbours in the same order, so sums of floats do not depend on the raster's corner.
    """
    values = padded(values, sum(steps), 0)
    for step in (*steps, *steps):
        values = values[..., step:, :] + values[..., :-step, :]
        values = values[..., step:] + values[..., :-step]
    return values


def mean_around(values: Array, steps: tuple[int, ...]) -> Array:
    """The float32 mean with the weights of `blur`, which are like a bell."""
    return blur(values.astype(np.float32, copy=False), steps) / 16 ** len(steps)
