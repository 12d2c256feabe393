"""Sinks take a tile's features, batch by batch, into its output file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..compute import memory
from ..engines.base import Session
from ..formats.container import Container
from ..formats.extra_bytes import Schema
from ..formats.parquet import ROW_GROUP, ParquetWriter
from ..formats.provenance import Provenance
from ..formats.records import points_per_call, read_records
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
        """Does the engine's part of the work on a batch, and returns the host's part, which writes it."""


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
    def row_bytes(self) -> int:
        """The engine's memory that the sink needs for each row of a batch."""
        return memory.SPLICING_BYTES_PER_COLUMN * len(self.schema.columns) if self.is_spliced else 0

    def encoder(self, engine: str) -> str:
        """For the report."""
        return f"{engine} splice" if self.is_spliced else "host"

    @contextmanager
    def sink(self, session: Session, file: PartialFile, provenance: Provenance) -> Iterator[Sink]:
        """The file is complete when the block ends."""
        source, meter = self.tile.source, session.meter
        file.clear()  # of an attempt that ran out of memory
        writer: Splicer | Repacker | ParquetWriter
        if self.format == "parquet":
            with (
                file.stream() as stream,
                closing(ParquetWriter(stream, source, self.schema, self.tile.crs, provenance, meter)) as writer,
            ):
                yield RecordSink(session, self, writer)
            return
        container = Container(file, source, self.schema, self.format == "laz", provenance)
        if self.is_spliced:
            writer = Splicer(container, source, self.schema)
            yield SplicingSink(session, self.tile, writer)
        else:
            writer = Repacker(container, source.header.point_format, self.schema, self.format == "laz", meter)
            yield RecordSink(session, self, writer)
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
    """The host decodes the input's records, and writes them again with their features."""

    def __init__(self, session: Session, output: Output, writer: Repacker | ParquetWriter) -> None:
        self._session, self._source, self._writer = session, output.tile.source, writer
        self._most_rows = memory.host_batch_rows(len(output.schema.columns))
        # The runs do not depend on the engine's memory, so neither do a Parquet file's row groups.
        chunks = self._source.chunks
        self._runs = {chunks.rows(run).stop: run for run in chunks.batches(2 * ROW_GROUP)}  # by the row they end at
        self._waiting: list[np.ndarray] = []

    def batches(self, most_rows: int) -> list[slice]:
        return [
            slice(rows.start + part.start, rows.start + part.stop)
            for rows in map(self._source.chunks.rows, self._runs.values())
            for part in host.slices(rows.stop - rows.start, min(most_rows, self._most_rows))
        ]

    def encode(self, batch: Batch) -> Callable[[], None]:
        return partial(self._write, self._session.to_host(batch.values), batch.rows.stop)

    def _write(self, values: np.ndarray, end: int) -> None:
        self._waiting.append(values)
        if end not in self._runs:
            return
        waiting, self._waiting = self._waiting, []
        with self._session.meter.stage("decode"):
            parts = self._source.chunks.batches(points_per_call(), self._runs[end])
            records = np.concatenate([read_records(self._source, part) for part in parts])
        self._writer.add(records, waiting[0] if len(waiting) == 1 else np.concatenate(waiting))
