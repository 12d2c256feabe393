"""The host codec: whole point records, through lazrs, or LASzip where lazrs refuses or alters them.

The work is spread over the cores, about one chunk per call.
"""

import os
import struct
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import laspy
import lazrs
import numpy as np

from ..errors import TileError, damaged
from ..machine import host
from ..spec.recipe import Recipe
from ..spec.tags import CHANNEL_SHIFT, MULTIPLE
from . import laz, libraries
from .header import AT_EVLRS, AT_HEADER_SIZE, AT_SCALE, BASE_LENGTHS, HEADER_SIZES, LASZIP, Header, Record, read_header
from .source import Source

SPARE_BYTES = 32
BRIEF_POINTS = 20_000  # a library call on fewer holds the GIL too briefly to be worth another process
LAYERED_WAVEFORMS = (9, 10)  # lazrs alters their wave packets where the scanner channel varies


@dataclass(frozen=True)
class Field:
    """Where a standard field lies in a record."""

    start: int
    stored: np.dtype
    mask: int = 0xFF  # of a field within one byte
    scale: float = 0.0  # a field with a scale is converted to float64
    offset: float = 0.0

    @property
    def shift(self) -> int:
        return (self.mask & -self.mask).bit_length() - 1

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64) if self.scale else self.stored

    def values(self, records: np.ndarray) -> np.ndarray:
        stored = records[:, self.start : self.start + self.stored.itemsize].view(self.stored)[:, 0]
        if self.scale:
            return stored * self.scale + self.offset
        return stored.copy() if self.mask == 0xFF else (stored & self.mask) >> self.shift


def standard_fields(header: Header) -> dict[str, Field]:
    """The fields of the header's point format, keyed by column name."""
    fields = _unscaled_fields(header.point_format)
    return fields | {
        name: Field(fields[name].start, fields[name].stored, scale=header.scale[axis], offset=header.offset[axis])
        for axis, name in enumerate("xyz")
    }


@cache
def _unscaled_fields(point_format: int) -> dict[str, Field]:
    layout, composed = laspy.PointFormat(point_format).dtype(), laspy.point.dims.COMPOSED_FIELDS
    fields: dict[str, Field] = {}
    for name, (stored, start) in layout.fields.items():
        if parts := composed[point_format].get(name):
            fields |= {part.name: Field(start, stored, part.mask) for part in parts}
        else:
            fields[name.lower() if name in ("X", "Y", "Z") else name] = Field(start, stored)
    return fields


def points_per_call() -> int:
    """How many points to decode or encode at once, so that every core is busy."""
    return laz.CHUNK_POINTS * max(2, host.cores())


def _call(points: int, function: libraries.Call, data: libraries.Buffer, *arguments: Any) -> libraries.Buffer:
    if points >= BRIEF_POINTS:
        return libraries.call_in_helper(function, data, *arguments)
    os.environ.setdefault("RAYON_NUM_THREADS", str(host.cores()))
    return libraries.call_here(function, data, *arguments)


def read_records(source: Source, part: slice) -> np.ndarray:
    """Some chunks' records, as bytes of shape (points, record length)."""
    if source.records is not None or source.laszip is None:
        return _read_run(source, part)
    rows = source.chunks.rows(part)
    records = np.empty((rows.stop - rows.start, source.header.record_length), np.uint8)

    def read(run: slice) -> None:
        run_rows = source.chunks.rows(run)
        records[run_rows.start - rows.start : run_rows.stop - rows.start] = _read_run(source, run)

    host.parallel(read, source.chunks.batches(laz.CHUNK_POINTS, part))
    return records


def _read_run(source: Source, part: slice, layers: int = lazrs.SELECTIVE_DECOMPRESS_ALL) -> np.ndarray:
    """Decodes a run of chunks on one core. Fields that are not in `layers` hold arbitrary values."""
    header, settings = source.header, source.laszip
    if source.records is not None:
        return source.records[source.chunks.rows(part)]
    offsets, counts = source.chunks.offsets[part.start : part.stop + 1], source.chunks.counts[part].tolist()
    data, sizes, count = source.data[offsets[0] : offsets[-1]], np.diff(offsets).tolist(), sum(counts)
    if settings is None:
        return data.reshape(-1, header.record_length)
    exact_waves = header.point_format in LAYERED_WAVEFORMS and layers == lazrs.SELECTIVE_DECOMPRESS_ALL
    try:
        if settings.is_standard and not exact_waves:
            vlr, table = bytes(settings.for_lazrs().record_data()), list(zip(counts, sizes, strict=True))
            records = _call(count, libraries.decompress_with_lazrs, data, vlr, table, layers)
        else:
            file = _as_file(header, settings, data, counts, sizes)
            records = _call(count, libraries.decompress_with_laszip, file, count, header.record_length)
    except libraries.LibraryError as error:
        raise damaged(f"The points from byte {offsets[0]:,} on cannot be decoded ({error})") from None
    return np.frombuffer(records, np.uint8).reshape(count, header.record_length)


def _as_file(header: Header, settings: laz.Laszip, chunks: np.ndarray, counts: list[int], sizes: list[int]) -> bytes:
    record = Record.new(LASZIP, "", replace(settings, index_count=-1, index_offset=-1).pack())
    head = _bare_header(header.point_format | 0x80, header.record_length, sum(counts), record.head + record.data)
    if settings.compressor == laz.UNCHUNKED:
        return head + chunks.tobytes()
    table_offset = struct.pack("<q", len(head) + 8 + len(chunks))
    return head + table_offset + chunks.tobytes() + laz.pack_chunk_table(settings, counts, sizes)


