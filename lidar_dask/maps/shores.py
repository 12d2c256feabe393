"""Finds the ground points that can matter to a TIN from afar, so that a halo can leave the others out.

The TIN at a spot depends only on the points that lie on an empty circle around that spot. For a point further away than
NARROW_VOID, that circle is wider than NARROW_VOID. It then holds a narrower circle through the same point, three cells
wide, and that covers a whole cell within two cells of the point's. So a point with ground in all the 5 by 5 cells
around it cannot matter, and this holds for cells of any side up to a third of NARROW_VOID. A test on a part of the
ground only finds more shores.
"""

import numpy as np

from ..engines.base import Array, Points, Session
from ..spec.grid import Frame
from ..spec.maps import NARROW_VOID
from ..spec.tags import GROUND
from ..spec.tin_step import SHORE

CELLS = (NARROW_VOID / 3, 1.0)  # metres. The first clears the edges of small voids, and the second narrows the shores
AROUND = 2  # cells
MOST_CELLS = 1 << 24  # a test that would take more is left out


def tag_shores(session: Session, points: Points, frame: Frame) -> None:
    rows = session.xp.flatnonzero(points.tags & np.uint8(GROUND))
    if len(rows):
        points.tags[rows] = points.tags[rows] | is_shore(session, points.xyz[rows], frame) * np.uint8(SHORE)


def is_shore(session: Session, ground: Array, frame: Frame) -> Array:
    """For each of some ground points, whether it may lie on the shore of a wide void, or at the ground's edge."""
    xp, extent, steps = session.xp, session.inspect(ground), np.abs(frame.step[:2])
    shore = xp.full(len(ground), True, bool)
    for metres in CELLS:
        sides = np.floor(metres / steps)
        if sides.min() < 1 or np.ptp(sides * steps) > 0.01 * metres:  # cells must be square
            continue
        spans = (extent.high - extent.low)[:2]
        columns, rows = (int(cells) + 1 + 2 * AROUND for cells in spans // sides)
        if columns * rows > MOST_CELLS or spans.max() >= 2**31:
            continue
        x, y = ((ground[:, axis] - int(extent.low[axis])) // int(sides[axis]) for axis in (0, 1))
        occupied, cells = xp.zeros(rows * columns, bool), y * columns + x
        occupied[AROUND * (columns + 1) :][cells] = True
        shore = shore & ~_all_around(occupied, columns)[cells]
    return shore


def _all_around(occupied: Array, columns: int) -> Array:
    """Of a flattened raster, for the square of cells that has its first corner at each."""
    for stride in (1, columns):
        count = len(occupied) - 2 * AROUND * stride
        whole = occupied[:count]
        for cell in range(1, 2 * AROUND + 1):
            whole = whole & occupied[cell * stride :][:count]
        occupied = whole
    return occupied
