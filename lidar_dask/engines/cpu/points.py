"""Single passes over all points: bounds, grids, footprints, strips, and the layout of results."""

import math
from collections.abc import Sequence

import numpy as np

from ...machine import host
from ...spec.grid import DECIMAL_TOLERANCE, DECIMALS
from ...spec.tags import IGNORED
from ..base import CELL_TABLE_SIDE, Extent, Points
from ..jit import kernel

BLOCK = 1 << 16  # rows that stay in the cache


def inspect(xyz: np.ndarray, find_grid: bool) -> Extent:
    first = xyz[0].astype(float)

    def one(part: slice) -> np.ndarray:
        result = np.zeros(7)
        _inspect(np.array(xyz[part].T, float, order="C"), first, find_grid, result)
        return result

    return Extent.of(np.array(host.parallel(one, host.slices(len(xyz), BLOCK))))


@kernel
def _inspect(axes: np.ndarray, first: np.ndarray, find_grid: bool, result: np.ndarray) -> None:
    misses = 0
    for axis in range(3):
        low = high = first[axis]
        for value in axes[axis]:
            low, high = min(low, value), max(high, value)
            if not find_grid:
                continue
            if not math.isfinite(value):
                misses |= 1 << DECIMALS
            per_unit = 1.0
            for decimals in range(DECIMALS):
                if not misses >> decimals & 1:
                    steps = (value - first[axis]) * per_unit
                    if abs(steps - np.rint(steps)) <= DECIMAL_TOLERANCE * per_unit:
                        break  # it fits the finer ones too
                    misses |= 1 << decimals
                per_unit *= 10
        result[axis], result[3 + axis] = low, high
    result[6] = misses


def snap(xyz: np.ndarray, terms: np.ndarray, wide: bool) -> np.ndarray:
    snapped = np.empty(xyz.shape, np.int64 if wide else np.int32)
    terms = np.array(terms, float, order="C")
    host.parallel(
        lambda part: _snap(np.array(xyz[part], float, order="C"), terms, snapped[part]), host.slices(len(xyz), BLOCK)
    )
    return snapped


@kernel
def _snap(xyz: np.ndarray, terms: np.ndarray, snapped: np.ndarray) -> None:
    for row in range(len(xyz)):
        for axis in range(3):
            snapped[row, axis] = np.rint((xyz[row, axis] - terms[0, axis]) * terms[1, axis] + terms[2, axis])


@kernel
def bound_cells(xyz: np.ndarray, shift_x: int, shift_y: int, boxes: np.ndarray) -> None:
    for row in range(len(xyz)):
        x, y = xyz[row, 0], xyz[row, 1]
        box = boxes[(x >> shift_x & CELL_TABLE_SIDE - 1) * CELL_TABLE_SIDE + (y >> shift_y & CELL_TABLE_SIDE - 1)]
        box[0], box[1], box[2], box[3] = min(box[0], x), min(box[1], y), max(box[2], x), max(box[3], y)


def select(points: Points, boxes: np.ndarray) -> Points:
    inside = np.empty(len(points), bool)
    _mark(points.xyz, points.tags, boxes, inside)
    return points.take(np.flatnonzero(inside))


@kernel
def _mark(xyz: np.ndarray, tags: np.ndarray, boxes: np.ndarray, inside: np.ndarray) -> None:
    for row in range(len(xyz)):
        x, y, tag, found = xyz[row, 0], xyz[row, 1], tags[row], False
        for i in range(len(boxes)):
            box = boxes[i]
            found |= (box[0] <= x) & (x <= box[2]) & (box[1] <= y) & (y <= box[3]) & (tag & box[4] == box[4])
        inside[row] = found and not tag & IGNORED


def split_columns(rows: np.ndarray, columns: Sequence[np.ndarray]) -> None:
    def one(part: slice) -> None:
        for number, column in enumerate(columns):
            column[part] = rows[part, number]

    host.parallel(one, host.slices(len(rows), BLOCK // 4))
