"""An input tile: its checked structure, and its bytes."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import xxhash

from ..errors import TileError
from ..machine import host
from ..storage import store_for
from ..storage.excerpts import Excerpt
from ..storage.store import InputFile
from . import copc, laz
from .header import AT_DATA_OFFSET, AT_EVLRS, HEADER_SIZES, LASZIP, Header, Reader, read_header

READ_BLOCK = 1 << 24  # part of the digest's definition
HEAD_AT_ONCE = 1 << 16  # bytes, which hold all the records of most headers
FIRST_POINT_BYTES = 16  # enough for LAZ's chunk table offset and the first point's x and y


@dataclass
class Outline:
    """The structure of a file, which is known without reading its points."""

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
    def can_splice(self) -> bool:
        """Whether columns can be added as new layers, with the old ones copied as they are."""
        return self.laszip is not None and self.laszip.is_layered

    @cached_property
    def hierarchy(self) -> copc.Hierarchy | None:
        return copc.read_hierarchy(self.header, self.chunks) if self.can_splice else None


@dataclass
class Source(Outline):
    data: np.ndarray  # use only its slices and its length: a streamed file has `FileBytes` here
    digest: str
    records: np.ndarray | None = None  # all the file's records, if they have been decoded and cached

    def __post_init__(self) -> None:
        self._layers: laz.Layers | None = None

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def layers(self) -> Any:
        """laz.Layers for point formats 6 to 10 in LAZ, else None. The first use reads the start of every chunk."""
        if self._layers is None and self.laszip is not None and self.laszip.compressor == laz.LAYERED:
            self._layers = laz.read_layers(self.header, self.chunks, self.data)
        return self._layers

    def only(self, wanted: np.ndarray) -> "Source":
        """A tile of just the chunks that the mask selects. It can be decoded, but not written."""
        if wanted.all():
            return self
        starts, ends = self.chunks.offsets[:-1][wanted], self.chunks.offsets[1:][wanted]
        edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).reshape(-1, 2)  # of runs of chunks
        data = self._joined(self.chunks.offsets[edges].tolist())
        chunks = laz.Chunks(np.concatenate([[0], np.cumsum(ends - starts)]), self.chunks.counts[wanted])
        return replace(self, header=replace(self.header, count=int(chunks.counts.sum())), chunks=chunks, data=data)

    def _joined(self, runs: list[tuple[int, int]]) -> np.ndarray:
        if not self.is_in_memory:
            return cast(Any, self.data).joined(runs)
        pieces = [self.data[start:stop] for start, stop in runs]
        return np.concatenate([self.data[:0], *pieces], out=host.recycled_bytes(sum(map(len, pieces))))


def read_head(file: InputFile) -> Header:
    """The header without its extended records. A remote file gets it, and the first point, in few requests."""
    start = file.read(0, HEADER_SIZES[0])
    if start.startswith(b"LASF"):
        data_offset = int.from_bytes(start[AT_DATA_OFFSET:][:4], "little")
        file.expect(0, data_offset + FIRST_POINT_BYTES)
        start = file.read(0, min(data_offset, HEAD_AT_ONCE))

    def read(offset: int, size: int) -> bytes:
        return start[offset : offset + size] if offset + size <= len(start) else file.read(offset, size)

    return read_header(read, file.size, tail=False)


def first_point(file: InputFile, head: Header) -> list[float] | None:
    """The x and y of the file's first point, which even LAZ stores uncompressed."""
    unchunked = struct.pack("<H", laz.UNCHUNKED)
    chunked = head.compressed and not any(record.data.startswith(unchunked) for record in head.records(LASZIP))
    data = file.read(head.data_offset + 8 * chunked, 8)
    if not head.count or len(data) < 8:
        return None
    return (np.frombuffer(data, "<i4") * head.scale[:2] + head.offset[:2]).tolist()


def excerpt_of(file: InputFile, head: Header, may_be_copc: bool) -> Excerpt:
    """What planning needs of a remote file. Its chunk table is read only to tell whether it is COPC."""
    first = file.read(0, head.data_offset + FIRST_POINT_BYTES)
    evlrs, count = struct.unpack_from("<QI", head.raw, AT_EVLRS) if head.minor_version >= 4 else (0, 0)
    if may_be_copc := may_be_copc and head.compressed and bool(head.records(copc.INFO)):
        table = int.from_bytes(first[head.data_offset :][:8], "little")
        file.expect(table, file.size - table)
    if count:
        file.expect(evlrs, file.size - evlrs)
    pieces = {0: first}
    for record in read_header(file.read, file.size).evlrs:
        pieces[record.start - len(record.head)] = record.head + (b"" if record.key[0] in copc.USERS else record.data)
    is_copc = may_be_copc and Outline(*Outline.parts(file.read, file.size)).hierarchy is not None
    return Excerpt(file.size, file.stamp, pieces, is_copc)


def read_outline(path: str) -> Outline:
    with store_for(path).open(path) as file:
        read_head(file)
        return Outline(*Outline.parts(file.read, file.size))


def changed() -> TileError:
    return TileError("The file changed while the job ran. Run the same command again once it is stable.")


def read_exactly(file: InputFile, offset: int, data: np.ndarray) -> np.ndarray:
    if file.read_into(offset, data.data) != len(data):
        raise changed()
    return data


def digest_of(size: int, block_at: Callable[[slice], np.ndarray]) -> str:
    """Computes a file's digest. Several threads call `block_at` to read its blocks."""

    def digest_of_block(span: slice) -> bytes:
        hasher = xxhash.xxh3_128()
        hasher.update(block_at(span).data)  # unlike the one-call form, this releases the GIL in every version
        return hasher.digest()

    return xxhash.xxh3_64_hexdigest(b"".join(host.parallel(digest_of_block, host.slices(size, READ_BLOCK))))


def read_source(path: str, digest: str | None = None) -> Source:
    """Reads the whole file, so that later changes cannot affect us. Fails if it does not match a given `digest`."""
    with store_for(path).open(path) as file:
        data = host.recycled_bytes(file.size)
        found = digest_of(len(data), lambda span: read_exactly(file, span.start, data[span]))
        if file.has_changed() or digest not in (None, found):
            raise changed()
    source = Source(*Outline.parts(lambda at, size: data[at : at + size].tobytes(), len(data)), data, found)
    source.layers  # noqa: B018  (a file whose layers are damaged is refused here)
    return source
