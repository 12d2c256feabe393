"""A balanced k-d tree with no pointers.

Node 1 is the root, and node i has the children 2i and 2i + 1. Coordinates are whole numbers in float64.
"""

from typing import NamedTuple

import numpy as np

from ...machine import host
from ..jit import helper, kernel

LEAF_SIZE = 24


class Tree(NamedTuple):
    points: np.ndarray  # (n, 3), in tree order
    rows: np.ndarray  # each one's place in the input
    boxes: np.ndarray  # (nodes, 6): low corner, high corner
    spans: np.ndarray  # (nodes, 2): first point, end
    first_leaf: int


def build_tree(xyz: np.ndarray, kept: np.ndarray | None, axes: int = 3) -> Tree:
    """Over the points that are `kept`, of which there is at least one, split along the first `axes` axes."""
    rows = np.arange(len(xyz), dtype=np.int32) if kept is None else np.flatnonzero(kept).astype(np.int32)
    depth = ((len(rows) - 1) // LEAF_SIZE).bit_length()
    tree = Tree(
        np.empty((len(rows), 3)), rows, np.empty((2 << depth, 6)), np.empty((2 << depth, 2), np.int64), 1 << depth
    )

    def fill(part: slice) -> None:
        tree.points[part] = xyz[part] if kept is None else xyz[rows[part]]

    host.parallel(fill, host.slices(len(rows), 1 << 18))
    tree.spans[1] = 0, len(rows)
    shared = min(max(depth - 8, 0), (4 * host.cores()).bit_length())  # levels split one at a time
    for level in range(shared + 1):
        levels = 1 if level < shared else depth - shared + 1
        host.parallel(lambda node, levels=levels: _split(tree, node, levels, axes), range(1 << level, 2 << level))  # type: ignore[misc]
    return tree


@kernel
def _split(tree: Tree, top: int, levels: int, axes: int) -> None:
    for level in range(levels):
        for node in range(top << level, (top + 1) << level):
            first, end = tree.spans[node, 0], tree.spans[node, 1]
            x0 = y0 = z0 = np.inf
            x1 = y1 = z1 = -np.inf
            for i in range(first, end):
                x, y, z = tree.points[i, 0], tree.points[i, 1], tree.points[i, 2]
                x0, y0, z0 = lesser(x0, x), lesser(y0, y), lesser(z0, z)
                x1, y1, z1 = greater(x1, x), greater(y1, y), greater(z1, z)
            box = tree.boxes[node]
            box[0], box[1], box[2], box[3], box[4], box[5] = x0, y0, z0, x1, y1, z1
            if node < tree.first_leaf:
                axis = 2 if axes == 3 and z1 - z0 > max(x1 - x0, y1 - y0) else int(y1 - y0 > x1 - x0)
                middle = (first + end) // 2
                _select(tree, axis, first, middle, end)
                tree.spans[2 * node, 0], tree.spans[2 * node, 1] = first, middle
                tree.spans[2 * node + 1, 0], tree.spans[2 * node + 1, 1] = middle, end


@helper
def _select(tree: Tree, axis: int, first: int, middle: int, end: int) -> None:
    """Quickselect: afterwards no point before `middle` is greater along `axis` than one from there on."""
    seed = first
    while first < middle < end:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        a, b, c = tree.points[first + seed % (end - first), axis], tree.points[middle, axis], tree.points[end - 1, axis]
        pivot = greater(lesser(a, b), lesser(greater(a, b), c))
        cut = _partition(tree, axis, first, end, pivot)
        if cut == first:  # the pivot is the least value: set all its copies aside
            first = _partition(tree, axis, first, end, np.nextafter(pivot, np.inf))
        elif cut <= middle:
            first = cut
        else:
            end = cut


@helper
def _partition(tree: Tree, axis: int, first: int, end: int, pivot: float) -> int:
    """Swaps every time: that costs less than the branch it saves."""
    points, rows = tree.points, tree.rows
    cut = np.uint64(first)
    for i in range(np.uint64(first), np.uint64(end)):
        below = np.uint64(points[i, axis] < pivot)
        for column in range(3):
            points[i, column], points[cut, column] = points[cut, column], points[i, column]
        rows[i], rows[cut] = rows[cut], rows[i]
        cut += below
    return int(np.int64(cut))


@helper
def lesser(a: float, b: float) -> float:
    """One instruction, where min() would also look for NaN."""
    return a if a < b else b


@helper
def greater(a: float, b: float) -> float:
    return a if a > b else b


Vector = tuple[float, float, float]


@helper
def point_at(points: np.ndarray, place: int) -> Vector:
    at = np.uint64(place)  # unsigned, so that numba adds no test for a negative index
    return points[at, 0], points[at, 1], points[at, 2]


@helper
def squared(x: float, y: float, z: float, weights: Vector) -> float:
    return (x * weights[0]) ** 2 + (y * weights[1]) ** 2 + (z * weights[2]) ** 2


@helper
def distance(a: Vector, b: Vector, weights: Vector) -> float:
    """Squared, like every distance in this engine."""
    return squared(a[0] - b[0], a[1] - b[1], a[2] - b[2], weights)


@helper
def gap(boxes: np.ndarray, node: int, low: Vector, high: Vector, weights: Vector) -> float:
    box = boxes[np.uint64(node)]
    return squared(
        greater(greater(box[0] - high[0], low[0] - box[3]), 0.0),
        greater(greater(box[1] - high[1], low[1] - box[4]), 0.0),
        greater(greater(box[2] - high[2], low[2] - box[5]), 0.0),
        weights,
    )


@helper
def is_one_spot(tree: Tree, node: int) -> bool:
    box = tree.boxes[node]
    return box[0] == box[3] and box[1] == box[4] and box[2] == box[5]


@helper
def after(node: int) -> int:
    """The next node in depth-first order, leaving out this one's children. 0 at the end."""
    while node & 1:
        node >>= 1
    return node + 1 if node else 0
