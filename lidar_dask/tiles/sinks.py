"""Sinks take a tile's features, batch by batch, into its output file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..compute import memory
from ..engines.base import Array, RecordCodec, Session
from ..formats import laz
from ..formats.container import Container
from ..formats.extra_bytes import Schema
from ..formats.parquet import ParquetWriter, Part
from ..formats.provenance import Provenance
from ..formats.repack import Repacker
from ..formats.splice import Splicer
from ..machine import host
from ..storage.atomic import PartialFile
from .reader import InputTile
from .stages import Batch

WRITING_THREADS = 3


class Sink(ABC):
    """Takes every one of its `batches`, in order."""

    @abstractmethod
    def batches(self, most_rows: int) -> list[slice]:
        """The runs of rows in which it wants the tile."""

    @abstractmethod
    def encode(self, batch: Batch) -> Callable[[], None]:
        """Does the work on a batch that fills the engine, and returns the rest, which writes it."""


@dataclass(frozen=True)
class Output:
    """What a tile becomes, and which sink makes that."""

    tile: InputTile
    format: str
    schema: Schema

    @property
    def is_spliced(self) -> bool:
        return self.format == "laz" and self.tile.source.can_splice

    @property
    def record_codec(self) -> RecordCodec:
        return self.tile.codec.record_codec(self.tile.source)

    @property
    def row_bytes(self) -> int:
        """The engine's memory that the sink needs for each row of a batch."""
        if self.is_spliced:
            return memory.SPLICING_BYTES_PER_COLUMN * len(self.schema.columns)
        if self.record_codec.name == "host":
            return 0
        return memory.rewriting_bytes(self.tile.source, self.schema.record_length, self.format)

    def encoder(self, engine: str) -> str:
        """For the report."""
        if self.is_spliced:
            return f"{engine} splice"
        return "host" if self.format == "parquet" else self.record_codec.name

    @contextmanager
    def sink(self, session: Session, file: PartialFile, provenance: Provenance) -> Iterator[Sink]:
        """The file is complete when the block ends."""
        source, meter = self.tile.source, session.meter
        file.clear()  # of an attempt that ran out of memory
        if self.format == "parquet":
            with closing(ParquetWriter(file, source, self.schema, self.tile.crs, provenance, meter)) as parquet:
                yield ParquetSink(session, self, parquet)
                parquet.finish()
            return
        container = Container(file, source, self.schema, self.format == "laz", provenance)
        writer: Splicer | Repacker
        if self.is_spliced:
            writer = Splicer(container, source, self.schema)
            yield SplicingSink(session, self.tile, writer)
        else:
            writer = Repacker(container, source.header.count, self.schema)
            yield RepackingSink(session, self, writer)
        session.wait()
        with meter.stage("write"):
            writer.finish()


class SplicingSink(Sink):
    """The engine encodes the features as new LAZ layers, and the input's layers are copied as they are."""

    def __init__(self, session: Session, tile: InputTile, splicer: Splicer) -> None:
        self._session, self._codec, self._splicer = session, tile.codec, splicer
        self._chunks, self._starts = tile.source.chunks, tile.source.chunks.starts

    def batches(self, most_rows: int) -> list[slice]:
        return [self._chunks.rows(part) for part in self._chunks.batches(most_rows, overhead=memory.ENCODER_MODEL_ROWS)]

    def encode(self, batch: Batch) -> Callable[[], None]:
        session = self._session
        first, end = np.searchsorted(self._starts, [batch.rows.start, batch.rows.stop]).tolist()
        starts = self._starts[first : end + 1] - batch.rows.start
        first_rows = batch.values[session.upload(starts[:-1])]
        sizes, layers = self._codec.encode_layers(session, batch.values, session.upload(batch.tags), starts)
        first_rows = session.to_host(first_rows)

        def write() -> None:
            write_block = self._splicer.add(slice(first, end), first_rows, sizes)
            session.download(layers, session.meter.stage("write")(write_block), WRITING_THREADS)

        return write


class RecordSink(Sink):
    """The input's records are decoded whole, batch by batch, and written again with their features."""

    def __init__(self, session: Session, output: Output) -> None:
        self._session, self._source, self._codec = session, output.tile.source, output.record_codec
        self._most_rows = len(output.tile)
        if self._codec.name == "host":
            self._most_rows = memory.host_batch_rows(output.schema.record_length)
        self._spare: tuple[int, Array] = 0, ()  # the first row and the records of a chunk that spans many batches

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

    def _records(self, rows: slice) -> Array:
        first, records = self._spare
        if rows.stop > first + len(records):
            starts = self._source.chunks.starts
            chunks = slice(int(starts.searchsorted(rows.start, "right")) - 1, int(starts.searchsorted(rows.stop)))
            first, records = int(starts[chunks.start]), self._codec.read(self._session, self._source, chunks)
        covers_next = first + len(records) - rows.stop >= rows.stop - rows.start
        self._spare = (first, records) if covers_next else (0, ())
        return records[rows.start - first : rows.stop - first]


class RepackingSink(RecordSink):
    """For LAS, and for LAZ that cannot be spliced."""

    def __init__(self, session: Session, output: Output, repacker: Repacker) -> None:
        super().__init__(session, output)
        self._repacker, self._compressed = repacker, output.format == "laz"

    def batches(self, most_rows: int) -> list[slice]:
        return self._even_batches(most_rows, laz.CHUNK_POINTS) if self._compressed else super().batches(most_rows)

    def _write(self, batch: Batch) -> None:
        session, codec = self._session, self._codec
        data = codec.pack(session, self._records(batch.rows), self._repacker.kept_bytes, batch.values)
        sizes = [data.nbytes]
        if self._compressed:
            sizes, data = codec.compress(session, data, self._source.header.point_format)
        write_block = session.meter.stage("write")(self._repacker.add(sizes))
        if isinstance(data, np.ndarray):
            write_block(0, data.reshape(-1))
        else:
            session.download(data, write_block, WRITING_THREADS)


class ParquetSink(RecordSink):
    """The records and features become columns, a row group at a time, and the host encodes those."""

    def __init__(self, session: Session, output: Output, writer: ParquetWriter) -> None:
        super().__init__(session, output)
        self._writer = writer

    def _write(self, batch: Batch) -> None:
        session, writer = self._session, self._writer
        records = self._records(batch.rows)
        for part in writer.parts(len(records)):
            columns = self._codec.columns(session, records[part], writer.standard_fields, batch.values[part])
            writer.add(Part(columns, session.to_host(records[part]) if writer.needs_records else None))
