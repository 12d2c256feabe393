"""What both engines need to run a network. `models/network.py` defines its arithmetic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..models.network_inputs import COLUMNS

CELL = 1000  # millimetres
ONE_BITS, FRACTION_BITS = 0x3F800000, 23  # of a float32


class OnMap(NamedTuple):
    """Where points lie. A point's millimetres in the CRS are `rint(xyz * factors + shifts)`, in float64."""

    xyz: Any  # (n, 3) int32 or int64, C-contiguous, on the engine
    factors: tuple[float, float]  # these two are for x and y
    shifts: tuple[float, float]


def coding_table(names: Sequence[str]) -> np.ndarray:
    """For each input that is a feature, as int32: its place among these columns, its scale's bits, and its steps."""
    return np.array(
        [(names.index(name), np.float32(scale).view(np.int32), steps) for name, (scale, steps) in COLUMNS], np.int32
    )
