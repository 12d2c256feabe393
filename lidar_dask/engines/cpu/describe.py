"""The main kernel: search, moments and features for the queries in a run of leaves."""

import math
from typing import NamedTuple

import numpy as np

from ...spec.features import MAX_NEIGHBOURS, NORMAL_STEPS, F
from ..jit import helper, kernel
from .lanes import WIDTH, points_at
from .moments import shape_of, tensor_of, total_distance
from .nearest import find_nearest, take_nearest
from .radius import collect, list_leaves
from .scratch import NO_ROOM, Scratch
from .shape import UNDEFINED, entropy_of, normal_of, put_features, put_tensor_features, ratio
from .tree import Tree, Vector, home_of, is_core, list_queries, point_at

DONE, CROWDED = 0, -2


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
            if k and not len(task.lists):
                if number % WIDTH == 0:
                    group = points_at(tree.points, scratch.members, number)
                    if find_nearest(tree, home_of(tree, leaf), group, k, bound, task.weights, scratch) == NO_ROOM:
                        return NO_ROOM
                found = take_nearest(tree, number % WIDTH, query, k, task.weights, scratch)
            elif not k and query != previous:  # else the neighbours in the scratch are this point's too
                found, previous = collect(tree, listed, query, bound, task.weights, scratch), query
                if found == NO_ROOM or found > MAX_NEIGHBOURS:
                    return NO_ROOM if found == NO_ROOM else CROWDED
            _describe_point(tree, task, place, row, found, scratch)
    return DONE


@helper
def _take_list(task: Task, row: int, k: int, scratch: Scratch) -> int:
    """The caller's first k neighbours, less missing and ignored points."""
    taken = 0
    for other in task.lists[row, :k]:
        place = task.place_of[other] if 0 <= other < len(task.place_of) else -1
        scratch.places[taken] = max(place, 0)
        taken += place >= 0
    return taken


@helper
def _is_own_neighbour(tree: Tree, task: Task, place: int, taken: int, scratch: Scratch) -> bool:
    if not len(task.lists):
        return not is_core(tree, place)
    listed = False
    for i in range(taken):
        listed |= scratch.places[i] == place
    return listed


@helper
def _describe_point(tree: Tree, task: Task, place: int, row: int, found: int, scratch: Scratch) -> None:
    scales, values = len(task.ks), scratch.values
    query = point_at(tree.points, place)
    chosen, lowest_entropy = 0, np.float32(math.inf)
    for scale in range(scales + task.auto):  # with auto, a last round describes the best of the others
        own = chosen if scale == scales else scale
        k, bound = task.ks[own], task.bounds[own, 0]
        taken = _take_list(task, row, k, scratch) if len(task.lists) else min(found, k) if k else found
        shape = shape_of(tree, query, taken, bound, task.weights, task.per_metre, scratch)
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
            put_tensor_features(values, tensor_of(task.normals[output], taken, bound, scratch), normal)
        if slots[F.MEAN_DISTANCE.value] >= 0:
            others = shape.count - _is_own_neighbour(tree, task, place, taken, scratch)
            values[F.MEAN_DISTANCE.value] = ratio(total_distance(taken, bound, task.per_metre, scratch), others)
        values[F.OPTIMAL_K.value] = k if lowest_entropy < math.inf else math.nan
        for feature in range(len(slots)):
            if slots[feature] >= 0:
                task.rows[row, np.uint32(slots[feature])] = values[feature]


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
