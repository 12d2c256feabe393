"""The TIN on the host. engines/tin.py has the strategy. A corner's x and y are measured from the query.

Queries are taken along the curve, and each first tries the corners of the last one's triangle.
"""

import math
from typing import NamedTuple

import numpy as np

from ...machine import host
from ...machine.metrics import Meter
from ..jit import helper, kernel
from ..tin import CURVE_BITS, NO_LEVEL, ROUNDING, Tin, curve_table, tree_shape

LEAF_POINTS = 8
BRANCHES = 4  # of a node. Those of node n begin at BRANCHES * n + 1
FIRST_TRIES = 16  # points along the curve
MOST_WAITING = 48  # nodes, during a walk
BLOCK = 1 << 14  # rows for a thread at a time
EVERYWHERE = np.array([[-(2**31), -(2**31), 2**31, 2**31]], np.int64)
Corner = tuple[int, int, int]
Triangle = tuple[Corner, Corner, Corner]  # anticlockwise
Query = tuple[int, int, int, int]  # x, y, max_gap, and the direction of its nudge: 1 or -1


class Ground(NamedTuple):
    points: np.ndarray  # along the curve
    keys: np.ndarray
    boxes: np.ndarray  # x0, y0, x1, y1 of each node, inside out if it is empty
    first_leaf: int


class Circle(NamedTuple):
    """With p measured from the first corner, `area * |p|² - along_x * p.x - along_y * p.y` is negative inside."""

    x: float  # the first corner
    y: float
    area: float
    along_x: float
    along_y: float
    doubt: float  # the most that rounding can add


class CpuTin(Tin):
    def __init__(self, xyz: np.ndarray, max_gap: int, meter: Meter) -> None:
        self._max_gap, self._meter = max_gap, meter
        with meter.stage("index"):
            keys = _keys_of(xyz)
            points, distinct_keys = np.empty_like(xyz), np.empty_like(keys)
            count = _place_lowest(xyz, keys, np.argsort(keys), points, distinct_keys)
            first_leaf, nodes = tree_shape(count, LEAF_POINTS, BRANCHES)
            self._ground = Ground(points[:count], distinct_keys[:count], np.empty((nodes, 4)), first_leaf)
            _bound_nodes(self._ground)

    def levels(self, queries: np.ndarray, anchors: np.ndarray | None = None) -> np.ndarray:
        levels, boxes = np.empty(len(queries), np.int32), EVERYWHERE if anchors is None else anchors

        def find(part: slice) -> None:
            rows, waiting = order[part], np.empty(MOST_WAITING, int)
            found = np.empty(len(rows), np.int32)
            _find_levels(self._ground, queries.take(rows, 0), keys[rows], self._max_gap, boxes, waiting, found)
            levels[rows] = found

        with self._meter.stage("features"):
            order = np.argsort(keys := _keys_of(queries))
            host.parallel(find, host.slices(len(queries), BLOCK))
        return levels


def _keys_of(xyz: np.ndarray) -> np.ndarray:
    keys = np.empty(len(xyz), np.uint64)
    host.parallel(lambda part: _make_keys(xyz[part], curve_table(), keys[part]), host.slices(len(xyz), 8 * BLOCK))
    return keys


@helper
def _key(x: int, y: int, curve: np.ndarray) -> np.uint64:
    key, turn, digit = np.uint64(0), 0, (1 << CURVE_BITS) - 1
    for shift in range(32 - CURVE_BITS, -1, -CURVE_BITS):
        across, up = (x + 2**31) >> shift & digit, (y + 2**31) >> shift & digit
        entry = np.int64(curve[np.uint64((turn << CURVE_BITS | across) << CURVE_BITS | up)])
        key = key << np.uint64(2 * CURVE_BITS) | np.uint64(entry & (1 << 2 * CURVE_BITS) - 1)
        turn = int(entry >> 2 * CURVE_BITS)
    return key


