"""Parquet outputs: coordinates, the input's other fields, and the features.

Row groups are encoded in parallel, one per core, and written in order.
"""

import base64
import json
import threading
from collections import deque
from concurrent.futures import Future, wait
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..machine import host
from ..machine.metrics import Meter
from ..storage.atomic import PartialFile
from . import parquet_footer
from .crs import Crs
from .extra_bytes import Schema
from .fields import arrow_type, column_values, own_fields
from .provenance import PARQUET_KEY, Provenance
from .records import standard_fields
from .source import Source

ROW_GROUP = 1_000_000
DICTIONARY_COLUMNS = ("x", "y", "z", "intensity")  # their values recur, but not in runs
# These and the features are declared never to be null, which spares a third of the work of writing them.
EVERY_FORMATS_FIELDS = (
    *("x", "y", "z", "intensity", "return_number", "number_of_returns", "scan_direction_flag", "edge_of_flight_line"),
    *("classification", "synthetic", "key_point", "withheld", "user_data", "point_source_id"),
)
VALUES_AT_ONCE = 1 << 14
INDEX_BYTES, COLUMN_BYTES = 3, 1 << 16  # at most: for a value's place in a dictionary, and for a column's headers
MAX_RECORD_BYTES = 1 << 23  # readers refuse a large footer, in which Arrow stores the metadata twice


class Part(NamedTuple):
    """Some rows of a row group."""

    columns: list[np.ndarray]  # the writer's standard fields, then the features
    records: np.ndarray | None  # whole records, given only if the writer needs the extra dimensions


