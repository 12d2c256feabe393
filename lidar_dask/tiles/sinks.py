"""Sinks take a tile's columns and classes, batch by batch, into its output file."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from ..compute import memory
from ..engines.base import Array, Session
from ..formats import class_layer, laz
from ..formats.extra_bytes import Schema
from ..formats.parquet import ParquetWriter, Part
from ..formats.repack import Repacker
from ..formats.source import Source
from ..formats.splice import Splicer
from ..machine import host
from ..spec.steps import CLASS_BYTES
from .reader import InputTile
from .records import RecordReader
from .stages import Batch, Sink


def _new_bytes(session: Session, schema: Schema, batch: Batch) -> Array:
    """What a batch adds to its records, with a row for each."""
    if not schema.has_class_column:
        return batch.values
    parts = [batch.values.view(np.uint8)] if batch.values.size else []
    return session.xp.concatenate([*parts, batch.classes.reshape(-1, 1)], axis=1)


class SplicingSink(Sink):
    """The engine encodes the columns as new LAZ layers, and the classes as theirs. Other layers are copied.

    A GPU takes as long to encode a few chunks as many. So batches that bring only classes wait for the next ones.
    """

    def __init__(
        self, session: Session, tile: InputTile, reader: RecordReader, schema: Schema, splicer: Splicer
    ) -> None:
        self._session, self._codec, self._splicer = session, tile.codec, splicer
        self._record_codec, self._schema = reader.codec, schema
        self._chunks, self._starts = tile.source.chunks, tile.source.chunks.starts
        self._waiting: list[Array] = []  # the new class bytes of the rows that are yet to be written
        self._written = self._most_waiting = 0  # rows

    def batches(self, most_rows: int) -> list[slice]:
        if not self._schema.columns and self._record_codec.name == "gpu":
            self._most_waiting = memory.waiting_class_rows(most_rows)
        overhead = memory.encoder_model_rows(self._schema.column_words)
        return [self._chunks.rows(part) for part in self._chunks.batches(most_rows, overhead=overhead)]

    def encode(self, batch: Batch) -> Callable[[], None]:
        session, stop, with_flags = self._session, batch.rows.stop, batch.withhold is not None
        if batch.classes is not None and not self._schema.has_class_column:
            self._waiting.append(class_layer.with_classes(batch.fields[CLASS_BYTES], batch.classes, batch.withhold))
            if not with_flags and stop < min(self._starts[-1], self._written + self._most_waiting):
                return lambda: None
        first, end = np.searchsorted(self._starts, [self._written, stop]).tolist()
        starts, self._written = self._starts[first : end + 1] - self._written, stop
        first_rows = sizes = np.empty((end - first, 0), np.uint8)
        layers = None
        if self._schema.columns:
            rows = _new_bytes(session, self._schema, batch)
            first_rows, sizes, layers = self._codec.encode_layers(session, rows, batch.tags, starts)

        def write() -> None:
            classes = self._encode_classes(starts, with_flags) if self._waiting else None
            with session.meter.stage("write"):
                write_block = self._splicer.add(slice(first, end), first_rows, sizes, classes)
            if layers is not None:
                session.download(layers, session.meter.stage("write")(write_block), self._splicer.file.writing_threads)

        return write

    def _encode_classes(self, starts: np.ndarray, with_flags: bool) -> list[class_layer.ClassLayer]:
        session, codec = self._session, self._record_codec
        class_bytes = session.xp.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
        self._waiting.clear()
        if not with_flags:
            return codec.class_layers(session, class_bytes, starts)
        on_codec = (session.to_host(class_bytes), np) if codec.name == "host" else (class_bytes, session.xp)
        sizes, chunks = codec.compress(session, class_layer.blank_records(*on_codec), class_layer.POINT_FORMAT, starts)
        return class_layer.class_layers(sizes, session.to_host(chunks), with_flags=True)


class RecordSink(Sink):
    """The input's records are decoded whole, batch by batch, and written again with their columns and classes."""

    def __init__(self, session: Session, source: Source, reader: RecordReader, schema: Schema) -> None:
        self._session, self._source, self._schema = session, source, schema
        self._reader, self._codec = reader, reader.codec
        self._most_rows = source.header.count
        if self._codec.name == "host":
            self._most_rows = memory.host_batch_rows(schema.record_length)

    def _even_batches(self, most_rows: int, unit: int) -> list[slice]:
        """Of about equal size, which is a multiple of `unit`."""
        count = self._source.header.count
        units, most_units = -(-count // unit), max(1, min(most_rows, self._most_rows + unit - 1) // unit)
        return host.slices(count, unit * -(-units // -(-units // most_units))) if count else []

    def batches(self, most_rows: int) -> list[slice]:
        return self._even_batches(most_rows, min(most_rows, laz.CHUNK_POINTS))

    def encode(self, batch: Batch) -> Callable[[], None]:
        # A chunk is serial, so its kernels use little of the GPU for a long time. They need not wait for a turn.
        return partial(self._write, batch)

    @abstractmethod
    def _write(self, batch: Batch) -> None: ...

    def _records(self, batch: Batch) -> Array:
        records = self._reader.read(batch.rows)
        if batch.classes is None or self._schema.has_class_column:
            return records
        return self._reader.with_classes(records, batch.classes, batch.withhold)


class RepackingSink(RecordSink):
    """For LAS, and for LAZ that cannot be spliced."""

    def __init__(
        self, session: Session, source: Source, reader: RecordReader, schema: Schema, repacker: Repacker, is_laz: bool
    ) -> None:
        super().__init__(session, source, reader, schema)
        self._repacker, self._compressed = repacker, is_laz

    def batches(self, most_rows: int) -> list[slice]:
        return self._even_batches(most_rows, laz.CHUNK_POINTS) if self._compressed else super().batches(most_rows)

    def _write(self, batch: Batch) -> None:
        session, codec = self._session, self._codec
        data = self._records(batch)
        if self._schema.columns:
            data = codec.pack(session, data, self._repacker.carried_bytes, _new_bytes(session, self._schema, batch))
        sizes = [data.nbytes]
        if self._compressed:
            sizes, data = codec.compress(session, data, self._source.header.point_format, laz.chunk_starts(len(data)))
        write_block = session.meter.stage("write")(self._repacker.add(sizes))
        if isinstance(data, np.ndarray):
            write_block(0, data.reshape(-1))
        else:
            session.download(data, write_block, self._repacker.file.writing_threads)


class ParquetSink(RecordSink):
    """The records and features become columns, a row group at a time, and the host encodes those."""

    def __init__(
        self, session: Session, source: Source, reader: RecordReader, schema: Schema, writer: ParquetWriter
    ) -> None:
        super().__init__(session, source, reader, schema)
        self._writer = writer

    def _write(self, batch: Batch) -> None:
        session, writer = self._session, self._writer
        records = self._records(batch)
        for part in writer.parts(len(records)):
            columns = self._codec.columns(session, records[part], writer.standard_fields, batch.values[part])
            columns += [session.to_host(batch.classes[part])] if self._schema.has_class_column else []
            writer.add(Part(columns, session.to_host(records[part]) if writer.needs_records else None))
