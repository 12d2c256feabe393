"""The Delaunay TIN at query points, with no triangulation. This is the strategy, and what both engines share.

Of all triangles of ground points that enclose a query, the Delaunay one is that whose circle holds no point. A query
starts with a triangle of three made-up corners, further away than `max_gap`. A point inside the circle then replaces
the one corner that leaves the query enclosed, until no such point is left. That is the simplex method on the points
lifted to a paraboloid, so it ends, and at the same triangle whichever points it tries first. The first tries are the
points beside the query on a Hilbert curve. The others come from walks down a tree of boxes over that curve.

A triangle counts only if its circle is at most `max_gap` wide. All that decides it then lies within `max_gap` of the
query, and no made-up corner can be in it, so the hull needs no rule of its own.

Every decision is exact, and depends only on differences of coordinates:

- Of four points on one circle, the last by x and then y is taken to lie just outside the circle of the others.
- A query on an edge is nudged off it, and to the other side if that triangle is too wide.
- A query on a point has that point's z. Of points with one x and y, only the lowest exists.
- The interpolated z is the exact fraction, rounded to a whole step.
"""

from abc import ABC, abstractmethod
from functools import cache
from typing import Any

import numpy as np

NO_LEVEL = -(2**31)  # where the TIN has no value
MOST_COORDINATE = 2**30 - 1  # either way, so that differences fit in 32 bits
MOST_GAP = 2**26 - 1  # steps. Up to this, a circle test that floating point leaves open fits in 64 bits
ROUNDING = 2.0**-46  # bounds the error of that test, as a share of (longest side)³ times the width of the search
CURVE_BITS = 4  # of each coordinate, for one look-up in the curve's table


class Tin(ABC):
    """Indexed ground points. All coordinates are int32 within MOST_COORDINATE, and x and y have the same step."""

    @abstractmethod
    def levels(self, queries: Any, anchors: np.ndarray | None = None) -> Any:
        """The TIN's z, or NO_LEVEL, at the x and y of each of some C-contiguous rows of three.

        `anchors` are int64 boxes: x0, y0, x1, y1. If given, only triangles with a corner in one of them count.
        """


def tree_shape(points: int, leaf_points: int, branches: int) -> tuple[int, int]:
    """The number of the first leaf, and how many nodes there are. The root is never a leaf."""
    leaves, first_leaf, width = -(-points // leaf_points), 1, branches
    while width < leaves:
        first_leaf, width = first_leaf + width, width * branches
    return first_leaf, first_leaf + -(-max(leaves, 1) // branches) * branches


@cache
def curve_table() -> np.ndarray:
    """Hilbert's curve, some bits at a time. An index is a turn, bits of x and bits of y; an entry is the next turn
    and the bits of the key. A turn's two bits say whether the square is mirrored, and whether its axes are swapped.
    """
    turn, x, y = np.indices((4, 1 << CURVE_BITS, 1 << CURVE_BITS)).reshape(3, -1)
    mirrored, swapped, key = turn >> 1, turn & 1, np.zeros_like(turn)
    for bit in reversed(range(CURVE_BITS)):
        east, north = ((np.where(swapped, other, one) >> bit & 1) ^ mirrored for one, other in ((x, y), (y, x)))
        key = key << 2 | (3 * east ^ north)
        mirrored, swapped = mirrored ^ (east & ~north & 1), swapped ^ (~north & 1)
    return ((mirrored << 1 | swapped) << 2 * CURVE_BITS | key).astype(np.uint16)
