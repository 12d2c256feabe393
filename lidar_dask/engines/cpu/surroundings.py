"""The values that do not depend on the neighbourhood. Each kernel fills `out[row - start]`."""

import math

import numpy as np

from ...spec.tags import GROUND
from ..jit import helper, kernel
from .lanes import WIDTH, Lanes, any_within, greater, if_within, points_at, spread, store
from .scratch import Scratch
from .tree import Group, Tree, Vector, after, distance, gap, is_one_spot, leaf_near, list_queries, point_at, squared


@kernel
def count_within(
    tree: Tree, leaves: np.ndarray, scratch: Scratch, start: int, out: np.ndarray, weights: Vector, bound: float
) -> None:
    for leaf in leaves:
        queries = list_queries(tree, leaf, start, start + len(out), scratch.members)
        for number in range(queries):
            if number % WIDTH == 0:
                group = points_at(tree.points, scratch.members, number)
                store(scratch.counts, 0, _count(tree, group, weights, bound))
            out[tree.rows[scratch.members[number]] - start] = scratch.counts[0, number % WIDTH]


@helper
def _count(tree: Tree, group: Group, weights: Vector, bound: float) -> Lanes:
    """A box is opened only if some lane's sphere cuts through it. Otherwise it counts whole, or not at all."""
    x, y, z = group
    counts, node = spread(0.0), 1
    while node:
        nearest = gap(tree.boxes, node, group, group, weights)
        if any_within(nearest, bound):
            box, span = tree.boxes[np.uint64(node)], tree.spans[np.uint64(node)]
            reach = greater(x - box[0], box[3] - x), greater(y - box[1], box[4] - y), greater(z - box[2], box[5] - z)
            farthest = squared(reach[0], reach[1], reach[2], weights)
            if not any_within(if_within(farthest, bound, math.inf, nearest), bound):
                counts = if_within(farthest, bound, counts + (span[1] - span[0]), counts)
            elif node < tree.first_leaf:
                node *= 2
                continue
            else:
                for other in range(span[0], span[1]):
                    counts = if_within(
                        distance(point_at(tree.points, other), group, weights), bound, counts + 1, counts
                    )
        node = after(node)
    return counts


@kernel
def drop_below(
    tree: Tree,
    leaves: np.ndarray,
    scratch: Scratch,
    start: int,
    out: np.ndarray,
    weights: Vector,
    bound: float,
    per_metre: float,
) -> None:
    flat = (weights[0], weights[1], 0.0)
    for leaf in leaves:
        for number in range(list_queries(tree, leaf, start, start + len(out), scratch.members)):
            place = scratch.members[number]
            query = point_at(tree.points, place)
            out[tree.rows[place] - start] = (
                (query[2] - _lowest_level(tree, query, flat, bound)) * weights[2] / per_metre
            )


@helper
def _lowest_level(tree: Tree, query: Vector, flat: Vector, bound: float) -> float:
    lowest, node = query[2], 1
    while node:
        if tree.boxes[node, 2] < lowest and gap(tree.boxes, node, query, query, flat) <= bound:
            if node < tree.first_leaf:
                node *= 2
                continue
            for other in range(tree.spans[node, 0], tree.spans[node, 1]):
                point = point_at(tree.points, other)
                if point[2] < lowest and distance(point, query, flat) <= bound:
                    lowest = point[2]
        node = after(node)
    return lowest


@kernel
def height_above(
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
            row, query = tree.rows[place], point_at(tree.points, place)
            level = query[2] if tags[row] & GROUND else _ground_level(ground, query, flat, bound)
            out[row - start] = (query[2] - level) * weights[2] / per_metre


@helper
def _ground_level(ground: Tree, query: Vector, flat: Vector, bound: float) -> float:
    """Goes down to the nearest leaf, and searches outwards from it."""
    home = leaf_near(ground, query, flat)
    best, nearest = (math.inf, math.inf, math.nan), bound
    top = home
    while True:
        node = top
        while True:
            if gap(ground.boxes, node, query, query, flat) <= nearest:
                first, end = ground.spans[node, 0], ground.spans[node, 1]
                if node < ground.first_leaf and not is_one_spot(ground, node):
                    node *= 2
                    continue
                for other in range(first, first + 1 if node < ground.first_leaf else end):
                    point = point_at(ground.points, other)
                    apart = distance(point, query, flat)
                    if apart < nearest or (apart == nearest and point < best):
                        best, nearest = point, apart
            while node != top and node & 1:
                node >>= 1
            if node == top:
                break
            node += 1
        if home == 1:
            return best[2]
        top, home = home ^ 1, home >> 1
