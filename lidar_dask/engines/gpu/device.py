"""What all of a process's engines on one GPU share."""

import queue
import threading
from functools import cache

import cupy as cp

from .memory import Budget, usable_bytes
from .tile_cache import TileCache
from .timing import Events
from .transfer import BufferPool, StreamSet

TILES_COMPUTING = 3  # the encoder alone leaves most of the GPU idle


class Device:
    def __init__(self, number: int) -> None:
        properties = cp.cuda.runtime.getDeviceProperties(number)
        self.name = properties["name"].decode()
        self.tile_cache = TileCache()
        self.budget = Budget(usable_bytes, self.tile_cache.drop)
        self.buffers = BufferPool()
        self.events = Events()
        self.small_arrays = cp.cuda.MemoryPool()
        self.turns = threading.Semaphore(TILES_COMPUTING)
        self.idle_streams: dict[int, queue.LifoQueue[StreamSet]] = {streams: queue.LifoQueue() for streams in (1, 2, 3)}


_devices, _first_use = cache(Device), threading.Lock()


def device(number: int) -> Device:
    with _first_use:  # a worker's threads all begin at once
        return _devices(number)
