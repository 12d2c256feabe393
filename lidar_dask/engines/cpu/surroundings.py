"""The values that do not depend on the neighbourhood. Each kernel fills `out[row - start]`."""

import math

import numpy as np

from ...spec.recipe import GROUND
from ..jit import helper, kernel
from .tree import Tree, Vector, after, distance, gap, greater, is_one_spot, point_at, squared


@kernel
def count_within(tree: Tree, first: int, end: int, start: int, out: np.ndarray, weights: Vector, bound: float) -> None:
    for place in range(first, end):
        if 0 <= tree.rows[place] - start < len(out):
            out[tree.rows[place] - start] = _count(tree, point_at(tree.points, place), weights, bound)


@helper
def _count(tree: Tree, query: Vector, weights: Vector, bound: float) -> int:
    x, y, z = query
    count, node = 0, 1
    while node:
        if gap(tree.boxes, node, query, query, weights) <= bound:
            box = tree.boxes[node]
            reach = greater(x - box[0], box[3] - x), greater(y - box[1], box[4] - y), greater(z - box[2], box[5] - z)
            if squared(reach[0], reach[1], reach[2], weights) <= bound:
                count += tree.spans[node, 1] - tree.spans[node, 0]
            elif node < tree.first_leaf:
                node *= 2
                continue
            else:
                for other in range(tree.spans[node, 0], tree.spans[node, 1]):
                    count += distance(point_at(tree.points, other), query, weights) <= bound
        node = after(node)
    return count


@kernel
def drop_below(
    tree: Tree, first: int, end: int, start: int, out: np.ndarray, weights: Vector, bound: float, per_metre: float
) -> None:
    flat = (weights[0], weights[1], 0.0)
    for place in range(first, end):
        if not 0 <= tree.rows[place] - start < len(out):
            continue
        query = point_at(tree.points, place)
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
        out[tree.rows[place] - start] = (query[2] - lowest) * weights[2] / per_metre


@kernel
def height_above(
    tree: Tree,
    first: int,
    end: int,
    start: int,
    out: np.ndarray,
    weights: Vector,
    bound: float,
    per_metre: float,
    ground: Tree,
    tags: np.ndarray,
) -> None:
    flat = (weights[0], weights[1], 0.0)
    for place in range(first, end):
        row = tree.rows[place]
        if 0 <= row - start < len(out):
            query = point_at(tree.points, place)
            level = query[2] if tags[row] & GROUND else _ground_level(ground, query, flat, bound)
            out[row - start] = (query[2] - level) * weights[2] / per_metre


@helper
def _ground_level(ground: Tree, query: Vector, flat: Vector, bound: float) -> float:
    """Goes down to the nearest leaf, and searches outwards from it."""
    home = 1
    while home < ground.first_leaf:
        home = 2 * home + (
            gap(ground.boxes, 2 * home + 1, query, query, flat) < gap(ground.boxes, 2 * home, query, query, flat)
        )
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
