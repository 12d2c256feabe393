"""A balanced k-d tree with no pointers.

Node 1 is the root, and node i has the children 2i and 2i + 1. Every leaf but one is full, and each half of a leaf lies
together, so that it fills the lanes of a search. Coordinates are whole numbers in float64.

Core points come after the tree's own, in leaves that have no parent. So they are queries, and no walk meets them.
"""

from typing import NamedTuple

import numpy as np

from ...machine import host
from ..jit import helper, kernel
from .lanes import WIDTH, Lanes, greater, lesser, trailing_zeros

LEAF_SIZE = 2 * WIDTH
PIVOT_MARGIN = 0.15  # towards the centre, so that the place sought tends to end up in the smaller part
MOST_LEFT = 0.9  # of the points, after a pivot that is worth interpolating again
BLOCK = 32  # points that a partition compares before it moves any

Vector = tuple[float, float, float]
Group = tuple[Lanes, Lanes, Lanes]  # a Vector in each lane. The distances below take either


class Tree(NamedTuple):
    points: np.ndarray  # (n, 3), in tree order
    rows: np.ndarray  # each one's place in the input
    boxes: np.ndarray  # (nodes, 6): low corner, high corner
    spans: np.ndarray  # (nodes, 2): first point, end
    first_leaf: int
    leaf_rows: np.ndarray  # (2, leaves): the lowest and the highest row in each


