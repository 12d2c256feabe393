"""Builds the TIN's tree, and launches its search. engines/tin.py has the strategy."""

import cupy as cp
import numpy as np

from ..base import Array, Session
from ..tin import NO_LEVEL, Tin, curve_table, tree_shape
from .kernels import WARP, Kernel
from .sources import TIN_CONSTANTS

BLOCK = 2 * WARP  # a block holds its registers until its slowest query ends


def _kernel(name: str) -> Kernel:
    return Kernel("tin", name, **TIN_CONSTANTS)


class GpuTin(Tin):
    def __init__(self, session: Session, xyz: Array, max_gap: int) -> None:
        self._session, self._max_gap, self._count = session, int(max_gap), 0
        if not len(xyz):
            return
        self._curve = session.upload(curve_table())
        self._make_keys, place_lowest, bound_nodes = map(_kernel, ("make_keys", "place_lowest", "bound_nodes"))
        with session.stage("index"):
            keys, order = self._along_curve(xyz)
            keys, is_first = keys[order], cp.full(len(xyz), True, bool)
            is_first[1:] = keys[1:] != keys[:-1]
            firsts = cp.flatnonzero(is_first)
            self._count = count = len(firsts)
            points, self._keys = cp.empty((count, 4), np.int32), cp.empty(count, np.uint64)
            place_lowest(count, xyz, order, keys, len(xyz), firsts, count, points, self._keys)
            first_leaf, nodes = tree_shape(count, WARP, WARP)
            self._tree = points, cp.empty((nodes, 4), np.int32), count, first_leaf
            first, end = first_leaf, nodes
            while end:
                bound_nodes(end - first, *self._tree, nodes, first, end)
                first, end = (first - 1) // WARP, first

    def _along_curve(self, xyz: Array) -> tuple[Array, Array]:
        """Each point's key, and the order that sorts them."""
        keys = cp.empty(len(xyz), np.uint64)
        self._make_keys(len(xyz), xyz, len(xyz), self._curve, keys)
        return keys, cp.argsort(keys)

    def levels(self, queries: Array, anchors: np.ndarray | None = None) -> Array:
        if not self._count or not len(queries) or (anchors is not None and not len(anchors)):
            return cp.full(len(queries), NO_LEVEL, np.int32)
        levels, kernel = cp.empty(len(queries), np.int32), _kernel("find_levels")
        boxes = (None, 0) if anchors is None else (self._session.upload(anchors), len(anchors))
        with self._session.stage("features"):
            asked = queries, *self._along_curve(queries), len(queries)
            kernel(len(queries), *self._tree, self._keys, *asked, self._max_gap, *boxes, levels, block=BLOCK)
        return levels
