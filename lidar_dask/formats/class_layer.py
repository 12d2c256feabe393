"""The classification layer of point formats 6 to 10, encoded apart from the others.

It depends only on three bytes of each record: the returns, the scanner channel and the class. So any encoder makes
it from records that are blank but for these, and has next to nothing to do for the other layers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .header import BASE_LENGTHS
from .laz import BASE_LAYERS

POINT_FORMAT = 6  # of the blank records
LAYER = 2  # after those of XY and of Z
DECIDING_BYTES, AT_CLASS = slice(14, 17), 16


class ClassLayer(NamedTuple):
    """A chunk's classes."""

    first: int  # its first record is stored as it is
    data: memoryview  # empty if all have that class


def blank_records(records: np.ndarray) -> np.ndarray:
    blank = np.zeros((len(records), BASE_LENGTHS[POINT_FORMAT]), np.uint8)
    blank[:, DECIDING_BYTES] = records[:, DECIDING_BYTES]
    return blank


def class_layers(sizes: Sequence[int], chunks: np.ndarray) -> list[ClassLayer]:
    """From the chunks that blank records became, which lie end to end."""
    at_sizes = BASE_LENGTHS[POINT_FORMAT] + 4  # after the first record and the count
    at_layers = at_sizes + 4 * BASE_LAYERS[POINT_FORMAT]
    found = []
    for chunk in np.split(chunks, np.cumsum(sizes)[:-1]):
        ends = at_layers + np.cumsum(chunk[at_sizes:at_layers].view("<u4"), dtype=np.int64)
        found.append(ClassLayer(int(chunk[AT_CLASS]), chunk[ends[LAYER - 1] : ends[LAYER]].data))
    return found
