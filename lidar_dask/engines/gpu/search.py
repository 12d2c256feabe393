"""Builds the index, and launches the search kernels over it in chunks."""

import math
from dataclasses import dataclass
from typing import Any

import cupy as cp
import numpy as np

from ...machine import host
from ...spec import features
from ...spec.features import Needs
from ...spec.grid import NARROW_REACH, Metric
from ...spec.recipe import Recipe
from ...spec.tags import GROUND, IGNORED
from ..base import CORE, Array, Extent, NeighbourTable, Points, Search, Session, crowded, lone_row, uses_nearest_ground
from .kernels import WARP, Kernel
from .sources import describe_constants

BLOCK = 4 * WARP  # WARPS_PER_BLOCK in walk.cuh
CURVE_CELLS = 2**21  # along each axis
LARGEST_CELL = 0.08  # metres
NOWHERE = 0xFFFFFFFF
NOTHING_AROUND = (None, None, None, None)


@dataclass
class Tree:
    points: Array
    boxes: Array
    count: int  # the points after these are core points

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.points, self.boxes, self.count


class GpuSearch(Search):
    def __init__(
        self,
        session: Session,
        points: Points,
        metric: Metric,
        recipe: Recipe,
        lists: NeighbourTable | None,
        chunk: tuple[int | None, int],
    ) -> None:
        self._session, self._metric, self._recipe, self._lists = session, metric, recipe, lists
        self._chunk_size, self._batch_size = chunk
        self._tags = points.tags
        extent = session.inspect(points.xyz)
        span = (extent.high - extent.low).max()
        reach = metric.steps(recipe.bound).max() if lists is None or lists.bounded else span
        self._wide = bool(points.xyz.dtype == np.int64 or span >= 2**31 or min(reach, span) > NARROW_REACH)
        ignored = self._count(IGNORED) if recipe.ignores_points else 0
        cores = self._count(CORE) if ignored else 0
        grounds = self._count(GROUND) if Needs.HEIGHT in recipe.needs else 0
        self._all_kept = ignored == 0
        self._bounds = session.upload(NeighbourTable.bounds(lists, recipe, metric))
        self._slots = session.upload(recipe.slots())
        self._crowded = cp.zeros(1, np.int32)

        xyz = points.xyz.astype(np.int64 if self._wide else np.int32, copy=False)
        self._ground = self._build(xyz, extent, GROUND, GROUND, grounds) if grounds else None
        self._place_of = cp.full(len(points), NOWHERE, np.uint32)
        kept = len(points) - ignored
        self._tree = self._build(xyz, extent, IGNORED, 0, kept, self._place_of, cores) if kept else None
        self._normals = None
        if Needs.NORMALS in recipe.needs and kept:
            self._normals = cp.empty((recipe.output_scales, kept), np.uint64)
            self._find_normals(kept)

    def _count(self, tag: int) -> int:
        return int(self._session.to_host(self._session.count_tags(self._tags, tag, tag)))

    def _are_core(self, rows: slice) -> Array:
        return self._tags[rows] & np.uint8(CORE) == np.uint8(CORE)

    def _build(
        self, xyz: Array, extent: Extent, mask: int, wanted: int, count: int, place_of: Array = None, cores: int = 0
    ) -> Tree:
        weights = np.array(self._metric.weights)
        longest = ((extent.high - extent.low + 1) * weights).max()
        cell = min(longest / CURVE_CELLS, LARGEST_CELL * self._metric.per_metre)
        cell = 2.0 ** math.ceil(math.log2(max(cell, weights.min())))
        cells = self._session.upload(np.concatenate([extent.low, weights / cell]))
        make_keys, place_points, bound_children = (
            Kernel("index", name, WIDE=int(self._wide)) for name in ("hilbert_keys", "place_points", "bound_children")
        )
        with self._session.stage("index"):
            keys = cp.empty(len(xyz), np.uint64)
            make_keys(len(xyz), xyz, self._tags, mask, wanted, cores > 0, len(xyz), cells, keys)
            order = cp.argsort(keys)
            del keys
            points = cp.empty((count + cores, 4), xyz.dtype)
            place_points(len(points), xyz, order, len(points), points, place_of)
            sizes = [-(-count // WARP)]
            while sizes[-1] > WARP:
                sizes.append(-(-sizes[-1] // WARP))
            boxes = cp.empty((sum(sizes), 8), xyz.dtype)
            children, start = points[:count], 0
            for size in sizes:
                level = boxes[start : start + size]
                bound_children(len(children), children, len(children), children.shape[1] // 4, level)
                children, start = level, start + size
        return Tree(points, boxes, count)

    def _find_normals(self, kept: int) -> None:
        if self._lists is not None:
            for part in host.slices(len(self._place_of), 1 << 20):
                self._describe(part.start, part.stop, None)
            return
        kernel = self._kernel(normals_only=True)
        with self._session.stage("features"):
            for part in self._chunks(kept):
                self._launch(kernel, None, part, None, NOTHING_AROUND, 0, None)
        self._check()

    def rows(self, start: int, stop: int) -> Array:
        shape = stop - start, len(self._recipe.columns)
        rows = cp.empty(shape, np.float32) if self._all_kept else cp.full(shape, np.nan, np.float32)
        if self._tree is not None:
            self._describe(start, stop, rows)
        else:
            for column in np.flatnonzero(lone_row(self._recipe) == 0).tolist():
                rows[:, column] = cp.where(self._are_core(slice(start, stop)), np.float32(0), np.float32(np.nan))
        return rows

    def _describe(self, start: int, stop: int, rows: Array) -> None:
        """With no rows to fill, it finds the normals."""
        kernel = self._kernel(normals_only=rows is None)
        lists = None
        if self._lists is not None:
            table = self._lists.table[start:stop, : self._recipe.ks[-1]]
            lists = cp.ascontiguousarray(self._session.upload(table.astype(np.int32, copy=False)))
        with self._session.stage("features"):
            count = stop - start
            if not self._all_kept:
                is_placed = self._place_of[start:stop] != np.uint32(NOWHERE)
                count = int(self._session.to_host(self._session.count_tags(is_placed.view(np.uint8), 1, 1)))
            # Sorted, so that a warp's queries lie together. None stands for every place.
            whole = stop - start == len(self._place_of) and self._recipe.needs == Needs.NEIGHBOURHOOD
            places = None if whole else cp.sort(self._place_of[start:stop])
            for part in self._chunks(count):
                own = None if places is None else places[part]
                around = NOTHING_AROUND if rows is None else self._surroundings(own)
                self._launch(kernel, own, part, lists, around, start, rows)
        self._check()

    def _chunks(self, count: int) -> list[slice]:
        parts = host.slices(count, self._chunk_size or max(-(-count // self._batch_size), 1 << 20))
        self._session.meter.chunks += len(parts)
        return parts

    def _kernel(self, normals_only: bool) -> Kernel:
        constants = describe_constants(self._recipe, self._wide, self._lists is not None, normals_only)
        return Kernel("describe", "describe", **constants)

    def _launch(
        self,
        kernel: Kernel,
        places: Array,
        part: slice,
        lists: Array,
        around: tuple[Array, ...],
        start: int,
        rows: Array,
    ) -> None:
        assert self._tree is not None
        count = part.stop - part.start
        kernel(
            count,
            *(*self._tree.arguments, places, part.start, count),
            *(*self._metric.weights, self._metric.per_metre, self._bounds),
            *(lists, self._place_of, len(self._place_of), self._normals, *around),
            *(self._slots, self._recipe.dropped_bits, start, len(self._recipe.columns), rows, self._crowded),
            block=BLOCK,
        )

    def _surroundings(self, places: Array) -> tuple[Array, ...]:
        """The counts, drops and both heights of some queries, or None for those not needed."""
        assert self._tree is not None
        needs, metric = self._recipe.needs, self._metric

        def run(name: str, tree: Tree, radius: float, *more: Array) -> Array:
            values = cp.empty(len(places), np.float32)
            arguments = *tree.arguments, places, len(places), *metric.weights, metric.per_metre, metric.squared(radius)
            Kernel("surroundings", name, WIDE=int(self._wide))(len(places), *arguments, *more, values, block=BLOCK)
            return values

        counts = run("count_within", self._tree, features.COUNT_RADIUS) if Needs.COUNT in needs else None
        drops = run("drop_below", self._tree, features.DROP_RADIUS) if Needs.DROP in needs else None
        if self._ground is None:
            undefined = cp.full(len(places), np.nan, np.float32) if Needs.HEIGHT in needs else None
            return counts, drops, undefined, undefined
        ground = self._ground, features.GROUND_REACH, self._tree.points, self._tags
        heights = run("height_above", *ground) if uses_nearest_ground(self._recipe) else None
        terrain = run("height_above_terrain", *ground) if Needs.TERRAIN in needs else None
        return counts, drops, heights, terrain

    def _check(self) -> None:
        if not self._recipe.ks and self._session.to_host(self._crowded)[0]:
            raise crowded(self._recipe)
