"""A forest as both engines' kernels read it.

A node is two 32-bit words. The first is a split's threshold, a leaf's value, or its row of the leaves' vectors. The
second holds the distance to the left child, which is 0 in a leaf, the input's number, and whether NaN goes left.

Inputs and thresholds are compared as keys: integers in the order of the floats. A GPU flushes tiny floats to zero, and
the threshold of `x < 0` is one. NaN has the greatest key. A split that sends it left adds 1 to both sides, which wraps
that key alone around to the least.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..models.forest import LEAF, MAX_INPUTS, Forest

INPUT_SHIFT = 1
INPUT_MASK = MAX_INPUTS - 1
CHILD_SHIFT = INPUT_SHIFT + INPUT_MASK.bit_length()
MAGNITUDE_BITS = 0x7FFFFFFF
INFINITY_BITS = 0x7F800000
NAN_KEY = 0x7FFFFFFF

# Both engines take exp(x) as a Taylor series at x / 2^EXP_SQUARINGS, squared that often, so that they round alike.
EXP_SQUARINGS = 10
EXP_TERMS = 8
LEAST_EXPONENT = -80.0  # keeps every probability a normal float32


class PackedForest(NamedTuple):
    nodes: Any  # (nodes, 2) int32
    roots: Any  # in the order of the classes that the trees score
    class_start: Any  # each class's first entry of `roots`, and the end
    vectors: Any  # (leaves, classes) float32; no rows if leaves hold one value
    base: Any


_packed: WeakKeyDictionary[Forest, PackedForest] = WeakKeyDictionary()


def packed(forest: Forest) -> PackedForest:
    if forest not in _packed:
        _packed[forest] = _pack(forest)
    return _packed[forest]


def check_rows(forest: Forest, rows: Any) -> None:
    if rows.dtype != np.float32 or rows.shape[1:] != (forest.inputs,) or not rows.flags.c_contiguous:
        raise ValueError(
            f"the forest takes C-contiguous float32 rows of {forest.inputs} inputs, not {rows.dtype} {rows.shape}"
        )


def _pack(forest: Forest) -> PackedForest:
    is_leaf, bits = forest.split_input == LEAF, forest.threshold.view(np.int32)
    nodes = np.empty((forest.nodes, 2), np.int32)
    nodes[:, 0] = np.where(bits < 0, -(bits & MAGNITUDE_BITS), bits) + forest.missing_left
    distance = forest.child - np.arange(forest.nodes, dtype=np.int32)
    nodes[:, 1] = distance << CHILD_SHIFT | forest.split_input << INPUT_SHIFT | forest.missing_left
    rows = forest.child[is_leaf]
    nodes[is_leaf, 0] = rows if forest.has_vector_leaves else forest.leaves[rows, 0].view(np.int32)
    nodes[is_leaf, 1] = 0

    order = np.argsort(forest.tree_class, kind="stable")
    class_start = np.searchsorted(forest.tree_class[order], np.arange(forest.classes + 1)).astype(np.int32)
    vectors = forest.leaves.copy() if forest.has_vector_leaves else np.empty((0, forest.classes), np.float32)
    return PackedForest(nodes, forest.tree_start[order], class_start, vectors, forest.base.copy())
