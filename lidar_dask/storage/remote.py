"""Reading from a server: ranges of a file, or all of it, over connections that may break."""

import os
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from .._version import VERSION
from ..errors import TransferError
from . import scratch
from .retries import PassingFault, with_retries
from .store import InputFile, Store

USER_AGENT = f"lidar-dask/{VERSION}"
CONNECT_SECONDS, SILENT_SECONDS = 30, 60
LEAST_RATE, RATE_SECONDS = 2000, 20  # bytes a second over that time; a slower transfer gets a new connection
BLOCK_BYTES = 1 << 22
FIRST_BYTES, MOST_FIRST_BYTES = 512, 1 << 16
MOST_EXPECTED = 1 << 22


class NoSuchFileError(TransferError):
    """The server has nothing at that URL."""


class FileChangedError(TransferError):
    """Two answers were of different states of a file."""


@dataclass
class Answer:
    """To a request for a file's bytes. A server without ranges sends them from the start, whatever was asked."""

    size: int | None  # of the whole file
    version: str  # the ETag or the date, if there is one
    settled: bool = True  # whether a change from now on would give another version
    start: int = 0
    blocks: Iterator[bytes] = field(default_factory=lambda: iter(()))

    @property
    def stamp(self) -> str:
        return f"{self.size}:{self.version}" if self.version and self.settled else ""


class RemoteStore(Store):
    def __init__(self) -> None:
        self.header_sizes: dict[str, int] = {}  # by folder: the files in one have headers of about one size

    @abstractmethod
    def get(self, url: str, start: int, stop: int | None) -> AbstractContextManager[Answer]:
        """One request. It and its blocks raise PassingFault or TransferError."""

    @contextmanager
    def open(self, path: str) -> Iterator[InputFile]:
        yield scratch.stand_in_for(path) or RemoteFile(self, path)

    def download(self, url: str, known_size: int = 0) -> scratch.Copy:
        """If the file is replaced between two parts of the transfer, that begins again, once.

        Where a server does not say how much it sends, only `known_size` tells a break from the file's end.
        """
        try:
            return self._download(url, known_size)
        except FileChangedError:
            return self._download(url, 0)

    def _download(self, url: str, known_size: int) -> scratch.Copy:
        copy, transfer = scratch.Copy(), _Transfer(self, url, known_size)
        transfer.run(0, None, copy.write)
        copy.stamp = transfer.stamp
        return copy


class _Transfer:
    """Requests for parts of one state of a file."""

    def __init__(self, store: RemoteStore, url: str, known_size: int = 0) -> None:
        self._store, self._url, self._known_size = store, url, known_size
        self._version: str | None = None
        self.size: int | None = None
        self.stamp = ""

    def run(self, start: int, stop: int | None, write: Callable[[int, memoryview], Any]) -> None:
        """Gives `write` each byte of the range once, in order. Afterwards the size is known."""
        done, advances = start, 0

        def request() -> None:
            """A trickle does not count as progress, or it would renew the tries for ever."""
            nonlocal advances
            done_before, began = done, time.monotonic()
            try:
                receive()
            finally:
                advances += done - done_before > LEAST_RATE * min(time.monotonic() - began, RATE_SECONDS)

        def receive() -> None:
            nonlocal done
            with self._store.get(self._url, done, stop) as answer:
                self._check(answer)
                at = answer.start
                for block in _unless_trickling(answer.blocks):
                    if at <= done and (wanted := memoryview(block)[done - at : stop and max(stop - at, 0)]):
                        write(done, wanted)
                        done += len(wanted)
                    at += len(block)
                    if self.size is not None and stop is not None and at > stop:  # it has no ranges
                        return
            size = max(at, self._known_size) if self.size is None else self.size
            if done < min(size, stop or size):
                raise PassingFault("the transfer broke off")
            self.size = size

        with_retries(self._url, request, lambda: advances)

    def _check(self, answer: Answer) -> None:
        if self._version is None:
            self._version, self.size, self.stamp = answer.version, answer.size, answer.stamp
        elif answer.version != self._version or (self.size is not None and answer.size not in (None, self.size)):
            raise FileChangedError("The file changed on its server while it was read. Run the same command again.")


def _unless_trickling(blocks: Iterator[bytes]) -> Iterator[bytes]:
    began, received = time.monotonic(), 0
    for block in blocks:
        received += len(block)
        if (seconds := time.monotonic() - began) >= RATE_SECONDS:
            if received < LEAST_RATE * seconds:
                raise PassingFault(f"it sends only {received / seconds:,.0f} bytes a second")
            began, received = time.monotonic(), 0
        yield block


class Pieces(InputFile):
    """Parts of a file, in memory."""

    def __init__(self, size: int, stamp: str, pieces: dict[int, bytes]) -> None:
        self.size, self.stamp, self.pieces = size, stamp, pieces

    def held(self, offset: int, size: int) -> bytes:
        """As much of the range's beginning as one piece has."""
        parts = (data[offset - at : offset - at + size] for at, data in list(self.pieces.items()) if at <= offset)
        return max(parts, key=len, default=b"")

    def read(self, offset: int, size: int) -> bytes:
        return self.held(offset, size)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        data = self.read(offset, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def has_changed(self) -> bool:
        return False


class RemoteFile(Pieces):
    """Opening it gets its first bytes. It keeps those, and the ranges that are expected."""

    def __init__(self, store: RemoteStore, url: str) -> None:
        self._transfer, self._header_sizes, self._folder = (
            _Transfer(store, url),
            store.header_sizes,
            os.path.dirname(url),
        )
        first = self._get(0, self._header_sizes.get(self._folder, FIRST_BYTES))
        super().__init__(self._transfer.size or 0, self._transfer.stamp, {0: first})

    def _get(self, start: int, stop: int) -> bytes:
        data = bytearray()
        self._transfer.run(start, stop, lambda at, block: data.extend(block))
        return bytes(data)

    def read(self, offset: int, size: int) -> bytes:
        held, stop = self.held(offset, size), min(offset + size, self.size)
        return held + self._get(offset + len(held), stop) if offset + len(held) < stop else held

    def expect(self, offset: int, size: int) -> None:
        if offset == 0:
            self._header_sizes[self._folder] = min(max(size, FIRST_BYTES), MOST_FIRST_BYTES)
        if 0 <= offset < self.size and 0 < size <= MOST_EXPECTED and len(self.held(offset, size)) < size:
            self.pieces[offset] = self.read(offset, size)


def blocks_of(stream: Any, run: Callable[..., Any]) -> Iterator[bytes]:
    """An asynchronous stream's bytes. `run` calls a coroutine function on the stream's loop."""

    async def read() -> bytes:
        return await stream.read(BLOCK_BYTES)

    while block := run(read):
        yield block
