"""The GPU engine: gives each call its own streams and a share of the memory."""

import queue
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import cupy as cp
import numpy as np

from ...formats.source import Source
from ...machine.metrics import Meter
from ...spec.recipe import Recipe
from ...spec.settings import Settings
from ..base import Codec, Demand, Engine, Session
from ..host_codec import HostCodec
from .ahead import kernels_for_files, kernels_for_search
from .coding.codec import GpuCodec
from .device import device
from .kernels import Kernel, Wanted, compile_ahead
from .memory import PLANNED_SHARE, Allocator, Budget, LimitingAllocator, Share, by_size, limited_pool, rmm_pool_size
from .session import GpuSession
from .transfer import StreamSet

SMALL_ARRAY_BYTES = 1 << 24  # added to every reservation
CudaErrors = (cp.cuda.runtime.CUDARuntimeError, cp.cuda.driver.CUDADriverError)


def why_no_gpu() -> str | None:
    """Why CUDA offers no GPU, if it does not."""
    try:
        return None if cp.cuda.runtime.getDeviceCount() else "CUDA sees no GPU"
    except CudaErrors as error:
        return f"CUDA does not start ({error})"


def self_test() -> dict[str, str | int | None]:
    """Compiles and runs a kernel on the current GPU, and says which that is."""
    xyz, snapped = cp.asarray(np.array([[1, 2, 3]], np.int32)), cp.empty((1, 3), np.int32)
    terms = cp.asarray(np.repeat([1.0, 2.0, 3.0], 3))
    Kernel("points", "snap", VALUE="int")(3, xyz, np.int64(3), np.int64(1), np.int64(1), terms, False, snapped)
    if snapped.get().tolist() != [[3, 5, 7]]:
        raise RuntimeError(f"a test kernel gave the wrong result {snapped.get().tolist()}")
    properties = cp.cuda.runtime.getDeviceProperties(cp.cuda.runtime.getDevice())
    return {
        "name": properties["name"].decode(),
        "id": f"{cp.cuda.Device().pci_bus_id} {properties['uuid'].hex()}",
        "pool": rmm_pool_size(),
    }


class GpuEngine(Engine):
    name = "gpu"
    codecs = (GpuCodec(), HostCodec())

    def __init__(
        self, settings: Settings, recipe: Recipe, number: int | None = None, more: Sequence[Wanted] = ()
    ) -> None:
        """`more` are kernels to compile ahead whose constants belong to a higher layer."""
        self._settings = settings
        self.number = cp.cuda.runtime.getDevice() if number is None else number
        self._device = device(self.number)
        self.description = self._device.name
        self._recipe, self._more_kernels = recipe, more
        self._kinds_of_file: set[tuple[int, bool]] = set()  # the point formats met, and whether they were compressed
        limit = settings.vram_limit
        self._budget = Budget(lambda: limit, self._device.tile_cache.drop) if limit else None
        self._allocator: Allocator | None = None  # the caller's, unless set
        if rmm_pool_size():
            from rmm.allocators.cupy import rmm_cupy_allocator

            self._allocator = by_size(self._device.small_arrays.malloc, rmm_cupy_allocator)
        elif limit:  # a pool of our own, so that what it caches is under the limit too
            with cp.cuda.Device(self.number):
                self._allocator = by_size(self._device.small_arrays.malloc, limited_pool(limit))

    def codec_for(self, source: Source) -> Codec:
        """The first file of each kind also shows which kernels the job will need, so they begin to compile."""
        codec, kind = super().codec_for(source), (source.header.point_format, source.laszip is not None)
        if kind not in self._kinds_of_file:
            self._kinds_of_file.add(kind)
            for_files = kernels_for_files(self._settings, self._recipe, *kind) if isinstance(codec, GpuCodec) else ()
            compile_ahead(self.number, [*for_files, *self._more_kernels, *kernels_for_search(self._recipe)])
        return codec

    @contextmanager
    def session(self, meter: Meter, demand: Demand) -> Iterator[Session]:
        settings = self._settings
        least, most = (int(size / PLANNED_SHARE) + SMALL_ARRAY_BYTES for size in demand)
        budgets = [budget for budget in (self._budget, self._device.budget) if budget]
        with ExitStack() as stack:
            stack.enter_context(cp.cuda.Device(self.number))
            share = Share(stack, budgets, least, most, settings.tiles_in_flight or 1)
            self._device.events.wait_for(cp.cuda.get_current_stream())  # the caller's arrays are ready
            streams = stack.enter_context(self._stream_set())
            stack.enter_context(streams.compute)
            allocate = LimitingAllocator(self._allocator or cp.cuda.get_allocator(), share, meter)
            stack.enter_context(cp.cuda.using_allocator(allocate))
            session = GpuSession(meter, streams, self._device, share, allocate, settings)
            try:
                yield session
            finally:
                session.wait()
            session.stopwatch.read_into(meter)

    @contextmanager
    def _stream_set(self) -> Iterator[StreamSet]:
        idle = self._device.idle_streams[self._settings.streams]
        try:
            streams = idle.get_nowait()
        except queue.Empty:
            streams = StreamSet(self._settings.streams)
        try:
            yield streams
        finally:
            idle.put(streams)

    def is_ruined(self) -> bool:
        try:
            cp.cuda.Device(self.number).synchronize()
        except CudaErrors:
            return True
        return False
