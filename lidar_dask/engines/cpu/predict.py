"""A forest's probabilities. engines/packed_forest.py gives the layout and explains the keys.

A block of rows goes down one tree together, a level at a time. The rows' steps do not depend on one another and have
no branches, so the core overlaps them, and the tree stays in the cache. Rows that have reached a leaf drop out of the
list. Scores are added as float64 in the order of the trees, exactly as on the GPU.
"""

import numpy as np
from numba import int32, int64, uint32, uint64

from ...machine import host
from ...models.forest import Forest, Link
from ..jit import helper, kernel
from ..packed_forest import (
    CHILD_SHIFT,
    EXP_SQUARINGS,
    EXP_TERMS,
    INFINITY_BITS,
    INPUT_MASK,
    INPUT_SHIFT,
    LEAST_EXPONENT,
    MAGNITUDE_BITS,
    NAN_KEY,
    PackedForest,
    packed,
)

BLOCK = 128  # rows that go down a tree together
TASK_ROWS = 32 * BLOCK


def predict(forest: Forest, rows: np.ndarray) -> np.ndarray:
    trees, probabilities = packed(forest), np.empty((len(rows), forest.classes), np.float32)

    def one(part: slice) -> None:
        keys, scores = np.empty(forest.inputs * BLOCK, np.int32), np.empty((BLOCK, forest.classes))
        scratch = keys, np.empty((3, BLOCK), np.uint32), scores
        links = forest.link is Link.SOFTMAX, forest.link is Link.SIGMOID
        _predict(
            trees,
            trees.nodes.view(np.uint64)[:, 0].ravel(),
            rows[part].view(np.int32),
            *scratch,
            *links,
            probabilities[part],
        )

    host.parallel(one, host.slices(len(rows), TASK_ROWS))
    return probabilities


@kernel
def _predict(
    trees: PackedForest,
    nodes: np.ndarray,
    rows: np.ndarray,
    keys: np.ndarray,
    lists: np.ndarray,
    scores: np.ndarray,
    softmax: bool,
    sigmoid: bool,
    probabilities: np.ndarray,
) -> None:
    classes, reached = len(trees.base), lists[0]
    for first in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - first)
        for row in range(count):
            for column in range(rows.shape[1]):
                keys[column * BLOCK + row] = _key(rows[first + row, column])
            for c in range(classes):
                scores[row, c] = trees.base[c]
        if len(trees.vectors):
            for root in trees.roots:
                _descend(nodes, root, keys, count, reached, lists[1])
                for row in range(count):
                    vector = trees.vectors[uint32(nodes[reached[row]])]
                    for c in range(classes):
                        scores[row, c] += vector[c]
        else:
            for c in range(classes):
                for tree in range(trees.class_start[c], trees.class_start[c + 1]):
                    _descend(nodes, trees.roots[tree], keys, count, reached, lists[1])
                    for row in range(count):
                        scores[row, c] += np.uint32(nodes[reached[row]]).view(np.float32)
        for row in range(count):
            _store_probabilities(scores[row], softmax, sigmoid, probabilities[first + row])


@helper
def _key(bits: int) -> int:
    magnitude = bits & MAGNITUDE_BITS
    return NAN_KEY if magnitude > INFINITY_BITS else -magnitude if bits < 0 else magnitude


@helper
def _descend(
    nodes: np.ndarray, root: int, keys: np.ndarray, count: int, reached: np.ndarray, moving: np.ndarray
) -> None:
    """Sets `reached` to each row's leaf."""
    for row in range(count):
        reached[row], moving[row] = root, row
    left = count if nodes[root] >> uint64(32) else 0
    while left:
        kept = uint64(0)
        for place in range(left):
            own = moving[uint64(place)]
            at = reached[own]
            node = nodes[at]
            branch = node >> uint64(32)
            key = keys[(branch >> uint64(INPUT_SHIFT) & uint64(INPUT_MASK)) * uint64(BLOCK) + own]
            right = int32(uint32(key) + (branch & uint64(1))) > int32(node)
            child = at + (branch >> uint64(CHILD_SHIFT)) + uint64(right)
            reached[own], moving[kept] = child, own
            kept += uint64(nodes[child] >> uint64(32) != uint64(0))
        left = int64(kept)


@helper
def _exponential(x: float) -> float:
    """Of a number that is at most 0."""
    small, result = max(x, LEAST_EXPONENT) * (1.0 / (1 << EXP_SQUARINGS)), 1.0
    for term in range(EXP_TERMS, 0, -1):
        result = 1 + result * (small * (1.0 / term))
    for _ in range(EXP_SQUARINGS):
        result *= result
    return result


@helper
def _store_probabilities(scores: np.ndarray, softmax: bool, sigmoid: bool, out: np.ndarray) -> None:
    top, total = scores[0], 0.0
    for score in scores:
        top = max(top, score)
    for c in range(len(scores)):
        if softmax:
            scores[c] = _exponential(scores[c] - top)
            total += scores[c]
        elif sigmoid:
            odds = _exponential(-abs(scores[c]))
            scores[c] = (odds if scores[c] < 0 else 1.0) / (1 + odds)
    for c in range(len(scores)):
        out[c] = scores[c] / total if softmax else scores[c]
