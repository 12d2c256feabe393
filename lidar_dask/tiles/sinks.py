"""Takes a tile's features, batch by batch, into its output file."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from ..engines.base import Array, Session
from ..formats.container import Container
from ..formats.crs import Crs
from ..formats.extra_bytes import Schema
from ..formats.parquet import ROW_GROUP, ParquetWriter
from ..formats.provenance import Provenance
from ..formats.records import points_per_call, read_records
from ..formats.repack import Repacker
from ..formats.source import Source
from ..formats.splice import Splicer
from ..storage.atomic import PartialFile

HOST_BATCH_BYTES = 1 << 28
CHUNK_OVERHEAD = 800  # a chunk's encoder models take as much memory as this many of its points
WRITING_THREADS = 3


@dataclass(frozen=True)
class Output:
    source: Source
    crs: Crs
    schema: Schema
    format: str
    provenance: Provenance


def splices(source: Source, format: str) -> bool:
    return format == "laz" and source.is_layered


def row_bytes(source: Source, format: str, columns: int) -> int:
    """Engine memory for each row of a batch: room for its layers, and two batches' packed layers."""
    return 16 * columns if splices(source, format) else 0


def write(
    session: Session, file: PartialFile, output: Output, rows: Callable[[int, int], Array], tags: Array, batch_rows: int
) -> None:
    if splices(output.source, output.format):
        _splice(session, file, output, rows, tags, batch_rows)
    else:
        _rewrite(session, file, output, rows, min(batch_rows, HOST_BATCH_BYTES // (4 * len(output.schema.columns))))


def _splice(
    session: Session, file: PartialFile, output: Output, rows: Callable[[int, int], Array], tags: Array, batch_rows: int
) -> None:
    source, meter = output.source, session.meter
    splicer = Splicer(Container(file, source, output.schema, True, output.provenance), source, output.schema)
    starts = source.chunks.starts

    def add(part: slice) -> None:
        first, end = int(starts[part.start]), int(starts[part.stop])
        own = starts[part.start : part.stop + 1] - first
        with session.turn():
            features = rows(first, end)
            first_rows = features[session.upload(own[:-1])]
            sizes, layers = session.encode(features, session.upload(tags[first:end]), own)
            first_rows = session.to_host(first_rows)
        place = splicer.add(part, first_rows, sizes)

        def write_block(offset: int, block: np.ndarray) -> None:
            with meter.stage("write"):
                place(offset, block)

        session.download(layers, write_block, WRITING_THREADS)

    for part in source.chunks.batches(batch_rows, overhead=CHUNK_OVERHEAD):
        add(part)
    session.wait()
    with meter.stage("write"):
        splicer.finish()


def _rewrite(
    session: Session, file: PartialFile, output: Output, rows: Callable[[int, int], Array], batch_rows: int
) -> None:
    source, meter = output.source, session.meter
    starts = source.chunks.starts
    with ExitStack() as stack:
        writer: ParquetWriter | Repacker
        if output.format == "parquet":
            stream = stack.enter_context(open(file.descriptor, "wb", closefd=False))
            writer = ParquetWriter(stream, source, output.schema, output.crs, output.provenance, meter)
            stack.callback(writer.finish)  # after an error too, or it would write to a closed file later
        else:
            container = Container(file, source, output.schema, output.format == "laz", output.provenance)
            writer = Repacker(container, source.header.point_format, output.schema, output.format == "laz", meter)
        # The parts do not depend on the engine's memory, so neither do a Parquet file's row groups.
        for part in source.chunks.batches(2 * ROW_GROUP):
            with meter.stage("decode"):
                records = np.concatenate(
                    [read_records(source, piece) for piece in source.chunks.batches(points_per_call(), part)]
                )
            first, end = int(starts[part.start]), int(starts[part.stop])
            batches = [session.to_host(rows(at, min(at + batch_rows, end))) for at in range(first, end, batch_rows)]
            writer.add(records, batches[0] if len(batches) == 1 else np.concatenate(batches))
        with meter.stage("write"):
            writer.finish()
