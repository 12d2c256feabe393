"""The main kernel: search, moments and features for the queries in a run of leaves."""

import math
from typing import NamedTuple

import numpy as np

from ...spec.features import MAX_NEIGHBOURS, NORMAL_STEPS, F
from ..jit import helper, kernel
from .lanes import WIDTH, greater
from .nearest import find_nearest, take_nearest
from .radius import collect, list_leaves
from .scratch import NO_ROOM, Scratch
from .shape import UNDEFINED, Shape, Symmetric, eigenvalues, entropy_of, normal_of, put_features, put_tensor_features
from .tree import Tree, Vector, distance, group_of, list_queries, point_at

DONE, CROWDED = 0, -2
ROUNDER = 1.5 * 2.0**82  # adding and subtracting it rounds to a multiple of 2^30
EXACT_SUM = 2.0**52  # whole numbers add up exactly below this


class Task(NamedTuple):
    weights: Vector
    per_metre: float
    ks: np.ndarray  # 0 for a radius
    bounds: np.ndarray  # for each scale: squared on the grid, and in metres
    auto: bool
    slots: np.ndarray
    lists: np.ndarray  # neighbours of the rows from `start`; empty to search
    place_of: np.ndarray  # for `lists`: each row's place in the tree, or -1
    normals: np.ndarray  # (scales, places, 3) whole numbers; empty if no feature needs them
    normals_only: bool
    start: int
    stop: int
    drops: np.ndarray  # these two and `rows` are for the rows from `start`, and empty if not needed
    heights: np.ndarray
    rows: np.ndarray


@kernel
def describe(tree: Tree, task: Task, leaves: np.ndarray, scratch: Scratch) -> int:
    """Returns DONE, CROWDED, or NO_ROOM if the scratch is too small."""
    k, bound = task.ks[-1], task.bounds[-1, 0]
    found, previous = 0, UNDEFINED
    for leaf in leaves:
        queries = list_queries(tree, leaf, task.start, task.stop, scratch.members)
        listed = list_leaves(tree, leaf, bound, task.weights, scratch) if queries and not k else 0
        if listed == NO_ROOM:
            return NO_ROOM
        for number in range(queries):
            place = scratch.members[number]
            row, query = tree.rows[place] - task.start, point_at(tree.points, place)
            if len(task.lists):
                found = _take_list(tree, task, row, query, scratch)
            elif k:
                if number % WIDTH == 0:
                    group = group_of(tree, scratch.members, number, queries, scratch.group)
                    if find_nearest(tree, leaf, group, k, bound, task.weights, scratch) == NO_ROOM:
                        return NO_ROOM
                found = take_nearest(tree, number % WIDTH, query, k, task.weights, scratch)
            elif query != previous:  # else the neighbours in the scratch are this point's too
                found, previous = collect(tree, listed, query, bound, task.weights, scratch), query
                if found == NO_ROOM or found > MAX_NEIGHBOURS:
                    return NO_ROOM if found == NO_ROOM else CROWDED
            _describe_point(tree, task, place, row, found, scratch)
    return DONE


@helper
def _take_list(tree: Tree, task: Task, row: int, query: Vector, scratch: Scratch) -> int:
    """Missing and ignored neighbours get a distance of NaN, which no bound admits."""
    for i in range(task.ks[-1]):
        other = task.lists[row, i]
        place = task.place_of[other] if 0 <= other < len(task.place_of) else -1
        scratch.places[i] = max(place, 0)
        scratch.distances[i] = distance(point_at(tree.points, place), query, task.weights) if place >= 0 else math.nan
    return task.ks[-1]


@helper
def _describe_point(tree: Tree, task: Task, place: int, row: int, found: int, scratch: Scratch) -> None:
    scales, values = len(task.ks), scratch.values
    query = point_at(tree.points, place)
    chosen, lowest_entropy = 0, np.float32(math.inf)
    for scale in range(scales + task.auto):  # with auto, a last round describes the best of the others
        own = chosen if scale == scales else scale
        k, bound = task.ks[own], task.bounds[own, 0]
        taken = min(found, k) if k else found
        shape = _shape(tree, task, query, taken, bound, scratch)
        if task.auto and scale < scales:
            entropy = np.float32(entropy_of(shape))
            if entropy < lowest_entropy:
                chosen, lowest_entropy = scale, entropy
            continue
        output = 0 if task.auto else scale
        normal = normal_of(shape)
        if task.normals_only:
            for axis in range(3):
                task.normals[output, place, axis] = 0 if math.isnan(normal[0]) else round(normal[axis] * NORMAL_STEPS)
            continue
        slots = task.slots[output]
        radius = math.inf if k and shape.count == k else task.bounds[own, 1]
        height = task.heights[row] if len(task.heights) else math.nan
        put_features(values, slots, shape, normal, radius, height, task.drops[row] if len(task.drops) else math.nan)
        if len(task.normals):
            put_tensor_features(values, _tensor(task.normals[output], taken, bound, scratch), normal)
        values[F.OPTIMAL_K.value] = k if lowest_entropy < math.inf else math.nan
        for feature in range(len(slots)):
            if slots[feature] >= 0:
                task.rows[row, np.uint32(slots[feature])] = values[feature]


