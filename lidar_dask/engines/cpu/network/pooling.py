"""From points to cells, and from cells to coarser ones.

One pass links each cell's points into a list. Threads then take rows of cells, so no two write the same cell.
"""

import numpy as np

from ....machine import host
from ....spec.tags import IGNORED
from ...jit import kernel
from ...network import CELL, CODE_BYTES, NO_CELL, NO_POINT, OnMap, Window

BLOCK = 1 << 14  # cells for a thread at a time


def pool(codes: np.ndarray, places: OnMap, tags: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    last = np.full(window.rows * window.columns, NO_POINT, np.int32)
    cells, before = np.empty((2, len(codes)), np.int32)
    _link(places.xyz, places.factors, places.shifts, tags, tuple(window), cells, last, before)
    raster = np.zeros((len(last), 2 * CODE_BYTES), np.uint8)
    host.parallel(
        lambda block: _pool(codes, last[block], before, np.empty(CODE_BYTES, np.int64), raster[block]),
        host.slices(len(last), BLOCK),
    )
    return raster.reshape(window.rows, window.columns, -1), cells


def halve(raster: np.ndarray) -> np.ndarray:
    pairs = np.maximum(raster[0::2], raster[1::2])
    return np.maximum(pairs[:, 0::2], pairs[:, 1::2])


@kernel
def _link(
    xyz: np.ndarray,
    factors: tuple[float, ...],
    shifts: tuple[float, ...],
    tags: np.ndarray,
    window: tuple[int, ...],
    cells: np.ndarray,
    last: np.ndarray,
    before: np.ndarray,
) -> None:
    rows, columns, west, south = window
    for point in range(len(xyz)):
        column = np.int64(np.rint(xyz[point, 0] * factors[0] + shifts[0])) // CELL - west
        row = np.int64(np.rint(xyz[point, 1] * factors[1] + shifts[1])) // CELL - south
        cells[point] = NO_CELL
        if 0 <= row < rows and 0 <= column < columns and not tags[point] & IGNORED:
            cell = row * columns + column
            cells[point], before[point], last[cell] = cell, last[cell], point


@kernel
def _pool(codes: np.ndarray, last: np.ndarray, before: np.ndarray, totals: np.ndarray, raster: np.ndarray) -> None:
    for cell in range(len(last)):
        point, count, pooled = last[cell], 0, raster[cell]
        for channel in range(len(totals)):
            totals[channel] = 0
        while point != NO_POINT:
            code = codes[point]
            for channel in range(len(totals)):
                pooled[channel] = max(pooled[channel], code[channel])
                totals[channel] += code[channel]
            point, count = before[point], count + 1
        for channel in range(len(totals) if count else 0):
            pooled[CODE_BYTES + channel] = (
                totals[channel] / count
            )  # a quotient of such small numbers rounds down exactly
