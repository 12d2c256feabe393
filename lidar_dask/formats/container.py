"""Everything in a LAS or LAZ output but its points: header, records, chunk table and COPC hierarchy."""

import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..storage.atomic import PartialFile
from . import copc, laz
from .extra_bytes import Schema
from .header import AT_DATA_OFFSET, AT_EVLRS, AT_WAVEFORM, EVLR, EXTRA_BYTES, LASZIP, Record
from .provenance import KEY, Provenance
from .source import Source


class Container:
    def __init__(
        self, file: PartialFile, source: Source, schema: Schema, compressed: bool, provenance: Provenance
    ) -> None:
        self.file, self._source, self._schema, self._provenance = file, source, schema, provenance
        header = source.header
        self._hierarchy = source.hierarchy if compressed else None
        self._laszip = laz.Laszip.standard(header.point_format, schema.extra_length) if compressed else None
        if self._laszip is not None and source.laszip is not None:
            chunk_size = source.laszip.chunk_size if source.can_splice else laz.CHUNK_POINTS
            self._laszip = replace(
                source.laszip, compressor=self._laszip.compressor, items=self._laszip.items, chunk_size=chunk_size
            )
        self._carried = [record for record in header.vlrs if self._stays(record)]
        self._dropped = [record for record in header.evlrs if not self._stays(record)]
        self._data_offset = len(header.raw) + sum(len(r.head + r.data) for r in self._vlrs(0, -1)) + len(header.padding)
        self.start = self._data_offset + (8 if compressed else 0)  # where the first point goes

    def _stays(self, record: Record) -> bool:
        stale = self._hierarchy is None and record.key[0] in copc.USERS
        return not stale and record.key not in (LASZIP, EXTRA_BYTES, KEY)

    def _vlrs(self, file_size: int, index_offset: int) -> list[Record]:
        records = list(self._carried)
        if descriptors := self._schema.descriptors():
            records.append(Record.new(EXTRA_BYTES, "Extra Bytes", descriptors))
        records += self._provenance.records(file_size)
        if self._laszip is not None:
            count = self._laszip.index_count if index_offset >= 0 else -1
            settings = replace(self._laszip, index_count=count, index_offset=index_offset)
            records.append(Record.new(LASZIP, "LASzip", settings.pack()))
        return records

    def _tail_start(self) -> int:
        header, laszip = self._source.header, self._source.laszip
        if laszip is None:
            return int(self._source.chunks.offsets[-1])
        indexed = self._source.chunks.offsets[-1] < laszip.index_offset < header.data_end
        return laszip.index_offset if indexed else header.data_end

    def finish(self, end: int, counts: Sequence[int] = (), sizes: Sequence[int] = ()) -> None:
        """Writes all but the points. They stop at byte `end`; for LAZ, `counts` and `sizes` describe each chunk."""
        source, header = self._source, self._source.header
        patches = []
        if self._laszip is not None:
            patches.append((self._data_offset, struct.pack("<q", end)))
            end = self.file.write(end, [laz.pack_chunk_table(self._laszip, counts, sizes)])

        old_tail, new_tail = self._tail_start(), end
        gaps = [(record.start - EVLR.size, record.start + record.size) for record in self._dropped]
        edges = [old_tail, *(edge for gap in gaps for edge in gap), header.file_size]
        size = self.file.write(new_tail, [source.data[a:b].data for a, b in zip(edges[::2], edges[1::2], strict=True)])

        def moved(offset: int) -> int:
            if offset >= old_tail:
                return new_tail + offset - old_tail - sum(b - a for a, b in gaps if b <= offset)
            return offset - sum(len(r.head) + r.size for r in header.vlrs if r.start < offset and not self._stays(r))

        index = -1 if source.laszip is None else source.laszip.index_offset
        vlrs = self._vlrs(size, moved(index) if old_tail <= index < header.file_size else -1)
        raw = bytearray(header.raw)
        format_byte = header.point_format | (0 if self._laszip is None else 0x80)
        struct.pack_into(
            "<IIBH", raw, AT_DATA_OFFSET, self._data_offset, len(vlrs), format_byte, self._schema.record_length
        )
        if old_tail <= header.waveform_offset <= header.file_size:
            struct.pack_into("<Q", raw, AT_WAVEFORM, moved(header.waveform_offset))
        if header.minor_version >= 4:
            evlrs = [record for record in header.evlrs if self._stays(record)]
            struct.pack_into("<QI", raw, AT_EVLRS, moved(evlrs[0].start - EVLR.size) if evlrs else 0, len(evlrs))
        self.file.write(0, [raw, *(record.head + record.data for record in vlrs), header.padding])

        if self._hierarchy is not None:
            offsets = self.start + np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
            patches += self._hierarchy.patches(header.vlrs[0], source.chunks, offsets, moved)
        for offset, data in patches:
            self.file.write(offset, [data])
