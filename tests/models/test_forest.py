"""What a `Forest` refuses."""

from dataclasses import replace

import numpy as np
import pytest

from lidar_dask.errors import RequestError
from lidar_dask.models.forest import LEAF, MAX_DEPTH, MAX_TOTAL_DEPTH, Forest, Link

from .forests import random_forest

FOREST = random_forest(0)  # node 0 is a tree; the next has the splits 1 to 7 and the leaves 8 to 15


@pytest.mark.parametrize(
    ("name", "place", "value", "fault"),
    [
        ("child", 2, 2, "before its parent"),
        ("child", 2, 15, "outside its tree"),
        ("child", 2, 2**31 - 1, "outside its tree"),
        ("child", 2, 6, "no parent, or several"),
        ("child", 8, -1, "leaf has no values"),
        ("child", 8, len(FOREST.leaves), "leaf has no values"),
        ("split_input", 1, 5, "input that does not exist"),
        ("split_input", 1, -2, "input that does not exist"),
        ("split_input", 1, LEAF, "no parent"),
        ("threshold", 1, np.nan, "NaN"),
        ("missing_left", 1, 2, "neither side"),
        ("leaves", 3, np.inf, "not finite"),
        ("base", 0, np.nan, "not finite"),
        ("base", 0, 1e300, "absurd"),
        ("tree_class", 0, 3, "class that does not exist"),
        ("tree_class", 0, -1, "class that does not exist"),
        ("tree_start", 1, 0, "follow one another"),
        ("tree_start", -1, 10**6, "follow one another"),
    ],
)
def test_a_wrong_entry(name, place, value, fault):
    array = getattr(FOREST, name).copy()
    array[place] = value
    with pytest.raises(RequestError, match=fault):
        replace(FOREST, **{name: array})


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": 2000},
        {"inputs": 5.0},
        {"classes": 1},
        {"classes": 4},
        {"link": 7},
        {"threshold": FOREST.threshold[1:]},
        {"child": FOREST.child.astype(np.int64)},
        {"leaves": np.zeros((50, 2), np.float32)},
        {"base": [0.0] * 3},
    ],
)
def test_a_wrong_size_or_type(change):
    with pytest.raises(RequestError):
        replace(FOREST, **change)


def ladders(trees, depth):
    size = 2 * depth + 1
    node = np.arange(trees * size, dtype=np.int32)
    is_split = (node % size % 2 == 0) & (node % size < size - 1)
    return Forest(
        *(1, 2, Link.SOFTMAX, np.zeros(2), np.arange(trees + 1, dtype=np.int32) * size, np.zeros(trees, np.int32)),
        *(is_split - np.int32(1), np.zeros(len(node), np.float32), np.zeros(len(node), np.uint8)),
        *((node + 1) * is_split, np.zeros((1, 1), np.float32)),
    )


def test_the_work_for_a_point_is_bounded():
    assert ladders(2, MAX_DEPTH).depths().tolist() == [MAX_DEPTH] * 2
    with pytest.raises(RequestError, match="levels deep"):
        ladders(1, MAX_DEPTH + 1)
    with pytest.raises(RequestError, match="levels in all"):
        ladders(MAX_TOTAL_DEPTH // 100 + 1, 100)


def test_its_arrays_cannot_be_changed_afterwards():
    child = FOREST.child.copy()
    forest = replace(FOREST, child=child)
    child[:] = 0
    assert np.array_equal(forest.child, FOREST.child) and not forest.child.flags.writeable