@kernel
def _make_keys(xyz: np.ndarray, curve: np.ndarray, keys: np.ndarray) -> None:
    for row in range(len(xyz)):
        keys[row] = _key(np.int64(xyz[row, 0]), np.int64(xyz[row, 1]), curve)


@kernel
def _place_lowest(xyz: np.ndarray, keys: np.ndarray, order: np.ndarray, points: np.ndarray, placed: np.ndarray) -> int:
    count = 0
    for row in order:
        if count and keys[row] == placed[count - 1]:
            points[count - 1, 2] = min(points[count - 1, 2], xyz[row, 2])
        else:
            points[count, 0], points[count, 1], points[count, 2] = xyz[row, 0], xyz[row, 1], xyz[row, 2]
            placed[count] = keys[row]
            count += 1
    return count


@kernel
def _bound_nodes(ground: Ground) -> None:
    points, boxes = ground.points, ground.boxes
    for node in range(len(boxes) - 1, -1, -1):
        x0, y0, x1, y1 = math.inf, math.inf, -math.inf, -math.inf
        if node >= ground.first_leaf:
            first = (node - ground.first_leaf) * LEAF_POINTS
            for place in range(first, min(first + LEAF_POINTS, len(points))):
                x, y = float(points[place, 0]), float(points[place, 1])
                x0, y0, x1, y1 = min(x0, x), min(y0, y), max(x1, x), max(y1, y)
        for child in range(BRANCHES * node + 1, min(BRANCHES * (node + 1) + 1, len(boxes))):
            x0, y0 = min(x0, boxes[child, 0]), min(y0, boxes[child, 1])
            x1, y1 = max(x1, boxes[child, 2]), max(y1, boxes[child, 3])
        boxes[node, 0], boxes[node, 1], boxes[node, 2], boxes[node, 3] = x0, y0, x1, y1


@kernel
def _find_levels(
    ground: Ground,
    queries: np.ndarray,
    keys: np.ndarray,
    max_gap: int,
    anchors: np.ndarray,
    waiting: np.ndarray,
    levels: np.ndarray,
) -> None:
    all_round = ground.boxes[0]
    last, last_x, last_y = ((0, 0, 0), (0, 0, 0), (0, 0, 0)), np.int64(0), np.int64(0)
    for row in range(len(queries)):
        x, y = np.int64(queries[row, 0]), np.int64(queries[row, 1])
        levels[row] = NO_LEVEL
        if not (all_round[0] <= x <= all_round[2] and all_round[1] <= y <= all_round[3]):
            continue
        place = _place_on_curve(ground.keys, keys[row])
        if ground.keys[place] == keys[row]:
            if _is_anchored(x, y, anchors):
                levels[row] = ground.points[place, 2]
            continue
        moved = x - last_x, y - last_y, 0
        hint = _minus(last[0], moved), _minus(last[1], moved), _minus(last[2], moved)
        for nudge in range(1, -2, -2):
            a, b, c = _delaunay_triangle(ground, (x, y, max_gap, nudge), place, hint, waiting)
            if _is_narrow(a, b, c, max_gap):
                last, last_x, last_y = (a, b, c), x, y
                for corner in (a, b, c):
                    if _is_anchored(x + corner[0], y + corner[1], anchors):
                        levels[row] = _level(a, b, c)
                        break
                break
            if _cross(a, b) and _cross(b, c) and _cross(c, a):
                break


@helper
def _place_on_curve(keys: np.ndarray, key: np.uint64) -> int:
    """The last point whose key is not greater, or else the first."""
    place, count = 0, len(keys)
    while count > 1:
        half = count >> 1
        place += half * (keys[np.uint64(place + half)] <= key)
        count -= half
    return place


@helper
def _is_anchored(x: int, y: int, anchors: np.ndarray) -> bool:
    found = False
    for i in range(len(anchors)):
        found |= (anchors[i, 0] <= x) & (x <= anchors[i, 2]) & (anchors[i, 1] <= y) & (y <= anchors[i, 3])
    return found


