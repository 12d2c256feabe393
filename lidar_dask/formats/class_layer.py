"""The classification layer of point formats 6 to 10, encoded apart from the others.

It depends only on three bytes of each record: the returns, the scanner channel and the class. So any encoder can make
it from records whose other bytes are zero, and then has almost no work to do for the other layers.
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
    """The encoded classes of one chunk."""

    first: int  # the first point's class, since a chunk stores its first record uncompressed
    data: memoryview  # empty if every point has that class


def blank_records(records: np.ndarray) -> np.ndarray:
    blank = np.zeros((len(records), BASE_LENGTHS[POINT_FORMAT]), np.uint8)
    blank[:, DECIDING_BYTES] = records[:, DECIDING_BYTES]
    return blank


def class_layers(sizes: Sequence[int], chunks: np.ndarray) -> list[ClassLayer]:
    """Extracts the class layer of each chunk. `chunks` holds the compressed blank records, chunk after chunk."""
    at_sizes = BASE_LENGTHS[POINT_FORMAT] + 4  # after the first record and the count
    at_layers = at_sizes + 4 * BASE_LAYERS[POINT_FORMAT]
    found = []
    for chunk in np.split(chunks, np.cumsum(sizes)[:-1]):
        ends = at_layers + np.cumsum(chunk[at_sizes:at_layers].view("<u4"), dtype=np.int64)
        found.append(ClassLayer(int(chunk[AT_CLASS]), chunk[ends[LAYER - 1] : ends[LAYER]].data))
    return found
