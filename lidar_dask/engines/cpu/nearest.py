"""The search for the k nearest points, for a group of queries at once: one a lane.

The walk starts at the group's leaf and widens level by level, and opens a box if any lane can gain from it. Each lane
keeps its nearest candidates as sorted keys: a distance whose low bits are the point's place. Candidates are merged in
a batch at a time by a sorting network, which has no branches. A few more than k are kept, so that those that tie with
the k-th can be put in the exact order of the tie rule.
"""

import numpy as np

from ..jit import helper
from .lanes import (
    BATCH,
    LOW_BITS,
    Lanes,
    any_within,
    greater,
    if_within,
    lesser,
    load,
    load_batch,
    merged,
    sorted_batch,
    spread,
    store,
    store_batch,
    with_low_bits,
)
from .scratch import NO_ROOM, Scratch
from .tree import LEAF_SIZE, Group, Tree, Vector, distance, gap, is_one_spot, nearer_child, point_at

SPARE_KEYS = 2
NO_KEY = 1e300
IDLE = -1.0  # a reach within which nothing lies
AT_THE_QUERY = 0.5  # stands for a distance of 0, whose keys would be denormal. Any other is 1 or more
LAST_KEY_AT_THE_QUERY = 0.75


@helper
def find_nearest(tree: Tree, leaf: int, group: Group, k: int, bound: float, weights: Vector, scratch: Scratch) -> int:
    """Leaves in `scratch.counts` how many of each lane's keys may be among its k nearest. Returns 0, or NO_ROOM."""
    kept = -(-(k + SPARE_KEYS) // BATCH) * BATCH
    while kept + LEAF_SIZE + BATCH <= len(scratch.keys):
        _walk(tree, leaf, group, k, kept, bound, weights, scratch)
        last = _last_tying_key(scratch.keys, k, bound)
        rivals = if_within(last, LAST_KEY_AT_THE_QUERY, IDLE, last)  # among points at the query, any will do
        if not any_within(load(scratch.keys, kept - 1), rivals):
            counts = spread(0.0)
            for rank in range(kept):
                counts = counts + if_within(load(scratch.keys, rank), last, 1.0, 0.0)
            store(scratch.counts, 0, counts)
            return 0
        kept *= 2
    return NO_ROOM


@helper
def _last_tying_key(keys: np.ndarray, k: int, bound: float) -> Lanes:
    """No greater key can be among the k nearest within the bound."""
    return with_low_bits(lesser(load(keys, k - 1), greater(bound, AT_THE_QUERY)), LOW_BITS)


@helper
def _walk(
    tree: Tree, leaf: int, group: Group, k: int, kept: int, bound: float, weights: Vector, scratch: Scratch
) -> None:
    keys, queue, stack = scratch.keys, scratch.queue, scratch.nodes
    for rank in range(kept):
        store(keys, rank, spread(NO_KEY))
    home = point_at(tree.points, tree.spans[leaf, 0])
    reach, queued = spread(bound), 0
    searched, stack[0], waiting = leaf, leaf, 1  # all under `searched` is done, or waiting on the stack
    while waiting or searched > 1:
        if waiting:
            waiting -= 1
            node = int(np.int64(stack[np.uint64(waiting)]))
        else:
            node, searched = searched ^ 1, searched >> 1
        if not any_within(gap(tree.boxes, node, group, group, weights), reach):
            continue
        first, end = tree.spans[np.uint64(node), 0], tree.spans[np.uint64(node), 1]
        if node < tree.first_leaf:
            if not is_one_spot(tree, node):
                nearer = nearer_child(tree.boxes, node, home)
                stack[np.uint64(waiting)], stack[np.uint64(waiting + 1)] = nearer ^ 1, nearer
                waiting += 2
                continue
            end = min(end, first + k)  # of many at one spot, k are enough
        for place in range(first, end):
            apart = distance(point_at(tree.points, place), group, weights)
            store(queue, queued, with_low_bits(greater(apart, AT_THE_QUERY), place))
            queued += any_within(apart, reach)
        while queued >= BATCH:
            queued -= BATCH
            _merge(keys, kept, queue, queued)
        kth = with_low_bits(load(keys, k - 1), LOW_BITS)
        reach = if_within(kth, LAST_KEY_AT_THE_QUERY, IDLE, lesser(kth, bound))
    if queued:
        for row in range(queued, BATCH):
            store(queue, row, spread(NO_KEY))
        _merge(keys, kept, queue, 0)


@helper
def _merge(keys: np.ndarray, kept: int, queue: np.ndarray, first: int) -> None:
    """Passes a batch of the queue down the sorted keys. What is too far for one batch of them goes on to the next."""
    rest = sorted_batch(load_batch(queue, first))
    for rank in range(0, kept - BATCH, BATCH):
        nearer, rest = merged(load_batch(keys, rank), rest)
        store_batch(keys, rank, nearer)
    store_batch(keys, kept - BATCH, merged(load_batch(keys, kept - BATCH), rest)[0])


@helper
def take_nearest(tree: Tree, lane: int, query: Vector, k: int, weights: Vector, scratch: Scratch) -> int:
    """Lists one lane's neighbours in the order of the tie rule. Its keys are in that order but for near ties."""
    places, found, one = scratch.places, np.uint64(scratch.counts[0, lane]), np.uint64(1)
    last_rough, first_tied = np.uint64(0), np.uint64(0)
    for rank in range(found):
        key = np.float64(scratch.keys[rank, np.uint64(lane)]).view(np.uint64)
        place, rough, at = np.uint32(key & np.uint64(LOW_BITS)), key | np.uint64(LOW_BITS), np.uint64(rank)
        first_tied, last_rough = first_tied if rough == last_rough else at, rough
        while at > first_tied and _precedes(tree, place, places[at - one], query, weights):
            places[at] = places[at - one]
            at -= one
        places[at] = place
    return min(int(np.int64(found)), k)


@helper
def _precedes(tree: Tree, place: int, other: int, query: Vector, weights: Vector) -> bool:
    """The tie rule: by distance, then by x, y and z."""
    a, b = point_at(tree.points, place), point_at(tree.points, other)
    return (distance(a, query, weights), a[0], a[1], a[2]) < (distance(b, query, weights), b[0], b[1], b[2])
