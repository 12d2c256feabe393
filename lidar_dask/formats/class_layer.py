"""The layers of classes and of flags in point formats 6 to 10, encoded apart from the others.

They depend only on three bytes of each record: the returns, the flags and the class. So any encoder can make
them from records whose other bytes are zero, and then has almost no work to do for the other layers.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from .header import BASE_LENGTHS
from .laz import BASE_LAYERS

POINT_FORMAT = 6  # of the blank records
LAYER, FLAGS_LAYER = 2, 3  # after those of XY and of Z
DECIDING_BYTES, AT_FLAGS, AT_CLASS = slice(14, 17), 15, 16
FLAGS_BYTE, CLASS_BYTE = (at - DECIDING_BYTES.start for at in (AT_FLAGS, AT_CLASS))  # among those
WITHHELD_FLAG = 4


class ClassLayer(NamedTuple):
    """The encoded classes of one chunk."""

    first: int  # the first point's class, since a chunk stores its first record uncompressed
    data: memoryview  # empty if every point has that class
    first_flags: int = 0  # these two are the same for the flags, if those are new too
    flags: memoryview | None = None


def as_bytes(class_bytes: Any) -> Any:
    """Records' deciding bytes, which are given as one uint32 each, with a row for each record."""
    return class_bytes.view(np.uint8).reshape(len(class_bytes), 4)


def with_classes(class_bytes: Any, classes: Any, withhold: Any) -> Any:
    """A copy with these classes, and the withheld flag set where a mask says, if there is one."""
    changed = class_bytes.copy()
    rows = as_bytes(changed)
    rows[:, CLASS_BYTE] = classes
    if withhold is not None:
        rows[:, FLAGS_BYTE] = rows[:, FLAGS_BYTE] | withhold * np.uint8(WITHHELD_FLAG)
    return changed


def blank_records(class_bytes: Any, xp: ModuleType) -> Any:
    """Records that have only their deciding bytes."""
    blank = xp.zeros((len(class_bytes), BASE_LENGTHS[POINT_FORMAT]), np.uint8)
    blank[:, DECIDING_BYTES] = as_bytes(class_bytes)[:, :3]
    return blank


def class_layers(sizes: Sequence[int], chunks: np.ndarray, with_flags: bool = False) -> list[ClassLayer]:
    """Extracts the class layer of each chunk. `chunks` holds the compressed blank records, chunk after chunk."""
    at_sizes = BASE_LENGTHS[POINT_FORMAT] + 4  # after the first record and the count
    at_layers = at_sizes + 4 * BASE_LAYERS[POINT_FORMAT]
    found = []
    for chunk in np.split(chunks, np.cumsum(sizes)[:-1]):
        ends = at_layers + np.cumsum(chunk[at_sizes:at_layers].view("<u4"), dtype=np.int64)
        flags = chunk[ends[FLAGS_LAYER - 1] : ends[FLAGS_LAYER]].data if with_flags else None
        classes = chunk[ends[LAYER - 1] : ends[LAYER]].data
        found.append(ClassLayer(int(chunk[AT_CLASS]), classes, int(chunk[AT_FLAGS]), flags))
    return found