@helper
def _delaunay_triangle(ground: Ground, query: Query, place: int, hint: Triangle, waiting: np.ndarray) -> Triangle:
    """The hint is a Delaunay triangle, or has no area."""
    if _cross(hint[0], hint[1]) > 0 and _cross(hint[1], hint[2]) > 0 and _cross(hint[2], hint[0]) > 0:
        return hint
    far = query[2] + 1
    triangle = (-far, -far, 0), (far, -far, 0), (0, far, 0)
    circle = _circle(triangle, far)
    if _squared(_minus(hint[0], hint[1])):
        for corner in hint:
            is_near = max(abs(corner[0]), abs(corner[1])) < far
            if is_near and _power(circle, float(corner[0]), float(corner[1])) < -circle.doubt:
                triangle = _swapped(triangle, corner, query[3])
                circle = _circle(triangle, far)
    first = max(place + 1 - FIRST_TRIES // 2, 0)
    end, count, must_walk = first + FIRST_TRIES, 0, True
    while True:
        intruder = _worst_intruder(ground.points, first, min(end, len(ground.points)), query, triangle, circle)
        if intruder >= 0:
            triangle = _swapped(triangle, _corner(ground.points, intruder, query), query[3])
            circle, must_walk = _circle(triangle, far), True
            continue
        leaf, count = _next_leaf(ground, query, circle, waiting, count)
        if leaf < 0 and must_walk:  # the circle has moved since the last walk began
            waiting[0], must_walk = 0, False
            leaf, count = _next_leaf(ground, query, circle, waiting, 1)
        if leaf < 0:
            return triangle
        first, end = leaf * LEAF_POINTS, (leaf + 1) * LEAF_POINTS


@helper
def _next_leaf(ground: Ground, query: Query, circle: Circle, waiting: np.ndarray, count: int) -> tuple[int, int]:
    """Walks on to a leaf that may meet the circle, or to -1. Also returns how many nodes then wait."""
    boxes, reach = ground.boxes, float(query[2])
    centre_x = min(max(circle.x + circle.along_x / (2 * circle.area), -reach), reach)
    centre_y = min(max(circle.y + circle.along_y / (2 * circle.area), -reach), reach)
    while count:
        count -= 1
        node = waiting[np.uint64(count)]
        if node >= ground.first_leaf:
            return node - ground.first_leaf, count
        best, best_at = math.inf, -1
        for child in range(BRANCHES * node + 1, min(BRANCHES * (node + 1) + 1, len(boxes))):
            at = np.uint64(child)
            x0, y0 = boxes[at, 0] - query[0], boxes[at, 1] - query[1]
            x1, y1 = boxes[at, 2] - query[0], boxes[at, 3] - query[1]
            power = _power(circle, min(max(centre_x, x0), x1), min(max(centre_y, y0), y1))
            if power <= circle.doubt:
                x, y = max(x0, -x1, 0.0), max(y0, -y1, 0.0)
                if max(x, y) <= reach:
                    score = power / (x * x + y * y + 1)
                    if score < best:
                        best, best_at = score, count
                    waiting[np.uint64(count)] = child
                    count += 1
        if best_at >= 0:
            waiting[best_at], waiting[count - 1] = waiting[count - 1], waiting[best_at]
    return -1, 0


@helper
def _worst_intruder(points: np.ndarray, first: int, end: int, query: Query, triangle: Triangle, circle: Circle) -> int:
    """The place of a point inside the circle, or -1. One that is deep inside and near the query saves swaps."""
    best, best_place = math.inf, -1
    for place in range(first, end):
        point = _corner(points, place, query)
        x, y = float(point[0]), float(point[1])
        power = _power(circle, x, y)
        if power <= circle.doubt and max(abs(point[0]), abs(point[1])) <= query[2]:
            score = power / (x * x + y * y)
            if score < best and (power < -circle.doubt or _is_inside(triangle, point)):
                best, best_place = score, place
    return best_place


@helper
def _corner(points: np.ndarray, place: int, query: Query) -> Corner:
    at = np.uint64(place)
    return points[at, 0] - query[0], points[at, 1] - query[1], points[at, 2] + 0


@helper
def _cross(a: Corner, b: Corner) -> int:
    return a[0] * b[1] - a[1] * b[0]


@helper
def _minus(a: Corner, b: Corner) -> Corner:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def _squared(a: Corner) -> int:
    return a[0] * a[0] + a[1] * a[1]


@helper
def _wrapped(a: int, b: int) -> np.uint64:
    """A product modulo 2⁶⁴. A sum of these is exact if it is known to be small."""
    return np.uint64(a) * np.uint64(b)


@helper
def _circle(triangle: Triangle, far: int) -> Circle:
    a = triangle[0]
    b, c = _minus(triangle[1], a), _minus(triangle[2], a)
    bb, cc, side = float(_squared(b)), float(_squared(c)), float(max(abs(b[0]), abs(b[1]), abs(c[0]), abs(c[1])))
    doubt = ROUNDING * side * side * side * (2 * far)
    return Circle(float(a[0]), float(a[1]), float(_cross(b, c)), bb * c[1] - cc * b[1], cc * b[0] - bb * c[0], doubt)


@helper
def _power(circle: Circle, x: float, y: float) -> float:
    x, y = x - circle.x, y - circle.y
    return x * (circle.area * x - circle.along_x) + y * (circle.area * y - circle.along_y)


@helper
def _is_inside(triangle: Triangle, point: Corner) -> bool:
    """For a point whose power is in doubt."""
    a, b, c = _minus(triangle[0], point), _minus(triangle[1], point), _minus(triangle[2], point)
    aa, bb, cc = _squared(a), _squared(b), _squared(c)
    if not (aa and bb and cc):
        return False
    depth = np.int64(_wrapped(aa, _cross(b, c)) + _wrapped(bb, _cross(c, a)) + _wrapped(cc, _cross(a, b)))
    if depth:
        return bool(depth > 0)
    last, weight = (0, 0), 0
    for corner, opposite in ((a, _cross(b, c)), (b, _cross(c, a)), (c, _cross(a, b))):
        if (corner[0], corner[1]) > last:
            last, weight = (corner[0], corner[1]), opposite
    return weight > 0


@helper
def _passes_right(start: Corner, end: Corner, nudge: int) -> bool:
    """Whether the line has the nudged query on its left."""
    side = _cross(start, end)
    if side == 0:
        side = nudge * (start[1] - end[1] if start[1] != end[1] else end[0] - start[0])
    return side > 0


@helper
def _swapped(triangle: Triangle, point: Corner, nudge: int) -> Triangle:
    a, b, c = triangle
    to_a, to_b, to_c = _passes_right(point, a, nudge), _passes_right(point, b, nudge), _passes_right(point, c, nudge)
    if to_b and not to_c:
        return point, b, c
    return (point, c, a) if to_c and not to_a else (point, a, b)


@helper
def _is_narrow(a: Corner, b: Corner, c: Corner, max_gap: int) -> bool:
    """The sides are multiplied in the order of their lengths, so that the rounding is the triangle's own."""
    ab, bc, ca = _squared(_minus(a, b)), _squared(_minus(b, c)), _squared(_minus(c, a))
    shortest, longest = min(ab, bc, ca), max(ab, bc, ca)
    limit = float(_cross(a, b) + _cross(b, c) + _cross(c, a)) * max_gap
    return float(shortest) * float(ab + bc + ca - shortest - longest) * float(longest) <= limit * limit


@helper
def _level(a: Corner, b: Corner, c: Corner) -> int:
    """Floating point comes within a step of it, and the exact remainder settles that. Halves round up."""
    weight_b, weight_c, to_b, to_c = _cross(c, a), _cross(a, b), b[2] - a[2], c[2] - a[2]
    area = _cross(b, c) + weight_b + weight_c
    rise = math.floor((float(weight_b) * to_b + float(weight_c) * to_c) / area)
    left = np.int64(_wrapped(weight_b, to_b) + _wrapped(weight_c, to_c) - _wrapped(area, rise))
    return a[2] + rise + int(2 * left >= area)
