"""Fills the small holes of a raster."""

from types import ModuleType

import numpy as np

from ..engines.base import Array

DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def filled(xp: ModuleType, values: Array, rounds: int) -> Array:
    """In each round, a cell of NaN takes the mean of those pairs of its neighbours that face each other across it.

    So a slope stays a slope, and nothing grows outwards from an edge. Two rounds close a hole of 3 by 3 cells.
    """
    rows, columns = values.shape
    for _ in range(rounds):
        padded = xp.full((rows + 2, columns + 2), np.nan, np.float64)
        padded[1:-1, 1:-1] = values
        total, count = xp.zeros(values.shape, np.float64), xp.zeros(values.shape, np.int32)
        for up, across in DIRECTIONS:
            one, other = (padded[1 + side * up :, 1 + side * across :][:rows, :columns] for side in (1, -1))
            pair = one + other
            is_whole = xp.isfinite(pair)
            total, count = total + xp.where(is_whole, pair, 0.0), count + is_whole
        means = (total / (2 * xp.maximum(count, 1))).astype(np.float32)
        values = xp.where(xp.isnan(values) & (count > 0), means, values)
    return values
