"""The neighbour search.

Everything is a search within a radius, which needs no branch per point. For k neighbours the radius is
guessed from the previous query, and widened if too few are found. The queries of one leaf share the list
of leaves around it.
"""

from typing import NamedTuple

import numpy as np

from ..jit import helper
from .tree import Tree, Vector, after, distance, gap, is_one_spot, point_at

BUCKETS = 64
NO_ROOM = -1


class Scratch(NamedTuple):
    nodes: np.ndarray  # the leaves around the current one
    close: np.ndarray  # those of them in reach of the current query
    places: np.ndarray  # the points found, and their distances
    distances: np.ndarray
    spare_places: np.ndarray
    spare_distances: np.ndarray
    buckets: np.ndarray
    values: np.ndarray


def scratch_for(room: int, features: int) -> Scratch:
    nodes, close, places, spare = (np.empty(room, np.uint32) for _ in range(4))
    return Scratch(
        nodes,
        close,
        places,
        np.empty(room),
        spare,
        np.empty(room),
        np.empty(BUCKETS + 2, np.uint32),
        np.empty(features),
    )


@helper
def list_leaves(tree: Tree, leaf: int, reach: float, weights: Vector, scratch: Scratch) -> int:
    """Lists the leaves within reach of `leaf`. A node whose points coincide counts as a leaf."""
    box = tree.boxes[leaf]
    low, high = (box[0], box[1], box[2]), (box[3], box[4], box[5])
    count, node = 0, 1
    while node:
        if gap(tree.boxes, node, low, high, weights) <= reach:
            if node < tree.first_leaf and not is_one_spot(tree, node):
                node *= 2
                continue
            if count == len(scratch.nodes):
                return NO_ROOM
            scratch.nodes[count] = node
            count += 1
        node = after(node)
    return count


@helper
def collect(tree: Tree, listed: int, query: Vector, reach: float, k: int, weights: Vector, scratch: Scratch) -> int:
    """Finds the points within reach. Of many at one spot, k are enough."""
    one = np.uint64(1)
    close = np.uint64(0)
    for i in range(listed):
        scratch.close[close] = scratch.nodes[i]
        close += np.uint64(gap(tree.boxes, scratch.nodes[i], query, query, weights) <= reach)
    found = np.uint64(0)
    for j in range(close):
        node = scratch.close[j]
        first, end = tree.spans[node, 0], tree.spans[node, 1]
        if k and node < tree.first_leaf:
            end = min(end, first + k)
        if np.int64(found + one) + end - first > len(scratch.places):
            return NO_ROOM
        for place in range(first, end):
            apart = distance(point_at(tree.points, place), query, weights)
            scratch.places[found], scratch.distances[found] = place, apart
            found += np.uint64(apart <= reach)
    return int(np.int64(found))


@helper
def keep_nearest(tree: Tree, found: int, reach: float, k: int, scratch: Scratch) -> int:
    """Puts the k nearest first, in the order of the tie rule: by buckets of distance, then by insertion."""
    buckets, places, distances = scratch.buckets, scratch.places, scratch.distances
    per_distance = BUCKETS / reach
    for bucket in range(len(buckets)):
        buckets[bucket] = 0
    for i in range(found):
        buckets[np.uint32(distances[i] * per_distance) + np.uint32(1)] += 1
    total, needed = 0, found
    for bucket in range(len(buckets)):
        total += buckets[bucket]
        buckets[bucket] = total
        needed = total if k <= total < needed else needed
    for i in range(found):
        own = np.uint32(distances[i] * per_distance)
        scratch.spare_places[buckets[own]], scratch.spare_distances[buckets[own]] = places[i], distances[i]
        buckets[own] += 1

    for i in range(needed):
        place, apart = scratch.spare_places[i], scratch.spare_distances[i]
        at = min(i, k)
        while at and (
            apart < distances[at - 1]
            or (apart == distances[at - 1] and point_at(tree.points, place) < point_at(tree.points, places[at - 1]))
        ):
            places[at], distances[at] = places[at - 1], distances[at - 1]
            at -= 1
        places[at], distances[at] = place, apart
    return min(found, k)