@helper
def _split_add(halves: tuple[float, float], term: float) -> tuple[float, float]:
    """Each half of a whole number adds up exactly, so the order of the terms does not matter."""
    high = (term + ROUNDER) - ROUNDER
    return halves[0] + high, halves[1] + (term - high)


@helper
def _large_products(tree: Tree, query: Vector, taken: int, bound: float, scratch: Scratch) -> Symmetric:
    """The sums of the offsets' products, where they are too large to add up exactly as they are."""
    xx = xy = xz = yy = yz = zz = (0.0, 0.0)
    for i in range(taken):
        if scratch.distances[i] <= bound:
            point = point_at(tree.points, scratch.places[i])
            dx, dy, dz = point[0] - query[0], point[1] - query[1], point[2] - query[2]
            xx, xy, xz = _split_add(xx, dx * dx), _split_add(xy, dx * dy), _split_add(xz, dx * dz)
            yy, yz, zz = _split_add(yy, dy * dy), _split_add(yz, dy * dz), _split_add(zz, dz * dz)
    return xx[0] + xx[1], xy[0] + xy[1], xz[0] + xz[1], yy[0] + yy[1], yz[0] + yz[1], zz[0] + zz[1]


@helper
def _shape(tree: Tree, task: Task, query: Vector, taken: int, bound: float, scratch: Scratch) -> Shape:
    n = 0
    x = y = z = xx = xy = xz = yy = yz = zz = farthest = 0.0
    for i in range(taken):
        if scratch.distances[i] <= bound:
            point = point_at(tree.points, scratch.places[i])
            dx, dy, dz = point[0] - query[0], point[1] - query[1], point[2] - query[2]
            n, x, y, z, farthest = n + 1, x + dx, y + dy, z + dz, greater(farthest, scratch.distances[i])
            xx, xy, xz, yy, yz, zz = xx + dx * dx, xy + dx * dy, xz + dx * dz, yy + dy * dy, yz + dy * dz, zz + dz * dz
    if xx + yy + zz >= EXACT_SUM:
        xx, xy, xz, yy, yz, zz = _large_products(tree, query, taken, bound, scratch)
    wx, wy, wz = task.weights
    scale = n * task.per_metre
    covariance = (
        (n * xx - x * x) * (wx * wx) / (scale * scale),
        (n * xy - x * y) * (wx * wy) / (scale * scale),
        (n * xz - x * z) * (wx * wz) / (scale * scale),
        (n * yy - y * y) * (wy * wy) / (scale * scale),
        (n * yz - y * z) * (wy * wz) / (scale * scale),
        (n * zz - z * z) * (wz * wz) / (scale * scale),
    )
    values = eigenvalues(covariance)
    return Shape(
        n,
        math.sqrt(farthest / (task.per_metre * task.per_metre)) if n else math.nan,
        (x * wx / scale, y * wy / scale, z * wz / scale),
        covariance,
        values if n >= 3 and values[0] > 0 else UNDEFINED,
    )


@helper
def _tensor(normals: np.ndarray, taken: int, bound: float, scratch: Scratch) -> Symmetric:
    xx = xy = xz = yy = yz = zz = 0
    for i in range(taken):
        if scratch.distances[i] <= bound:
            normal = normals[scratch.places[i]]
            x, y, z = int(normal[0]) + 0, int(normal[1]) + 0, int(normal[2]) + 0  # + 0 widens to 64 bits
            xx, xy, xz, yy, yz, zz = xx + x * x, xy + x * y, xz + x * z, yy + y * y, yz + y * z, zz + z * z
    trace = float(xx + yy + zz)
    return xx / trace, xy / trace, xz / trace, yy / trace, yz / trace, zz / trace


@kernel
def settle(bits: np.ndarray, dropped: np.ndarray) -> None:
    """Leaves one NaN and no negative zero in float32 rows, and rounds away each column's `dropped` bits."""
    for row in range(len(bits)):
        for column in range(len(dropped)):
            value = bits[row, column]
            size = value & 0x7FFFFFFF
            step = 1 << dropped[column]
            value = (value + step // 2) & -step
            bits[row, column] = 0x7FC00000 if size > 0x7F800000 else value if size else 0
