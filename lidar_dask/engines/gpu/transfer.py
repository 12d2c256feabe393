"""Copies between host and GPU.

An array travels in blocks, each on a thread that holds one pinned buffer while it works. A slow consumer
therefore holds back the copies, and the host never holds more than the pool.
"""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any

import cupy as cp
import numpy as np

from ...machine import host
from ...machine.metrics import Meter
from ..base import Consumer
from .timing import Stopwatch, record

BLOCK_BYTES = 1 << 24
FIRST_BLOCKS, MAX_BLOCKS = 5, 48
SMALL_BYTES = 1 << 16  # not worth a pinned buffer


class BufferPool:
    """Pinning takes about a second a gigabyte, so buffers are made when first needed, and kept."""

    def __init__(self) -> None:
        self._allowance = threading.Semaphore(MAX_BLOCKS)
        self._idle: queue.LifoQueue[np.ndarray] = queue.LifoQueue()
        self.size = 0

    @contextmanager
    def buffer(self) -> Iterator[np.ndarray]:
        with self._allowance:
            try:
                buffer = self._idle.get_nowait()
            except queue.Empty:
                buffer = np.frombuffer(cp.cuda.alloc_pinned_memory(BLOCK_BYTES), np.uint8, BLOCK_BYTES)
                self.size += BLOCK_BYTES
            try:
                yield buffer
            finally:
                self._idle.put(buffer)

    def pin_ahead(self) -> None:
        """As many as one tile uses."""
        with ExitStack() as held:
            for _ in range(FIRST_BLOCKS):
                held.enter_context(self.buffer())


class StreamSet:
    """The streams and copying threads of one tile in flight. They are reused, since pools cache by stream."""

    def __init__(self, streams: int) -> None:
        self.device = cp.cuda.runtime.getDevice()
        self.compute = cp.cuda.Stream(non_blocking=True)
        self.down = cp.cuda.Stream(non_blocking=True) if streams > 1 else self.compute
        self.up = cp.cuda.Stream(non_blocking=True) if streams > 2 else self.down
        self.threads = ThreadPoolExecutor(host.cores(), "lidar-dask-copy", cp.cuda.runtime.setDevice, (self.device,))


class Transfers:
    def __init__(self, streams: StreamSet, buffers: BufferPool, stopwatch: Stopwatch, meter: Meter) -> None:
        self._streams, self._buffers, self._stopwatch, self._meter = streams, buffers, stopwatch, meter
        self._issuing = threading.Lock()  # keeps a copy between its own two events
        self._running: list[Future[None]] = []
        self._leaving: Any = None  # alive until it has been copied

    def upload(self, array: np.ndarray, spare: int = 0) -> Any:
        """Keeps the layout of a column-major array. A flat one can have `spare` items more."""
        if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
            return self.upload(array.T.reshape(-1)).reshape(array.shape[::-1]).T
        target = cp.empty((len(array) + spare, *array.shape[1:]), array.dtype)
        self._meter.uploads += 1
        self._meter.upload_bytes += array.nbytes
        if array.nbytes <= SMALL_BYTES:
            if array.size:
                target[: len(array)].set(np.ascontiguousarray(array), self._streams.compute)
            return target
        row_bytes = array.nbytes // len(array)
        record(self._streams.compute).synchronize()  # the new array's memory may be in use until then

        def send(part: slice, buffer: np.ndarray) -> None:
            staged = buffer[: array[part].nbytes]
            np.copyto(staged.view(array.dtype).reshape(array[part].shape), array[part])
            self._copy(
                "upload", self._streams.up, target.data.ptr + part.start * row_bytes, staged.ctypes.data, len(staged)
            )

        _finish(self._spread(send, host.slices(len(array), BLOCK_BYTES // row_bytes), None))
        return target

    def download(self, array: Any, consume: Consumer, threads: int | None) -> None:
        """Returns once the array is computed and the download before it is consumed."""
        self.wait()
        record(self._streams.compute).synchronize()
        self._meter.downloads += 1
        self._meter.download_bytes += array.nbytes
        address = array.data.ptr

        def fetch(part: slice, buffer: np.ndarray) -> None:
            block = buffer[: part.stop - part.start]
            self._copy("download", self._streams.down, block.ctypes.data, address + part.start, len(block))
            consume(part.start, block)

        self._leaving = array
        self._running = self._spread(fetch, host.slices(array.nbytes, BLOCK_BYTES), threads)
        if self._streams.down is self._streams.compute:
            self.wait()

    def wait(self) -> None:
        running, self._running = self._running, []
        try:
            _finish(running)
        finally:
            self._leaving = None

    def _spread(
        self, job: Callable[[slice, np.ndarray], None], parts: list[slice], threads: int | None
    ) -> list[Future[None]]:
        remaining = iter(parts)

        def work() -> None:
            for part in remaining:
                with self._buffers.buffer() as buffer:
                    job(part, buffer)

        return [self._streams.threads.submit(work) for _ in range(min(len(parts), threads or host.cores()))]

    def _copy(self, stage: str, stream: Any, target: int, source: int, size: int) -> None:
        with self._issuing, self._stopwatch.span(stage, stream) as end:
            cp.cuda.runtime.memcpyAsync(target, source, size, cp.cuda.runtime.memcpyDefault, stream.ptr)
        end.synchronize()


def _finish(futures: list[Future[None]]) -> None:
    wait(futures)
    for future in futures:
        future.result()
