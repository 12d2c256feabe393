"""An input tile: its checked structure, and its bytes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from ..errors import TileError
from ..machine import host
from ..storage import store_for
from . import copc, laz
from .header import Header, Reader, read_header

READ_BLOCK = 1 << 24  # part of the digest's definition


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
    def can_splice(self) -> bool:
        """Whether columns can be added as new layers, with the old ones copied as they are."""
        return self.laszip is not None and self.laszip.is_layered

    @cached_property
    def hierarchy(self) -> copc.Hierarchy | None:
        return copc.read_hierarchy(self.header, self.chunks) if self.can_splice else None


@dataclass
class Source(Outline):
    data: np.ndarray
    digest: str
    layers: Any = None  # laz.Layers, for point formats 6 to 10 in LAZ
    records: np.ndarray | None = None  # all of them, if they have been decoded and kept

    def only(self, wanted: np.ndarray) -> "Source":
        """A tile of just the chunks that the mask selects. It can be decoded, but not written."""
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


def read_outline(path: str) -> Outline:
    with store_for(path).open(path) as file:
        return Outline(*Outline.parts(file.read, file.size))


def changed() -> TileError:
    return TileError("The file changed while the job ran. Run the same command again once it is stable.")


def read_source(path: str, digest: str | None = None) -> Source:
    """Reads the whole file, so that a later change to it cannot reach us. `digest` is what it must have."""
    with store_for(path).open(path) as file:
        data = host.recycled_bytes(file.size)

        def read_block(part: slice) -> bytes:
            if file.read_into(part.start, data[part].data) != part.stop - part.start:
                raise changed()
            hasher = xxhash.xxh3_128()
            hasher.update(data[part].data)  # unlike the one-call form, this releases the GIL in every version
            return hasher.digest()

        found = xxhash.xxh3_64_hexdigest(b"".join(host.parallel(read_block, host.slices(len(data), READ_BLOCK))))
        if file.has_changed() or digest not in (None, found):
            raise changed()
    source = Source(*Outline.parts(lambda at, size: data[at : at + size].tobytes(), len(data)), data, found)
    if source.laszip is not None and source.laszip.compressor == laz.LAYERED:
        source.layers = laz.read_layers(source.header, source.chunks, data)
    return source
