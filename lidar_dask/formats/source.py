"""An input tile: its checked structure, and its bytes."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from ..errors import TileError, UnseenError
from ..machine import host
from . import copc, laz
from .header import Header, Reader, read_header

READ_BLOCK = 1 << 24  # part of the digest's definition
SETTLING_SECONDS = 5


@dataclass
class Outline:
    """What can be known without reading the points."""

    header: Header
    laszip: laz.Laszip | None
    chunks: laz.Chunks

    @staticmethod
    def parts(read: Reader, size: int) -> tuple[Header, laz.Laszip | None, laz.Chunks]:
        header = read_header(read, size)
        if not header.compressed:
            return header, None, laz.plain_chunks(header)
        laszip = laz.Laszip.of(header)
        return header, laszip, laz.compressed_chunks(header, laszip, read)

    @property
    def is_layered(self) -> bool:
        """Whether columns can be spliced in, and the GPU can decode it."""
        return self.laszip is not None and self.laszip.compressor == laz.LAYERED and self.laszip.is_standard

    @cached_property
    def hierarchy(self) -> copc.Hierarchy | None:
        return copc.read_hierarchy(self.header, self.chunks) if self.is_layered else None


@dataclass
class Source(Outline):
    data: np.ndarray
    digest: str
    layers: Any = None  # laz.Layers, for point formats 6 to 10 in LAZ
    records: np.ndarray | None = None  # all of them, if they have been decoded and kept

    def only(self, wanted: np.ndarray) -> "Source":
        """For decoding: a tile of just the chunks of this mask."""
        if wanted.all():
            return self
        starts, ends = self.chunks.offsets[:-1][wanted], self.chunks.offsets[1:][wanted]
        edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)  # of runs of chunks
        runs = [self.data[start:end] for start, end in self.chunks.offsets[edges]]
        data = np.concatenate([self.data[:0], *runs], out=host.recycled_bytes(sum(map(len, runs))))
        chunks = laz.Chunks(np.concatenate([[0], np.cumsum(ends - starts)]), self.chunks.counts[wanted])
        layers = self.layers and laz.Layers(
            self.layers.starts[wanted] - starts + chunks.offsets[:-1], self.layers.sizes[wanted]
        )
        return replace(
            self, header=replace(self.header, count=int(chunks.counts.sum())), chunks=chunks, data=data, layers=layers
        )


def open_regular(path: str) -> Any:
    """Errors that another try would repeat become TileErrors."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise TileError("This is not a regular file. Give LAS or LAZ files.")
        return open(path, "rb", buffering=0)
    except FileNotFoundError:
        raise UnseenError(
            f"There is no such file on {os.uname().nodename}. Every worker must see it at {path}."
        ) from None
    except PermissionError:
        raise TileError("There is no permission to read the file. Change its mode or owner.") from None


@contextmanager
def reading(path: str) -> Iterator[tuple[Reader, int]]:
    """A reader of the file, and its size."""
    with open_regular(path) as file:
        yield lambda at, size: os.pread(file.fileno(), size, at), os.fstat(file.fileno()).st_size


def read_outline(path: str) -> Outline:
    with reading(path) as (read, size):
        return Outline(*Outline.parts(read, size))


def stamp_of(path: str) -> str:
    """What any change to the file changes. Empty while it is so new that a change might get the same time."""
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
    settled = time.time() - status.st_ctime > SETTLING_SECONDS
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if settled else ""


def changed() -> TileError:
    return TileError("The file changed while the job ran. Run the same command again once it is stable.")


def read_source(path: str, digest: str | None = None) -> Source:
    """Reads the whole file, so that a later change to it cannot reach us. `digest` is what it must have."""
    with open_regular(path) as file:
        before = os.fstat(file.fileno())
        data = host.recycled_bytes(before.st_size)

        def read_block(part: slice) -> bytes:
            if os.preadv(file.fileno(), [data[part].data], part.start) != part.stop - part.start:
                raise changed()
            hasher = xxhash.xxh3_128()
            hasher.update(data[part].data)  # unlike the one-call form, this releases the GIL in every version
            return hasher.digest()

        found = xxhash.xxh3_64_hexdigest(b"".join(host.parallel(read_block, host.slices(len(data), READ_BLOCK))))
        if os.fstat(file.fileno()).st_mtime_ns != before.st_mtime_ns or digest not in (None, found):
            raise changed()
    source = Source(*Outline.parts(lambda at, size: data[at : at + size].tobytes(), len(data)), data, found)
    if source.laszip is not None and source.laszip.compressor == laz.LAYERED:
        source.layers = laz.read_layers(source.header, source.chunks, data)
    return source
