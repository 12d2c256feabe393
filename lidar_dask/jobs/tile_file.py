"""A tile's file, as workers see it.

One task downloads a remote tile. Its result is the file, which stays on that worker until the driver releases it.
The tile's other tasks read it there, wherever Dask runs them. If it is lost, each worker downloads it again.
"""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from weakref import WeakValueDictionary

import numpy as np
from distributed import Worker, get_worker, secede

from ..cluster import compat, scheduler_plugin
from ..cluster.compat import Key
from ..errors import OutputError, RequestError, TileError
from ..spec.settings import Settings
from ..spec.url import is_url
from ..storage import pacing, scratch, store_for
from ..storage.remote import RemoteStore
from ..storage.store import InputFile
from .outcome import Outcome

OPERATION = "lidar_dask_download"
ANSWER_SECONDS = 20


@dataclass(frozen=True)
class TileFile:
    path: str
    download: Key | None = None  # of the task that has downloaded it
    size: int = 0  # of a remote file, when the job was planned


def download(settings: Settings, file: TileFile) -> Outcome:
    """Leaves the worker's pool of threads, so that waiting for the server keeps no tile from the engine."""
    worker = get_worker()
    compat.offer_on_worker(worker, OPERATION, partial(_part_of_download, worker))
    secede()
    try:
        with pacing.limited(settings.request_rate, scheduler_plugin.SharedGate(worker)):
            return Outcome(_download(file), worker=worker.address)
    except (TileError, RequestError, OutputError) as error:
        return Outcome(error=str(error), stops_job=not isinstance(error, TileError))


def _download(file: TileFile) -> scratch.Copy:
    try:
        store = store_for(file.path)
    except RequestError as error:  # this worker lacks the extra, so every tile would fail alike
        raise OutputError(str(error)) from None
    assert isinstance(store, RemoteStore)
    return store.download(file.path, file.size)


class _Replacement:
    """Stands in for a lost download. It is fetched when first needed, and stays while any task refers to it."""

    def __init__(self, file: TileFile) -> None:
        self._file, self._lock = file, threading.Lock()
        self._download: scratch.Copy | None = None

    def get(self) -> scratch.Copy:
        with self._lock:
            self._download = self._download or _download(self._file)
            return self._download


# By the lost download's key. Without them, each part of a huge file would download all of it at the same time.
_replacements: WeakValueDictionary[Key, _Replacement] = WeakValueDictionary()


@contextmanager
def reading(settings: Settings, file: TileFile) -> Iterator[None]:
    """Meanwhile the file's URL opens its download, and this thread's requests keep to the job's pace."""
    worker = get_worker()
    with pacing.limited(settings.request_rate, scheduler_plugin.SharedGate(worker)):
        if is_url(file.path):
            spare = _Replacement(file)
            spare = _replacements.setdefault(file.download, spare) if file.download else spare
            with scratch.standing_in(file.path, cache(lambda: _held_download(worker, file.download) or spare.get())):
                yield
        else:
            yield


def _held_download(worker: Worker, key: Key | None) -> InputFile | None:
    """Raises the error of a download that failed, since that was already tried several times."""
    if key is None:
        return None
    held = _local_result(worker, key)
    if held is None and (holders := scheduler_plugin.holders(worker, key)):
        held = _ask(worker, holders[0], key, 0, 0)
        if held and not held.error:
            return _OnAnotherWorker(worker, holders[0], key, *held.value[:2])
    if held and held.error:
        raise (OutputError if held.stops_job else TileError)(held.error)
    return held.value if held else None


def _local_result(worker: Worker, key: Key) -> Outcome | None:
    results = (each for outcomes in compat.held_results(worker, [key]).values() for each in outcomes.values())
    return next((each for each in results if each.error or each.value), None)


def _part_of_download(worker: Worker, key: Key, offset: int, size: int) -> Outcome | None:
    """The value is the file's size and stamp, and those bytes of it."""
    held = _local_result(worker, key)
    if held is None or held.error:
        return held
    return Outcome((held.value.size, held.value.stamp, np.frombuffer(held.value.read(offset, size), np.uint8)))


def _ask(worker: Worker, holder: str, key: Key, offset: int, size: int) -> Outcome | None:
    return next(iter(compat.call_workers(worker, OPERATION, {holder: (key, offset, size)}, ANSWER_SECONDS)), None)


class _OnAnotherWorker(InputFile):
    def __init__(self, worker: Worker, holder: str, key: Key, size: int, stamp: str) -> None:
        self._ask, self.size, self.stamp = partial(_ask, worker, holder, key), size, stamp

    def _part(self, offset: int, size: int) -> np.ndarray:
        if (answer := self._ask(offset, size)) is None or answer.error:
            raise OSError(errno.EIO, "the worker that downloaded the tile does not answer")
        return answer.value[2]

    def read(self, offset: int, size: int) -> bytes:
        return self._part(offset, size).tobytes()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        part = self._part(offset, len(buffer))
        np.frombuffer(buffer, np.uint8)[: len(part)] = part
        return len(part)

    def has_changed(self) -> bool:
        return False
