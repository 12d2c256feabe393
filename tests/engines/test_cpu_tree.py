"""The CPU engine's tree, and the sorting networks of its search."""

import itertools

import numba
import numpy as np
import pytest

from lidar_dask.engines.cpu.lanes import BATCH, WIDTH, lanes_array, load_batch, merged, sorted_batch, store_batch
from lidar_dask.engines.cpu.tree import LEAF_SIZE, build_tree, leaves_with


@numba.njit
def sort_sixteens(rows):
    for first in range(0, len(rows), 2 * BATCH):
        low, high = merged(sorted_batch(load_batch(rows, first)), sorted_batch(load_batch(rows, first + BATCH)))
        store_batch(rows, first, low)
        store_batch(rows, first + BATCH, high)


def test_the_networks_sort_every_sequence_of_zeros_and_ones():
    """A network that does sorts anything."""
    sequences = np.array(list(itertools.product((0.0, 1.0), repeat=2 * BATCH))).reshape(-1, WIDTH, 2 * BATCH)
    rows = lanes_array(sequences.size // WIDTH)
    rows[:] = sequences.transpose(0, 2, 1).reshape(-1, WIDTH)
    sort_sixteens(rows)
    np.testing.assert_array_equal(rows.reshape(-1, 2 * BATCH, WIDTH).transpose(0, 2, 1), np.sort(sequences))


@pytest.mark.parametrize("count", [1, 8, 9, 16, 17, 48, 49, 1000, 4096, 4097, 50_001])
@pytest.mark.parametrize("spread", ["even", "skewed", "few values"])
def test_leaves_are_full_and_children_do_not_overlap(count, spread):
    rng = np.random.default_rng(count)
    values = {"even": rng.uniform(0, 1e4, (count, 3)), "skewed": rng.lognormal(0, 4, (count, 3))}
    xyz = values.get(spread, rng.integers(0, 3, (count, 3))).astype(np.int64)
    tree = build_tree(xyz, None)
    np.testing.assert_array_equal(np.sort(tree.rows), np.arange(count))
    np.testing.assert_array_equal(tree.points, xyz[tree.rows])
    sizes = np.diff(tree.spans[tree.first_leaf :]).ravel()
    assert sizes.sum() == count and (np.sort(sizes)[1:] == LEAF_SIZE).all()
    left, right = tree.boxes[2::2], tree.boxes[3::2]
    assert (left[:, 3:] <= right[:, :3]).any(axis=1).all()
    (leaf,) = (leaf for leaf in leaves_with(tree, count - 1, count) if count - 1 in tree.rows[slice(*tree.spans[leaf])])
    assert (tree.boxes[leaf, :3] <= xyz[-1]).all() and (xyz[-1] <= tree.boxes[leaf, 3:]).all()
