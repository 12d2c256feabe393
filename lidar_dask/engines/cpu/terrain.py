"""The height above the terrain: a weighted plane through the nearest ground points in XY.

Each query walks the ground's tree by itself, nearer child first, and keeps its nearest in the order of the tie rule.
The plane's sums are taken in that order, and in metres, so they depend neither on the tree nor on the grid.
"""

import math

import numpy as np

from ...spec.features import TERRAIN_DAMPING, TERRAIN_POINTS, TERRAIN_RIDGE, TERRAIN_SOFTENING
from ...spec.tags import GROUND
from ..jit import helper, kernel
from .scratch import Scratch
from .tree import Tree, Vector, gap, is_one_spot, list_queries, point_at, squared


@kernel
def height_above_terrain(
    tree: Tree,
    leaves: np.ndarray,
    scratch: Scratch,
    start: int,
    out: np.ndarray,
    weights: Vector,
    bound: float,
    per_metre: float,
    ground: Tree,
    tags: np.ndarray,
) -> None:
    flat = (weights[0], weights[1], 0.0)
    for leaf in leaves:
        for number in range(list_queries(tree, leaf, start, start + len(out), scratch.members)):
            place = scratch.members[number]
            row, height = tree.rows[place], 0.0
            if not tags[row] & GROUND:
                found = _find_nearest(ground, point_at(tree.points, place), flat, bound, scratch)
                height = -_level(scratch.nearest, found, weights, per_metre) if found else math.nan
            out[row - start] = height


@helper
def _find_nearest(ground: Tree, query: Vector, flat: Vector, bound: float, scratch: Scratch) -> int:
    nearest, stack = scratch.nearest, scratch.nodes
    found, reach, waiting, stack[0] = 0, bound, 1, 1
    while waiting:
        waiting -= 1
        node = int(np.int64(stack[np.uint64(waiting)]))
        if gap(ground.boxes, node, query, query, flat) > reach:
            continue
        while node < ground.first_leaf and not is_one_spot(ground, node):
            left = 2 * node
            node = left + (
                gap(ground.boxes, left + 1, query, query, flat) < gap(ground.boxes, left, query, query, flat)
            )
            stack[np.uint64(waiting)] = node ^ 1
            waiting += 1
        first, end = ground.spans[node, 0], ground.spans[node, 1]
        for place in range(first, first + TERRAIN_POINTS if node < ground.first_leaf else end):
            x, y, z = point_at(ground.points, place)
            x, y, z = x - query[0], y - query[1], z - query[2]
            apart = squared(x, y, z, flat)
            if apart <= reach:
                found = _insert(nearest, found, (apart, x, y, z))
                reach = nearest[found - 1, 0] if found == TERRAIN_POINTS else bound
    return found


@helper
def _insert(nearest: np.ndarray, found: int, offset: tuple[float, float, float, float]) -> int:
    """Returns the new count. The row after the last takes what drops out."""
    at, one = np.uint64(found), np.uint64(1)
    while at and offset < (nearest[at - one, 0], nearest[at - one, 1], nearest[at - one, 2], nearest[at - one, 3]):
        for part in range(4):
            nearest[at, part] = nearest[at - one, part]
        at -= one
    nearest[at, 0], nearest[at, 1], nearest[at, 2], nearest[at, 3] = offset
    return min(found + 1, TERRAIN_POINTS)


@helper
def _in_metres(offset: np.ndarray, weights: Vector, per_metre: float) -> Vector:
    return offset[1] * weights[0] / per_metre, offset[2] * weights[1] / per_metre, offset[3] * weights[2] / per_metre


@helper
def _level(nearest: np.ndarray, found: int, weights: Vector, per_metre: float) -> float:
    """The terrain's z at the query, from the query's own."""
    x, y, _ = _in_metres(nearest[found - 1], weights, per_metre)
    softening, lowest, highest = TERRAIN_SOFTENING * (x * x + y * y), math.inf, -math.inf
    total = mx = my = mz = xx = xy = yy = xz = yz = 0.0
    for i in range(found):
        x, y, z = _in_metres(nearest[i], weights, per_metre)
        w = 1 / (x * x + y * y + softening) if softening else 1.0
        total, mx, my, mz = total + w, mx + w * x, my + w * y, mz + w * z
        xx, xy, yy, xz, yz = xx + w * x * x, xy + w * x * y, yy + w * y * y, xz + w * x * z, yz + w * y * z
        lowest, highest = min(lowest, z), max(highest, z)
    mx, my, mz = mx / total, my / total, mz / total
    xx, xy, yy = xx / total - mx * mx, xy / total - mx * my, yy / total - my * my
    xz, yz = xz / total - mx * mz, yz / total - my * mz
    penalty = TERRAIN_RIDGE * (xx + yy) + TERRAIN_DAMPING * (mx * mx + my * my)
    xx, yy = xx + penalty, yy + penalty
    rise = ((xz * yy - yz * xy) * mx + (yz * xx - xz * xy) * my) / (xx * yy - xy * xy) if softening else 0.0
    return min(max(mz - rise, lowest), highest)
