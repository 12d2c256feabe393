"""An output that holds the input's points with new columns: LAS, LAZ or Parquet."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from ..compute import memory
from ..engines.base import Session
from ..formats.container import Container
from ..formats.extra_bytes import Schema
from ..formats.parquet import ParquetWriter
from ..formats.provenance import Provenance
from ..formats.repack import Repacker
from ..formats.splice import Splicer
from ..spec.recipe import Column
from ..storage.atomic import PartialFile
from ..tiles.output import Output
from ..tiles.reader import InputTile
from ..tiles.records import RecordReader
from ..tiles.sinks import ParquetSink, RepackingSink, SplicingSink
from ..tiles.stages import Sink

FEW_COLUMNS = 3


class PointFile(Output):
    def __init__(self, tile: InputTile, format: str, columns: Sequence[Column]) -> None:
        super().__init__(tile)
        self._format, self._schema = format, Schema.of(tile.source.header, tuple(columns))
        self.is_spliced = format == "laz" and tile.source.can_splice
        self.is_bound_by_writing = len(columns) > FEW_COLUMNS or not self.is_spliced

    @property
    def codes_records(self) -> bool:
        return super().codes_records and not self.is_spliced

    @property
    def row_bytes(self) -> int:
        if self.is_spliced:
            return memory.SPLICING_BYTES_PER_COLUMN * self._schema.column_words
        if self.record_codec.name == "host":
            return 0
        return memory.rewriting_bytes(self.tile.source, self._schema.record_length, self._format)

    def encoder(self, engine: str) -> str:
        if self.is_spliced:
            return f"{engine} splice"
        return "host" if self._format == "parquet" else self.record_codec.name

    def notes(self) -> list[str]:
        return list(self._schema.notes)

    @contextmanager
    def sink(self, session: Session, reader: RecordReader, file: PartialFile, provenance: Provenance) -> Iterator[Sink]:
        source, schema, is_laz = self.tile.source, self._schema, self._format == "laz"
        if self._format == "parquet":
            with closing(ParquetWriter(file, source, schema, self.tile.crs, provenance, session.meter)) as parquet:
                yield ParquetSink(session, source, reader, schema, parquet)
                parquet.finish()
            return
        container = Container(file, source, schema, is_laz, provenance)
        writer: Splicer | Repacker
        if self.is_spliced:
            writer = Splicer(container, source, schema)
            yield SplicingSink(session, self.tile, reader, schema, writer)
        else:
            writer = Repacker(container, source.header.count, schema)
            yield RepackingSink(session, source, reader, schema, writer, is_laz)
        session.wait()
        with session.meter.stage("write"):
            writer.finish()
