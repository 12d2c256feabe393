"""What a tile becomes, and which sink makes that."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

from ..compute import memory
from ..compute.classifier import OWN_FIELDS
from ..engines.base import RecordCodec, Session
from ..formats.container import Container
from ..formats.extra_bytes import Schema
from ..formats.parquet import ParquetWriter
from ..formats.provenance import Provenance
from ..formats.repack import Repacker
from ..formats.splice import Splicer
from ..spec.purposes import Classifying, Sampling
from ..spec.settings import Settings
from ..storage.atomic import PartialFile
from .reader import InputTile
from .records import RecordReader
from .sampling import SamplingSink
from .sinks import ParquetSink, RepackingSink, SplicingSink
from .stages import Sink


@dataclass(frozen=True)
class Output:
    tile: InputTile
    format: str
    settings: Settings

    @cached_property
    def schema(self) -> Schema:
        return Schema.of(self.tile.source.header, self.settings.written_columns())

    @property
    def is_spliced(self) -> bool:
        return self.format == "laz" and self.tile.source.can_splice

    @property
    def record_codec(self) -> RecordCodec:
        return self.tile.codec.record_codec(self.tile.source)

    @property
    def codes_records(self) -> bool:
        return self.record_codec.name != "host" and (self.settings.purpose is not None or not self.is_spliced)

    @property
    def fields_read(self) -> tuple[str, ...] | None:
        """Of the input's records. None stands for all their bytes."""
        purpose = self.settings.purpose
        return (*OWN_FIELDS, *purpose.fields) if self.is_spliced and isinstance(purpose, Classifying) else None

    @property
    def row_bytes(self) -> int:
        """The engine's memory that each row of a batch needs on its way here, beyond its features."""
        source, purpose = self.tile.source, self.settings.purpose
        needed = memory.reading_bytes(source) if purpose else 0
        if isinstance(purpose, Classifying):
            needed += memory.classifying_bytes(purpose)
        if self.is_spliced:
            return needed + memory.SPLICING_BYTES_PER_COLUMN * len(self.schema.columns)
        if self.record_codec.name == "host":
            return needed
        return needed + memory.rewriting_bytes(source, self.schema.record_length, self.format)

    def encoder(self, engine: str) -> str:
        """For the report."""
        if self.is_spliced:
            return f"{engine} splice"
        return "host" if self.format == "parquet" else self.record_codec.name

    @contextmanager
    def sink(self, session: Session, reader: RecordReader, file: PartialFile, provenance: Provenance) -> Iterator[Sink]:
        """The file is complete when the block ends."""
        source, meter = self.tile.source, session.meter
        file.clear()  # of an attempt that ran out of memory
        if isinstance(self.settings.purpose, Sampling):
            yield (samples := SamplingSink(session, self.tile, reader, self.settings.purpose))
            samples.write(file, provenance)
            return
        if self.format == "parquet":
            with closing(ParquetWriter(file, source, self.schema, self.tile.crs, provenance, meter)) as parquet:
                yield ParquetSink(session, source, reader, self.schema, parquet)
                parquet.finish()
            return
        container = Container(file, source, self.schema, self.format == "laz", provenance)
        writer: Splicer | Repacker
        if self.is_spliced:
            writer = Splicer(container, source, self.schema)
            yield SplicingSink(session, self.tile, reader, self.schema, writer)
        else:
            writer = Repacker(container, source.header.count, self.schema)
            yield RepackingSink(session, source, reader, self.schema, writer, self.format == "laz")
        session.wait()
        with meter.stage("write"):
            writer.finish()
