"""One call's work on the GPU: its own streams, its share of the memory, its timings."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import cupy as cp
import numpy as np

from ...machine.baton import baton
from ...machine.metrics import Meter
from ...models.forest import Forest
from ...models.network import Network
from ...spec.grid import Metric
from ...spec.recipe import Recipe
from ...spec.settings import Settings
from ..base import (
    CELL_TABLE_SIDE,
    POINT_BYTES,
    Array,
    Consumer,
    Extent,
    Launch,
    NeighbourTable,
    Points,
    Search,
    Session,
)
from ..network import Layers, OnMap
from ..packed_forest import check_rows, packed
from ..tin import Tin
from .device import Device
from .kernels import BLOCK, WARP, Kernel, launcher
from .memory import PLANNED_SHARE, Allocator, Share
from .network import GpuLayers, code_inputs
from .search import GpuSearch
from .slabs import SLAB_BYTES, Slabs
from .sources import PREDICT_BLOCK, Constants, predict_constants
from .timing import Stopwatch
from .tin import GpuTin
from .transfer import BLOCK_BYTES, MOST_STAGED, StreamSet, Transfers

C_TYPES = {np.float64: "double", np.float32: "float", np.int32: "int", np.int64: "i64", np.longlong: "i64"}
INSPECTING_THREADS = 1 << 17
SELECTED_AT_ONCE, SELECTED_BYTES = 2_000_000, 64  # points, if each has so much memory, of which it takes a third
INSPECTED_ROWS = 64  # by a thread, at least, so that a small cloud leaves the host few results to combine


def _pass(name: str, dtype: np.dtype | None = None) -> Kernel:
    return Kernel("points", name, VALUE=C_TYPES[dtype.type if dtype else np.int32])


def _strided(xyz: Array) -> tuple[Array, ...]:
    return xyz, *(np.int64(stride // xyz.itemsize) for stride in xyz.strides), np.int64(len(xyz))


class GpuSession(Session):
    xp = cp
    splits = True

    def __init__(
        self,
        meter: Meter,
        streams: StreamSet,
        device: Device,
        share: Share,
        allocate: Allocator,
        settings: Settings,
    ) -> None:
        self.meter, self.memory, self._share = meter, int(share.size * PLANNED_SHARE), share
        self._stream, self._device, self._settings, self._allocate = streams.compute, device, settings, allocate
        self._budgets, self._sharers = share.budgets, settings.tiles_in_flight or 1
        self.batch_limit = settings.chunk_size * settings.batch_size if settings.chunk_size else 2**31
        self.stopwatch = Stopwatch(streams.compute, device.events)
        self.transfers = Transfers(streams, device.buffers, device.events, self.stopwatch, meter)
        self._forests: dict[Forest, list[Array]] = {}

    def stage(self, name: str) -> AbstractContextManager[None]:
        return self.stopwatch.span(name, self._stream)

    @contextmanager
    def turn(self) -> Iterator[None]:
        if not self._device.turns.acquire(blocking=False):
            with baton.passed_on():
                self._device.turns.acquire()
        try:
            yield
        finally:
            self._device.turns.release()

    def kernels(self, file: str, constants: Constants) -> Launch:
        return launcher(file, constants)

    def give_back(self, spare: int) -> None:
        self.memory -= self._share.give_back(spare)

    def carving(self, size: int) -> AbstractContextManager[Any]:
        if size < SLAB_BYTES:
            return nullcontext()
        self.memory -= size
        return cp.cuda.using_allocator(Slabs(self._allocate, size // SLAB_BYTES))

    def can_cache(self, count: int) -> bool:
        return self._device.tile_cache.has_room(count, self._budgets, self._sharers)

    def cache(self, key: Hashable, points: Points) -> bool:
        self.wait()
        return self._device.tile_cache.add(key, points, self._budgets, self._sharers)

    def take_cached(self, key: Hashable) -> Points | None:
        cached, loans = self._device.tile_cache.remove(key)
        if cached is None:
            return None
        with loans, self.stage("decode"):
            points = cached.each(lambda array: array.copy())
            self.wait()  # their memory goes back to the stream that decoded them, which knows nothing of ours
            del cached
        return points

    def upload(self, array: Array) -> Array:
        return array if isinstance(array, cp.ndarray) else self.transfers.upload(array)

    def download(self, array: Array, consume: Consumer, threads: int | None = None) -> None:
        self.transfers.download(array, consume, threads)

    def wait(self) -> None:
        self.transfers.wait()
        self._device.events.wait_for(self._stream)

    def to_host(self, array: Array) -> np.ndarray:
        if not isinstance(array, cp.ndarray):
            return array
        if array.nbytes < BLOCK_BYTES or not array.flags.c_contiguous:
            self.meter.downloads += 1
            self.meter.download_bytes += array.nbytes
            if array.nbytes <= MOST_STAGED and array.flags.c_contiguous:
                return self.transfers.read_small(array)
            with baton.passed_on():
                self._device.events.wait_for(self._stream)
                return array.get()
        result = np.empty(array.shape, array.dtype)
        self.copy_to_host(array, result.reshape(-1).view(np.uint8))
        return result

    def copy_to_host(self, array: Array, data: np.ndarray) -> None:
        """Fills `data` with the bytes of a contiguous array."""
        self.download(array, lambda offset, block: np.copyto(data[offset : offset + len(block)], block))
        self.transfers.wait()

    def inspect(self, xyz: Array, find_grid: bool = False) -> Extent:
        threads = min(INSPECTING_THREADS, -(-len(xyz) // (BLOCK * INSPECTED_ROWS)) * BLOCK)
        results, kernel = cp.empty((threads // WARP, 7), np.float64), _pass("inspect", xyz.dtype)
        with self.stage("index"):
            kernel(threads, *_strided(xyz), find_grid, results)
        return Extent.of(self.to_host(results))

    def snap(self, xyz: Array, terms: np.ndarray, wide: bool) -> Array:
        snapped, kernel = cp.empty(xyz.shape, np.int64 if wide else np.int32), _pass("snap", xyz.dtype)
        with self.stage("index"):
            kernel(xyz.size, *_strided(xyz), self.upload(terms), wide, snapped)
        return snapped

    def upload_joined(self, arrays: Sequence[np.ndarray]) -> Array:
        return self.transfers.upload_joined(arrays)

    def snap_joined(self, runs: Sequence[np.ndarray], terms: np.ndarray, wide: bool) -> Array:
        xyz, kernel = self.upload_joined(runs), _pass("snap_runs")
        ends, snapped = np.cumsum(list(map(len, runs))), cp.empty(xyz.shape, np.int64 if wide else np.int32)
        kernel(xyz.size, xyz, self.upload(ends), len(runs), self.upload(terms), wide, snapped)
        return snapped

    def count_values(self, values: Array, counts: Array) -> None:
        # CuPy's bincount waits for the GPU twice, and takes 20 s to compile on a new machine.
        _pass("count_values")(len(values), values, np.int64(len(values)), counts)

    def cell_boxes(self, xyz: Array, shifts: Sequence[int], boxes: Array) -> None:
        _pass("bound_cells")(len(xyz), xyz, np.int64(len(xyz)), *shifts, CELL_TABLE_SIDE, boxes)

    def count_tags(self, tags: Array, bits: int, wanted: int) -> Array:
        # CuPy's count_nonzero takes 20 s to compile on a new machine.
        total, threads = cp.zeros((), np.int64), min(INSPECTING_THREADS, len(tags))
        _pass("count_tags")(threads, cp.ascontiguousarray(tags), np.int64(len(tags)), bits, wanted, total)
        return total

    def chunk_boxes(self, xyz: Array, starts: np.ndarray) -> np.ndarray:
        boxes = cp.empty((len(starts) - 1, 4), np.int32)
        _pass("bound_chunks")(len(boxes) * WARP, xyz, self.upload(starts), boxes, block=WARP)
        return self.to_host(boxes)

    def select(self, points: Points, box_sets: Sequence[np.ndarray]) -> list[Points]:
        if not box_sets:
            return []
        first_boxes, kernel = self.upload(np.cumsum([0, *map(len, box_sets)])), _pass("select_points")
        arguments = len(points), points.xyz, points.tags, np.int64(len(points)), self.upload(np.vstack(box_sets))
        cursors = cp.zeros(len(box_sets), np.uint32)
        kernel(*arguments, first_boxes, len(box_sets), cursors, None, None, None)
        counts, found = self.to_host(cursors).astype(np.int64), list[Points]()
        # Sets may overlap, so they are gathered about a cloud's worth at a time, or more if the cloud is small.
        at_once = max(len(points) + 1, min(SELECTED_AT_ONCE, self.memory // SELECTED_BYTES))
        for run in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(counts.cumsum() // at_once)) + 1):
            ends = counts[run].cumsum()
            room, at_tags = cp.empty(ends[-1] * POINT_BYTES, np.uint8), ends[-1] * (POINT_BYTES - 1)
            rows = cp.empty(ends[-1] if points.fields else 0, np.int32)
            if len(room):
                cursors = self.upload((ends - counts[run]).astype(np.uint32))
                targets = room, room[at_tags:], rows if points.fields else None
                kernel(*arguments, first_boxes[run[0] :], len(run), cursors, *targets)
            fields = {name: values[rows] for name, values in points.fields.items()}
            with baton.passed_on():
                xyz, tags = np.split(self.to_host(room), [at_tags])
                fields = {name: self.to_host(values) for name, values in fields.items()}
            selected = Points(xyz.view(np.int32).reshape(-1, 3), tags, fields)
            found += (
                selected.take(slice(end - count, end)) for count, end in np.column_stack([counts[run], ends]).tolist()
            )
        return found

    def search(self, points: Points, metric: Metric, recipe: Recipe, lists: NeighbourTable | None = None) -> Search:
        return GpuSearch(self, points, metric, recipe, lists, (self._settings.chunk_size, self._settings.batch_size))

    def tin(self, xyz: Array, max_gap: int) -> Tin:
        return GpuTin(self, xyz, max_gap)

    def count_nan(self, column: Array, total: Array) -> None:
        _pass("count_nan")(len(column), *_strided(column), total)

    def split_columns(self, rows: Array, columns: Sequence[Array]) -> None:
        targets = np.array([(column.data.ptr, column.dtype == np.float16) for column in columns], np.uint64)
        kernel = _pass("split_columns")
        with self.stage("features"):
            kernel(len(rows), rows, np.int64(len(rows)), len(columns), self.upload(targets))

    def predict(self, forest: Forest, rows: Array) -> Array:
        check_rows(forest, rows)
        if forest not in self._forests:
            self._forests[forest] = [self.upload(array) if array.size else None for array in packed(forest)]
        constants = predict_constants(forest.inputs, forest.classes, forest.link, forest.has_vector_leaves)
        kernel = Kernel("predict", "predict", **constants)
        probabilities = cp.empty((len(rows), forest.classes), np.float32)
        arguments = rows, np.int64(len(rows)), *self._forests[forest], forest.trees, probabilities
        with self.stage("features"):
            kernel(len(rows), *arguments, block=PREDICT_BLOCK)
        return probabilities

    def network_inputs(
        self, features: Array, table: Array, places: OnMap, return_number: Array, number_of_returns: Array
    ) -> Array:
        return code_inputs(self, features, table, places, return_number, number_of_returns)

    def layers(self, network: Network) -> Layers:
        return GpuLayers(self, network)
