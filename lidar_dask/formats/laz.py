"""The structure of LAZ: the LASzip record, the chunk table, and the layers of a chunk."""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import lazrs
import numpy as np

from ..errors import TileError, damaged
from .header import LASZIP, Header, Reader
from .libraries import LibraryError, library_errors

UNCHUNKED, POINTWISE, LAYERED = 1, 2, 3
VARIABLE = 0xFFFFFFFF
CHUNK_POINTS = 50_000
MAX_POINTS_PER_BYTE = 2000  # even identical points do not compress this well
SPARE_RECORDS = 10  # trailing bytes shorter than this many records may be the writer's data, and are copied
Item = tuple[int, int, int]  # type, size, version

BYTES, BYTES_LAYERED = 0, 14
_POINT, _TIME, _RGB, _WAVE = (6, 20, 2), (7, 8, 2), (8, 6, 2), (9, 29, 1)
_POINT14, _RGB14, _RGB_NIR14, _WAVE14 = (10, 30, 3), (11, 6, 3), (12, 8, 3), (13, 29, 3)
ITEMS: tuple[tuple[Item, ...], ...] = (
    (_POINT,),
    (_POINT, _TIME),
    (_POINT, _RGB),
    (_POINT, _TIME, _RGB),
    (_POINT, _TIME, _WAVE),
    (_POINT, _TIME, _RGB, _WAVE),
    (_POINT14,),
    (_POINT14, _RGB14),
    (_POINT14, _RGB_NIR14),
    (_POINT14, _WAVE14),
    (_POINT14, _RGB_NIR14, _WAVE14),
)
BASE_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}
_FIXED = struct.Struct("<HH8sIqqH")


