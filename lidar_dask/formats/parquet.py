"""Parquet outputs: coordinates, each point's own fields, and the features."""

import base64
import json
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..machine.metrics import Meter
from .crs import Crs
from .extra_bytes import Schema
from .fields import arrow_type, column_values, own_fields
from .provenance import PARQUET_KEY, Provenance
from .source import Source

ROW_GROUP = 1_000_000
MAX_RECORD_BYTES = 1 << 23  # readers refuse a large footer, in which Arrow stores the metadata twice


class ParquetWriter:
    def __init__(
        self, file: BinaryIO, source: Source, schema: Schema, crs: Crs, provenance: Provenance, meter: Meter
    ) -> None:
        self._header, self._schema, self._meter = source.header, schema, meter
        header, self._fields = source.header, provenance.fields
        types = [*provenance.fields, *([column.name, "float32"] for column in schema.columns)]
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
        floats = [name for name, kind in types if kind.startswith("float")]
        self._writer = pq.ParquetWriter(
            file,
            self._table,
            compression="zstd",
            use_dictionary=[name for name, _ in types if name not in floats],
            use_byte_stream_split=floats,
        )

    def add(self, records: np.ndarray, rows: np.ndarray) -> None:
        with self._meter.stage("encode"):
            values = column_values(own_fields(self._header, self._schema, records), self._fields)
            values |= {column.name: rows[:, place] for place, column in enumerate(self._schema.columns)}
            arrays = [
                pa.array(values[f.name]).cast(f.type) if f.name in values else pa.nulls(len(rows), f.type)
                for f in self._table
            ]
        with self._meter.stage("write"):
            self._writer.write_table(pa.Table.from_arrays(arrays, schema=self._table), ROW_GROUP)

    def close(self) -> None:
        """Needed after an error too, or Arrow would write to a closed file later."""
        with self._meter.stage("write"):
            self._writer.close()
