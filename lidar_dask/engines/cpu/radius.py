"""The search within a radius, with no branch per point. The queries of one leaf share the list of leaves around it."""

import numpy as np

from ..jit import helper
from .scratch import NO_ROOM, Scratch
from .tree import Tree, Vector, after, distance, gap, is_one_spot, point_at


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
def collect(tree: Tree, listed: int, query: Vector, reach: float, weights: Vector, scratch: Scratch) -> int:
    """Finds the points within reach."""
    one = np.uint64(1)
    close = np.uint64(0)
    for i in range(listed):
        scratch.close[close] = scratch.nodes[i]
        close += np.uint64(gap(tree.boxes, scratch.nodes[i], query, query, weights) <= reach)
    found = np.uint64(0)
    for j in range(close):
        node = scratch.close[j]
        first, end = tree.spans[node, 0], tree.spans[node, 1]
        if np.int64(found + one) + end - first > len(scratch.places):
            return NO_ROOM
        for place in range(first, end):
            scratch.places[found] = place
            found += np.uint64(distance(point_at(tree.points, place), query, weights) <= reach)
    return int(np.int64(found))