def build_tree(xyz: np.ndarray, kept: np.ndarray | None, axes: int = 3) -> Tree:
    """Over the points that are `kept`, of which there is at least one, split along the first `axes` axes."""
    rows = np.empty(len(xyz), np.int32) if kept is None else np.flatnonzero(kept).astype(np.int32)
    leaves = -(-len(rows) // LEAF_SIZE)
    depth = (leaves - 1).bit_length()
    boxes, spans = np.empty((2 * leaves, 6)), np.empty((2 * leaves, 2), np.int32)
    tree = Tree(np.empty((len(rows), 3)), rows, boxes, spans, leaves, np.empty((2, leaves), np.int32))

    def fill(part: slice) -> None:
        if kept is None:
            rows[part] = np.arange(part.start, part.stop, dtype=np.int32)
        tree.points[part] = xyz[part] if kept is None else xyz[rows[part]]

    host.parallel(fill, host.slices(len(rows), 1 << 18))
    tree.spans[1] = 0, len(rows)
    shared = min(max(depth - 8, 0), (4 * host.cores()).bit_length())  # levels split one at a time
    for level in range(shared + 1):
        levels = 1 if level < shared else depth - shared + 1
        host.parallel(lambda node, levels=levels: _split(tree, node, levels, axes), range(1 << level, 2 << level))  # type: ignore[misc]
    return tree


def with_core_points(tree: Tree, xyz: np.ndarray, rows: np.ndarray) -> Tree:
    """Adds these rows, of which there is at least one. Those that share a leaf lie at the same leaf of the tree."""
    points, homes = xyz[rows].astype(float, order="C"), np.empty(len(rows), np.int64)
    host.parallel(lambda part: _find_homes(tree, points[part], homes[part]), host.slices(len(rows), 1 << 16))
    order = np.argsort(homes, kind="stable")
    points, rows, homes = points[order], rows[order].astype(np.int32), homes[order]
    starts = np.flatnonzero((np.arange(len(rows)) - np.searchsorted(homes, homes)) % LEAF_SIZE == 0)
    spans = len(tree.rows) + np.column_stack([starts, np.append(starts[1:], len(rows))])
    picks = np.minimum, np.maximum
    return Tree(
        np.concatenate([tree.points, points]),
        np.concatenate([tree.rows, rows]),
        np.concatenate([tree.boxes, np.hstack([pick.reduceat(points, starts) for pick in picks])]),
        np.concatenate([tree.spans, spans.astype(np.int32)]),
        tree.first_leaf,
        np.hstack([tree.leaf_rows, np.array([pick.reduceat(rows, starts) for pick in picks])]),
    )


@kernel
def _find_homes(tree: Tree, points: np.ndarray, homes: np.ndarray) -> None:
    for place in range(len(points)):
        homes[place] = leaf_near(tree, point_at(points, place), (1.0, 1.0, 1.0))


def leaves_with(tree: Tree, start: int, stop: int) -> np.ndarray:
    """The leaves that may hold one of these rows."""
    return tree.first_leaf + np.flatnonzero((tree.leaf_rows[0] < stop) & (tree.leaf_rows[1] >= start))


@kernel
def _split(tree: Tree, top: int, levels: int, axes: int) -> None:
    for level in range(levels):
        for node in range(top << level, min((top + 1) << level, len(tree.boxes))):
            first, end = tree.spans[node, 0], tree.spans[node, 1]
            x0 = y0 = z0 = np.inf
            x1 = y1 = z1 = -np.inf
            for i in range(first, end):
                x, y, z = tree.points[i, 0], tree.points[i, 1], tree.points[i, 2]
                x0, y0, z0 = lesser(x0, x), lesser(y0, y), lesser(z0, z)
                x1, y1, z1 = greater(x1, x), greater(y1, y), greater(z1, z)
            box = tree.boxes[node]
            box[0], box[1], box[2], box[3], box[4], box[5] = x0, y0, z0, x1, y1, z1
            axis = 2 if axes == 3 and z1 - z0 > max(x1 - x0, y1 - y0) else int(y1 - y0 > x1 - x0)
            middle = first + (LEAF_SIZE * _leaves_under(tree, 2 * node) if node < tree.first_leaf else WIDTH)
            _select(tree, axis, first, middle, end, box[axis], box[3 + axis])
            if node < tree.first_leaf:
                tree.spans[2 * node, 0], tree.spans[2 * node, 1] = first, middle
                tree.spans[2 * node + 1, 0], tree.spans[2 * node + 1, 1] = middle, end
            else:
                lowest = highest = tree.rows[first]
                for i in range(first, end):
                    lowest, highest = min(lowest, tree.rows[i]), max(highest, tree.rows[i])
                tree.leaf_rows[0, node - tree.first_leaf], tree.leaf_rows[1, node - tree.first_leaf] = lowest, highest


@helper
def _leaves_under(tree: Tree, node: int) -> int:
    first, width = node, 1
    while first < tree.first_leaf:
        first, width = 2 * first, 2 * width
    return (width + min(width, len(tree.boxes) - first)) // 2  # the lowest level may end within the node


@helper
def _select(tree: Tree, axis: int, first: int, middle: int, end: int, low: float, high: float) -> None:
    """Quickselect: afterwards no point before `middle` is greater along `axis` than one from there on.

    Pivots are interpolated between `low` and `high`, which saves passes on evenly spread points. Once one gains
    little, they are medians of three.
    """
    seed, even = first, True
    while first < middle < end:
        count = end - first
        if even:
            share = (middle - first) / count
            pivot = low + (high - low) * (share + (0.5 - share) * PIVOT_MARGIN)
        else:
            seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
            a, b, c = tree.points[first + seed % count, axis], tree.points[middle, axis], tree.points[end - 1, axis]
            pivot = greater(lesser(a, b), lesser(greater(a, b), c))
        cut = _partition(tree, axis, first, end, pivot)
        if cut == first and not even:  # the pivot is the least value: set all its copies aside
            first = _partition(tree, axis, first, end, np.nextafter(pivot, np.inf))
        elif cut <= middle:
            first, low = cut, pivot
        else:
            end, high = cut, pivot
        even = even and end - first < MOST_LEFT * count


@helper
def _partition(tree: Tree, axis: int, first: int, end: int, pivot: float) -> int:
    """Puts the points below the pivot first, and returns where they end. No branch depends on a single point.

    It marks the misplaced points in a block at either end, and swaps them in pairs. In the short stretch that is left
    it swaps every time, which costs less than the branch it saves.
    """
    too_high = too_low = 0  # a bit for each point of the two blocks
    while end - first >= 2 * BLOCK:
        too_high = too_high or _below(tree, axis, first, pivot) ^ (2**BLOCK - 1)
        too_low = too_low or _below(tree, axis, end - BLOCK, pivot)
        while too_high and too_low:
            _swap(tree, first + trailing_zeros(too_high), end - BLOCK + trailing_zeros(too_low))
            too_high, too_low = too_high & (too_high - 1), too_low & (too_low - 1)
        first, end = first if too_high else first + BLOCK, end if too_low else end - BLOCK
    cut = first
    for place in range(first, end):
        below = tree.points[np.uint64(place), np.uint64(axis)] < pivot
        _swap(tree, place, cut)
        cut += below
    return cut


@helper
def _below(tree: Tree, axis: int, first: int, pivot: float) -> int:
    marks = 0
    for i in range(BLOCK):
        marks |= (tree.points[np.uint64(first + i), np.uint64(axis)] < pivot) << i
    return marks


@helper
def _swap(tree: Tree, place: int, other: int) -> None:
    points, rows, a, b = tree.points, tree.rows, np.uint64(place), np.uint64(other)
    for axis in range(3):
        points[a, axis], points[b, axis] = points[b, axis], points[a, axis]
    rows[a], rows[b] = rows[b], rows[a]


@helper
def point_at(points: np.ndarray, place: int) -> Vector:
    at = np.uint64(place)  # unsigned, so that numba adds no test for a negative index
    return points[at, 0], points[at, 1], points[at, 2]


@helper
def squared(x: float, y: float, z: float, weights: Vector) -> float:
    x, y, z = x * weights[0], y * weights[1], z * weights[2]
    return x * x + y * y + z * z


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
def nearer_child(boxes: np.ndarray, node: int, point: Vector) -> int:
    """The one whose centre is nearer."""
    left, right, side = boxes[np.uint64(2 * node)], boxes[np.uint64(2 * node + 1)], 0.0
    for axis in range(3):
        to_left, to_right = (
            left[axis] + left[3 + axis] - 2 * point[axis],
            right[axis] + right[3 + axis] - 2 * point[axis],
        )
        side += to_left * to_left - to_right * to_right
    return 2 * node + (side > 0)


@helper
def leaf_near(tree: Tree, point: Vector, weights: Vector) -> int:
    """The one that is reached by going to the nearer box at every level."""
    node = 1
    while node < tree.first_leaf:
        left = 2 * node
        node = left + (gap(tree.boxes, left + 1, point, point, weights) < gap(tree.boxes, left, point, point, weights))
    return node


@helper
def home_of(tree: Tree, leaf: int) -> int:
    """Where a walk for this leaf's queries starts: at the leaf itself, unless they are core points."""
    first = tree.spans[leaf, 0]
    return leaf_near(tree, point_at(tree.points, first), (1.0, 1.0, 1.0)) if is_core(tree, first) else leaf


@helper
def is_core(tree: Tree, place: int) -> bool:
    return place >= tree.spans[1, 1]


@helper
def list_queries(tree: Tree, leaf: int, start: int, stop: int, members: np.ndarray) -> int:
    """Lists the places of a leaf's points with rows from `start` to `stop`. The last is repeated, to fill lanes."""
    count = 0
    for place in range(tree.spans[leaf, 0], tree.spans[leaf, 1]):
        members[count] = place
        count += start <= tree.rows[place] < stop
    for spare in range(count, LEAF_SIZE if count else 0):
        members[spare] = members[count - 1]
    return count


@helper
def is_one_spot(tree: Tree, node: int) -> bool:
    box = tree.boxes[np.uint64(node)]
    return box[0] == box[3] and box[1] == box[4] and box[2] == box[5]


@helper
def after(node: int) -> int:
    """The next node in depth-first order, leaving out this one's children. 0 at the end."""
    while node & 1:
        node >>= 1
    return node + 1 if node else 0