def with_records(source: Source, room: int) -> Source:
    """Decodes and caches the records of formats 0 to 5 if they fit in `room` bytes, since XYZ alone is no cheaper."""
    header = source.header
    if source.laszip is None or source.layers or header.count * header.record_length > room:
        return source
    return replace(source, records=read_records(source, slice(0, len(source.chunks))))


def check_count(source: Source) -> None:
    """Refuses a file of formats 0 to 5 whose header counts too few points.

    Their chunks do not say how many points they hold. But if the last one still decodes with its end cut off, it
    has points beyond the count.
    """
    settings, offsets = source.laszip, source.chunks.offsets
    if settings is None or settings.compressor != laz.POINTWISE or not source.header.count:
        return
    if offsets[-1] - offsets[-2] <= source.header.record_length + SPARE_BYTES or not settings.is_standard:
        return
    shortened = laz.Chunks(offsets[-2:] - [0, SPARE_BYTES], source.chunks.counts[-1:])
    try:
        read_records(replace(source, chunks=shortened), slice(0, 1))
    except TileError:
        return
    raise damaged(f"The chunks hold more than the {source.header.count:,} points that the header counts")


def read_points(
    source: Source, chunks: slice, recipe: Recipe, xy_only: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Coordinates, tags and perhaps class bytes, from only the layers that the recipe needs."""
    with_bytes = recipe.decodes_class_bytes and not xy_only
    layers = lazrs.SELECTIVE_DECOMPRESS_XY_RETURNS_CHANNEL
    if not xy_only:
        layers |= lazrs.SELECTIVE_DECOMPRESS_Z
        layers |= lazrs.SELECTIVE_DECOMPRESS_CLASSIFICATION * (recipe.uses_classes or with_bytes)
        layers |= lazrs.SELECTIVE_DECOMPRESS_FLAGS * (recipe.uses_withheld or with_bytes)
    starts = source.chunks.starts - source.chunks.starts[chunks.start]
    xyz, tags = np.empty((starts[chunks.stop], 3), np.int32), np.empty(starts[chunks.stop], np.uint8)
    class_bytes = np.zeros((len(tags), 4), np.uint8) if with_bytes else None
    tag_table, modern = recipe.tag_table(), source.header.point_format >= 6

    def read(run: slice) -> None:
        records, rows = _read_run(source, run, layers), slice(starts[run.start], starts[run.stop])
        xyz[rows].view("V12")[:] = records[:, :12].view("V12")
        if class_bytes is not None:
            class_bytes[rows, : 2 + modern] = records[:, 14 : 16 + modern]
        flags = records[:, 15]
        found: Any = np.uint8(0)
        if recipe.uses_classes or recipe.uses_withheld:  # the table does not depend on a layer that is left out
            withheld = (flags >> (2 if modern else 7)) & 1
            found = tag_table[withheld, records[:, 16] if modern else flags & 31]
        returns = records[:, 14] >> 4 if modern else records[:, 14] >> 3 & 7
        found = found | (returns > 1) * np.uint8(MULTIPLE)
        tags[rows] = found | (flags >> 4 & 3) << CHANNEL_SHIFT if modern else found

    host.parallel(read, source.chunks.batches(laz.CHUNK_POINTS, chunks))
    return xyz, tags, None if class_bytes is None else class_bytes.view("<u4")[:, 0]


def compress_chunk(records: np.ndarray, point_format: int) -> np.ndarray:
    """Compresses the records as one chunk, on one core. Formats 9 and 10 allow at most CHUNK_POINTS records."""
    count, length = records.shape
    if point_format in LAYERED_WAVEFORMS:
        head = _bare_header(point_format, length, count, b"")
        data = _call(count, libraries.compress_with_laszip, records.reshape(-1), head, length)
        start = read_header(lambda at, size: data[at : at + size], len(data)).data_offset
    else:
        settings = laz.Laszip.standard(point_format, length - BASE_LENGTHS[point_format])
        vlr = replace(settings, chunk_size=max(count, laz.CHUNK_POINTS)).for_lazrs().record_data()
        data, start = _call(count, libraries.compress_with_lazrs, records.reshape(-1), bytes(vlr)), 0
    (table,) = struct.unpack_from("<q", data, start)
    return np.frombuffer(data, np.uint8)[start + 8 : table]


def _bare_header(format_byte: int, record_length: int, count: int, vlr: bytes) -> bytes:
    """A minimal header to wrap chunks in. LASzip works only on whole files, and refuses some real headers."""
    size = HEADER_SIZES[4]
    header = bytearray(b"LASF".ljust(size, b"\0"))
    header[24:26] = 1, 4
    legacy_count = count if format_byte & 0x3F < 6 else 0
    struct.pack_into(
        "<HIIBHI", header, AT_HEADER_SIZE, size, size + len(vlr), bool(vlr), format_byte, record_length, legacy_count
    )
    struct.pack_into("<3d", header, AT_SCALE, 1, 1, 1)
    struct.pack_into("<QIQ", header, AT_EVLRS, 0, 0, count)
    return bytes(header) + vlr
