"""Puts float32 columns together, and rounds them, with NumPy or CuPy."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ..engines.base import Array

Place = tuple[Array, int]  # an array of shape (rows, columns), and one of its columns
SIZE_BITS, INFINITY_BITS, NAN_BITS = np.uint32(0x7FFFFFFF), np.uint32(0x7F800000), np.uint32(0x7FC00000)


def alone(column: Array) -> Place:
    return column.reshape(-1, 1), 0


def side_by_side(xp: ModuleType, places: Sequence[Place]) -> Array:
    """A new array of these columns. Those that lie together already are copied together."""
    runs: list[tuple[Array, int, int]] = []
    for array, column in places:
        if runs and runs[-1][0] is array and runs[-1][2] == column:
            runs[-1] = array, runs[-1][1], column + 1
        else:
            runs.append((array, column, column + 1))
    joined, at = xp.empty((len(places[0][0]), len(places)), np.float32), 0
    for array, first, end in runs:
        joined[:, at : at + end - first] = array[:, first:end]
        at += end - first
    return joined


def rounded(xp: ModuleType, column: Array, dropped_bits: int) -> Array:
    """As the engines round their own columns: with one NaN, and no negative zero."""
    bits, step = xp.ascontiguousarray(column).view(np.uint32), 1 << dropped_bits
    size = bits & SIZE_BITS
    if dropped_bits:
        bits = (bits + np.uint32(step // 2)) & ~np.uint32(step - 1)
    return xp.where(size > INFINITY_BITS, NAN_BITS, xp.where(size == 0, np.uint32(0), bits)).view(np.float32)