@dataclass(frozen=True)
class Laszip:
    compressor: int
    chunk_size: int
    items: tuple[Item, ...]
    software: bytes = bytes([3, 4, 3, 0, 0, 0, 0, 0])  # LASzip's version, and options
    index_count: int = -1
    index_offset: int = -1  # of a spatial index among the EVLRs

    @classmethod
    def standard(cls, point_format: int, extra_length: int) -> "Laszip":
        layered = point_format >= 6
        extra = (BYTES_LAYERED, extra_length, 3) if layered else (BYTES, extra_length, 2)
        return cls(LAYERED if layered else POINTWISE, CHUNK_POINTS, ITEMS[point_format] + (extra,) * bool(extra_length))

    @classmethod
    def of(cls, header: Header) -> "Laszip":
        data = next((record.data for record in header.records(LASZIP)), b"")
        if len(data) < _FIXED.size:
            raise damaged("The points are compressed, and the record that says how is missing")
        compressor, coder, software, chunk_size, index_count, index_offset, count = _FIXED.unpack_from(data)
        items = tuple(struct.iter_unpack("<HHH", data[_FIXED.size :][: 6 * min(count, (len(data) - _FIXED.size) // 6)]))
        usual = cls.standard(header.point_format, header.extra_length)
        if [item[:2] for item in items] != [item[:2] for item in usual.items]:
            raise damaged(f"The LASzip record does not describe point format {header.point_format}")
        versions = (2, 3, 4) if usual.compressor == LAYERED else (1, 2)
        compressors = (LAYERED,) if usual.compressor == LAYERED else (UNCHUNKED, POINTWISE)
        if coder or compressor not in compressors or any(item[2] not in versions for item in items):
            raise TileError("This is a variant of LAZ that we do not know. Rewrite it with a current LASzip or PDAL.")
        return cls(compressor, chunk_size or VARIABLE, items, software, index_count, index_offset)

    @property
    def is_standard(self) -> bool:
        """Whether its items have the versions that lazrs and our own codec implement."""
        layered = self.compressor == LAYERED
        return self.compressor != UNCHUNKED and all(
            version == (3 if layered else 2) or kind == _WAVE[0] for kind, _, version in self.items
        )

    @property
    def is_layered(self) -> bool:
        """Whether each field is compressed as a separate layer, in an item version that we implement."""
        return self.compressor == LAYERED and self.is_standard

    def pack(self) -> bytes:
        fixed = self.compressor, 0, self.software, self.chunk_size, self.index_count, self.index_offset, len(self.items)
        return _FIXED.pack(*fixed) + b"".join(struct.pack("<HHH", *item) for item in self.items)

    def for_lazrs(self) -> "lazrs.LazVlr":
        """lazrs knows the wave packet item of formats 4 and 5 as version 2, which LASzip calls 1."""
        items = tuple((kind, size, 2 if kind == _WAVE[0] else version) for kind, size, version in self.items)
        return lazrs.LazVlr(replace(self, items=items).pack())


def chunk_starts(points: int) -> np.ndarray:
    """The first row of each chunk of the usual size, followed by the total number of points."""
    return np.append(np.arange(0, points, CHUNK_POINTS), points)


@dataclass(frozen=True)
class Chunks:
    """A file's chunks: runs of points that can each be decoded independently."""

    offsets: np.ndarray  # where each chunk starts in the file, followed by where the last one ends
    counts: np.ndarray

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each chunk, followed by the total number of points."""
        return np.concatenate([[0], np.cumsum(self.counts)])

    def rows(self, part: slice) -> slice:
        """The rows that a run of chunks holds."""
        return slice(*self.starts[[part.start, part.stop]].tolist())

    def batches(self, points: int, within: slice | None = None, overhead: int = 0) -> list[slice]:
        """Groups the chunks into runs of similar size. Each has at most `points`, unless a single chunk has more."""
        within = within or slice(0, len(self))
        ends = np.concatenate([[0], np.cumsum(self.counts[within] + overhead)])
        batches, first = [], 0
        while first < len(ends) - 1:
            left = int(ends[-1] - ends[first])
            even = min(points, -(-left // -(-left // points)) + CHUNK_POINTS)
            stop = max(first + 1, int(np.searchsorted(ends, ends[first] + even, "right")) - 1)
            batches.append(slice(within.start + first, within.start + stop))
            first = stop
        return batches


@dataclass(frozen=True)
class Layers:
    starts: np.ndarray  # of each chunk's first layer, in the file
    sizes: np.ndarray  # (chunks, layers)


def fixed_counts(count: int, size: int) -> np.ndarray:
    return np.diff(np.append(np.arange(0, count, size), count))


def plain_chunks(header: Header) -> Chunks:
    present = (header.data_end - header.data_offset) / header.record_length
    if present < header.count:
        raise damaged(f"The header promises {header.count:,} points, and the file holds {int(present):,}")
    if present >= header.count + 1 and (present.is_integer() or present >= header.count + SPARE_RECORDS):
        raise TileError(
            f"The header counts {header.count:,} points, and the file holds {int(present):,}: it was not finished. "
            "Export it again, or mend the count with `lasinfo -repair_counters`."
        )
    counts = fixed_counts(header.count, CHUNK_POINTS)
    return Chunks(header.data_offset + np.concatenate([[0], np.cumsum(counts)]) * header.record_length, counts)


def compressed_chunks(header: Header, laszip: Laszip, read: Reader) -> Chunks:
    first, end = header.data_offset, header.data_end
    if header.count == 0:
        if end - first > 64 + header.record_length:
            raise damaged(f"The header counts no points, and {end - first:,} bytes of them follow")
        return Chunks(np.array([first]), np.empty(0, np.int64))
    if header.count > MAX_POINTS_PER_BYTE * (end - first) or end - first < 8 + header.record_length:
        raise damaged(f"The header promises {header.count:,} points, and only {end - first:,} bytes follow")
    if laszip.compressor == UNCHUNKED:
        return Chunks(np.array([first, end]), np.array([header.count]))

    (table,) = struct.unpack("<q", read(first, 8))
    if table == -1:
        (table,) = struct.unpack("<q", read(header.file_size - 8, 8))
    if not first + 8 < table <= end - 8:
        raise damaged(f"The chunk table should be at byte {table:,}, and the points end at {end:,}")
    version, length = struct.unpack("<II", read(table, 8))
    if version != 0 or not 0 < length <= min((table - first) // header.record_length + 1024, (end - table) * 64):
        raise damaged(f"The chunk table claims {length:,} chunks")
    try:
        with library_errors():
            entries = lazrs.read_chunk_table_only(
                io.BytesIO(read(table, min(end - table, 64 + 16 * length))), laszip.for_lazrs()
            )
    except LibraryError as error:
        raise damaged(f"The chunk table cannot be read ({error})") from None
    counts, sizes = np.minimum(np.array(entries, np.uint64).reshape(-1, 2), 2**32).astype(np.int64).T
    if laszip.chunk_size != VARIABLE:
        counts = np.diff(np.minimum(np.arange(length + 1) * laszip.chunk_size, header.count))
        if sizes[counts == 0].max(initial=0) >= header.record_length:
            raise damaged(f"The chunks hold more than the {header.count:,} points that the header counts")
    offsets, filled = first + 8 + np.cumsum(sizes) - sizes, counts > 0
    if counts.sum() != header.count:
        raise damaged(f"The header promises {header.count:,} points, and the chunks hold {counts.sum():,}")
    too_small = (sizes < header.record_length) | (counts > MAX_POINTS_PER_BYTE * sizes)
    if first + 8 + sizes.sum() > table or too_small[filled].any():
        raise damaged("The chunk table does not match the chunks")
    return Chunks(np.append(offsets[filled], (offsets + sizes)[filled][-1]), counts[filled])


def read_layers(header: Header, chunks: Chunks, data: np.ndarray) -> Layers:
    """A chunk is its first record, a point count, the size of each layer, and the layers."""
    words = 1 + BASE_LAYERS[header.point_format] + header.extra_length
    tables = chunks.offsets[:-1] + header.record_length
    starts = tables + 4 * words
    wrong = starts > chunks.offsets[1:]
    if not wrong.any():
        heads = b"".join([data[at : at + 4 * words].tobytes() for at in tables.tolist()])
        table = np.frombuffer(heads, "<u4").reshape(-1, words).astype(np.int64)
        ends = starts + table[:, 1:].sum(axis=1)
        wrong = (
            (table[:, 0] != chunks.counts) | (ends > chunks.offsets[1:]) | ((table[:, 1] == 0) & (chunks.counts > 1))
        )
    if wrong.any():
        raise damaged(f"The point count or layer sizes of chunk {np.argmax(wrong) + 1} do not match the chunk table")
    return Layers(starts, table[:, 1:])


def pack_chunk_table(laszip: Laszip, counts: Sequence[int], sizes: Sequence[int]) -> bytes:
    table = io.BytesIO()
    lazrs.write_chunk_table(table, list(zip(counts, sizes, strict=True)), laszip.for_lazrs())
    return table.getvalue()
