"""Copies between host and GPU.

An array travels in blocks, on threads that hold a pinned buffer or two while they work. A slow consumer
therefore holds back the copies, and the host never holds more than the pool. A small array goes through its
tile's own staging buffer instead, in order with its kernels, so that an upload waits for nothing.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import cupy as cp
import numpy as np

from ...machine import host
from ...machine.baton import baton
from ...machine.metrics import Meter
from ..base import Consumer
from .timing import Events, Stopwatch, wait_until

BLOCK_BYTES = 1 << 24
FIRST_BLOCKS, MAX_BLOCKS = 5, 48
STAGING_BYTES, MOST_STAGED = 1 << 22, 1 << 21  # in a staging buffer, and of one array
BRIEF_COPY_BYTES = 1 << 18  # copied in less time than it takes to pass the GIL on and get it back


def _pinned(size: int) -> np.ndarray:
    return np.frombuffer(cp.cuda.alloc_pinned_memory(size), np.uint8, size)


class BufferPool:
    """Pinning takes about a second a gigabyte, so buffers are made when first needed, and kept."""

    def __init__(self) -> None:
        self._returned = threading.Condition()
        self._idle: list[np.ndarray] = []
        self._lent = self.size = 0

    @contextmanager
    def buffers(self, count: int) -> Iterator[list[np.ndarray]]:
        """All at once: threads that each held one and waited for another could wait for ever."""
        with self._returned:
            self._returned.wait_for(lambda: self._lent + count <= MAX_BLOCKS)
            self._lent += count
            held = [self._idle.pop() for _ in range(min(count, len(self._idle)))]
        try:
            while len(held) < count:
                held.append(_pinned(BLOCK_BYTES))
                self.size += BLOCK_BYTES
            yield held
        finally:
            with self._returned:
                self._idle += held
                self._lent -= count
                self._returned.notify_all()

    def pin_ahead(self) -> None:
        """As many as one tile uses."""
        with self.buffers(FIRST_BLOCKS):
            pass


class StreamSet:
    """The streams and copying threads of one tile in flight. They are reused, since pools cache by stream."""

    def __init__(self, streams: int) -> None:
        self.device = cp.cuda.runtime.getDevice()
        self.compute = cp.cuda.Stream(non_blocking=True)
        self.down = cp.cuda.Stream(non_blocking=True) if streams > 1 else self.compute
        self.up = cp.cuda.Stream(non_blocking=True) if streams > 2 else self.down
        self.staging = _pinned(STAGING_BYTES)
        self.threads = ThreadPoolExecutor(host.cores(), "lidar-dask-copy", cp.cuda.runtime.setDevice, (self.device,))


class Transfers:
    def __init__(
        self, streams: StreamSet, buffers: BufferPool, events: Events, stopwatch: Stopwatch, meter: Meter
    ) -> None:
        self._streams, self._buffers, self._events = streams, buffers, events
        self._stopwatch, self._meter = stopwatch, meter
        self._issuing = threading.Lock()  # keeps a copy between its own two events
        self._running: list[Future[None]] = []
        self._leaving: Any = None  # alive until it has been copied
        self._staging, self._staging_address = streams.staging.data, streams.staging.ctypes.data
        self._staged = 0  # bytes at its start that the GPU may not have read yet

    def upload(self, array: np.ndarray, spare: int = 0) -> Any:
        """Keeps the layout of a column-major array. A flat one can have `spare` items more."""
        if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
            return self.upload(array.T.reshape(-1)).reshape(array.shape[::-1]).T
        target = cp.empty((len(array) + spare, *array.shape[1:]), array.dtype)
        self._meter.uploads += 1
        self._meter.upload_bytes += array.nbytes
        if array.nbytes <= MOST_STAGED:
            self._stage([array], array.nbytes, target)
            return target
        row_bytes = array.nbytes // len(array)
        parts = host.slices(len(array), BLOCK_BYTES // row_bytes)
        remaining = iter(parts)

        def send() -> None:
            with self._buffers.buffers(1) as (buffer,):
                for part in remaining:
                    staged, place = buffer[: array[part].nbytes], target.data.ptr + part.start * row_bytes
                    np.copyto(staged.view(array.dtype).reshape(array[part].shape), array[part])
                    wait_until(self._copy("upload", self._streams.up, place, staged.ctypes.data, len(staged)))

        with baton.passed_on():
            self._events.wait_for(self._streams.compute)  # the new array's memory may be in use until then
            helpers = self._start(send, min(len(parts), host.cores()) - 1)
            try:
                send()
            finally:
                _finish(helpers)
        return target

    def upload_joined(self, arrays: Sequence[np.ndarray]) -> Any:
        """Some arrays end to end. They are joined in the pinned buffer."""
        kind = np.result_type(*{array.dtype for array in arrays})
        target = cp.empty((sum(map(len, arrays)), *arrays[0].shape[1:]), kind)
        self._meter.uploads += 1
        self._meter.upload_bytes += target.nbytes
        arrays = [array if array.dtype == kind else array.astype(kind) for array in arrays]
        if target.nbytes <= MOST_STAGED:
            self._stage(arrays, target.nbytes, target)
            return target
        pieces = deque(_bytes_of(array) for array in arrays if array.size)
        with baton.passed_on(), self._buffers.buffers(1) as (buffer,):
            self._events.wait_for(self._streams.compute)  # the new array's memory may be in use until then
            for part in host.slices(target.nbytes, BLOCK_BYTES):
                staged, place = buffer[: part.stop - part.start], target.data.ptr + part.start
                _fill(staged, pieces)
                wait_until(self._copy("upload", self._streams.up, place, staged.ctypes.data, len(staged)))
        return target

    def _stage(self, arrays: Sequence[np.ndarray], size: int, target: Any) -> None:
        """Begins to copy some arrays, of `size` bytes in all, end to end into the target."""
        if not size:
            return
        start = at = self._staging_room(size)
        for array in arrays:
            if array.size:
                self._staging[at : at + array.nbytes] = _bytes_of(array)
                at += array.nbytes
        self._copy_in_order("upload", target.data.ptr, self._staging_address + start, size)

    def read_small(self, array: Any) -> np.ndarray:
        """A contiguous array of at most MOST_STAGED bytes, on the host."""
        start = self._staging_room(size := array.nbytes)
        if size:
            self._copy_in_order("download", self._staging_address + start, array.data.ptr, size)
        self._events.wait_for(self._streams.compute)
        self._staged = 0
        return np.frombuffer(bytearray(self._staging[start : start + size]), array.dtype).reshape(array.shape)

    def _staging_room(self, size: int) -> int:
        if self._staged + size > STAGING_BYTES:
            self._events.wait_for(self._streams.compute)
            self._staged = 0
        self._staged += size
        return self._staged - size

    def _copy_in_order(self, stage: str, target: int, source: int, size: int) -> None:
        """On the stream of the kernels. To time a brief copy would take longer than the copy does."""
        if size > BRIEF_COPY_BYTES:
            self._copy(stage, self._streams.compute, target, source, size)
        else:
            cp.cuda.runtime.memcpyAsync(target, source, size, cp.cuda.runtime.memcpyDefault, self._streams.compute.ptr)

    def download(self, array: Any, consume: Consumer, threads: int | None) -> None:
        """Returns once the array is computed and the download before it is consumed."""
        self.wait()
        self._events.wait_for(self._streams.compute)
        self._meter.downloads += 1
        self._meter.download_bytes += array.nbytes
        address, parts = array.data.ptr, host.slices(array.nbytes, BLOCK_BYTES)
        remaining, threads = iter(parts), min(len(parts), threads or host.cores())
        self._leaving = array
        self._running = self._start(lambda: self._fetch(address, remaining, consume, threads == 1), threads)
        if self._streams.down is self._streams.compute:
            self.wait()

    def wait(self) -> None:
        running, self._running = self._running, []
        try:
            _finish(running)
        finally:
            self._leaving = None

    def _fetch(self, address: int, parts: Iterator[slice], consume: Consumer, is_alone: bool) -> None:
        """A thread that is alone has the next block on its way while it consumes one."""
        arriving: deque[tuple[Any, int, np.ndarray]] = deque()

        def consume_first() -> None:
            copied, offset, block = arriving.popleft()
            wait_until(copied)
            consume(offset, block)

        with self._buffers.buffers(2 if is_alone else 1) as buffers:
            try:
                for buffer, part in zip(cycle(buffers), parts):
                    block = buffer[: part.stop - part.start]
                    copied = self._copy(
                        "download", self._streams.down, block.ctypes.data, address + part.start, len(block)
                    )
                    arriving.append((copied, part.start, block))
                    if len(arriving) == len(buffers):
                        consume_first()
                while arriving:
                    consume_first()
            finally:
                for copied, *_ in arriving:  # after an error: nobody else may get a buffer that is still being filled
                    wait_until(copied)

    def _start(self, work: Callable[[], None], threads: int) -> list[Future[None]]:
        return [self._streams.threads.submit(work) for _ in range(threads)]

    def _copy(self, stage: str, stream: Any, target: int, source: int, size: int) -> Any:
        """Begins a copy, and returns the event that marks its end."""
        with self._issuing, self._stopwatch.span(stage, stream) as end:
            cp.cuda.runtime.memcpyAsync(target, source, size, cp.cuda.runtime.memcpyDefault, stream.ptr)
        return end


def _bytes_of(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _fill(block: np.ndarray, pieces: deque[memoryview]) -> None:
    """Takes as many bytes as the block holds from the first pieces."""
    at, view = 0, block.data
    while at < len(block):
        piece = pieces.popleft()
        if len(piece) > len(block) - at:
            pieces.appendleft(piece[len(block) - at :])
            piece = piece[: len(block) - at]
        # NumPy gives up the GIL for a copy, and a memoryview does not.
        (view if len(piece) < BRIEF_COPY_BYTES else block)[at : at + len(piece)] = piece
        at += len(piece)


def _finish(futures: list[Future[None]]) -> None:
    if not all(future.done() for future in futures):
        with baton.passed_on():
            wait(futures)
    for future in futures:
        future.result()