@cache
def _encoding_turns() -> threading.Semaphore:
    """Limits the row groups that this process holds in memory. A few spare ones keep every core supplied."""
    return threading.Semaphore(host.cores() + host.cores() // 4)


class ParquetWriter:
    def __init__(
        self, file: PartialFile, source: Source, schema: Schema, crs: Crs, provenance: Provenance, meter: Meter
    ) -> None:
        self._file, self._header, self._schema, self._meter = file, source.header, schema, meter
        header, self._fields = source.header, provenance.fields
        types = [*provenance.fields, *([column.name, column.dtype.name] for column in schema.columns)]
        tail = header.data_end if header.compressed else source.chunks.offsets[-1]
        las: dict[str, Any] = {"scale": header.scale, "offset": header.offset}
        for name, where, data in (
            ("head", "before", source.data[: header.data_offset]),
            ("tail", "after", source.data[tail:]),
        ):
            las[name] = base64.b64encode(data.data).decode() if len(data) <= MAX_RECORD_BYTES else None
            if las[name] is None:
                meter.notes.append(
                    f"The records {where} its points, such as waveforms, are too large for Parquet's metadata, "
                    "and are left out. LAS and LAZ outputs keep them."
                )
        metadata = {PARQUET_KEY: provenance.text(), "crs": crs.wkt or "", "las": json.dumps(las)}
        self._table = pa.schema([(name, arrow_type(kind)) for name, kind in types], metadata)
        never_null = {*EVERY_FORMATS_FIELDS, *(column.name for column in schema.columns)}
        self._table = pa.schema([f.with_nullable(f.name not in never_null) for f in self._table], metadata)
        self._options = _encodings(self._table, [name for name, _ in self._fields])

        available, standard = own_fields(header, schema), standard_fields(header)
        written = [name for name in available if column_values({name: available[name]}, self._fields)]
        self._names = [name for name in written if name in standard]
        self.standard_fields = [standard[name] for name in self._names]
        self.needs_records = len(written) > len(self._names)

        self._parts: list[Part] = []  # of the next row group
        self._added, self._end = 0, file.write(0, [parquet_footer.MAGIC])
        self._encoding: deque[Future[tuple[memoryview, parquet_footer.Struct]]] = deque()
        self._groups: list[parquet_footer.Struct] = []

    def parts(self, count: int) -> list[slice]:
        """Splits the next `count` rows where row groups end, so that the groups do not depend on the batch size."""
        cuts = [0, *range(ROW_GROUP - self._added % ROW_GROUP, count, ROW_GROUP), count]
        return [slice(*ends) for ends in pairwise(cuts)]

    def add(self, part: Part) -> None:
        self._parts.append(part)
        self._added += len(part.columns[-1])
        if self._added % ROW_GROUP and self._added < self._header.count:
            return
        parts, self._parts = self._parts, []
        _encoding_turns().acquire()
        self._encoding.append(host.threads().submit(self._encode, parts))
        self._encoding[-1].add_done_callback(lambda _: _encoding_turns().release())
        while self._encoding and (self._encoding[0].done() or len(self._encoding) > host.cores()):
            self._write_next()

    def finish(self) -> None:
        while self._encoding:
            self._write_next()
        with self._meter.stage("write"):
            _, footer = self._as_file(self._table.empty_table())
            self._file.write(self._end, [parquet_footer.ending(footer, self._groups)])

    def close(self) -> None:
        """Cancels or waits for all encoding, so that none goes on after an error."""
        wait([future for future in self._encoding if not future.cancel()])

    def _encode(self, parts: list[Part]) -> tuple[memoryview, parquet_footer.Struct]:
        with self._meter.stage("encode"):
            return self._as_file(pa.concat_tables(map(self._as_table, parts)).combine_chunks())

    def _as_table(self, part: Part) -> pa.Table:
        from_records = {} if part.records is None else own_fields(self._header, self._schema, part.records)
        values = column_values(from_records | dict(zip(self._names, part.columns, strict=False)), self._fields)
        features = part.columns[len(self._names) :]
        values |= {column.name: feature for column, feature in zip(self._schema.columns, features, strict=True)}
        count = len(part.columns[-1])
        arrays = [_array(values[f.name], f.type) if f.name in values else pa.nulls(count, f.type) for f in self._table]
        return pa.Table.from_arrays(arrays, schema=self._table.remove_metadata())

    def _as_file(self, table: pa.Table) -> tuple[memoryview, parquet_footer.Struct]:
        room = host.recycled_bytes(_most_bytes(table))  # a growing buffer would cost copies and page faults
        stream = pa.FixedSizeBufferWriter(pa.py_buffer(room))
        pq.write_table(table, stream, ROW_GROUP, write_page_index=False, **self._options)
        return parquet_footer.split(room.data[: stream.tell()])

    def _write_next(self) -> None:
        pages, footer = self._encoding.popleft().result()
        with self._meter.stage("write"):
            self._groups += parquet_footer.moved_groups(footer, self._end)
            self._end = self._file.write(self._end, [pages])


def _most_bytes(table: pa.Table) -> int:
    """An upper bound on the file's size. Values take 4 bytes or more, and metadata is stored twice, once in base64."""
    values = sum(max(f.type.byte_width, 4) + 1 + INDEX_BYTES * (f.name in DICTIONARY_COLUMNS) for f in table.schema)
    return len(table) * values + table.num_columns * COLUMN_BYTES + 3 * table.schema.serialize().size


def _array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    """Wraps the values directly if possible: `pa.array` and `cast` release the GIL, which is slow to get back."""
    is_plain = type(values) is np.ndarray and values.flags.c_contiguous and values.dtype.kind in "iuf"
    if is_plain and pa.from_numpy_dtype(values.dtype) == kind:
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
    return pa.array(values).cast(kind)


def _encodings(table: pa.Schema, fields: list[str]) -> dict[str, Any]:
    """docs/internals.md has the measurements behind these choices."""
    listed = [name for name in table.names if name in DICTIONARY_COLUMNS]
    floats = [field.name for field in table if pa.types.is_floating(field.type) and field.name not in listed]
    return {
        "compression": "lz4",
        "use_dictionary": listed,
        "use_byte_stream_split": floats,
        "write_statistics": fields,  # a feature spans its whole range in every row group, so none could be skipped
        "write_batch_size": VALUES_AT_ONCE,
    }
