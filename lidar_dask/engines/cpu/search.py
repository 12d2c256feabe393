"""Runs the kernels over an indexed cloud, on all of this process's threads."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ...machine import host
from ...machine.metrics import Meter
from ...spec import features
from ...spec.features import F, Needs
from ...spec.grid import Metric
from ...spec.recipe import Recipe
from ...spec.tags import GROUND, IGNORED
from ..base import CORE, NeighbourTable, Points, Search, crowded, lone_row, uses_nearest_ground
from . import surroundings
from .describe import CROWDED, Task, describe, settle
from .scratch import NO_ROOM, scratch_for
from .terrain import height_above_terrain
from .tree import build_tree, leaves_with, with_core_points

TASKS_PER_CORE = 12  # each holds the GIL to start, so there are only enough to share the work evenly
FEWEST_LEAVES_PER_TASK = 128
ROWS_PER_TASK = 1 << 16
FIRST_ROOM = 1 << 13
ROOM_PER_KEY = 4
SMALL_ROOM = 64  # for a leaf's queries, and for a node at every level of a tree
NOT_NEEDED = np.empty(0, np.float32)


class CpuSearch(Search):
    def __init__(
        self, points: Points, metric: Metric, recipe: Recipe, lists: NeighbourTable | None, meter: Meter
    ) -> None:
        self._tags, self._metric, self._recipe, self._lists, self._meter = points.tags, metric, recipe, lists, meter
        self._place_of = np.empty(0, np.int32)
        self._normals = np.empty((0, 0, 3), np.int32)
        with meter.stage("index"):
            kept = points.tags & IGNORED == 0
            self._all_kept = bool(kept.all())
            self._tree = build_tree(points.xyz, None if self._all_kept else kept) if kept.any() else None
            if self._tree is not None and not self._all_kept and (core := points.tags & CORE == CORE).any():
                self._tree = with_core_points(self._tree, points.xyz, np.flatnonzero(core))
            ground = points.tags & GROUND != 0
            self._ground = build_tree(points.xyz, ground, axes=2) if ground.any() else None
        if self._tree is None:
            return
        if lists is not None:
            self._place_of = np.full(len(points), -1, np.int32)
            self._place_of[self._tree.rows] = np.arange(len(self._tree.rows))
        if Needs.NORMALS in recipe.needs:
            self._normals = np.empty((recipe.output_scales, len(self._tree.rows), 3), np.int32)
            with meter.stage("features"):
                self._describe(0, len(points), NOT_NEEDED, NOT_NEEDED, np.empty((0, 0), np.float32))

    def rows(self, start: int, stop: int) -> np.ndarray:
        recipe, metric = self._recipe, self._metric
        rows = np.empty((stop - start, len(recipe.columns)), np.float32)
        if not self._all_kept:
            rows.fill(np.nan)
        if self._tree is None:
            rows[self._tags[start:stop] & CORE == CORE] = lone_row(recipe)
            return rows
        with self._meter.stage("features"):
            counts = drops = heights = terrain = NOT_NEEDED
            if Needs.COUNT in recipe.needs:
                counts = self._around(surroundings.count_within, start, stop, features.COUNT_RADIUS)
            if Needs.DROP in recipe.needs:
                drops = self._around(surroundings.drop_below, start, stop, features.DROP_RADIUS, metric.per_metre)
            if self._ground is not None:
                rest = metric.per_metre, self._ground, self._tags
                if uses_nearest_ground(recipe):
                    heights = self._around(surroundings.height_above, start, stop, features.GROUND_REACH, *rest)
                if Needs.TERRAIN in recipe.needs:
                    terrain = self._around(height_above_terrain, start, stop, features.GROUND_REACH, *rest)
            if Needs.NEIGHBOURHOOD in recipe.needs:
                self._describe(start, stop, drops, heights, rows)
            around = {F.NUM_POINTS_2M: counts, F.HEIGHT_ABOVE_GROUND: heights, F.HEIGHT_ABOVE_TERRAIN: terrain}
            for feature, values in around.items():
                if (column := recipe.slots()[0, feature]) >= 0:
                    rows[:, column] = values if len(values) else np.nan  # heights with no ground
            dropped = np.array([0 if c.feature.is_count else recipe.dropped_bits for c in recipe.columns])
            bits = rows.view(np.uint32)
            host.parallel(lambda part: settle(bits[part], dropped), host.slices(len(rows), ROWS_PER_TASK))
        self._meter.chunks += 1
        return rows

    def _tasks(self, start: int, stop: int) -> list[np.ndarray]:
        """The leaves that hold these rows, in runs."""
        assert self._tree is not None
        leaves = leaves_with(self._tree, start, stop)
        size = max(len(leaves) // (TASKS_PER_CORE * host.cores()), FEWEST_LEAVES_PER_TASK)
        return [leaves[part] for part in host.slices(len(leaves), size)]

    def _around(self, kernel: Callable[..., None], start: int, stop: int, radius: float, *rest: Any) -> np.ndarray:
        values = np.full(stop - start, np.nan, np.float32)
        arguments = start, values, self._metric.weights, self._metric.squared(radius), *rest
        host.parallel(
            lambda leaves: kernel(self._tree, leaves, scratch_for(SMALL_ROOM, 0), *arguments), self._tasks(start, stop)
        )
        return values

    def _describe(self, start: int, stop: int, drops: np.ndarray, heights: np.ndarray, rows: np.ndarray) -> None:
        """With no rows to fill, it finds the normals."""
        tree, recipe = self._tree, self._recipe
        assert tree is not None
        lists = np.empty((0, 0)) if self._lists is None else self._lists.table[start:stop]
        task = Task(
            weights=self._metric.weights,
            per_metre=self._metric.per_metre,
            ks=np.array([k for k, _ in recipe.scales]),
            bounds=NeighbourTable.bounds(self._lists, recipe, self._metric),
            auto=recipe.auto,
            slots=recipe.slots(),
            lists=np.array(lists, np.int32, order="C"),
            place_of=self._place_of,
            normals=self._normals,
            normals_only=len(rows) == 0,
            start=start,
            stop=stop,
            drops=drops,
            heights=heights,
            rows=rows,
        )
        refused = threading.Event()

        def run(leaves: np.ndarray) -> None:
            room, status = FIRST_ROOM, NO_ROOM
            while status == NO_ROOM and not refused.is_set():
                status = describe(tree, task, leaves, scratch_for(room, room // ROOM_PER_KEY if recipe.ks else 0))
                room *= 8
            if status == CROWDED:
                refused.set()
                raise crowded(recipe)

        host.parallel(run, self._tasks(start, stop))
